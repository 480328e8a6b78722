/* The kernels of authored.py, in C. */
#include <complex.h>
#include <dualmode/kernel.h>
#include <math.h>

#define D(array) ((double *)(array).data)
#define Z(array) ((double complex *)(array).data)
#define KERNEL .struct_size = sizeof(dm_kernel), .abi_version = DM_ABI_VERSION
#define EACH for (int64_t i = 0; i < c->primals[0].size; ++i)

static void like(dm_shape *out, const dm_array *x) { *out = (dm_shape){x->dtype, x->rank, {x->size}}; }

/* wave(x, a, k, gain=) -> gain a sin(k x), a sum(x^2); aux: the number of positive x */
#define WAVE const double *x = D(c->primals[0]), a = *D(c->primals[1]), g = c->options[0].real, k = *(int32_t *)c->primals[2].data

static int32_t wave_shapes(const dm_call *c, dm_shape *out) {
  if (c->primals[0].dtype != DM_FLOAT64 || c->primals[0].rank != 1) return dm_fail(c, "x must be a float64 vector");
  like(out, c->primals);
  like(out + 1, c->primals + 1);
  out[2] = (dm_shape){DM_INT32, 0, {0}};
  return DM_OK;
}
static int32_t wave_value(const dm_call *c) {
  WAVE;
  *D(c->results[1]) = 0;
  EACH {
    D(c->results[0])[i] = g * a * sin(k * x[i]);
    *D(c->results[1]) += a * x[i] * x[i];
    *(int32_t *)c->results[2].data += x[i] > 0;
  }
  return DM_OK;
}
static int32_t wave_jvp(const dm_call *c) {
  WAVE, *t = D(c->tangents[0]), s = *D(c->tangents[1]);
  *D(c->results[1]) = 0;
  EACH {
    D(c->results[0])[i] = g * (s * sin(k * x[i]) + a * k * cos(k * x[i]) * t[i]);
    *D(c->results[1]) += s * x[i] * x[i] + 2 * a * x[i] * t[i];
  }
  return DM_OK;
}
static int32_t wave_vjp(const dm_call *c) {
  WAVE, *u = D(c->cotangents[0]), v = *D(c->cotangents[1]);
  *D(c->results[1]) = 0;
  EACH {
    D(c->results[0])[i] = a * (g * u[i] * k * cos(k * x[i]) + 2 * v * x[i]);
    *D(c->results[1]) += g * u[i] * sin(k * x[i]) + v * x[i] * x[i];
  }
  return DM_OK;
}
static int32_t wave_hvp(const dm_call *c) {
  WAVE, *u = D(c->cotangents[0]), v = *D(c->cotangents[1]), *t = D(c->tangents[0]), s = *D(c->tangents[1]);
  *D(c->results[1]) = 0;
  EACH {
    const double mixed = g * u[i] * k * cos(k * x[i]) + 2 * v * x[i];
    D(c->results[0])[i] = s * mixed + a * (2 * v - g * u[i] * k * k * sin(k * x[i])) * t[i];
    *D(c->results[1]) += mixed * t[i];
  }
  return DM_OK;
}
DM_EXPORT const dm_kernel wave = {KERNEL, .n_primals = 3, .n_outputs = 2, .n_aux = 1, .shapes = wave_shapes,
    .value = wave_value, .jvp = wave_jvp, .vjp = wave_vjp, .hvp = wave_hvp, .options = "gain:real"};

/* normal(x, mean, sd) -> the log density; aux: the pull */
#define NORMAL const double sd = *D(c->primals[2]), z = (*D(c->primals[0]) - *D(c->primals[1])) / sd

static int32_t normal_shapes(const dm_call *c, dm_shape *out) {
  like(out, c->primals);
  like(out + 1, c->primals);
  return DM_OK;
}
static int32_t normal_both(const dm_call *c) {
  NORMAL;
  if (sd < 0) return dm_fail(c, "sd is negative");
  if (z > 1e3) return DM_REJECT;
  const double results[] = {-z * z / 2 - log(sd * sqrt(2 * M_PI)), z, -z / sd, z / sd, (z * z - 1) / sd};
  for (int i = 0; i < 5; ++i) *D(c->results[i]) = results[i];
  return DM_OK;
}
static int32_t normal_hessian(const dm_call *c) {
  NORMAL, h[] = {-1, 1, 2 * z, 1, -1, -2 * z, 2 * z, -2 * z, 1 - 3 * z * z};
  for (int i = 0; i < 9; ++i) *D(c->results[i]) = h[i] / (sd * sd);
  return DM_OK;
}
DM_EXPORT const dm_kernel normal = {KERNEL, .flags = DM_DENSITY | DM_THREAD_SAFE, .n_primals = 3, .n_outputs = 1,
    .n_aux = 1, .shapes = normal_shapes, .value_and_grad = normal_both, .hessian = normal_hessian};

