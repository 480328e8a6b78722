// Kernels on a GPU. One is an ordinary dm_kernel, registered as "cuda:" and the CPU kernel's name.
// Its arrays are in device memory, and a rule only queues one launch for the whole batch.
#pragma once

#include "dualmode/kernel.h"

namespace dualmode {

// What dm_call.host points to.
struct Launch {
  void *stream;
  char *workspace;  // XLA provides it as one more result, so that a rule allocates nothing
  size_t workspace_size;
  bool measuring;  // then the rule reads only the options and `end`, and sets workspace_size
};

}  // namespace dualmode
