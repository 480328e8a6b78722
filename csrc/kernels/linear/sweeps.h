// What a recursion over a series and its adjoint share: records and checkpoints.
#pragma once

#include "kernels/linear/matrix.h"

namespace dualmode::linear::DM_BUILD {

// Numbers or packs, last in first out.
template <class Pack>
class Stack {
 public:
  Stack() = default;
  explicit Stack(size_t capacity) : top_(uninitialised<Pack>(capacity)) {}

  // In memory of the caller's own.
  DM_INLINE static Stack at(Pack *top) {
    Stack stack;
    stack.top_ = top;
    return stack;
  }

  template <class... Matrices>
  DM_INLINE void push(const Matrices &...matrices) {
    (matrices.each_pack([&](int i, int p) DM_BODY { *top_++ = matrices.row(i)[p]; }), ...);
  }

  // In the order of `push`.
  template <class... Matrices>
  DM_INLINE void pop(Matrices &...matrices) {
    top_ -= (matrices.count_packs() + ...);
    const Pack *next = top_;
    (matrices.each_pack([&](int i, int p) DM_BODY { matrices.row(i)[p] = *next++; }), ...);
  }

  DM_INLINE void push_one(const Pack &pack) { *top_++ = pack; }
  DM_INLINE Pack pop_one() { return *--top_; }

 private:
  Pack *top_ = nullptr;
};

// A series is cut so that the records of one stretch fit in a set amount of memory. All stretches
// but the last then run forward twice, the second time from a checkpoint.
struct Stretches {
  static constexpr int64_t kRecordBytes = 64 << 20, kShortest = 64;

  Stretches(int64_t steps, size_t bytes_per_step) : steps(steps) {
    const int64_t fitting = kRecordBytes / int64_t(bytes_per_step) / 4 * 4;  // for relay.h
    length = fitting < kShortest ? kShortest : fitting;
    count = (steps + length - 1) / length;
    if (length > steps) length = steps;
  }

  int64_t begin(int64_t k) const { return k * length; }
  int64_t end(int64_t k) const { return k + 1 < count ? begin(k + 1) : steps; }

  int64_t steps, length, count;
};

// Gives the log density, and leaves the derivatives to `backward`.
template <class Recursion>
double sweep_both_ways(Recursion &recursion, const Stretches &stretches) {
  double density = 0;
  for (int64_t k = 0; k < stretches.count; ++k) {
    const bool is_last = k + 1 == stretches.count;
    if (!is_last) recursion.save_checkpoint();
    density += recursion.forward(stretches.begin(k), stretches.end(k), /*records=*/is_last);
  }
  for (int64_t k = stretches.count - 1; k >= 0; --k) {
    if (k + 1 < stretches.count) {
      recursion.restore_checkpoint();
      recursion.forward(stretches.begin(k), stretches.end(k), /*records=*/true);
    }
    recursion.backward(stretches.begin(k), stretches.end(k));
  }
  return density;
}

}  // namespace dualmode::linear::DM_BUILD
