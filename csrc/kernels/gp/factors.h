// The transition Φ = exp(A τ) of each kind of factor, for a pack of gaps τ, with its adjoint.
//
// From the cotangent of Φ, `pull` adds to those of the parameters, and `by_gap` gives the gap's.
#pragma once

#include "kernels/linear/functions.h"

namespace dualmode::gp::DM_BUILD {

using namespace linear::DM_BUILD;

template <class T, int kWidth>
struct Exponential {
  using Packs = Packing<T, kWidth>;
  using Pack = typename Packs::Pack;
  Pack rate;

  DM_INLINE explicit Exponential(const T *parameters) : rate(Packs::splat(parameters[0])) {}

  DM_INLINE void compute(const Pack &gap, Pack *phi, Pack *) const {
    phi[0] = exponential(-rate * gap);
  }

  DM_INLINE void pull(const Pack &gap, const Pack *phi, const Pack *, const Pack *by_phi,
                      Pack *by_parameters) const {
    by_parameters[0] -= by_phi[0] * phi[0] * gap;
  }

  DM_INLINE Pack by_gap(const Pack *phi, const Pack *by_phi) const {
    return -rate * by_phi[0] * phi[0];
  }
};

// With x = rate τ, Φ = exp(-x) (I + x B + x² B² / 2), since B³ = 0. The basis is the one in which
// the first state is uncorrelated with the others.
template <class T, int kWidth>
struct Matern52 {
  using Packs = Packing<T, kWidth>;
  using Pack = typename Packs::Pack;
  static constexpr double kB[3][3] = {{1, 1, 0}, {-1. / 3, 1, 1}, {0, -8. / 3, -2}};
  Pack rate;

  DM_INLINE explicit Matern52(const T *parameters) : rate(Packs::splat(parameters[0])) {}

  DM_INLINE void compute(const Pack &gap, Pack *phi, Pack *) const {
    const Pack x = rate * gap, decay = exponential(-x), once = decay * x, twice = 0.5 * once * x;
    for (int i = 0; i < 3; ++i) {
      for (int k = 0; k < 3; ++k) {
        const double square = kB[i][0] * kB[0][k] + kB[i][1] * kB[1][k] + kB[i][2] * kB[2][k];
        phi[3 * i + k] = kB[i][k] * once + square * twice;
      }
      phi[4 * i] += decay;
    }
  }

  DM_INLINE void pull(const Pack &gap, const Pack *phi, const Pack *, const Pack *by_phi,
                      Pack *by_parameters) const {
    by_parameters[0] += by_x(phi, by_phi) * gap;
  }

  DM_INLINE Pack by_gap(const Pack *phi, const Pack *by_phi) const {
    return by_x(phi, by_phi) * rate;
  }

  // dΦ/dx = (B - I) Φ
  DM_INLINE static Pack by_x(const Pack *phi, const Pack *by_phi) {
    Pack total = 0.0;
    for (int i = 0; i < 3; ++i)
      for (int k = 0; k < 3; ++k)
        total += by_phi[3 * i + k] * (kB[i][0] * phi[k] + kB[i][1] * phi[3 + k] +
                                      kB[i][2] * phi[6 + k] - phi[3 * i + k]);
    return total;
  }
};

// A = [[0, ω], [-ω, -2a]], so Φ = c I + s [[a, ω], [-ω, -a]] where, with Δ = a² - ω²,
//
//   c = exp(-a τ) cosh(√Δ τ)        s = exp(-a τ) sinh(√Δ τ) / √Δ
//
// Both are entire in Δ. A series in Δ τ² takes them through critical damping, where Δ = 0.
template <class T, int kWidth>
class Oscillator {
  using Packs = Packing<T, kWidth>;
  using Pack = typename Packs::Pack;

 public:
  DM_INLINE explicit Oscillator(const T *parameters) {
    const T omega = parameters[0], damping = parameters[1];
    const T delta = (damping - omega) * (damping + omega);
    omega_ = Packs::splat(omega);
    damping_ = Packs::splat(damping);
    delta_ = Packs::splat(delta);
    is_overdamped_ = delta > 0;
    if (delta == 0) return;
    const T root = dm::sqrt(is_overdamped_ ? delta : -delta);
    root_ = Packs::splat(root);
    inverse_root_ = Packs::splat(1 / root);
    slow_rate_ = Packs::splat(omega * omega / (damping + root));  // a - √Δ, with all its digits
  }

