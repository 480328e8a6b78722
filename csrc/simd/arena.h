// Hands out pieces of one thread's scratch memory.
#pragma once

#include "simd/builds.h"
#include "simd/inline.h"
#include "simd/red_zones.h"

namespace dualmode::simd::DM_BUILD {

class Arena {
 public:
  // The bytes that lay_out(arena) takes.
  template <class LayOut>
  static size_t measure(LayOut lay_out) {
    Arena arena;
    lay_out(arena);
    return arena.used_;
  }

  // Calls lay_out(arena) twice: once to measure, and once with the memory in place.
  template <class LayOut>
  static void provide(LayOut lay_out) {
    Arena arena;
    arena.base_ = static_cast<char *>(scratch(measure(lay_out)));
    lay_out(arena);
  }

  template <class T>
  void take(T *&pointer, size_t count) {
    const size_t size = count * sizeof(T), taken = (size + kRedZone + 63) & ~size_t{63};
    if (base_) {
      pointer = reinterpret_cast<T *>(base_ + used_);
      mark(base_ + used_ + size, taken - size, false);
    }
    used_ += taken;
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
