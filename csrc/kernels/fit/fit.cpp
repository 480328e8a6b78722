#include "kernels/fit/fit.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "kernels/fit/errors.h"
#include "kernels/priors/priors.h"

namespace dualmode::fit {
namespace {

Registered &density_of(const dm_call *call) { return *static_cast<Registered *>(call->context); }

void require(bool condition, const char *otherwise) {
  if (!condition) throw std::invalid_argument(otherwise);
}

// A length of -1 stands for any.
bool has_shape(const dm_array &array, int32_t dtype, std::initializer_list<int64_t> shape) {
  auto fits = [](int64_t needed, int64_t length) { return needed < 0 || needed == length; };
  return array.dtype == dtype &&
         std::ranges::equal(shape, std::span(array.shape, array.rank), fits);
}

void check_own_primals(const dm_array *in) {
  require(has_shape(in[kBox], DM_FLOAT64, {-1, 2}), "the box needs a pair of float64 bounds a row");
  const int64_t size = in[kBox].shape[0];
  for (const Primal points : {kStarts, kSpares})
    require(has_shape(in[points], DM_FLOAT64, {-1, size}) && in[points].size,
            "the starts don't fit the box");
  require(has_shape(in[kTraits], DM_INT32, {size, 3}), "the traits don't fit the box");
  require(has_shape(in[kTail], DM_FLOAT64, {-1}), "the tail must be a float64 vector");
  require(has_shape(in[kPriorIndex], DM_INT32, {-1}) &&
              has_shape(in[kPriorRows], DM_FLOAT64,
                        {in[kPriorIndex].size, sizeof(priors::Distribution) / sizeof(double)}),
          "the priors don't fit their indices");
}

// Returns the number of columns of `give`.
int64_t check_density(const dm_call *call) {
  Registered &density = density_of(call);
  const dm_kernel &k = density.kernel;
  require(call->n_options >= kOwnOptions, "wrong number of options");
  const bool has_walls = call->options[kHasWalls].integer;
  const int64_t position = call->options[kPosition].integer;
  require(position >= 0 && position < k.n_primals - has_walls, "the density has no such primal");

  const int64_t length = call->primals[kBox].shape[0] + call->primals[kTail].size;
  const auto primals =
      density_primals(*call, k, {nullptr, &length, nullptr, length, 1, DM_FLOAT64});
  InnerCall inner(*call, density, Rule::value, primals);
  require(has_shape(inner.describe(0), DM_FLOAT64, {}), "a log density must be one float64");
  if (!has_walls) return 0;
  require(k.value_and_grad && k.n_aux && has_shape(primals.back(), DM_FLOAT64, {2, -1}) &&
              primals.back().size &&
              has_shape(inner.describe(1), DM_FLOAT64, {3, primals.back().shape[1]}),
          "the density has no walls");
  return primals.back().shape[1];
}

void describe(const dm_call *call, dm_shape *out) {
  check_own_primals(call->primals);
  const int64_t give_columns = check_density(call);
  const int64_t size = call->primals[kBox].shape[0];
  out[kPars] = out[kErrors] = {DM_FLOAT64, 1, {size}};
  out[kLogpdf] = {DM_FLOAT64, 0};
  out[kConverged] = {DM_BOOL, 0};
  out[kCovariance] = {DM_FLOAT64, 2, {size, size}};
  out[kGive] = {DM_FLOAT64, 2, {2, give_columns}};
}

void fit_one(const dm_call *call) {
  require(lapack::is_connected(), "LAPACK has not been connected");
  const Task task(*call);
  const dm_array &index = call->primals[kPriorIndex];
  for (const int32_t i : std::span(static_cast<const int32_t *>(index.data), index.size))
    require(i >= 0 && size_t(i) < task.size, "a prior's index lies outside the point");
  auto numbers = [&](Result result) { return static_cast<double *>(call->results[result].data); };
  auto write = [&](Result result, const Vector &values) {
    if (numbers(result)) std::ranges::copy(values, numbers(result));
  };

  const lapack::OneThread one_thread;
  Search search(task, density_of(call));
  Minimum best = search.run();
  for (const Bounds &ends : task.box) best.converged &= ends.lower <= ends.upper;
  write(kPars, best.point.x);
  write(kLogpdf, {-best.cost});
  if (void *converged = call->results[kConverged].data)
    *static_cast<bool *>(converged) = best.converged;

  Vector errors;
  if (best.converged && (numbers(kErrors) || numbers(kCovariance))) {
    // A corner is a detail, and would make an error look tiny. So those of one side come first.
    const double rounding = search.objective.rounding();
    search.measure_curvature(best);
    errors = find_errors(search, best.point, numbers(kCovariance));
    search.objective.round_corners(rounding);
    if (errors.empty() && rounding) {
      search.objective.hessian(best.point.x, search.newton.hessian);
      errors = find_errors(search, best.point, numbers(kCovariance));
    }
  } else if (numbers(kGive)) {
    search.walls.stiffen(best.point.x);
  }
  write(kGive, search.objective.give);
  write(kErrors, errors);
  for (const Result result : {kErrors, kCovariance})
    if (errors.empty() && numbers(result))
      std::fill_n(numbers(result), call->results[result].size, NAN);
}

// No exception may cross the C ABI.
template <class Work>
int32_t guarded(const dm_call *call, Work work) {
  try {
    work();
    return DM_OK;
  } catch (const std::bad_alloc &) {
    return dm_fail(call, "there is not enough memory for this fit");
  } catch (const std::exception &error) {
    return dm_fail(call, error.what());
  }
}

int32_t shapes(const dm_call *call, dm_shape *out) {
  return guarded(call, [&] { describe(call, out); });
}

int32_t value(const dm_call *call) {
  return guarded(call, [&] { fit_one(call); });
}

}  // namespace

void add_kernel_for(std::string_view name, Registered &density) {
  const dm_kernel kernel = {.struct_size = sizeof(dm_kernel),
                            .abi_version = DM_ABI_VERSION,
                            .flags = DM_THREAD_SAFE | DM_SPARSE,
                            .n_primals = kOwnPrimals + density.kernel.n_primals - 1,
                            .n_outputs = kResults,
                            .nondifferentiable = ~uint64_t{0},
                            .context = &density,
                            .shapes = shapes,
                            .value = value};
  add_kernel(name, &kernel, {.needs_interpreter = density.needs_interpreter});
}

}  // namespace dualmode::fit