/* swirl(z) -> z^2 conj(z), which is not holomorphic */
static int32_t swirl_shapes(const dm_call *c, dm_shape *out) {
  like(out, c->primals);
  return DM_OK;
}
#define SWIRL(name, formula)                         \
  static int32_t name(const dm_call *c) {            \
    EACH {                                           \
      const double complex z = Z(c->primals[0])[i];  \
      Z(c->results[0])[i] = formula;                 \
    }                                                \
    return DM_OK;                                    \
  }
#define T Z(c->tangents[0])[i]
#define U Z(c->cotangents[0])[i]
SWIRL(swirl_value, z * z * conj(z))
SWIRL(swirl_jvp, 2 * z * conj(z) * T + z * z * conj(T))
SWIRL(swirl_vjp, 2 * z * conj(z) * U + conj(z * z * U))
SWIRL(swirl_hvp, 4 * creal(conj(z) * T) * U + conj(2 * z * T * U))
DM_EXPORT const dm_kernel swirl = {KERNEL, .n_primals = 1, .n_outputs = 1, .shapes = swirl_shapes,
    .value = swirl_value, .jvp = swirl_jvp, .vjp = swirl_vjp, .hvp = swirl_hvp};

/* gammas(x, shapes, rates) -> the log density of independent gamma variables, up to a constant */
#define X D(c->primals[0])[i]
#define POWER (D(c->primals[1])[i] - 1)
#define RATE D(c->primals[2])[i]

static int32_t gammas_shapes(const dm_call *c, dm_shape *out) {
  *out = (dm_shape){c->primals[0].dtype, 0, {0}};
  return DM_OK;
}
static int32_t gammas_both(const dm_call *c) {
  *D(c->results[0]) = 0;
  EACH {
    *D(c->results[0]) += POWER * log(X) - RATE * X;
    D(c->results[1])[i] = POWER / X - RATE;
  }
  return DM_OK;
}
static int32_t gammas_hvp(const dm_call *c) {
  EACH D(c->results[0])[i] = -*D(c->cotangents[0]) * POWER / (X * X) * D(c->tangents[0])[i];
  return DM_OK;
}
DM_EXPORT const dm_kernel gammas = {KERNEL, .flags = DM_DENSITY | DM_THREAD_SAFE, .n_primals = 3, .n_outputs = 1,
    .nondifferentiable = 6, .shapes = gammas_shapes, .value_and_grad = gammas_both, .hvp = gammas_hvp};

DM_EXPORT const dm_kernel from_the_future = {.struct_size = sizeof(dm_kernel), .abi_version = 99};

/* cubes(x) -> sum(x^3), with the squares as a residual. The hvp reads only those, so x must be positive.
 * Its aux counts the pieces of scratch that are aligned and still hold what was put there. */
static int32_t cubes_shapes(const dm_call *c, dm_shape *out) {
  out[0] = (dm_shape){DM_FLOAT64, 0, {0}};
  out[1] = (dm_shape){DM_INT32, 0, {0}};
  like(out + 2, c->primals);
  return DM_HAS(c, scratch) ? DM_OK : dm_fail(c, "the host has no scratch");
}
static int32_t cubes_value(const dm_call *c) {
  const double *x = D(c->primals[0]);
  double *pieces[20];
  for (int k = 0; k < 20; ++k) {
    pieces[k] = c->scratch(c, sizeof(double) << k);
    pieces[k][0] = pieces[k][(1 << k) - 1] = k;
  }
  if (c->scratch(c, SIZE_MAX / 2)) return dm_fail(c, "there can't be that much memory");
  int32_t *whole = c->results[1].data;
  *whole = 0;
  for (int k = 0; k < 20; ++k) *whole += (uintptr_t)pieces[k] % 64 == 0 && pieces[k][0] == k && pieces[k][(1 << k) - 1] == k;
  *D(c->results[0]) = 0;
  EACH *D(c->results[0]) += x[i] * (D(c->results[2])[i] = x[i] * x[i]);
  return DM_OK;
}
static int32_t cubes_jvp(const dm_call *c) {
  *D(c->results[0]) = 0;
  EACH *D(c->results[0]) += 3 * D(c->residuals[0])[i] * D(c->tangents[0])[i];
  return DM_OK;
}
static int32_t cubes_vjp(const dm_call *c) {
  EACH D(c->results[0])[i] = 3 * D(c->residuals[0])[i] * *D(c->cotangents[0]);
  return DM_OK;
}
static int32_t cubes_hvp(const dm_call *c) {
  EACH D(c->results[0])[i] = 6 * sqrt(D(c->residuals[0])[i]) * *D(c->cotangents[0]) * D(c->tangents[0])[i];
  return DM_OK;
}
DM_EXPORT const dm_kernel cubes = {KERNEL, .flags = DM_THREAD_SAFE | DM_SECOND_ORDER_RESIDUALS, .n_primals = 1,
    .n_outputs = 1, .n_aux = 1, .n_residuals = 1, .shapes = cubes_shapes, .value = cubes_value, .jvp = cubes_jvp,
    .vjp = cubes_vjp, .hvp = cubes_hvp};
