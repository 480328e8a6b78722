// A call of the density's kernel from within a fit. It is checked once, and then run many times on
// the same memory.
#pragma once

#include <deque>
#include <optional>

#include "host/run.h"
#include "kernels/fit/task.h"

namespace dualmode::fit {

// The density's primals at one point: the fit's own further primals, and `x` among them.
std::vector<dm_array> density_primals(const dm_call &fit, const dm_kernel &density,
                                      const dm_array &x);

class InnerCall {
 public:
  enum Group { kResiduals, kCotangents, kTangents, kOutputs };

  // With `points`, the call is a batch along one axis, which the primals share.
  InnerCall(const dm_call &fit, Registered &density, Rule rule,
            const std::vector<dm_array> &primals, int64_t points = 0);
  InnerCall(const InnerCall &) = delete;

  // Passes one more array. They must come in the order of their groups and indices.
  void pass(Group group, size_t index, const dm_array &array, bool is_shared = true);

  // What the kernel gives for these primals: an output, an aux output or a residual.
  dm_array describe(size_t output);

  void run();

 private:
  void add(size_t slot, const dm_array &array, bool is_shared);

  Registered &density_;
  const int64_t points_;
  std::vector<int64_t> plan_;
  size_t first_flag_;
  std::deque<std::vector<int64_t>> shapes_;
  std::vector<Buffer> buffers_;
  std::optional<Frame> frame_;
};

}  // namespace dualmode::fit
