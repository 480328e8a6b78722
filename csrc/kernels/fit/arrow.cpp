#include "kernels/fit/arrow.h"

#include <algorithm>
#include <cmath>

namespace dualmode::fit {

Layout::Layout(const Task &task) : size(task.size) {
  for (size_t i = 0; i < size; ++i) {
    if (task.is_held(i)) continue;
    if (task.traits[i].block < 0)
      globals.push_back(i);
    else
      locals.push_back({i});
  }
  auto block_of = [&](const Local &local) { return task.traits[local.parameter].block; };
  std::ranges::stable_sort(locals, {}, block_of);
  for (size_t first = 0, end = 0; first < locals.size(); first = end) {
    while (end < locals.size() && block_of(locals[end]) == block_of(locals[first])) ++end;
    for (size_t k = first; k < end; ++k) locals[k] = {locals[k].parameter, first, end};
    widest = std::max(widest, end - first);
  }
}

Arrow::Arrow(const Layout &layout)
    : layout(layout),
      corner(layout.globals.size() * layout.globals.size()),
      edge(layout.globals.size() * layout.locals.size()),
      blocks(layout.locals.size() * layout.widest) {}

void Arrow::add_to_diagonal(const Vector &entries) {
  const size_t n = layout.globals.size();
  for (size_t g = 0; g < n; ++g) corner[g * n + g] += entries[layout.globals[g]];
  for (size_t k = 0; k < layout.locals.size(); ++k)
    block(k, k) += entries[layout.locals[k].parameter];
}

Vector Arrow::diagonal() const {
  Vector entries(layout.size);
  const size_t n = layout.globals.size();
  for (size_t g = 0; g < n; ++g) entries[layout.globals[g]] = corner[g * n + g];
  for (size_t k = 0; k < layout.locals.size(); ++k)
    entries[layout.locals[k].parameter] = block(k, k);
  return entries;
}

// Zeros of x are skipped, since it mostly has few other entries.
Vector Arrow::times(const Vector &x) const {
  const auto &[size, globals, locals, widest] = layout;
  const size_t n = globals.size();
  Vector product(size);
  for (size_t g = 0; g < n; ++g) {
    const double weight = x[globals[g]];
    if (weight == 0) continue;
    for (size_t h = 0; h < n; ++h) product[globals[h]] += weight * corner[g * n + h];
    for (size_t k = 0; k < locals.size(); ++k)
      product[locals[k].parameter] += weight * edge[k * n + g];
  }
  for (size_t k = 0; k < locals.size(); ++k) {
    const double weight = x[locals[k].parameter];
    if (weight == 0) continue;
    for (size_t g = 0; g < n; ++g) product[globals[g]] += weight * edge[k * n + g];
    for (size_t j = locals[k].first; j < locals[k].end; ++j)
      product[locals[j].parameter] += weight * block(k, j);
  }
  return product;
}

Factor::Factor(const Layout &layout)
    : layout_(layout),
      n_globals_(layout.globals.size()),
      n_locals_(layout.locals.size()),
      parts_(layout),
      order_(layout.globals),
      ordered_(n_globals_ + n_locals_) {
  for (const Layout::Local &local : layout.locals) order_.push_back(local.parameter);
}

bool Factor::compute(const Arrow &matrix, const Vector &extra, const Mask &pinned) {
  pinned_ = pinned;
  variances_.clear();
  parts_.corner = matrix.corner;
  parts_.edge = matrix.edge;
  parts_.blocks = matrix.blocks;
  parts_.add_to_diagonal(extra);

  // A pinned parameter gets a row and a column of the identity.
  const int64_t n = n_globals_;
  for (int64_t g = 0; g < n; ++g) {
    if (!pinned[layout_.globals[g]]) continue;
    for (int64_t h = 0; h < n; ++h) parts_.corner[g * n + h] = parts_.corner[h * n + g] = g == h;
    for (int64_t k = 0; k < n_locals_; ++k) parts_.edge[k * n + g] = 0;
  }
  for (size_t k = 0; k < layout_.locals.size(); ++k) {
    const auto [parameter, first, end] = layout_.locals[k];
    if (!pinned[parameter]) continue;
    std::fill_n(parts_.edge.begin() + k * n, n, 0.0);
    for (size_t j = first; j < end; ++j) parts_.block(k, j) = parts_.block(j, k) = k == j;
  }

  if (!factor_blocks()) return false;
  solve_blocks(parts_.edge.data(), n, /*transposed=*/false);
  lapack::subtract_outer(coupling(), root());
  return lapack::cholesky(root());
}

// Most blocks have one or two parameters, for which a call of LAPACK would cost far more than this.
bool Factor::factor_blocks() {
  for (size_t k = 0; k < layout_.locals.size(); ++k) {
    const size_t first = layout_.locals[k].first;
    for (size_t j = first; j <= k; ++j) {
      double rest = parts_.block(k, j);
      for (size_t i = first; i < j; ++i) rest -= parts_.block(k, i) * parts_.block(j, i);
      if (j == k && !(rest > 0)) return false;
      parts_.block(k, j) = j == k ? std::sqrt(rest) : rest / parts_.block(j, j);
    }
  }
  return true;
}

// Applies L^-1, or L^-T, to `length` numbers for each local.
void Factor::solve_blocks(double *locals, size_t length, bool transposed) const {
  for (int64_t step = 0; step < n_locals_; ++step) {
    const size_t k = transposed ? n_locals_ - 1 - step : step;
    double *const own = locals + k * length;
    const size_t from = transposed ? k + 1 : layout_.locals[k].first;
    const size_t to = transposed ? layout_.locals[k].end : k;
    for (size_t j = from; j < to; ++j) {
      const double weight = transposed ? parts_.block(j, k) : parts_.block(k, j);
      for (size_t i = 0; i < length; ++i) own[i] -= weight * locals[j * length + i];
    }
    const double inverse = 1 / parts_.block(k, k);
    for (size_t i = 0; i < length; ++i) own[i] *= inverse;
  }
}

Vector Factor::solve(const Vector &b) {
  for (size_t i = 0; i < order_.size(); ++i) ordered_[i] = pinned_[order_[i]] ? 0 : b[order_[i]];
  double *const globals = ordered_.data(), *const locals = globals + n_globals_;
  solve_blocks(locals, 1, /*transposed=*/false);
  lapack::subtract_product(coupling(), locals, globals);
  lapack::cholesky_solve(root(), globals);
  lapack::subtract_transposed_product(coupling(), globals, locals);
  solve_blocks(locals, 1, /*transposed=*/true);
  Vector x(layout_.size);
  for (size_t i = 0; i < order_.size(); ++i) x[order_[i]] = ordered_[i];
  return x;
}

// The inverse is U^T U, with U = R^-1 [1, -E B^-1], plus B^-1 among the locals.
const Vector &Factor::variances(double *whole) {
  if (!whole && !variances_.empty()) return variances_;
  const int64_t n = n_globals_, free = order_.size(), size = layout_.size;
  Vector u(n * free);
  for (int64_t g = 0; g < n; ++g)
    std::copy_n(parts_.corner.begin() + g * n + g, n - g, u.begin() + g * n + g);
  std::ranges::transform(parts_.edge, u.begin() + n * n, std::negate{});
  solve_blocks(u.data() + n * n, n, /*transposed=*/true);
  lapack::invert_triangle({u.data(), n, n});
  lapack::triangle_times({u.data(), n, n}, {u.data() + n * n, n, n_locals_});

  Vector own(parts_.blocks.size());  // B^-1, stored as B is
  auto own_entry = [&](size_t k, size_t j) -> double & {
    return own[k * layout_.widest + j - layout_.locals[k].first];
  };
  for (int64_t k = 0; k < n_locals_; ++k) own_entry(k, k) = 1;
  solve_blocks(own.data(), layout_.widest, /*transposed=*/false);
  solve_blocks(own.data(), layout_.widest, /*transposed=*/true);

  variances_.assign(size, 0);
  for (int64_t i = 0; i < free; ++i) {
    double total = i < n ? 0 : own_entry(i - n, i - n);
    for (int64_t g = i < n ? i : 0; g < n; ++g) total += u[i * n + g] * u[i * n + g];
    variances_[order_[i]] = pinned_[order_[i]] ? 0 : total;
  }
  if (!whole) return variances_;

  Vector inverse(free * free);
  lapack::inner({u.data(), n, free}, {inverse.data(), free, free});
  for (int64_t k = 0; k < n_locals_; ++k)
    for (size_t j = k; j < layout_.locals[k].end; ++j)
      inverse[(n + k) * free + n + j] += own_entry(k, j);
  std::fill_n(whole, size * size, 0.0);
  for (int64_t i = 0; i < free; ++i)
    for (int64_t j = i; j < free && !pinned_[order_[i]]; ++j)
      whole[order_[i] * size + order_[j]] = whole[order_[j] * size + order_[i]] =
          inverse[i * free + j];
  return variances_;
}

}  // namespace dualmode::fit
