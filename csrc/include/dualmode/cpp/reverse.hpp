// Reverse mode from the value alone: with tangents in lanes if few inputs move, and else with a
// tape.
#pragma once

#include "point.hpp"
#include "tape.hpp"

namespace dm::detail {

// A tape costs about as much as three passes with lanes, and takes memory too.
constexpr int64_t kMostInLanes = 2 * kLanes;

// A cotangent c stands for Re(c z), so as two real numbers it is its conjugate.
inline double sign_at(const dm_array &array, int64_t j) {
  return is_complex(array.dtype) && j % 2 ? -1 : 1;
}

// What a reverse pass starts from and fills in. Without cotangents it gives the gradient of a
// scalar, with the value and the aux.
struct Pull {
  const dm_array *cotangents, *per_input, *values;

  // Calls use(number, weight) on each real number of the outputs whose weight is not 0.
  template <class X, class Use>
  void each_weighted(const Group &outputs, const Use &use) const {
    if (!cotangents) {
      store(values[0], [&](int64_t) { return value_of(*outputs.of<X>(0)); });
      return use(*outputs.of<X>(0), 1.0);
    }
    for (int i = 0; i < outputs.count; ++i) {
      if (!cotangents[i].data) continue;
      const double *const weights = reals(cotangents[i]);
      for (int64_t j = 0; j < count_reals(cotangents[i]); ++j)
        if (weights[j] != 0) use(outputs.of<X>(i)[j], sign_at(cotangents[i], j) * weights[j]);
    }
  }

  const dm_array *aux() const { return values ? values + 1 : nullptr; }
};

// The real numbers of the inputs whose results are wanted, counted through all of them.
struct Moving {
  Moving(const Point &point, const dm_array *per_input) : per_input(per_input) {
    for (int i = 0; i < point.kernel.n_inputs; ++i) {
      first[i] = count;
      if (per_input[i].data) count += count_reals(per_input[i]);
    }
  }

  template <class Number>
  void store_all(int n_inputs, const Number &number) const {
    for (int i = 0; i < n_inputs; ++i)
      store(per_input[i],
            [&](int64_t j) { return sign_at(per_input[i], j) * number(first[i] + j); });
  }

  const dm_array *per_input;
  std::array<int64_t, kMostOperands> first;
  int64_t count = 0;
};

// For an hvp the primals also move along the call's tangents, and it pulls back how the outputs
// move.
template <bool is_hvp>
void pull_in_lanes(const Point &point, const Pull &pull, const Moving &moving) {
  using InLanes = Dual<double, Lanes>;
  using X = std::conditional_t<is_hvp, Dual<InLanes>, InLanes>;
  Lanes totals[kMostInLanes / kLanes];
  for (int pass = 0; pass == 0 || pass * kLanes < moving.count; ++pass) {
    const Group inputs = point.inputs<X>([&](int i) {
      const double *const x = reals(point.call.primals[i]);
      const double *const t = is_hvp ? reals(point.call.tangents[i]) : nullptr;
      // An input that is not wanted starts beyond the last lane.
      const int64_t first_lane = pull.per_input[i].data ? moving.first[i] - pass * kLanes : kLanes;
      return [=](int64_t j) {
        InLanes number = x[j];
        if (first_lane + j >= 0 && first_lane + j < kLanes) number.tangent.set(first_lane + j, 1);
        if constexpr (is_hvp)
          return X(number, t[j]);
        else
          return number;
      };
    });
    const Group outputs = point.zeros_like_outputs<X>();
    const Function value = is_hvp ? point.kernel.value_lanes_dual : point.kernel.value_lanes;
    point.run_with_aux(value, inputs, outputs, pull.aux());
    pull.each_weighted<X>(outputs, [&total = totals[pass]](const X &y, double c) {
      if constexpr (is_hvp)
        total = total + c * y.tangent.tangent;
      else
        total = total + c * y.tangent;
    });
  }
  moving.store_all(point.kernel.n_inputs,
                   [&](int64_t k) { return totals[k / kLanes][k % kLanes]; });
}

template <bool is_hvp>
void pull_on_tape(const Point &point, const Pull &pull, const Moving &moving) {
  using Value = std::conditional_t<is_hvp, Dual<double>, double>;
  using X = Taped<Value>;
  Tape<Value> tape(moving.count);
  const Group inputs = point.inputs<X>([&](int i) {
    const double *const x = reals(point.call.primals[i]);
    const double *const t = is_hvp ? reals(point.call.tangents[i]) : nullptr;
    // An input that is not wanted is a constant: its slope and its nodes are all 0.
    const uint32_t moves = pull.per_input[i].data != nullptr, first = moves * (1 + moving.first[i]);
    return [=](int64_t j) {
      if constexpr (is_hvp)
        return X({x[j], t[j]}, moves, first + moves * j);
      else
        return X(x[j], moves, first + moves * j);
    };
  });
  const Group outputs = point.zeros_like_outputs<X>();
  const Function value = is_hvp ? point.kernel.value_taped_dual : point.kernel.value_taped;
  point.run_with_aux(value, inputs, outputs, pull.aux());

  Value *const adjoints = tape.new_adjoints();
  pull.each_weighted<X>(outputs, [&](const X &y, double c) { adjoints[y.node] += c * y.slope; });
  tape.sweep(adjoints);
  moving.store_all(point.kernel.n_inputs, [&](int64_t k) {
    if constexpr (is_hvp)
      return adjoints[1 + k].tangent;
    else
      return adjoints[1 + k];
  });
}

template <bool is_hvp = false>
void pull_from_value(const Point &point, const Pull &pull) {
  const Moving moving(point, pull.per_input);
  if (moving.count <= kMostInLanes)
    pull_in_lanes<is_hvp>(point, pull, moving);
  else
    pull_on_tape<is_hvp>(point, pull, moving);
}

}  // namespace dm::detail
