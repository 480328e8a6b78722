#include "host/arrays.h"

#include <stdexcept>

namespace nb = nanobind;

namespace dualmode {
namespace {

int32_t dtype_of(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const int doublings = __builtin_ctz(type.bits | 256u) - 3;  // 0 for one byte
  if (doublings < 0) return 0;
  switch (Code(type.code)) {
    case Code::Bool: return DM_BOOL;
    case Code::Int: return doublings <= 3 ? DM_INT8 + doublings : 0;
    case Code::UInt: return doublings <= 3 ? DM_UINT8 + doublings : 0;
    case Code::Float:
      if (type.bits == 32) return DM_FLOAT32;
      return type.bits == 64 ? DM_FLOAT64 : 0;
    case Code::Complex:
      if (type.bits == 64) return DM_COMPLEX64;
      return type.bits == 128 ? DM_COMPLEX128 : 0;
    default: return 0;  // which Frame refuses
  }
}

}  // namespace

std::vector<Buffer> buffers_of(const std::vector<Operand> &operands,
                               const std::vector<Result> &results) {
  std::vector<Buffer> buffers;
  auto add = [&](const auto &array) {
    buffers.push_back({const_cast<void *>(array.data()), array.shape_ptr(), int64_t(array.ndim()),
                       dtype_of(array.dtype())});
  };
  for (const auto &array : operands) add(array);
  for (const auto &array : results) add(array);
  return buffers;
}

Registered &named(const std::string &name) {
  if (Registered *entry = find_kernel(name)) return *entry;
  throw std::invalid_argument("no kernel is named '" + name + "' in this process");
}

}  // namespace dualmode
