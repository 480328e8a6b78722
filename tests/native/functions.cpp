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
