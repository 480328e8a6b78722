// C functions for compiled callers, such as Numba's code, which find them by name.
//
// Both take a kernel's name, a Plan and its Buffers. They need no GIL. On failure they return 1,
// with Python's exception set.
#pragma once

#include "host/frame.h"

namespace dualmode {

// The buffers are the operands and then the results. `lengths` is unused.
int64_t run_entry(const char *name, const int64_t *plan, int64_t plan_size, const Buffer *buffers,
                  int64_t n_buffers, int64_t *lengths, int64_t n_lengths);

// The buffers are the operands. Writes the results' shapes to `lengths`, one after another.
int64_t result_shapes_entry(const char *name, const int64_t *plan, int64_t plan_size,
                            const Buffer *buffers, int64_t n_buffers, int64_t *lengths,
                            int64_t n_lengths);

}  // namespace dualmode
