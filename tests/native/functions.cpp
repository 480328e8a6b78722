// Each mathematical function of the header, by its name, on arrays.
#include <dualmode/kernel.hpp>

template <class T>
T apply(const std::string &name, const T &a, const T &b) {
#define CASE(expression) \
  if (name == #expression) return expression;
  CASE(sqrt(a))
  CASE(cbrt(a))
  CASE(exp(a))
  CASE(exp2(a))
  CASE(expm1(a))
  CASE(log(a))
  CASE(log2(a))
  CASE(log10(a))
  CASE(log1p(a))
  CASE(sin(a))
  CASE(cos(a))
  CASE(tan(a))
  CASE(asin(a))
  CASE(acos(a))
  CASE(atan(a))
  CASE(sinh(a))
  CASE(cosh(a))
  CASE(tanh(a))
  CASE(asinh(a))
  CASE(acosh(a))
  CASE(atanh(a))
  CASE(erf(a))
  CASE(erfc(a))
  CASE(lgamma(a))
  CASE(tgamma(a))
  CASE(digamma(a))
  CASE(fabs(a))
  CASE(abs(a))
  CASE(log_ndtr(a))
  CASE(floor(a))
  CASE(ceil(a))
  CASE(round(a))
  CASE(trunc(a))
  CASE(pow(a, b))
  CASE(atan2(a, b))
  CASE(hypot(a, b))
  CASE(fmod(a, b))
  CASE(remainder(a, b))
  CASE(min(a, b))
  CASE(max(a, b))
  CASE(fmin(a, b))
  CASE(fmax(a, b))
  CASE(fdim(a, b))
  CASE(copysign(a, b))
  CASE(logaddexp(a, b))
  CASE(pow(a, 2))
  CASE(pow(a, 3))
  CASE(pow(a, 1))
  CASE(pow(a, 0))
  CASE(pow(a, -2.5))
  CASE(pow(3, a))
  CASE(ldexp(a, 5))
  CASE(fma(a, b, a))
  CASE(a / b)
  CASE(1 / a)
  if (name == "logsumexp(a, b)") return logsumexp(std::array<T, 4>{a, -INFINITY, b, b});
  dm::fail("no function is called " + name);
}

template <class T>
void function(dm::In<T> a, dm::In<T> b, dm::In<int> letters, dm::Out<T> y) {
  const std::string name(letters.begin(), std::find(letters.begin(), letters.end(), 0));
  for (int64_t i = 0; i < a.size(); ++i) y[i] = apply(name, a[i], b[i]);
}
DM_KERNEL(function, "(n),(n),(k)->(n)");

// In the order of `OF_COMPLEX` in test_cpp_mathematics.py.
template <class T>
void of_complex(T x, T y, dm::Out<std::complex<T>> all) {
  const std::complex<T> z(x, y);
  const std::complex<T> each[] = {
      sqrt(z),     exp(z),       log(z),      log10(z),          sin(z),
      cos(z),      tan(z),       sinh(z),     cosh(z),           tanh(z),
      asin(z),     acos(z),      atan(z),     asinh(z),          acosh(z),
      atanh(z),    std::sqrt(z), pow(z, 1.5), std::pow(z, -0.5), pow(z, 3),
      pow(z, 2.0), pow(z, x),    pow(z, z),   pow(x + 3, z),     abs(z),
      arg(z),      norm(z),      x / z};
  all.assign(dm::In(each, std::size(each)));
}
DM_KERNEL(of_complex, "(),()->(28)");
