// The covariance of a state, given all of y.
//
// P⁺ - P⁺ N⁺ P⁺ needs no inverse, but its rounding grows as the square of P⁺. Where that is wide,
// at the start or late in a gap, this takes Rauch, Tung and Striebel's step from the next
// covariance X:
//
//   (I - J T) P⁺ (I - J T)ᵀ + J (Q + X) Jᵀ        with  J = P⁺ Tᵀ (T P⁺ Tᵀ + Q)⁻¹
//
// It can't serve throughout: with exact observations, a long run of such steps amplifies errors.
#pragma once

#include "kernels/statespace/covariances.h"
#include "kernels/statespace/recursion.h"

namespace dualmode::statespace::DM_BUILD {

using AnyLayout = Layout<Dynamic<1>, Dynamic<1>>;

template <class T>
class SmoothedCov {
  using Matrix = Square<T, Dynamic<1>>;

 public:
  explicit SmoothedCov(int n) : n_(n) {}

  // For each step in turn, from the last. `filtered` is P⁺, and `information` N⁺.
  const Matrix &at(const Step<T, AnyLayout> &step, const Matrix &filtered,
                   const Matrix &information) {
    later_.assign(cov_);
    multiply(half_, rows_of(information), filtered);
    cov_.assign(filtered);
    add_product(cov_, negated(rows_of(filtered)), half_);
    if (has_later_ && has_lost_digits(filtered, information)) step_back(step, filtered);
    has_later_ = true;
    symmetrise(cov_);
    return cov_;
  }

 private:
  // An entry of N carries the rounding of the largest that it has been.
  bool has_lost_digits(const Matrix &filtered, const Matrix &information) {
    for (int k = 0; k < n_; ++k)
      reach_[k] = std::max(reach_[k], std::sqrt(std::fabs(value_of(information(k, k)))));
    for (int i = 0; i < n_; ++i) {
      double bound = 0;
      for (int k = 0; k < n_; ++k) bound += std::fabs(value_of(filtered(i, k))) * reach_[k];
      const double own = value_of(filtered(i, i));
      if (own > 0 && bound * bound > 1e3 * own && bound * bound > 1e6 * value_of(cov_(i, i)))
        return true;
    }
    return false;
  }

  void step_back(const Step<T, AnyLayout> &step, const Matrix &filtered) {
    multiply(gain_, rows_of(step.transition), filtered);
    half_.assign(step.transition_cov);
    add_product(half_, rows_of(gain_), step.transposed);
    take_root<T>(half_.row(0), root_);
    solve_with_root();  // now gain_ is Jᵀ

    later_.add(step.transition_cov);
    multiply(half_, rows_of(later_), gain_);
    multiply(cov_, columns_of(gain_), half_);
    multiply(later_, negated(rows_of(step.transposed)), gain_);
    for (int i = 0; i < n_; ++i) later_.row(i)[i] += 1.0;  // (I - J T)ᵀ
    multiply(half_, rows_of(filtered), later_);
    add_product(cov_, columns_of(later_), half_);
  }

  // Divides gain_ by L Lᵀ. A state that the others fix gets no weight.
  void solve_with_root() {
    const auto settle = [&](int i) {
      const T weight = root_(i, i) > 0 ? 1 / root_(i, i) : T(0.0);
      for (int j = 0; j < n_; ++j) gain_.row(i)[j] *= weight;
    };
    for (int i = 0; i < n_; ++i) {
      for (int k = 0; k < i; ++k)
        for (int j = 0; j < n_; ++j) gain_.row(i)[j] -= root_(i, k) * gain_(k, j);
      settle(i);
    }
    for (int i = n_ - 1; i >= 0; --i) {
      for (int k = i + 1; k < n_; ++k)
        for (int j = 0; j < n_; ++j) gain_.row(i)[j] -= root_(k, i) * gain_(k, j);
      settle(i);
    }
  }

  const int n_;
  const Dynamic<1> axis_{n_};
  Matrix cov_{axis_}, later_{axis_}, half_{axis_}, gain_{axis_};
  dm::Array<T> root_{n_, n_};
  dm::Array<double> reach_{n_};
  bool has_later_ = false;
};

}  // namespace dualmode::statespace::DM_BUILD
