// y[i] = y[i - 1] x[i]. Its pullback is g[i] = y[i - 1] s[i], with s[i] = c[i] + x[i + 1] s[i + 1].
// On dual numbers the same two loops give jvp, d2 and hvp.
#include "kernels/products/input.h"

namespace dualmode::products::DM_BUILD {
namespace {

constexpr int kWidest = 256;

// Some lines side by side: element i of line j is at first + i * step + j * gap. Either they are
// neighbours in memory, which vectorises, or there are kCount rows, whose chains then overlap.
template <int kCount>
struct Lines {
  int64_t first, length, step, gap, neighbours = 0;

  static constexpr int kRoom = kCount ? kCount : kWidest;
  DM_INLINE int64_t count() const { return kCount ? kCount : neighbours; }
  DM_INLINE int64_t at(int64_t i, int64_t j) const {
    return kCount ? first + i + j * gap : first + i * step + j;
  }
};

template <class Sweep>
DM_INLINE void for_each_lines(const dm_call *call, Sweep sweep) {
  const auto [outer, n, inner] = split(*call->primals, call->options[0].integer);
  if (!call->primals->size) return;
  int64_t o = 0;
  for (; inner == 1 && o + 4 <= outer; o += 4) sweep(Lines<4>{o * n, n, 1, n});
  for (; inner == 1 && o < outer; ++o) sweep(Lines<1>{o * n, n, 1, n});
  for (; o < outer; ++o)
    for (int64_t j = 0; j < inner; j += kWidest)
      sweep(Lines<0>{o * n * inner + j, n, inner, 1, inner - j < kWidest ? inner - j : kWidest});
}

template <class T>
int32_t push(const dm_call *call) {
  return with_arrays<T>(call, [&](auto x, auto *, auto *__restrict y) {
    for_each_lines(call, [=](auto lines) {
      T running[lines.kRoom];
      for (int64_t j = 0; j < lines.count(); ++j) set(running[j], 1.0);
      for (int64_t i = 0; i < lines.length; ++i)
        for (int64_t j = 0; j < lines.count(); ++j) {
          running[j] = running[j] * x[lines.at(i, j)];
          y[lines.at(i, j)] = highest(running[j]);
        }
    });
  });
}

// The two recurrences are independent, so they run from both ends at once. Until they meet, each
// leaves its factor of g[i]; after that, each multiplies the one that it finds.
template <class T, class X, class Real, class Left>
DM_INLINE void pull_lines(auto lines, X x, const Real *__restrict c, Real *g, Left *left,
                          auto slot) {
  T prefix[lines.kRoom], suffix[lines.kRoom];  // y[i - 1], and x[k + 1] s[k + 1]
  for (int64_t j = 0; j < lines.count(); ++j) {
    set(prefix[j], 1.0);
    set(suffix[j], 0.0);
  }
  auto advance = [&](int64_t i, auto use) __attribute__((always_inline)) {
    const int64_t k = lines.length - 1 - i;
    const int64_t count = lines.count();
#pragma GCC ivdep
    for (int64_t j = 0; j < count; ++j) {
      T s;
      set(s, double(c[lines.at(k, j)]));
      s += suffix[j];
      use(k, j, prefix[j], s);
      prefix[j] = prefix[j] * x[lines.at(i, j)];
      suffix[j] = s * x[lines.at(k, j)];
    }
  };
  int64_t i = 0;
  for (; i < lines.length / 2; ++i)
    advance(i, [&](int64_t k, int64_t j, T y, T s) {
      left[slot(i, j)] = y;
      left[slot(k, j)] = s;
    });
  if (lines.length % 2) {  // they meet at the middle element
    advance(i, [&](int64_t k, int64_t j, T y, T s) { g[lines.at(k, j)] = highest(y * s); });
    ++i;
  }
  for (; i < lines.length; ++i)
    advance(i, [&](int64_t k, int64_t j, T y, T s) {
      g[lines.at(i, j)] = highest(y * T(left[slot(i, j)]));
      g[lines.at(k, j)] = highest(s * T(left[slot(k, j)]));
    });
}

template <class T>
int32_t pull(const dm_call *call) {
  return with_arrays<T>(call, [&](auto x, auto *c, auto *g) {
    for_each_lines(call, [=](auto lines) {
      if constexpr (sizeof(T) != sizeof(*g)) {
        T *left = static_cast<T *>(simd::scratch(lines.length * lines.count() * sizeof(T)));
        pull_lines<T>(lines, x, c, g, left,
                      [=](int64_t i, int64_t j) { return i * lines.count() + j; });
      } else {  // the result itself has room
        pull_lines<T>(lines, x, c, g, g, [=](int64_t i, int64_t j) { return lines.at(i, j); });
      }
    });
  });
}

}  // namespace

const Rules cumprod_rules = {push<double>, push<First>, pull<double>, pull<First>, push<Second>};

}  // namespace dualmode::products::DM_BUILD
