// The kernels of authored.py, from their values alone.
#include <complex>
#include <dualmode/kernel.hpp>

template <class T>
void wave(dm::In<T> x, T a, int k, double gain, dm::Out<T> y, T &total, int &positive) {
  for (int64_t i = 0; i < x.size(); ++i) {
    y[i] = gain * a * sin(k * x[i]);
    total += a * x[i] * x[i];
    positive += x[i] > 0;
  }
}

template <class T>
void normal(T x, T mean, T sd, T &logp, double &pull) {
  if (sd < 0) dm::fail("sd is negative");
  const T z = (x - mean) / sd;
  if (z > 1e3) dm::reject();
  logp = -z * z / 2 - log(sd * sqrt(2 * M_PI));
  pull = value_of(z);
}

template <class T>
void swirl(dm::In<std::complex<T>> z, dm::Out<std::complex<T>> y) {
  for (int64_t i = 0; i < z.size(); ++i) y[i] = z[i] * z[i] * conj(z[i]);
}
