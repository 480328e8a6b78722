// Covariance matrices that may be singular, each stored row by row.
#pragma once

#include "dualmode/kernel.hpp"

namespace dualmode::statespace {

// Whether a matrix is symmetric and positive semidefinite. `work` has n² entries.
//
// It allows for the rounding of a matrix that was computed in float32. Only the symmetric part is
// ever used, so it also allows the slight asymmetry of a finite difference.
template <class T>
bool is_covariance(const T *matrix, int n, double *work) {
  const auto entry = [&](int i, int j) { return value_of(matrix[i * n + j]); };
  double largest = 0;
  for (int i = 0; i < n * n; ++i) largest = std::max(largest, std::fabs(value_of(matrix[i])));
  if (largest == 0) return true;
  for (int i = 0; i < n; ++i) {  // Cholesky's factorisation
    for (int j = 0; j <= i; ++j) {
      if (std::fabs(entry(i, j) - entry(j, i)) > 0.05 * largest) return false;
      double rest = (entry(i, j) + entry(j, i)) / 2;
      if (i == j) rest += 1e-6 * rest + 1e-14 * largest;
      for (int k = 0; k < j; ++k) rest -= work[i * n + k] * work[j * n + k];
      if (i == j && !(rest > 0)) return false;
      work[i * n + j] = i == j ? std::sqrt(rest) : rest / work[j * n + j];
    }
  }
  return true;
}

// A lower triangular L with L Lᵀ = matrix. A variable that the earlier ones fix has a zero column.
template <class T>
void take_root(const T *matrix, dm::Out<T> root) {
  const int n = root.shape(0);
  for (int j = 0; j < n; ++j) {
    const auto unexplained = [&](int i) {
      T rest = 0.5 * (matrix[i * n + j] + matrix[j * n + i]);
      for (int k = 0; k < j; ++k) rest -= root(i, k) * root(j, k);
      return rest;
    };
    const T pivot = unexplained(j);
    const bool is_free = pivot > 0 && pivot > 1e-14 * value_of(matrix[j * n + j]);
    const T weight = is_free ? 1 / dm::sqrt(pivot) : T(0.0);
    for (int i = j; i < n; ++i) root(i, j) = unexplained(i) * weight;
  }
}

}  // namespace dualmode::statespace