  DM_INLINE void compute(const Pack &gap, Pack *phi, Pack *saved) const {
    const Parts parts = parts_at(gap);
    saved[0] = parts.s;
    saved[1] = parts.s_by_delta;
    phi[0] = parts.c + damping_ * parts.s;
    phi[1] = omega_ * parts.s;
    phi[2] = -phi[1];
    phi[3] = parts.c - damping_ * parts.s;
  }

  // ∂c/∂Δ = τ s / 2, and at a fixed Δ the damping only scales c and s.
  DM_INLINE void pull(const Pack &gap, const Pack *phi, const Pack *saved, const Pack *by_phi,
                      Pack *by_parameters) const {
    const Pack c = 0.5 * (phi[0] + phi[3]), s = saved[0], s_by_delta = saved[1];
    const Pack difference = by_phi[0] - by_phi[3], twist = by_phi[1] - by_phi[2];
    const Pack by_c = by_phi[0] + by_phi[3], by_s = damping_ * difference + omega_ * twist;
    const Pack twice_by_delta = by_c * gap * s + 2.0 * by_s * s_by_delta;
    by_parameters[0] += twist * s - omega_ * twice_by_delta;
    by_parameters[1] += difference * s + damping_ * twice_by_delta - gap * (by_c * c + by_s * s);
  }

  // dΦ/dτ = A Φ
  DM_INLINE Pack by_gap(const Pack *phi, const Pack *by_phi) const {
    Pack total = 0.0;
    for (int k = 0; k < 2; ++k)
      total += omega_ * (by_phi[k] * phi[2 + k] - by_phi[2 + k] * phi[k]) -
               2.0 * damping_ * by_phi[2 + k] * phi[2 + k];
    return total;
  }

 private:
  struct Parts {
    Pack c, s, s_by_delta;
  };

  // The derivative of kSinhOverX by x².
  static constexpr double kSlope[] = {
      1 * inverse_factorial(3),  2 * inverse_factorial(5),  3 * inverse_factorial(7),
      4 * inverse_factorial(9),  5 * inverse_factorial(11), 6 * inverse_factorial(13),
      7 * inverse_factorial(15), 8 * inverse_factorial(17), 9 * inverse_factorial(19)};

  DM_INLINE Parts parts_at(const Pack &gap) const {
    const Pack square = delta_ * gap * gap, decay = exponential(-damping_ * gap);
    const auto is_near = is_below_one(square);
    Parts near{}, far{};
    if (!none(is_near)) {
      const Pack ratio = decay * polynomial(square, kSinhOverX);
      const Pack slope = decay * polynomial(square, kSlope);
      near = {ratio + 2.0 * square * slope, ratio * gap, slope * gap * gap * gap};
      if (all(is_near)) return near;
    }
    if (is_overdamped_) {
      const Pack slow = exponential(-slow_rate_ * gap);
      const Pack fast = exponential(-(damping_ + root_) * gap);
      far = {0.5 * (slow + fast), 0.5 * inverse_root_ * (slow - fast)};
    } else {
      const Phase<Pack> phase = phase_of(root_ * gap);
      far = {decay * phase.cosine, decay * inverse_root_ * phase.sine};
    }
    const Pack over_twice_delta = (is_overdamped_ ? 0.5 : -0.5) * inverse_root_ * inverse_root_;
    far.s_by_delta = (gap * far.c - far.s) * over_twice_delta;
    return {select(is_near, near.c, far.c), select(is_near, near.s, far.s),
            select(is_near, near.s_by_delta, far.s_by_delta)};
  }

  Pack omega_, damping_, delta_, root_ = 0.0, inverse_root_ = 0.0, slow_rate_ = 0.0;
  bool is_overdamped_;
};

}  // namespace dualmode::gp::DM_BUILD
