// Calls a GPU kernel's rules: see device.h.
#pragma once

#include "host/frame.h"

namespace dualmode {

// The last buffer is the workspace. Throws on bad arguments, and if the launch is refused.
void launch(const dm_kernel &kernel, Plan plan, std::span<const Buffer> buffers, void *stream);

size_t workspace_size(const dm_kernel &kernel, Rule rule, std::span<const int64_t> options,
                      int64_t points);

}  // namespace dualmode
