// The distribution that a step leaves as it is: m = T m + c and X = T X Tᵀ + Q.
#include <algorithm>

#include "kernels/linear/products.h"
#include "kernels/statespace/inputs.h"
#include "kernels/statespace/step.h"

namespace dualmode::statespace::DM_BUILD {
namespace {

template <class T>
using AnySquare = Square<T, Dynamic<1>>;

template <class T>
struct Moments {
  Vector<T, Dynamic<1>> mean;
  AnySquare<T> cov;
};

template <class T>
bool is_negligible(const AnySquare<T> &matrix) {
  bool is_small = true;
  matrix.each_pack([&](int i, int j) { is_small &= std::fabs(value_of(matrix(i, j))) < 1e-9; });
  return is_small;
}

// Sums the series Σ Tᵏ c and Σ Tᵏ Q Tᵏᵀ, doubling the number of terms each time. It rejects a T
// whose powers don't die out within 2⁴⁵ steps.
template <class T>
Moments<T> sum_series(dm::In<T> transition, bool is_transposed, dm::In<T> cov, dm::In<T> mean) {
  constexpr int kMostDoublings = 45, kLastDoublings = 2;  // derivatives converge later than values
  const int n = mean.size();
  const Dynamic<1> axis(n);
  Moments<T> sum{Vector<T, Dynamic<1>>(axis), AnySquare<T>(axis)};
  Vector<T, Dynamic<1>> earlier(axis);
  AnySquare<T> power(axis), transposed(axis), spare(axis);
  load(sum.mean, mean.data(), {1, n});
  load(sum.cov, cov.data(), {n, n, true});
  load(is_transposed ? transposed : power, transition.data(), {n, n});
  if (is_transposed) transpose(power, transposed);
  for (int doubling = 0, left = kLastDoublings; left > 0; ++doubling) {
    if (is_negligible(power))
      --left;
    else if (doubling >= kMostDoublings)
      dm::reject();
    transpose(transposed, power);
    earlier.assign(sum.mean);
    add_product(sum.mean, rows_of(earlier), transposed);
    multiply(spare, rows_of(sum.cov), transposed);
    add_product(sum.cov, rows_of(power), spare);
    multiply(spare, rows_of(power), power);
    power.assign(spare);
  }
  symmetrise(sum.cov);
  return sum;
}

}  // namespace
}  // namespace dualmode::statespace::DM_BUILD

using namespace dualmode::statespace;
using namespace dualmode::statespace::DM_BUILD;

template <class T>
void statespace_stationary(dm::In<T> transition, dm::In<T> transition_cov, dm::In<T> intercept,
                           dm::Out<T> mean, dm::Out<T> cov) {
  if (mean.size() > kMostStates) dm::fail("a system may have at most 16384 states");
  const int n = mean.size();
  const Moments<T> moments =
      sum_series(transition, /*is_transposed=*/false, transition_cov, intercept);
  store(moments.mean, mean.data(), {1, n});
  store(moments.cov, cov.data(), {n, n});
}

// The cotangents s of c and S of Q solve the same equations with Tᵀ. That of T is s mᵀ + 2 S T X.
template <class T>
void statespace_stationary_vjp(dm::In<T> transition, dm::In<T> transition_cov, dm::In<T> intercept,
                               dm::In<T> of_mean, dm::In<T> of_cov, dm::Out<T> by_transition,
                               dm::Out<T> by_transition_cov, dm::Out<T> by_intercept) {
  // A density that was rejected for want of a stationary start keeps its gradient of zero.
  const auto is_zero = [](const T &x) { return x == 0; };
  if (std::ranges::all_of(of_mean, is_zero) && std::ranges::all_of(of_cov, is_zero)) return;
  const int n = intercept.size();
  const Moments<T> moments =
      sum_series(transition, /*is_transposed=*/false, transition_cov, intercept);
  const Moments<T> pulled = sum_series(transition, /*is_transposed=*/true, of_cov, of_mean);
  AnySquare<T> result{Dynamic<1>(n)}, moved{Dynamic<1>(n)};
  load(result, transition.data(), {n, n});
  multiply(moved, rows_of(result), moments.cov);
  multiply(result, columns_of(pulled.mean), moments.mean);
  add_product(result, scaled(2.0, rows_of(pulled.cov)), moved);
  store(result, by_transition.data(), {n, n});
  store(pulled.cov, by_transition_cov.data(), {n, n});
  store(pulled.mean, by_intercept.data(), {1, n});
}

DM_KERNEL(statespace_stationary, "(n,n),(n,n),(n)->(n),(n,n)");
