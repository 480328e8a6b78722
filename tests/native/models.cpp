// Kernels that between them use every part of the header. Their twins are in test_cpp_rules.py.
#include <dualmode/kernel.hpp>

// The log-likelihood of a linear Gaussian model, with one observation at a time.
template <class T>
void kalman(dm::In<T> F, dm::In<T> Q, dm::In<T> h, T r, dm::In<double> ys, T &logp) {
  const int64_t n = h.size();
  dm::Array<T> mean(n), P = Q;
  for (const double y : ys) {
    dm::Array<T> Ph(n), next(n), FP(n, n);
    T miss = y, variance = r;
    for (int i = 0; i < n * n; ++i) Ph[i / n] += P[i] * h[i % n];
    for (int i = 0; i < n; ++i) miss -= h[i] * mean[i], variance += h[i] * Ph[i];
    if (variance <= 0) dm::reject();
    logp -= (miss * miss / variance + log(2 * M_PI * variance)) / 2;
    for (int i = 0; i < n; ++i)
      for (int j = 0; j < n; ++j) {
        next[i] += F(i, j) * (mean[j] + Ph[j] * miss / variance);
        for (int k = 0; k < n; ++k) FP(i, k) += F(i, j) * (P(j, k) - Ph[j] * Ph[k] / variance);
      }
    mean = next, P = Q;
    for (int i = 0; i < n * n; ++i)
      for (int k = 0; k < n; ++k) P[i] += FP(i / n, k) * F(i % n, k);
  }
}
DM_KERNEL(kalman, "(n,n),(n,n),(n),(),(t)->()", .nondiff = {4}, .density = true);

// Bisection's own derivative is 0.
template <class T>
void kepler(T mean, T eccentricity, T &anomaly, int &steps) {
  const auto miss = [](auto x, auto m, auto e) { return x - e * sin(x) - m; };
  double low = -10, high = 10;
  for (; high - low > 4e-15; ++steps) {
    const double middle = (low + high) / 2;
    (miss(middle, value_of(mean), value_of(eccentricity)) < 0 ? low : high) = middle;
  }
  anomaly = dm::at_root(miss, low, mean, eccentricity);
}
DM_KERNEL(kepler, "(),()->(),()");

// x = tanh(W x + b)
template <class T>
void settle(dm::In<T> W, dm::In<T> b, dm::Out<T> x) {
  const int64_t n = b.size();
  dm::Array<double> guess(n);
  for (int step = 0; step < 200 * n; ++step) {
    double total = value_of(b[step % n]);
    for (int j = 0; j < n; ++j) total += value_of(W(step % n, j)) * guess[j];
    guess[step % n] = tanh(total);
  }
  const auto equations = [n](auto x, auto residuals, auto W, auto b) {
    for (int i = 0; i < n; ++i) {
      auto total = b[i];
      for (int j = 0; j < n; ++j) total += W(i, j) * x[j];
      residuals[i] = x[i] - tanh(total);
    }
  };
  x.assign(dm::at_root(equations, guess, W, b));
}
DM_KERNEL(settle, "(n,n),(n)->(n)");

// Independent normal variables, as one event.
template <class T>
void normals(dm::In<T> x, dm::In<T> means, T sd, T &logp) {
  for (int64_t i = 0; i < x.size(); ++i)
    logp -= pow((x[i] - means[i]) / sd, 2) / 2 + log(sd * sqrt(2 * M_PI));
}
DM_KERNEL(normals, "(n),(n),()->()", .density = true);

// Its length is a keyword, and `shift` is data that isn't listed in nondiff.
template <class T>
void powers(T x, double shift, dm::Out<T> y) {
  std::vector<T, dm::Allocator<T>> found{1};
  while (std::ssize(found) < y.size()) found.push_back(found.back() * x);
  std::copy_n(found.begin(), y.size(), y.begin());
  y[y.size() - 2] += shift;
}
DM_KERNEL(powers, "(),()->(count)");

// The values of the rest are cubes. Each rule is too large by its own prime factor, which
// tells where a derivative came from.
template <class T>
void by_grad(dm::In<T> x, T &y) {
  for (const T &each : x) y += pow(each, 3);
}
template <class T>
void by_grad_grad(dm::In<T> x, T &y, dm::Out<T> gradient) {
  by_grad(x, y);
  for (int64_t i = 0; i < x.size(); ++i) gradient[i] = 2 * 3 * x[i] * x[i];
}
DM_KERNEL(by_grad, "(n)->()");

// Its slopes say which of them were wanted.
template <class T>
void telling(dm::In<T> a, dm::In<T> b, T &y) {
  y = a[0] + b[0];
}
template <class T>
void telling_grad(dm::In<T> a, dm::In<T> b, T &y, dm::Out<T> by_a, dm::Out<T> by_b) {
  telling(a, b, y);
  by_a[0] = by_b[0] = by_a.is_wanted() + 2 * by_b.is_wanted();
}
DM_KERNEL(telling, "(1),(1)->()");

template <class T>
void by_products(dm::In<T> x, dm::Out<T> y) {
  for (int64_t i = 0; i < x.size(); ++i) y[i] = pow(x[i], 3);
}
template <class T>
void by_products_vjp(dm::In<T> x, dm::In<T> c, dm::Out<T> pulled) {
  for (int64_t i = 0; i < x.size(); ++i) pulled[i] = 3 * 3 * x[i] * x[i] * c[i];
}
template <class T>
void by_products_jvp(dm::In<T> x, dm::In<T> t, dm::Out<T> pushed) {
  for (int64_t i = 0; i < x.size(); ++i) pushed[i] = 5 * 3 * x[i] * x[i] * t[i];
}
DM_KERNEL(by_products, "(n)->(n)");

template <class T>
void by_second(dm::In<T> x, dm::Out<T> y) {
  by_products(x, y);
}
template <class T>
void by_second_hvp(dm::In<T> x, dm::In<T> c, dm::In<T> t, dm::Out<T> product) {
  for (int64_t i = 0; i < x.size(); ++i) product[i] = 7 * 6 * x[i] * c[i] * t[i];
}
template <class T>
void by_second_d2(dm::In<T> x, dm::In<T> t, dm::In<T> u, dm::Out<T> bent) {
  for (int64_t i = 0; i < x.size(); ++i) bent[i] = 11 * 6 * x[i] * t[i] * u[i];
}
DM_KERNEL(by_second, "(n)->(n)");

template <class T>
void by_hessian(dm::In<T> x, T &y) {
  by_grad(x, y);
}
template <class T>
void by_hessian_hessian(dm::In<T> x, dm::Out<T> matrix) {
  for (int64_t i = 0; i < x.size(); ++i) matrix(i, i) = 13 * 6 * x[i];
}
DM_KERNEL(by_hessian, "(n)->()");
