// The one XLA custom call that serves every rule of every kernel.
#pragma once

namespace dualmode {

void *xla_handler();
void *xla_device_handler();

}  // namespace dualmode
