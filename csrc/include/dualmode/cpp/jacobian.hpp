// With few inputs, one pass in lanes gives the value and the whole Jacobian. That is saved as a
// residual, so a gradient needn't run the kernel twice. It has a row for each real number of the
// outputs, and a column for each that the inputs have; or no columns, if they are too many.
#pragma once

#include "point.hpp"
#include "reverse.hpp"

namespace dm::detail {

inline int64_t count_columns(const Definition &kernel, const dm_call &call) {
  int64_t count = 0;
  for (int i = 0; i < kernel.n_inputs; ++i)
    if (kernel.can_move(i)) count += count_reals(call.primals[i]);
  return count <= kLanes ? count : 0;
}

class Jacobian {
 public:
  explicit Jacobian(const Point &point)
      : point_(point),
        call_(point.call),
        kernel_(point.kernel),
        columns_(kernel_.saves_jacobian ? count_columns(kernel_, call_) : 0) {}

  bool is_wanted() const { return columns_ && room().data; }
  bool is_saved() const { return columns_; }

  // With the outputs and the aux.
  void save() const {
    using X = Dual<double, Lanes>;
    int next_lane = 0;
    const Group inputs = point_.inputs<X>([&](int i) {
      return [&, moves = kernel_.can_move(i), x = reals(call_.primals[i])](int64_t j) {
        X number = x[j];
        if (moves) number.tangent.set(next_lane++, 1);
        return number;
      };
    });
    const Group outputs = point_.zeros_like_outputs<X>();
    point_.run_with_aux(kernel_.value_lanes, inputs, outputs, call_.results + outputs.count);
    double *const matrix = scratch<double>(room().size), *entry = matrix;
    for (int i = 0; i < outputs.count; ++i) {
      const X *const y = outputs.of<X>(i);
      store(call_.results[i], [&](int64_t j) { return y[j].value; });
      for (int64_t j = 0; j < point_.count_reals(outputs.first + i); ++j)
        for (int k = 0; k < columns_; ++k) *entry++ = y[j].tangent[k];
    }
    store(room(), [&](int64_t k) { return matrix[k]; });
  }

  void push() const {
    double tangents[kLanes], *next = tangents;
    for (int i = 0; i < kernel_.n_inputs; ++i)
      if (kernel_.can_move(i))
        next = std::copy_n(reals(call_.tangents[i]), count_reals(call_.primals[i]), next);
    const double *rows = reals(call_.residuals[0]);
    for (int i = 0; i < kernel_.n_outputs; ++i) {
      store(call_.results[i], [&](int64_t j) {
        double sum = 0;
        for (int k = 0; k < columns_; ++k) sum += carefully(rows[j * columns_ + k], tangents[k]);
        return sum;
      });
      rows += columns_ * point_.count_reals(kernel_.n_inputs + i);
    }
  }

  void pull() const {
    double totals[kLanes] = {};
    const double *row = reals(call_.residuals[0]);
    for (int i = 0; i < kernel_.n_outputs; ++i) {
      const double *const weights = reals(call_.cotangents[i]);
      for (int64_t j = 0; j < count_reals(call_.cotangents[i]); ++j, row += columns_)
        for (int k = 0; k < columns_; ++k)
          totals[k] += carefully(row[k], sign_at(call_.cotangents[i], j) * weights[j]);
    }
    const double *total = totals;
    for (int i = 0; i < kernel_.n_inputs; ++i) {
      if (!kernel_.can_move(i)) continue;
      store(call_.results[i], [&](int64_t j) { return sign_at(call_.results[i], j) * total[j]; });
      total += count_reals(call_.primals[i]);
    }
  }

 private:
  const dm_array &room() const {
    return call_.results[kernel_.parameters.count - kernel_.n_inputs];
  }

  const Point &point_;
  const dm_call &call_;
  const Definition &kernel_;
  const int64_t columns_;
};

}  // namespace dm::detail
