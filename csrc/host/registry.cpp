#include "host/registry.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <stdexcept>

namespace dualmode {
namespace {

// Lists that only grow, so that a call finds its kernel without a lock. Nothing in them is ever
// freed: XLA's threads can outlive static destructors.
std::atomic<Registered *> buckets[256];
std::mutex adding;

std::atomic<Registered *> &bucket_of(std::string_view name) {
  return buckets[std::hash<std::string_view>{}(name) % std::size(buckets)];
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
  if (kernel.flags & DM_SECOND_ORDER_RESIDUALS && !kernel.value)
    refuse("has DM_SECOND_ORDER_RESIDUALS, and no 'value' rule to save them");
  return kernel;
}

}  // namespace

Registered &add_kernel(std::string_view name, const dm_kernel *kernel, Sharing sharing) {
  static auto &turns = *new std::map<std::string, std::recursive_mutex>;
  auto entry = std::make_unique<Registered>();
  entry->name = name;
  entry->kernel = checked_copy(entry->name, kernel);
  std::lock_guard hold(adding);
  if (Registered *first = find_kernel(name)) return *first;
  entry->turn = &turns[std::string(sharing.owner.empty() ? name : sharing.owner)];
  entry->needs_interpreter = sharing.needs_interpreter;
  entry->next = bucket_of(name);
  Registered *const added = entry.release();
  bucket_of(name) = added;
  return *added;
}

Registered *find_kernel(std::string_view name) {
  Registered *entry = bucket_of(name).load(std::memory_order_acquire);
  while (entry && entry->name != name) entry = entry->next;
  return entry;
}

}  // namespace dualmode
