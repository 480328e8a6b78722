// A line's windowed log-sum-exp and its pullback, with every exp and log taken four at a time.
//
// A stretch is kept as its greatest element, `top`, and the sum of exp(element - top) over the
// others, `rest`. Its value is top + log1p(rest). The tops need only comparisons, so all the
// exponents are known before any sum is.
#pragma once

#include <math.h>

#include "kernels/products/blocks.h"

namespace dualmode::products::DM_BUILD {

class SoftmaxLine : public Blocks {
 public:
  explicit SoftmaxLine(const dm_call *call) {
    prepare(call, [&](Arena &arena) {
      double **const arrays[] = {&z_,          &prefix_.top,  &prefix_.rest,  &prefix_.weight,
                                 &suffix_.top, &suffix_.rest, &suffix_.weight};
      for (double **array : arrays) arena.take(*array, placed.padded + kLanes);
    });
  }

  template <class X>
  void scan(X x, int64_t first) {
    pad(z_, x, first, -INFINITY);
    scan_blocks<+1>(prefix_);
    scan_blocks<-1>(suffix_);
  }

  template <class Real>
  void write(Real *y) const {
    for (int64_t k = 0; k < placed.count; k += kLanes) {
      const Windows found = windows(k);
      const Lanes values = found.top + log1p(found.rest);
      for (int i = 0; i < kLanes && k + i < placed.count; ++i) y[(k + i) * axis.inner] = values[i];
    }
  }

  // Leaves in each `top` the pullback through its scan.
  template <class Real>
  void pull(const Real *cotangent) {
    // A window is the only reader of the two stretches that it joins, so their `rest` can take
    // their adjoints. Those of the stretches between windows are 0.
    int64_t next_suffix = 0, next_prefix = 0;
    auto give = [](double *adjoints, int64_t &next, int64_t at, double adjoint) DM_INLINED {
      for (; next < at; ++next) adjoints[next] = 0;
      adjoints[next++] = adjoint;
    };
    for (int64_t k = 0; k < placed.count; k += kLanes) {
      const Windows found = windows(k);
      const Lanes share = 1 / (1 + found.rest), one = splat(1.0);
      const Lanes of_suffix = select(found.is_later_higher, found.ratio, one) * share;
      const Lanes of_prefix = select(found.is_later_higher, one, found.ratio) * share;
      for (int i = 0; i < kLanes && k + i < placed.count; ++i) {
        const int64_t start = (k + i) * w.stride;
        const double c = cotangent[(k + i) * axis.inner];
        give(suffix_.rest, next_suffix, start, c * of_suffix[i]);
        give(prefix_.rest, next_prefix, last_of(start), starts_block(start) ? 0 : c * of_prefix[i]);
      }
    }
    give(suffix_.rest, next_suffix, placed.padded, 0);
    give(prefix_.rest, next_prefix, placed.padded, 0);
    pull_blocks<+1>(prefix_);
    pull_blocks<-1>(suffix_);
  }

  // -inf has weight 0, even in a window of nothing else.
  double pulled(int64_t i) const {
    return z_[i] == -INFINITY ? 0 : prefix_.top[i] + suffix_.top[i];
  }

 private:
  // For each element, the stretch from one end of its block up to it.
  struct Scan {
    double *top, *rest;
    double *weight;  // exp(-|element - the top before it|), negated unless the element is higher
  };

  struct Windows {
    Lanes top, rest;
    Lanes ratio;  // exp(the lower part's top - the higher one's)
    Mask is_later_higher;
  };

  // exp(-|later - earlier|), which is 1 for two that are +inf, and 0 if either is -inf.
  DM_INLINE static Lanes ratio_of(Lanes earlier, Lanes later) {
    const Lanes gap = select(earlier == later, Lanes{}, later - earlier);
    const Lanes ratio = exp(select(gap > 0, -gap, gap));
    return select((earlier == -INFINITY) & (later == -INFINITY), Lanes{}, ratio);
  }

  template <int kWay>
  DM_INLINE bool begins(int64_t i) const {
    return kWay > 0 ? starts_block(i) : ends_block(i);
  }

  template <int kWay, class Visit>
  DM_INLINE void in_turn(Visit visit) const {
    const int64_t n = placed.padded;
    for (int64_t i = 0; i < n; ++i) visit(kWay > 0 ? i : n - 1 - i);
  }

  template <int kWay>
  void scan_blocks(const Scan scan) const {
    const int64_t n = placed.padded, step = kWay * w.dilation;
    double *const z = z_;
    in_turn<kWay>([&](int64_t i) DM_INLINED {
      const double before = begins<kWay>(i) ? -INFINITY : scan.top[i - step];
      scan.weight[i] = before;
      scan.top[i] = before > z[i] ? before : z[i];
    });
    store(z + n, Lanes{});
    store(scan.weight + n, Lanes{});
    for (int64_t i = 0; i < n; i += kLanes) {
      const Lanes before = fetch(scan.weight + i), own = fetch(z + i),
                  ratio = ratio_of(before, own);
      store(scan.weight + i, select(own > before, ratio, -ratio));
    }
    in_turn<kWay>([&](int64_t i) DM_INLINED {
      const double before = begins<kWay>(i) ? 0 : scan.rest[i - step];
      scan.rest[i] = fused(before, weight_of_earlier(scan.weight[i]), ::fabs(scan.weight[i]));
    });
  }

  // Of an element and of the stretch before it, the higher has weight 1. Without a branch, as that
  // would be a guess.
  DM_INLINE static double weight_of_earlier(double signed_ratio) {
    const double weights[] = {signed_ratio, 1};
    return weights[__builtin_signbit(signed_ratio) != 0];
  }

  template <int kWay>
  void pull_blocks(const Scan scan) const {
    const int64_t step = kWay * w.dilation;
    in_turn<-kWay>([&](int64_t i) DM_INLINED {
      const double adjoint = scan.rest[i];
      scan.top[i] = adjoint * weight_of_earlier(-scan.weight[i]);
      if (!begins<kWay>(i)) scan.rest[i - step] += adjoint * weight_of_earlier(scan.weight[i]);
    });
  }

  // Four of them, from number `first` on. Spare lanes repeat the last.
  DM_INLINE Windows windows(int64_t first) const {
    Lanes earlier{}, earlier_rest{}, later{}, later_rest{};
#pragma GCC unroll 4
    for (int i = 0; i < kLanes; ++i) {
      const int64_t start = (first + i < placed.count ? first + i : placed.count - 1) * w.stride;
      const bool is_whole_block = starts_block(start);
      earlier[i] = suffix_.top[start];
      earlier_rest[i] = suffix_.rest[start];
      later[i] = is_whole_block ? -INFINITY : prefix_.top[last_of(start)];
      later_rest[i] = is_whole_block ? 0 : prefix_.rest[last_of(start)];
    }
    const Mask is_later_higher = later > earlier;
    const Lanes ratio = ratio_of(earlier, later);
    const Lanes of_lower = select(is_later_higher, earlier_rest, later_rest) + 1;
    return {select(is_later_higher, later, earlier),
            fused(of_lower, ratio, select(is_later_higher, later_rest, earlier_rest)), ratio,
            is_later_higher};
  }

  double *z_;
  Scan prefix_, suffix_;
};

}  // namespace dualmode::products::DM_BUILD
