// Kernels by name. Compiled programs hold names, never addresses, so that a cached executable
// finds the right code in another process.
#pragma once

#include <mutex>
#include <string>
#include <string_view>

#include "dualmode/kernel.h"

namespace dualmode {

struct Registered {
  std::string name;
  dm_kernel kernel;
  std::recursive_mutex turn;   // held while a kernel without DM_THREAD_SAFE runs
  Registered *next = nullptr;  // in its bucket
};

// Keeps the first kernel given for a name, for the life of the process. Throws
// std::invalid_argument if the kernel is malformed or was built for another ABI.
Registered &add_kernel(std::string_view name, const dm_kernel *kernel);

Registered *find_kernel(std::string_view name);

}  // namespace dualmode
