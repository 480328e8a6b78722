// The one way into a kernel, for XLA, NumPy and Numba alike.
#pragma once

#include <functional>

#include "host/frame.h"
#include "host/registry.h"

namespace dualmode {

// Threads that a batch may borrow.
struct Workers {
  virtual int64_t count() = 0;
  virtual void schedule(std::function<void()> task) = 0;
};

// Runs one rule over a batch. Throws std::invalid_argument if the buffers don't fit the kernel, and
// std::runtime_error, with the rule's own message, if the rule fails.
void run(Registered &entry, Plan plan, std::span<const Buffer> buffers, Workers *workers);

// With the results attached. A caller that repeats a call on the same buffers checks it only once.
void run(Registered &entry, Frame &frame, Workers *workers);

}  // namespace dualmode
