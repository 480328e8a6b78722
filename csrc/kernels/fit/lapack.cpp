#include "kernels/fit/lapack.h"

#include <atomic>
#include <bit>
#include <mutex>

namespace dualmode::fit::lapack {
namespace {

// A library that was built with 32-bit integers reads the lower half of these.
static_assert(std::endian::native == std::endian::little);
using Int = const int64_t *;
using Flag = const char *;
using In = const double *;

void (*dpotrf)(Flag, Int, double *, Int, int64_t *);
void (*dtrtri)(Flag, Flag, Int, double *, Int, int64_t *);
void (*dtrsv)(Flag, Flag, Flag, Int, In, Int, double *, Int);
void (*dtrmm)(Flag, Flag, Flag, Flag, Int, Int, In, In, Int, double *, Int);
void (*dsyrk)(Flag, Flag, Int, Int, In, In, Int, In, double *, Int);
void (*dgemv)(Flag, Int, Int, In, In, Int, In, Int, In, double *, Int);
int (*get_threads)();
void (*set_threads)(int);

std::atomic<bool> connected;
std::mutex limiting;
int limiters = 0, users_threads = 1;

constexpr int64_t kStep = 1;
constexpr double kOne = 1, kMinusOne = -1, kZero = 0;

bool is_empty(Matrix a) { return !a.rows || !a.columns; }

}  // namespace

void connect(const std::map<std::string, uintptr_t> &addresses) {
  std::lock_guard hold(limiting);
  if (connected) return;
  auto take = [&]<class Function>(Function &function, const char *name) {
    function = reinterpret_cast<Function>(addresses.at(name));
  };
  take(dpotrf, "dpotrf");
  take(dtrtri, "dtrtri");
  take(dtrsv, "dtrsv");
  take(dtrmm, "dtrmm");
  take(dsyrk, "dsyrk");
  take(dgemv, "dgemv");
  if (addresses.contains("set_threads")) {
    take(get_threads, "get_threads");
    take(set_threads, "set_threads");
  }
  connected = true;
}

bool is_connected() { return connected; }

OneThread::OneThread() {
  std::lock_guard hold(limiting);
  ++limiters;
  if (limiters > 1 || !set_threads) return;
  users_threads = get_threads();
  if (users_threads > 1) set_threads(1);
}

OneThread::~OneThread() {
  std::lock_guard hold(limiting);
  --limiters;
  if (limiters == 0 && users_threads > 1) set_threads(users_threads);
}

bool cholesky(Matrix a) {
  if (is_empty(a)) return true;
  int64_t failure = 0;
  dpotrf("L", &a.rows, a.data, &a.rows, &failure);
  return !failure && a.data[a.rows * a.rows - 1] > 0;  // OpenBLAS lets a NaN through
}

void cholesky_solve(Matrix root, double *x) {
  if (is_empty(root)) return;
  dtrsv("L", "N", "N", &root.rows, root.data, &root.rows, x, &kStep);
  dtrsv("L", "T", "N", &root.rows, root.data, &root.rows, x, &kStep);
}

void invert_triangle(Matrix root) {
  int64_t failure = 0;
  if (!is_empty(root)) dtrtri("L", "N", &root.rows, root.data, &root.rows, &failure);
}

void triangle_times(Matrix root, Matrix b) {
  if (is_empty(b)) return;
  dtrmm("L", "L", "N", "N", &b.rows, &b.columns, &kOne, root.data, &root.rows, b.data, &b.rows);
}

void subtract_outer(Matrix a, Matrix c) {
  if (is_empty(a)) return;
  dsyrk("L", "N", &a.rows, &a.columns, &kMinusOne, a.data, &a.rows, &kOne, c.data, &c.rows);
}

void inner(Matrix a, Matrix c) {
  if (is_empty(a)) return;
  dsyrk("L", "T", &a.columns, &a.rows, &kOne, a.data, &a.rows, &kZero, c.data, &c.rows);
}

void subtract_product(Matrix a, const double *x, double *y) {
  if (is_empty(a)) return;
  dgemv("N", &a.rows, &a.columns, &kMinusOne, a.data, &a.rows, x, &kStep, &kOne, y, &kStep);
}

void subtract_transposed_product(Matrix a, const double *x, double *y) {
  if (is_empty(a)) return;
  dgemv("T", &a.rows, &a.columns, &kMinusOne, a.data, &a.rows, x, &kStep, &kOne, y, &kStep);
}

}  // namespace dualmode::fit::lapack
