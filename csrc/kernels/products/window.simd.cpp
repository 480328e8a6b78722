// The rules of a sliding window, written once over the operation and the scalar type.
#include <math.h>

#include "kernels/products/blocks.h"
#include "kernels/products/softmax_line.h"

namespace dualmode::products::DM_BUILD {
namespace {

template <class T>
struct Combined {
  T value, by_left, by_right;
};

struct Product {
  static constexpr double kIdentity = 1;
  template <class T>
  DM_INLINE static Combined<T> combine(T a, T b) {
    return {a * b, b, a};
  }
};

// -inf has weight 0, and so has everything in a window of nothing else.
struct LogSumExp {
  static constexpr double kIdentity = -INFINITY;
  template <class T>
  DM_INLINE static Combined<T> combine(T a, T b) {
    const bool left = plain(a) >= plain(b);
    const T high = left ? a : b, low = left ? b : a, gap = low + high * -1.0;
    T zero{}, value, light, heavy;
    if (plain(low) == -INFINITY && plain(high) == -INFINITY) {
      set(value, kIdentity);
      return {value, zero, zero};
    }
    const double ratio = plain(low) == plain(high) ? 1 : ::exp(plain(gap));
    const double w = ratio / (1 + ratio), slope = w * (1 - w), bend = slope * (1 - 2 * w);
    value = high + chain(gap, ::log1p(ratio), w, slope);
    light = chain(gap, w, slope, bend);
    heavy = chain(gap, 1 - w, -slope, -bend);
    return {value, left ? heavy : light, left ? light : heavy};
  }
};

template <class Monoid, class T>
struct Line : Blocks {
  T *z, *prefix, *suffix, *by_prefix, *by_suffix;

  explicit Line(const dm_call *call) {
    prepare(call, [&](Arena &arena) {
      T **const arrays[] = {&z, &prefix, &suffix, &by_prefix, &by_suffix};
      for (T **array : arrays) arena.take(*array, placed.padded);
    });
  }

  template <class X>
  void scan(X x, int64_t first) {
    const int64_t n = placed.padded, d = w.dilation;
    pad(z, x, first, Monoid::kIdentity);
    for (int64_t i = 0, k = n - 1; i < n; ++i, --k) {
      prefix[i] = starts_block(i) ? z[i] : Monoid::combine(prefix[i - d], z[i]).value;
      suffix[k] = ends_block(k) ? z[k] : Monoid::combine(z[k], suffix[k + d]).value;
    }
  }

  // A window that is a whole block is combined with the identity, so that it is no special case.
  Combined<T> window(int64_t start) const {
    T rest;
    set(rest, Monoid::kIdentity);
    return Monoid::combine(suffix[start], starts_block(start) ? rest : prefix[last_of(start)]);
  }

  template <class Real>
  void write(Real *y) const {
    for (int64_t k = 0; k < placed.count; ++k)
      y[k * axis.inner] = highest(window(k * w.stride).value);
  }

  // After `pull`.
  double pulled(int64_t i) const { return highest(by_prefix[i] + by_suffix[i]); }

  template <class Real>
  void pull(const Real *cotangent) {
    const int64_t n = placed.padded, d = w.dilation;
    for (int64_t i = 0; i < n; ++i) by_prefix[i] = by_suffix[i] = T{};
    for (int64_t k = 0, start = 0; k < placed.count; ++k, start += w.stride) {
      const Combined<T> parts = window(start);
      const double c = cotangent[k * axis.inner];
      by_suffix[start] = parts.by_left * c;
      if (!starts_block(start)) by_prefix[last_of(start)] = parts.by_right * c;
    }
    for (int64_t i = 0, k = n - 1; i < n; ++i, --k) {
      if (!ends_block(i)) {
        const Combined<T> parts = Monoid::combine(z[i], suffix[i + d]);
        by_suffix[i + d] += by_suffix[i] * parts.by_right;
        by_suffix[i] = by_suffix[i] * parts.by_left;
      }
      if (!starts_block(k)) {
        const Combined<T> parts = Monoid::combine(prefix[k - d], z[k]);
        by_prefix[k - d] += by_prefix[k] * parts.by_left;
        by_prefix[k] = by_prefix[k] * parts.by_right;
      }
    }
  }
};

// The two rules that are used most have a faster way.
template <>
struct Line<LogSumExp, double> : SoftmaxLine {
  using SoftmaxLine::SoftmaxLine;
};

template <class Monoid, class T>
int32_t push(const dm_call *call) {
  Line<Monoid, T> line(call);
  return with_arrays<T>(call, [&](auto x, auto *, auto *y) {
    line.for_each([&](int64_t from, int64_t to) {
      line.scan(x, from);
      line.write(y + to);
    });
  });
}

template <class Monoid, class T>
int32_t pull(const dm_call *call) {
  Line<Monoid, T> line(call);
  return with_arrays<T>(call, [&](auto x, auto *c, auto *g) {
    line.for_each([&](int64_t from, int64_t to) {
      line.scan(x, from);
      line.pull(c + to);
      for (int64_t i = 0; i < line.axis.length; ++i) {
        const int64_t at = line.padded_index(i);
        g[from + i * line.axis.inner] = at < 0 ? 0 : line.pulled(at);
      }
    });
  });
}

template <class M>
constexpr Rules kRules = {push<M, double>, push<M, First>, pull<M, double>, pull<M, First>,
                          push<M, Second>};

}  // namespace

const Rules product_rules = kRules<Product>, logsumexp_rules = kRules<LogSumExp>;

}  // namespace dualmode::products::DM_BUILD
