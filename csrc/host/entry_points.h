// C functions for compiled callers, such as Numba's code, which find them by name.
//
// docs/plugins.md describes them, and they change only with dualmode.plugin.API_VERSION. Their
// arguments are plain integers, so that a caller needs no struct of ours. They need no GIL. On
// failure they return 1, with Python's exception set.
#pragma once

#include <cstdint>

namespace dualmode {

// `arrays` describes the operands and then the results. For each there are its address, its dtype
// of kernel.h, its rank, and then its lengths. `lengths` is unused.
int64_t run_entry(const char *name, const int64_t *plan, int64_t plan_size, const int64_t *arrays,
                  int64_t n_arrays, int64_t *lengths, int64_t n_lengths);

// `arrays` describes the operands. Writes the results' shapes to `lengths`, one after another.
int64_t result_shapes_entry(const char *name, const int64_t *plan, int64_t plan_size,
                            const int64_t *arrays, int64_t n_arrays, int64_t *lengths,
                            int64_t n_lengths);

}  // namespace dualmode
