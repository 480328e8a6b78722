// The memory that dm_call.scratch hands out.
#pragma once

#include <cstddef>

#include "dualmode/kernel.h"

namespace dualmode {

// While it lives, `take_scratch` on its thread draws from it. Scopes nest, as rules can.
class ScratchScope {
 public:
  ScratchScope();
  ScratchScope(const ScratchScope &) = delete;
  ~ScratchScope();

 private:
  struct Pool &pool_;
  size_t block_, used_;
};

void *take_scratch(const dm_call *call, size_t bytes);

}  // namespace dualmode
