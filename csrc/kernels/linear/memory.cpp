#include "kernels/linear/memory.h"

#include "dualmode/cpp/memory.hpp"

namespace dualmode::linear {

void *take_bytes(size_t count, size_t size_of_each) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size_of_each, &bytes)) throw std::bad_alloc();
  return dm::detail::scratch<char>(bytes);
}

}  // namespace dualmode::linear
