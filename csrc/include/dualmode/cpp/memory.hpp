// Memory for the length of one rule, taken from the host's scratch.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <new>
#include <utility>
#include <vector>

#include "../kernel.h"
#include "failure.hpp"

// Otherwise the dynamic linker makes one variable of those in all kernels' libraries.
#define DM_DETAIL_PER_LIBRARY __attribute__((visibility("hidden")))
#define DM_DETAIL_INLINE __attribute__((always_inline)) inline

namespace dm {
namespace detail {

// While it lives, it serves its thread. The host takes nothing back before a rule returns, so
// pieces that are given back are kept here by size, and a loop that allocates doesn't grow.
class Memory {
 public:
  explicit Memory(const dm_call &call) : call_(call), outer_(std::exchange(current_, this)) {}
  Memory(const Memory &) = delete;
  ~Memory() { current_ = outer_; }

  static Memory &current() {
    if (!current_) fail("a dm::Array can be made only inside a kernel, on the kernel's own thread");
    return *current_;
  }

  // Until the rule returns.
  template <class E>
  E *lasting(size_t count) {
    void *const piece = call_.scratch(&call_, count * sizeof(E));
    if (!piece) throw std::bad_alloc();
    return static_cast<E *>(piece);
  }

  void *take(size_t bytes) {
    if (bytes > size_t{1} << (kSizes - 1)) throw std::bad_alloc();
    const int power = power_for(bytes);
    if (!spare_[power]) return lasting<char>(size_t{1} << power);
    return std::exchange(spare_[power], spare_[power]->next);
  }

  void give_back(void *piece, size_t bytes) {
    Spare *&first = spare_[power_for(bytes)];
    first = new (piece) Spare{first};
  }

 private:
  struct Spare {
    Spare *next;
  };

  static constexpr int kSizes = 44;
  static int power_for(size_t bytes) { return std::bit_width(std::max<size_t>(bytes, 64) - 1); }

  DM_DETAIL_PER_LIBRARY static inline constinit thread_local Memory *current_ = nullptr;
  const dm_call &call_;
  Memory *const outer_;
  Spare *spare_[kSizes] = {};
};

// Uninitialised, until the rule returns.
template <class E>
E *scratch(size_t count) {
  return Memory::current().lasting<E>(count);
}

}  // namespace detail

// For any standard container that lives no longer than the kernel's call.
template <class E>
struct Allocator {
  using value_type = E;

  Allocator() = default;
  template <class Other>
  Allocator(const Allocator<Other> &) {}

  E *allocate(size_t count) {
    return static_cast<E *>(detail::Memory::current().take(count * sizeof(E)));
  }
  void deallocate(E *piece, size_t count) {
    detail::Memory::current().give_back(piece, count * sizeof(E));
  }
  bool operator==(const Allocator &) const = default;
};

}  // namespace dm
