#include "host/registry.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <unordered_map>

namespace dualmode {
namespace {

struct Registry {
  std::mutex lock;
  std::unordered_map<std::string_view, std::unique_ptr<Registered>> kernels;
};

// Never destroyed: XLA's threads can outlive static destructors.
Registry &registry() {
  static auto *instance = new Registry;
  return *instance;
}

dm_kernel checked_copy(const std::string &name, const dm_kernel *given) {
  auto refuse = [&](const std::string &why) {
    throw std::invalid_argument("kernel '" + name + "' " + why);
  };
  if (given->abi_version < 1 || given->abi_version > DM_ABI_VERSION)
    refuse("was built for ABI version " + std::to_string(given->abi_version) +
           ", and this dualmode has version " + std::to_string(DM_ABI_VERSION) +
           ": rebuild it against the kernel.h in dualmode.include_dir()");
  if (given->struct_size < offsetof(dm_kernel, jvp))
    refuse("has too small a struct_size: set it to sizeof(dm_kernel)");
  dm_kernel kernel{};
  std::memcpy(&kernel, given, std::min(given->struct_size, sizeof kernel));
  if (!kernel.shapes) refuse("has no 'shapes' function");
  if (!kernel.value && !kernel.value_and_grad) refuse("has no 'value' rule");
  if (kernel.n_primals < 1 || kernel.n_outputs < 1 || kernel.n_aux < 0 || kernel.n_residuals < 0)
    refuse("needs n_primals and n_outputs of at least 1, and no negative count");
  if ((kernel.value_and_grad || kernel.hessian) && kernel.n_outputs != 1)
    refuse("has 'value_and_grad' or 'hessian', which need a single scalar output");
  return kernel;
}

}  // namespace

Registered &add_kernel(std::string_view name, const dm_kernel *kernel) {
  auto entry = std::make_unique<Registered>();
  entry->name = name;
  entry->kernel = checked_copy(entry->name, kernel);
  const std::string_view key = entry->name;
  std::lock_guard hold(registry().lock);
  return *registry().kernels.try_emplace(key, std::move(entry)).first->second;
}

Registered *find_kernel(std::string_view name) {
  thread_local Registered *last = nullptr;  // a sampler asks for the same one millions of times
  if (last && last->name == name) return last;
  std::lock_guard hold(registry().lock);
  const auto found = registry().kernels.find(name);
  return last = found == registry().kernels.end() ? nullptr : found->second.get();
}

}  // namespace dualmode
