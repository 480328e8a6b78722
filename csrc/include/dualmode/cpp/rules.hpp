// The rules of kernel.h. Each is the author's own if there is one, and is otherwise derived:
//
//   jvp       from the saved Jacobian, or else from the value with dual numbers
//   vjp       from the saved Jacobian, or else from the value in reverse mode
//   hvp       from the author's vjp or grad with dual numbers, or else as vjp is, in dual numbers
//   d2        from the author's jvp with dual numbers, or else from the value with duals of duals
#pragma once

#include "jacobian.hpp"
#include "point.hpp"
#include "reverse.hpp"

namespace dm::detail {

inline auto numbers_of(const dm_array *arrays) {
  return [arrays](int i) { return [x = reals(arrays[i])](int64_t j) { return x[j]; }; };
}

inline Group inputs_along(const Point &point, const dm_array *tangents) {
  return point.inputs<Dual<double>>([&](int i) {
    const double *const x = reals(point.call.primals[i]), *const t = reals(tangents[i]);
    return [=](int64_t j) { return Dual<double>(x[j], t[j]); };
  });
}

inline double itself(double x) { return x; }
inline double tangent_of(const Dual<double> &x) { return x.tangent; }

template <class X, class Part>
void store_all(const dm_array *results, const Group &group, const Part &part) {
  for (int i = 0; i < group.count; ++i)
    if (results[i].data != group.data[i])
      store(results[i], [&, x = group.of<X>(i)](int64_t j) { return part(x[j]); });
}

// A derivative that the author left out would otherwise be 0 in silence.
inline void refuse_constants(const Point &point, const dm_array *per_input) {
  for (int i = 0; i < point.kernel.n_inputs; ++i)
    if (per_input[i].data && !point.kernel.parameters[i].is_active())
      fail("argument " + std::to_string(i) +
           " is a double in the kernel, so it has no derivative; make it a T, or list it in "
           "nondiff");
}

inline void value(const Point &point) {
  const dm_array *const results = point.call.results;
  if (const Jacobian jacobian(point); jacobian.is_wanted()) return jacobian.save();
  const Group y = point.zeros_like_outputs<double>();
  point.run_with_aux(point.kernel.value, point.inputs(), y, results + y.count);
  store_all<double>(results, y, itself);
}

inline void jvp(const Point &point) {
  const dm_call &call = point.call;
  refuse_constants(point, call.tangents);
  if (point.kernel.jvp) {
    const Group x = point.inputs(), t = point.like_inputs<double>(numbers_of(call.tangents));
    const Group pushed = point.zeros_like_outputs<double>();
    point.run(point.kernel.jvp, {&x, &t, &pushed});
    return store_all<double>(call.results, pushed, itself);
  }
  if (const Jacobian jacobian(point); jacobian.is_saved()) return jacobian.push();
  const Group y = point.zeros_like_outputs<Dual<double>>();
  point.run_with_aux(point.kernel.value_dual, inputs_along(point, call.tangents), y, nullptr);
  store_all<Dual<double>>(call.results, y, tangent_of);
}

inline void vjp(const Point &point) {
  const dm_call &call = point.call;
  refuse_constants(point, call.results);
  if (const Jacobian jacobian(point); jacobian.is_saved()) return jacobian.pull();
  if (!point.kernel.vjp) return pull_from_value(point, {call.cotangents, call.results, nullptr});
  const Group x = point.inputs(), c = point.like_outputs<double>(numbers_of(call.cotangents));
  const Group pulled = point.zeros_for<double>(call.results);
  point.run(point.kernel.vjp, {&x, &c, &pulled});
  store_all<double>(call.results, pulled, itself);
}

inline void value_and_grad(const Point &point) {
  const dm_array *const values = point.call.results;
  const dm_array *const gradients = values + point.kernel.parameters.count - point.kernel.n_inputs;
  refuse_constants(point, gradients);
  if (!point.kernel.grad) return pull_from_value(point, {nullptr, gradients, values});
  const Group y = point.zeros_like_outputs<double>(), slopes = point.zeros_for<double>(gradients);
  point.run_with_aux(point.kernel.grad, point.inputs(), y, values + 1, slopes);
  store_all<double>(values, y, itself);
  store_all<double>(gradients, slopes, itself);
}

inline void hvp(const Point &point) {
  using X = Dual<double>;
  const dm_call &call = point.call;
  const Definition &kernel = point.kernel;
  refuse_constants(point, call.tangents);
  refuse_constants(point, call.results);
  if (kernel.hvp) {
    const Group x = point.inputs(), c = point.like_outputs<double>(numbers_of(call.cotangents));
    const Group t = point.like_inputs<double>(numbers_of(call.tangents));
    const Group products = point.zeros_for<double>(call.results);
    point.run(kernel.hvp, {&x, &c, &t, &products});
    store_all<double>(call.results, products, itself);
  } else if (kernel.grad_dual) {
    const Group y = point.zeros_like_outputs<X>(), slopes = point.zeros_for<X>(call.results);
    point.run_with_aux(kernel.grad_dual, inputs_along(point, call.tangents), y, nullptr, slopes);
    const double c = *reals(call.cotangents[0]);
    store_all<X>(call.results, slopes, [c](const X &slope) { return c * slope.tangent; });
  } else if (kernel.vjp_dual) {
    const Group x = inputs_along(point, call.tangents), pulled = point.zeros_for<X>(call.results);
    const Group c = point.like_outputs<X>(numbers_of(call.cotangents));
    point.run(kernel.vjp_dual, {&x, &c, &pulled});
    store_all<X>(call.results, pulled, tangent_of);
  } else {
    pull_from_value<true>(point, {call.cotangents, call.results, nullptr});
  }
}

inline void d2(const Point &point) {
  using X = Dual<double>;
  const dm_call &call = point.call;
  const Definition &kernel = point.kernel;
  refuse_constants(point, call.tangents);
  refuse_constants(point, call.tangents2);
  if (kernel.d2) {
    const Group x = point.inputs(), t = point.like_inputs<double>(numbers_of(call.tangents));
    const Group u = point.like_inputs<double>(numbers_of(call.tangents2));
    const Group bent = point.zeros_like_outputs<double>();
    point.run(kernel.d2, {&x, &t, &u, &bent});
    store_all<double>(call.results, bent, itself);
  } else if (kernel.jvp_dual) {
    const Group x = inputs_along(point, call.tangents2), pushed = point.zeros_like_outputs<X>();
    const Group t = point.like_inputs<X>(numbers_of(call.tangents));
    point.run(kernel.jvp_dual, {&x, &t, &pushed});
    store_all<X>(call.results, pushed, tangent_of);
  } else {
    const Group inputs = point.inputs<Dual<X>>([&](int i) {
      const double *const x = reals(call.primals[i]);
      const double *const t = reals(call.tangents[i]), *const u = reals(call.tangents2[i]);
      return [=](int64_t j) { return Dual<X>({x[j], u[j]}, {t[j], 0}); };
    });
    const Group y = point.zeros_like_outputs<Dual<X>>();
    point.run_with_aux(kernel.value_dual_twice, inputs, y, nullptr);
    store_all<Dual<X>>(call.results, y, [](const Dual<X> &each) { return each.tangent.tangent; });
  }
}

// The author's is one matrix over all the inputs of type T. The contract has a block for each pair.
inline void hessian(const Point &point) {
  const int n = point.kernel.n_inputs;
  std::array<int64_t, kMostOperands + 1> first{};
  for (int i = 0; i < n; ++i) {
    refuse_constants(point, point.call.results + i * n);
    first[i + 1] = first[i] + (point.kernel.parameters[i].is_active() ? point.count_reals(i) : 0);
  }
  const Group x = point.inputs();
  const Array<double> matrix(first[n], first[n]);
  point.run(point.kernel.hessian, {&x}, {matrix.data(), &matrix.shape()});
  for (int block = 0; block < n * n; ++block) {
    const int row = block / n, column = block % n;
    const int64_t width = point.count_reals(column);
    store(point.call.results[block],
          [&](int64_t k) { return matrix(first[row] + k / width, first[column] + k % width); });
  }
}

}  // namespace dm::detail
