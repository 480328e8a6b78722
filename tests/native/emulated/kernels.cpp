// The GPU's rules as CPU kernels, with the workspace provided as XLA would.
#include <vector>

#include "kernels/histfactory/device.cu"

namespace {

using namespace dualmode;

template <dm_kernel (*make)(), dm_rule dm_kernel::*rule>
int32_t emulate(const dm_call *given) {
  dm_call call = *given;
  Launch launch{.measuring = true};
  call.host = &launch;
  if (const int32_t status = (make().*rule)(&call)) return status;
  std::vector<char> workspace(launch.workspace_size, char(0xff));
  launch = {nullptr, workspace.data(), workspace.size(), false};
  return (make().*rule)(&call);
}

template <dm_kernel (*make)()>
dm_kernel emulated() {
  dm_kernel kernel = make();
  kernel.flags &= ~DM_THREAD_SAFE;  // so that a batch comes in one piece
  auto wrap = [&]<dm_rule dm_kernel::*...rules>() {
    ((kernel.*rules = kernel.*rules ? emulate<make, rules> : nullptr), ...);
  };
  wrap.template operator()<&dm_kernel::value, &dm_kernel::jvp, &dm_kernel::vjp, &dm_kernel::hvp,
                           &dm_kernel::d2, &dm_kernel::value_and_grad>();
  return kernel;
}

}  // namespace

DM_EXPORT const dm_kernel emulated_yields = emulated<histfactory::cuda_yields>();
DM_EXPORT const dm_kernel emulated_logpdf = emulated<histfactory::cuda_logpdf>();
