// Norms for several points at once, each of which gets the bits that norms.h would give it.
//
// An alpha may be within 1 at some points and beyond it at others, so a column then takes both
// forms. Where one doesn't apply its alpha is 0, which multiplies by 1 or adds 0 to the exponent.
#pragma once

#include "kernels/histfactory/norms.h"
#include "simd/abreast.h"

namespace dualmode::histfactory::DM_BUILD {

template <int Q>
struct Norms<Points<Q>> {
  using T = Points<Q>;
  using W = Wide<T>;

  // A sextic needs most of the registers, so those are taken in strips of one register's lanes.
  static constexpr int kPerStrip = kPerRegister<Q>, kStrips = kLanes / kPerStrip;
  using V = Abreast<Q, kPerStrip>;

  W *ordinary, *exponent, *growth, *delicate, *slope, *factor;

  void lay_out(const Table &t, Arena &arena) {
    for (W **of_blocks : {&ordinary, &exponent, &growth, &delicate})
      arena.take(*of_blocks, t.blocks);
    arena.take(slope, t.norms);
    arena.take(factor, t.norms);
  }

  // As `is_polynomial`.
  DM_INLINE static auto within(const Table &t, auto a) {
    return a * a < (t.normsys_code == kCode4 ? 1.0 : 0.0);
  }

  // A column's alpha, as each of the two forms takes it.
  struct Alpha {
    V inner, beyond;
    AbreastMask<Q, kPerStrip> is_within;
    int points_within = 0;

    DM_INLINE Alpha(const Table &t, const T *source, size_t column) {
      const T own = source[t.norm_par[column]];
      const V a = repeated<kPerStrip>(own);
      is_within = within(t, a);
      inner = select(is_within, a, V{});
      beyond = select(is_within, V{}, a);
      for (int point = 0; point < Q; ++point) points_within -= is_within.part[0][point];
    }

    // The slope of the exponent, in an entry's lanes from `first` on.
    DM_INLINE V log_slope(const Table &t, size_t e, int first) const {
      auto from = [&](const double *side)
                      DM_INLINED { return load(side + kLanes * e + first, V{}); };
      const V sided = select(beyond > 0, from(t.up), from(t.down));
      if (t.normsys_code == kCode4) return sided;
      return select(beyond == 0, from(t.polynomial), sided);
    }
  };

  template <bool kSave>
  [[gnu::noinline]] void multiply(const Table &table, T *source) {
    const Table t = table;
    const Norms n = *this;
    for (int64_t b = 0; b < t.blocks; ++b) {
      set(n.ordinary[b], 1.0);
      set(n.delicate[b], 1.0);
      n.exponent[b] = W{};
    }
    for (int64_t column = 0; column < t.norm_columns; ++column) {
      const Alpha alpha(t, source, column);
      for (int strip = 0; strip < kStrips; ++strip) n.take_strip(t, column, strip, alpha);
    }
    for (int64_t b = 0; b < t.blocks; ++b) {
      n.growth[b] = exp(n.exponent[b]) * n.ordinary[b];
      store(source + t.first_block() + kLanes * b, n.growth[b] * n.delicate[b]);
    }
  }

  DM_INLINE void take_strip(const Table &t, size_t column, int strip, const Alpha &alpha) const {
    const int first = kPerStrip * strip;
    auto own = [&](W &x) DM_INLINED -> V & { return reinterpret_cast<V *>(&x)[strip]; };
    auto grow = [&](size_t e, size_t block) DM_INLINED {
      const V log_slope = alpha.log_slope(t, e, first);
      own(exponent[block]) = fused(alpha.beyond, log_slope, own(exponent[block]));
      return log_slope;
    };
    const size_t begin = t.norm_start[column], end = t.norm_start[column + 1];
    if (t.norm_delicate[column]) {
      for (size_t e = begin; e < end; ++e) {
        const size_t block = t.norm_block[e];
        const auto f = sextic(coefficients_of(t, e) + first, alpha.inner);
        V &running = own(delicate[block]);
        own(slope[e]) = select(alpha.is_within, running * f.slope, grow(e, block));
        own(factor[e]) = f.value;
        running = running * f.value;
      }
    } else if (!alpha.points_within) {
      for (size_t e = begin; e < end; ++e) own(slope[e]) = grow(e, t.norm_block[e]);
    } else {
      const bool is_mixed = alpha.points_within < Q;
      for_each_sextic(t, column, first, alpha.inner, [&](size_t e, V f, V ratio) DM_INLINED {
        const size_t block = t.norm_block[e];
        own(ordinary[block]) = own(ordinary[block]) * f;
        own(slope[e]) = is_mixed ? select(alpha.is_within, ratio, grow(e, block)) : ratio;
      });
    }
  }

  // Reuses `delicate` for the suffixes and `exponent` for its adjoint.
  [[gnu::noinline]] void pull(const Table &table, const T *source, T *adjoint) {
    const Table t = table;
    const Norms n = *this;
    W *const suffix = delicate, *const weight = exponent;
    for (int64_t b = 0; b < t.blocks; ++b) {
      const W start = fetch(adjoint + t.first_block() + kLanes * b) * n.growth[b];
      weight[b] = start * n.delicate[b];
      suffix[b] = start;
    }
    for (int64_t column = t.norm_columns; column--;) {
      const size_t begin = t.norm_start[column], end = t.norm_start[column + 1];
      W total{};
      if (t.norm_delicate[column]) {
        const auto is_within = within(t, splat(source[t.norm_par[column]]));
        for (size_t e = begin; e < end; ++e) {
          const size_t block = t.norm_block[e];
          total = fused(select(is_within, suffix[block], weight[block]), n.slope[e], total);
          suffix[block] = suffix[block] * n.factor[e];
        }
      } else {
        for (size_t e = begin; e < end; ++e)
          total = fused(weight[t.norm_block[e]], n.slope[e], total);
      }
      adjoint[t.norm_par[column]] += sum(total);
    }
  }
};

}  // namespace dualmode::histfactory::DM_BUILD
