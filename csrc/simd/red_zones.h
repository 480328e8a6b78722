// Lets AddressSanitizer see between the pieces of the scratch memory, which to it is one
// allocation.
#pragma once

#include <cstddef>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace dualmode::simd {

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kRedZone = 64;
static inline void mark(void *start, size_t size, bool usable) {
  (usable ? __asan_unpoison_memory_region : __asan_poison_memory_region)(start, size);
}
#else
constexpr size_t kRedZone = 0;
static inline void mark(void *, size_t, bool) {}
#endif

}  // namespace dualmode::simd
