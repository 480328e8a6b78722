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
  std::recursive_mutex *turn;  // held while a kernel without DM_THREAD_SAFE runs
  bool needs_interpreter;      // its rules are Python's, or were compiled by it
  Registered *next = nullptr;  // in its bucket
};

struct Sharing {
  // Kernels with one owner run the same code, on other options or dtypes, so they take turns with
  // each other. By default a kernel has its turn to itself.
  std::string_view owner;
  bool needs_interpreter = false;
};

// Keeps the first kernel given for a name, for the life of the process. Throws
// std::invalid_argument if the kernel is malformed or was built for another ABI.
Registered &add_kernel(std::string_view name, const dm_kernel *kernel, Sharing sharing = {});

Registered *find_kernel(std::string_view name);

}  // namespace dualmode
