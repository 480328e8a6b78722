// The rules of the log-likelihood.
#include "kernels/histfactory/hessian.h"
#include "kernels/histfactory/likelihood_operands.h"

namespace dualmode::histfactory::DM_BUILD {
namespace {

template <bool kValue, bool kSave, class T>
double forward(const dm_call *call, int64_t point, Likelihood<T> &likelihood) {
  read_operands(call, point, likelihood);
  const double value = likelihood.template forward<kValue, kSave>();
  if constexpr (kValue)
    if (is_relaxed(call)) report_bins(call, point, likelihood);
  return value;
}

// Calls finish(likelihood, point, value) after the forward pass at each possible point.
template <class T, bool kValue, bool kSave, class Finish>
int32_t for_each_likelihood(const dm_call *call, Finish finish) {
  auto make = [&](const Table &table) { return Likelihood<T>(table, variant_of(call)); };
  return for_each_point(call, make, [&](Likelihood<T> &likelihood, int64_t point) {
    const double value = forward<kValue, kSave>(call, point, likelihood);
    if (value == -INFINITY) return false;
    finish(likelihood, point, value);
    return true;
  });
}

int32_t value(const dm_call *call) {
  return for_each_likelihood<double, true, false>(call, [&](auto &, int64_t point, double value) {
    VectorView(call, call->results[0], point).fill(value);
  });
}

int32_t value_and_grad(const dm_call *call) {
  const dm_array *gradients = gradients_of(call);
  auto finish = [&](Likelihood<double> &likelihood, int64_t point, double value) {
    VectorView(call, call->results[0], point).fill(value);
    if (const VectorView by_pars{call, gradients[kPars], point}) {
      likelihood.backward();
      by_pars.write([from = likelihood.sweep.adjoint](size_t i) { return from[i]; });
    }
    write_by_data({call, gradients[kData], point}, likelihood);
  };
  return for_each_likelihood<double, true, true>(call, finish);
}

int32_t jvp(const dm_call *call) {
  auto finish = [&](Likelihood<First> &likelihood, int64_t point, double) {
    Lanes by_means{};
    for (size_t q = 0; q < likelihood.data.terms(); ++q)
      by_means += likelihood.sweep.term[q].value * likelihood.mean[q].tangent;
    double total = sum(by_means);
    if (const VectorView moves{call, call->tangents[kData], point})
      likelihood.for_each_datum([&](size_t term, size_t datum) {
        total += likelihood.by_datum(term).by_n * moves[datum];
      });
    VectorView(call, call->results[0], point).fill(total);
  };
  return for_each_likelihood<First, false, false>(call, finish);
}

int32_t hvp(const dm_call *call) {
  auto finish = [&](Likelihood<First> &likelihood, int64_t point, double) {
    const double weight = VectorView(call, call->cotangents[0], point)[0];
    const VectorView moves(call, call->tangents[kData], point);
    const VectorView by_data(call, call->results[kData], point);
    by_data.fill(0);
    if (moves || by_data)
      likelihood.for_each_datum([&](size_t term, size_t datum) {
        const auto d = likelihood.by_datum(term);
        likelihood.sweep.term[term / kLanes].tangent[term % kLanes] += d.by_n_mean * moves[datum];
        if (by_data)
          by_data.set(datum, weight * (d.by_n_n * moves[datum] +
                                       d.by_n_mean * likelihood.mean_of(term).tangent));
      });
    if (const VectorView by_pars{call, call->results[kPars], point}) {
      likelihood.backward();
      const First *from = likelihood.sweep.adjoint;
      by_pars.write([=](size_t i) { return weight * from[i].tangent; });
    }
  };
  return for_each_likelihood<First, false, true>(call, finish);
}

int32_t hessian(const dm_call *call) {
  Sizes sizes;
  __builtin_memcpy(&sizes, call->options, sizeof sizes);
  if (!sizes.is_plain()) return dm_fail(call, "this table needs a morphing kernel");
  auto make = [&](const Table &table) { return Hessian(table, variant_of(call)); };
  return for_each_point(call, make, [&](Hessian &h, int64_t point) {
    if (forward<false, true>(call, point, h.likelihood) == -INFINITY) return false;
    h.compute();
    auto block = [&](Primal row, Primal column) {
      const int n_primals = is_relaxed(call) ? 4 : 3;
      return VectorView(call, call->results[n_primals * row + column], point);
    };
    if (block(kPars, kPars)) block(kPars, kPars).with_type([&](auto *out) { h.write(out); });

    const VectorView right = block(kPars, kData), below = block(kData, kPars),
                     corner = block(kData, kData);
    if (!right && !below && !corner) return true;
    right.fill(0);
    below.fill(0);
    corner.fill(0);
    const size_t n_data = h.likelihood.data.length();
    h.likelihood.for_each_datum([&](size_t term, size_t datum) {
      const auto d = h.likelihood.by_datum(term);
      if (corner) corner.set(datum * n_data + datum, d.by_n_n);
      h.for_each_slope(term, [&](size_t par, double slope) {
        if (right) right.set(par * n_data + datum, d.by_n_mean * slope);
        if (below) below.set(datum * h.t.pars + par, d.by_n_mean * slope);
      });
    });
    return true;
  });
}

}  // namespace

const LogpdfRules logpdf_rules = {
    .value = value, .jvp = jvp, .hvp = hvp, .value_and_grad = value_and_grad, .hessian = hessian};

}  // namespace dualmode::histfactory::DM_BUILD
