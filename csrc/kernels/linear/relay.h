// A recursion along four segments of a series at once, one in each lane.
//
// A lane should start where its neighbour ends, which isn't known yet. So it starts from nothing,
// and then starts again from that end. A filter forgets its start: once the second pass meets the
// first to within rounding, the rest of the first stands. If it never does, a fourth pass is right
// in every lane, and the four have cost what one scalar pass would.
#pragma once

#include "kernels/linear/functions.h"
#include "kernels/linear/memory.h"

namespace dualmode::linear::DM_BUILD {

// A state is a vector and then a square matrix, as a flat array. It starts as zeros.
template <class T>
class Relay {
  using Packs = Packing<T, 4>;
  using Pack = typename Packs::Pack;

 public:
  // `direction` is 1 if the state passes from each lane to the next, and -1 if to the one before.
  Relay(int n_states, int64_t most_runs, int direction)
      : n_(n_states),
        size_(n_ + n_ * n_),
        direction_(direction),
        carried_(zeros<T>(size_)),
        state_(zeros<Pack>(size_)),
        ends_(zeros<Pack>(size_)),
        starts_(uninitialised<Pack>(size_ * most_runs)) {}

  // What the next sweep starts from, and the last one ended with.
  T *carried() const { return carried_; }
  int64_t size() const { return size_; }

  // run(k, state, is_first_pass) takes the state through the k-th run of steps, and overwrites
  // whatever it gave for that run before.
  template <class Run>
  void sweep(int64_t n_runs, const Run &run) {
    for (int64_t i = 0; i < size_; ++i) ends_[i] = 0.0;
    for (int pass = 0; pass < 4; ++pass) {
      hand_over();
      int64_t k = 0;
      for (; k < n_runs && (pass == 0 || !meets(starts_ + k * size_)); ++k) {
        copy(starts_ + k * size_);
        run(k, state_, pass == 0);
      }
      if (k < n_runs) break;
      copy(ends_);
    }
    for (int64_t i = 0; i < size_; ++i) carried_[i] = Packs::get(ends_ + i, direction_ > 0 ? 3 : 0);
  }

 private:
  void hand_over() {
    for (int64_t i = 0; i < size_; ++i)
      state_[i] = Packs::gather([&](int lane) {
        const int from = lane - direction_;
        return from < 0 || from > 3 ? carried_[i] : Packs::get(ends_ + i, from);
      });
  }

  void copy(Pack *to) const {
    for (int64_t i = 0; i < size_; ++i) to[i] = state_[i];
  }

  bool meets(const Pack *earlier) const {
    const auto agrees = [&](const auto &part) {
      return is_close(earlier, 0, n_, part) && is_close(earlier, n_, size_, part);
    };
    if constexpr (std::is_same_v<Pack, Four>)
      return agrees([](const Four &x) { return x; });
    else
      return agrees([](const Pack &x) { return x.value; }) &&
             agrees([](const Pack &x) { return x.tangent; });
  }

  template <class Part>
  bool is_close(const Pack *earlier, int64_t begin, int64_t end, const Part &part) const {
    constexpr double tolerance = 2e-14;
    Four gap = 0.0, scale = 0.0;
    for (int64_t i = begin; i < end; ++i) {
      gap += magnitude(part(state_[i]) - part(earlier[i]));
      scale += magnitude(part(state_[i]));
    }
    return all(gap.x <= tolerance * scale.x);
  }

  const int64_t n_, size_;
  const int direction_;
  T *const carried_;
  Pack *const state_, *const ends_, *const starts_;
};

}  // namespace dualmode::linear::DM_BUILD
