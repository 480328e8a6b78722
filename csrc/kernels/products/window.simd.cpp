// Sliding windows by van Herk's method. Cut a line into blocks as wide as the window: each window
// is then a suffix of one block and a prefix of the next, which is three operations per element at
// any width. A dilated window does the same within each residue class.
#include <math.h>

#include "kernels/products/input.h"
#include "simd/arena.h"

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
struct Line {
  Window w;
  Axis axis;
  Placement placed;
  T *z, *prefix, *suffix, *by_prefix, *by_suffix;
  int32_t *position;  // of each element within its block

  explicit Line(const dm_call *call) {
    __builtin_memcpy(&w, call->options, sizeof w);
    axis = split(*call->primals, w.axis);
    placed = place(w, axis.length);
    if (!placed.count || !axis.outer || !axis.inner) placed.padded = 0;
    Arena::provide([&](Arena &arena) {
      T **const arrays[] = {&z, &prefix, &suffix, &by_prefix, &by_suffix};
      for (T **array : arrays) arena.take(*array, placed.padded);
      arena.take(position, placed.padded);
    });
    for (int64_t i = 0, residue = 0, k = 0; i < placed.padded; ++i) {
      position[i] = k;
      ++residue;
      if (residue == w.dilation) {  // every residue class has had its k-th element
        residue = 0;
        k = k + 1 == w.width ? 0 : k + 1;
      }
    }
  }

  // Calls visit(the line's start in x, its start in y); the stride of both is axis.inner.
  template <class Visit>
  DM_INLINE void for_each(Visit visit) const {
    for (int64_t o = 0; axis.inner && o < axis.outer; ++o)
      for (int64_t j = 0; j < axis.inner; ++j)
        visit(o * axis.length * axis.inner + j, o * placed.count * axis.inner + j);
  }

  // Where an element of x lies in the padded line; -1 if negative padding cuts it off.
  int64_t padded_index(int64_t i) const {
    const int64_t at = placed.before + i * w.base_dilation;
    return at >= 0 && at < placed.padded ? at : -1;
  }

  bool starts_block(int64_t i) const { return position[i] == 0; }
  bool ends_block(int64_t i) const {
    return position[i] == w.width - 1 || i + w.dilation >= placed.padded;
  }
  int64_t last_of(int64_t start) const { return start + (w.width - 1) * w.dilation; }

  template <class X>
  void scan(X x, int64_t first) {
    const int64_t n = placed.padded, d = w.dilation;
    for (int64_t i = 0; i < n; ++i) set(z[i], Monoid::kIdentity);
    for (int64_t i = 0; i < axis.length; ++i)
      if (const int64_t at = padded_index(i); at >= 0) z[at] = x[first + i * axis.inner];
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

  // Afterwards by_prefix + by_suffix is the pullback to z.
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

template <class Monoid, class T>
int32_t push(const dm_call *call) {
  Line<Monoid, T> line(call);
  return with_arrays<T>(call, [&](auto x, auto *, auto *y) {
    line.for_each([&](int64_t from, int64_t to) {
      line.scan(x, from);
      for (int64_t k = 0; k < line.placed.count; ++k)
        y[to + k * line.axis.inner] = highest(line.window(k * line.w.stride).value);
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
        g[from + i * line.axis.inner] =
            at < 0 ? 0 : highest(line.by_prefix[at] + line.by_suffix[at]);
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
