#include "host/launching.h"

#include <stdexcept>

#include "host/device.h"

namespace dualmode {
namespace {

void invoke(const dm_kernel &kernel, Rule rule, dm_call call, int64_t points, Launch &launch) {
  const dm_rule found = size_t(rule) < kRuleCount ? find_rule(kernel, rule) : nullptr;
  if (!found) throw std::invalid_argument("the kernel lacks the rule that was called");
  char message[256] = "";
  call.message = message;
  call.message_size = sizeof message;
  call.end = points;
  call.host = &launch;
  if (found(&call) != DM_OK) throw std::runtime_error(message);
}

}  // namespace

void launch(const dm_kernel &kernel, Plan plan, std::span<const Buffer> buffers, void *stream) {
  if (buffers.empty() || buffers.back().rank != 1 || buffers.back().dtype != DM_UINT8)
    throw std::invalid_argument("the call has no workspace");
  Frame frame(kernel, plan, buffers.first(buffers.size() - 1));
  frame.attach_results();
  Launch given{stream, static_cast<char *>(buffers.back().data), size_t(buffers.back().shape[0])};
  if (frame.points) invoke(kernel, frame.rule, frame.call, frame.points, given);
}

size_t workspace_size(const dm_kernel &kernel, Rule rule, std::span<const int64_t> options,
                      int64_t points) {
  dm_call call{.struct_size = sizeof call};
  call.options = reinterpret_cast<const dm_option *>(options.data());
  call.n_options = options.size();
  Launch asked{.measuring = true};
  invoke(kernel, rule, call, points, asked);
  return asked.workspace_size;
}

}  // namespace dualmode
