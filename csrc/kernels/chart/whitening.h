// Products with a chart's factor, as chart.h lays it out. W is four entries of one point, or of
// several abreast, which then share each read of the factor.
#pragma once

#include "simd/abreast.h"

namespace dualmode::chart::DM_BUILD {

using namespace simd::DM_BUILD;

DM_INLINE Lanes load(const float *x, Lanes) { return Lanes{x[0], x[1], x[2], x[3]}; }
using simd::DM_BUILD::load;

constexpr int kTile = kLanes * kLanes;

// out = factor in, for a triangular factor.
template <class T, class Real>
[[gnu::noinline]] void multiply_tiles(const Real *tiles, size_t groups, const Wide<T> *in, T *out) {
  using W = Wide<T>;
  constexpr int kHeld = kHeldAtOnce<W>;
  for (size_t g = 0; g < groups; ++g) {
    for (int first = 0; first < kLanes; first += kHeld) {
      W sums[kHeld] = {};
      for (size_t h = 0; h <= g; ++h)
#pragma GCC unroll 4
        for (int r = 0; r < kHeld; ++r)
          sums[r] = fused(load(tiles + kTile * h + kLanes * (first + r), W{}), in[h], sums[r]);
#pragma GCC unroll 4
      for (int r = 0; r < kHeld; ++r) out[kLanes * g + first + r] = sum(sums[r]);
    }
    tiles += kTile * (g + 1);
  }
}

// out = factor^T in. It goes from the last row up, to start on what is still in the cache.
template <class T, class Real>
[[gnu::noinline]] void multiply_tiles_transposed(const Real *tiles, size_t groups, const T *in,
                                                 Wide<T> *out) {
  using W = Wide<T>;
  for (size_t g = 0; g < groups; ++g) out[g] = W{};
  for (size_t g = groups; g--;) {
    const Real *tile = tiles + kTile * (g * (g + 1) / 2);
    const T *const own = in + kLanes * g;
    const W weights[] = {splat(own[0]), splat(own[1]), splat(own[2]), splat(own[3])};
    for (size_t h = 0; h <= g; ++h, tile += kTile) {
      W total = out[h];
#pragma GCC unroll 4
      for (int r = 0; r < kLanes; ++r)
        total = fused(load(tile + kLanes * r, W{}), weights[r], total);
      out[h] = total;
    }
  }
}

// Adds to `out` the part of a low-rank factor that is not the identity. That is symmetric.
template <class Real>
[[gnu::noinline]] void add_stretches(const Real *row, int64_t count, size_t groups, const Lanes *in,
                                     Lanes *out) {
  auto entries = [&](size_t g) { return load(row + kLanes * g, Lanes{}); };
  for (; count--; row += kLanes * groups + 1) {
    Lanes even{}, odd{};
    size_t g = 0;
    for (; g + 1 < groups; g += 2) {
      even += entries(g) * in[g];
      odd += entries(g + 1) * in[g + 1];
    }
    if (g < groups) even += entries(g) * in[g];
    const Lanes weight = splat((row[kLanes * groups] - 1.0) * sum(even + odd));
    for (g = 0; g < groups; ++g) out[g] += weight * entries(g);
  }
}

}  // namespace dualmode::chart::DM_BUILD
