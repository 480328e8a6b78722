// The BLAS and LAPACK that SciPy ships. dualmode/optimize/lapack.py hands over their addresses.
//
// Matrices are stored by columns, and of a symmetric or triangular one only the lower half counts.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace dualmode::fit::lapack {

// Takes each routine's address by its name, and "get_threads" and "set_threads" if there are such.
void connect(const std::map<std::string, uintptr_t> &addresses);
bool is_connected();

// While one of these lives, the library starts no threads of its own: the points of a batch have
// the cores, and a fit's rounding doesn't depend on how many there are.
class OneThread {
 public:
  OneThread();
  ~OneThread();
  OneThread(const OneThread &) = delete;
};

struct Matrix {
  double *data;
  int64_t rows, columns;
};

// a = L L^T, with L in place of a. False if a isn't positive definite.
bool cholesky(Matrix a);

// x = (L L^T)^-1 x
void cholesky_solve(Matrix root, double *x);

// L = L^-1
void invert_triangle(Matrix root);

// b = L b
void triangle_times(Matrix root, Matrix b);

// c -= a a^T
void subtract_outer(Matrix a, Matrix c);

// c = a^T a
void inner(Matrix a, Matrix c);

// y -= a x, and y -= a^T x
void subtract_product(Matrix a, const double *x, double *y);
void subtract_transposed_product(Matrix a, const double *x, double *y);

}  // namespace dualmode::fit::lapack
