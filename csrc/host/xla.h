// The one XLA custom call that serves every rule of every kernel.
#pragma once

namespace dualmode {

void *xla_handler();

}  // namespace dualmode
