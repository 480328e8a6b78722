// Checks a kernel's arguments, and puts its points in order of time.
#pragma once

#include <algorithm>
#include <numeric>

#include "dualmode/kernel.hpp"
#include "kernels/gp/term.h"

namespace dualmode::gp {

// Variances and rates must be finite, and not negative.
template <class T>
Term checked_term(dm::In<int32_t> kinds, dm::In<T> parameters) {
  const Term term(kinds, parameters.size());
  for (const T &parameter : parameters)
    if (!(parameter >= 0 && parameter < INFINITY)) dm::reject();
  return term;
}

// How far apart the points' entries lie in `diag`.
template <class T>
int64_t step_of(dm::In<T> diag, int64_t n_points) {
  if (diag.size() != 1 && diag.size() != n_points)
    dm::fail("diag must have one entry, or one for each time");
  return diag.size() != 1;
}

// Rejects times that aren't finite.
template <class T>
bool is_in_order(dm::In<T> t) {
  const bool has_finite_ends = t.size() == 0 || (t[0] > -INFINITY && t[t.size() - 1] < INFINITY);
  const auto is_out_of_order = [](const T &earlier, const T &later) { return !(earlier <= later); };
  if (has_finite_ends && std::adjacent_find(t.begin(), t.end(), is_out_of_order) == t.end())
    return true;
  for (const T &time : t)
    if (!std::isfinite(value_of(time))) dm::reject();
  return false;
}

// The points' indices, earliest first.
template <class T>
dm::Array<int64_t> order_of(dm::In<T> t) {
  dm::Array<int64_t> order(t.size());
  std::iota(order.begin(), order.end(), 0);
  if (!is_in_order(t))
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return t[a] < t[b]; });
  return order;
}

// An array with a single entry stands for all the points, and stays as it is.
template <class T>
dm::Array<T> gathered(dm::In<T> x, dm::In<int64_t> order) {
  if (x.size() == 1) return dm::Array<T>(x);
  dm::Array<T> result(order.size());
  for (int64_t i = 0; i < order.size(); ++i) result[i] = x[order[i]];
  return result;
}

}  // namespace dualmode::gp
