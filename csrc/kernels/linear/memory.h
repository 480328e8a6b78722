// Working memory for code that is compiled once for each instruction set.
#pragma once

#include <cstddef>
#include <new>

namespace dualmode::linear {

// From the host's scratch, until the rule returns. It isn't inline: see simd/builds.h.
void *take_bytes(size_t count, size_t size_of_each);

template <class E>
[[gnu::always_inline]] inline E *uninitialised(size_t count) {
  return static_cast<E *>(take_bytes(count, sizeof(E)));
}

template <class E>
[[gnu::always_inline]] inline E *zeros(size_t count) {
  E *const elements = uninitialised<E>(count);
  for (size_t i = 0; i < count; ++i) new (elements + i) E();
  return elements;
}

}  // namespace dualmode::linear
