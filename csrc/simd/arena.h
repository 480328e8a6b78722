// Hands out pieces of one thread's scratch memory.
#pragma once

#include "simd/builds.h"
#include "simd/inline.h"

namespace dualmode::simd::DM_BUILD {

class Arena {
 public:
  // Calls lay_out(arena) twice: once to measure, and once with the memory in place.
  template <class LayOut>
  static void provide(LayOut lay_out) {
    Arena arena;
    lay_out(arena);
    arena.base_ = static_cast<char *>(scratch(arena.used_));
    arena.used_ = 0;
    lay_out(arena);
  }

  template <class T>
  void take(T *&pointer, size_t count) {
    if (base_) pointer = reinterpret_cast<T *>(base_ + used_);
    used_ += (count * sizeof(T) + 63) & ~size_t{63};
  }

 private:
  char *base_ = nullptr;
  size_t used_ = 0;
};

template <class T>
DM_INLINE void clear(T *to, size_t count) {
  __builtin_memset(static_cast<void *>(to), 0, count * sizeof(T));
}

}  // namespace dualmode::simd::DM_BUILD
