#include "kernels/fit/objective.h"

#include <algorithm>
#include <cmath>

#include "kernels/priors/priors.h"

namespace dualmode::fit {
namespace {

// A dense Hessian costs about as much as one product for every so many parameters.
constexpr size_t kColumnsPerProduct = 8;

dm_array scalar(double &number) { return {&number, nullptr, nullptr, 1, 0, DM_FLOAT64}; }

}  // namespace

Objective::Objective(const Task &task, Registered &density, const Layout &layout)
    : task_(task),
      density_(density),
      layout_(layout),
      position_(task.call.options[kPosition].integer),
      input_(task.size) {
  const dm_array &tail = task.call.primals[kTail];
  const double *numbers = static_cast<const double *>(tail.data);
  input_.insert(input_.end(), numbers, numbers + tail.size);
  shape_[0] = shape_[1] = input_.size();
  slope_.resize(input_.size());
  primals_ = density_primals(task.call, density.kernel, vector_of(input_));
  if (task.call.options[kHasWalls].integer) {
    give.resize(primals_.back().size);
    terms.resize(give.size() / 2 * 3);  // three rows, where `give` has two
    primals_.back().data = give.data();
  }
  prepare_gradient();
  prepare_hessian();
}

void Objective::prepare_gradient() {
  const dm_kernel &k = density_.kernel;
  if (k.value_and_grad) {
    InnerCall &call = fused_.emplace(task_.call, density_, Rule::value_and_grad, primals_);
    call.pass(InnerCall::kOutputs, 0, scalar(value_));
    if (!terms.empty()) {
      dm_array aux = call.describe(1);
      aux.data = terms.data();
      call.pass(InnerCall::kOutputs, 1, aux);
    }
    call.pass(InnerCall::kOutputs, 1 + k.n_aux + position_, vector_of(slope_));
    return;
  }
  saving();
  InnerCall &call = backward_.emplace(task_.call, density_, Rule::vjp, primals_);
  for (size_t i = 0; i < residuals_.size(); ++i) call.pass(InnerCall::kResiduals, i, residuals_[i]);
  call.pass(InnerCall::kCotangents, 0, scalar(one_));
  call.pass(InnerCall::kOutputs, position_, vector_of(slope_));
}

// The call that gives the value and the residuals.
InnerCall &Objective::saving() {
  if (saving_) return *saving_;
  const dm_kernel &k = density_.kernel;
  InnerCall &call = saving_.emplace(task_.call, density_, Rule::value, primals_);
  const size_t first = k.n_outputs + k.n_aux;
  for (int i = 0; i < k.n_residuals; ++i) {
    dm_array &residual = residuals_.emplace_back(call.describe(first + i));
    residual.data = residual_memory_.emplace_back(count_words(residual)).data();
  }
  call.pass(InnerCall::kOutputs, 0, scalar(value_));
  for (int i = 0; i < k.n_residuals; ++i) call.pass(InnerCall::kOutputs, first + i, residuals_[i]);
  return call;
}

// Locals of different blocks share no entry, so one product serves a local of every block.
void Objective::prepare_hessian() {
  const dm_kernel &k = density_.kernel;
  const size_t length = input_.size(), n_globals = layout_.globals.size();
  const size_t count = n_globals + layout_.widest;
  if (!count) return;
  if (k.hessian && (!k.hvp || kColumnsPerProduct * count >= length)) {
    second_.resize(length * length);
    InnerCall &call = dense_.emplace(task_.call, density_, Rule::hessian, primals_);
    call.pass(InnerCall::kOutputs, position_ * k.n_primals + position_,
              {second_.data(), shape_, nullptr, 0, 2, DM_FLOAT64});
    return;
  }
  second_.resize(count * length);
  directions_.resize(count * length);
  for (size_t g = 0; g < n_globals; ++g) directions_[g * length + layout_.globals[g]] = 1;
  for (size_t i = 0; i < layout_.locals.size(); ++i) {
    const Layout::Local &local = layout_.locals[i];
    directions_[(n_globals + i - local.first) * length + local.parameter] = 1;
  }
  InnerCall &call = products_.emplace(task_.call, density_, Rule::hvp, primals_, count);
  if (k.flags & DM_SECOND_ORDER_RESIDUALS) {
    saving();
    for (int i = 0; i < k.n_residuals; ++i) call.pass(InnerCall::kResiduals, i, residuals_[i]);
  }
  call.pass(InnerCall::kCotangents, 0, scalar(one_));
  call.pass(InnerCall::kTangents, position_, vector_of(directions_), false);
  call.pass(InnerCall::kOutputs, position_, vector_of(second_), false);
}

Point Objective::at(Vector x) {
  std::ranges::copy(x, input_.begin());
  if (fused_) {
    fused_->run();
  } else {
    saving_->run();
    backward_->run();
  }
  Vector gradient(slope_.begin(), slope_.begin() + x.size());
  const double log_density = value_ + add_priors(x, &gradient, nullptr);
  bool is_usable = std::isfinite(log_density);
  for (size_t i = 0; i < x.size(); ++i) {
    gradient[i] = task_.is_held(i) ? 0 : -gradient[i];
    is_usable &= std::isfinite(gradient[i]);
  }
  return {std::move(x), is_usable ? -log_density : kInfinity, std::move(gradient)};
}

void Objective::hessian(const Vector &x, Arrow &out) {
  std::ranges::copy(x, input_.begin());
  if (dense_) {
    dense_->run();
    from_matrix(out);
  } else if (products_) {
    if (density_.kernel.flags & DM_SECOND_ORDER_RESIDUALS) saving_->run();
    products_->run();
    from_products(out);
  }
  if (!task_.call.primals[kPriorIndex].size) return;
  Vector curvature(x.size());
  add_priors(x, nullptr, &curvature);
  std::ranges::transform(curvature, curvature.begin(), std::negate{});
  out.add_to_diagonal(curvature);
}

void Objective::from_matrix(Arrow &out) const {
  const auto &[size, globals, locals, widest] = layout_;
  const size_t n = globals.size();
  auto gather = [&](size_t parameter, double *column) {
    const double *row = second_.data() + parameter * input_.size();
    for (size_t g = 0; g < n; ++g) column[g] = -row[globals[g]];
    return row;
  };
  for (size_t g = 0; g < n; ++g) gather(globals[g], out.corner.data() + g * n);
  for (size_t k = 0; k < locals.size(); ++k) {
    const double *row = gather(locals[k].parameter, out.edge.data() + k * n);
    for (size_t j = locals[k].first; j < locals[k].end; ++j)
      out.block(k, j) = -row[locals[j].parameter];
  }
}

void Objective::from_products(Arrow &out) const {
  const auto &[size, globals, locals, widest] = layout_;
  const size_t n = globals.size();
  auto product = [&](size_t direction) { return second_.data() + direction * input_.size(); };
  for (size_t g = 0; g < n; ++g) {
    for (size_t h = 0; h < n; ++h) out.corner[g * n + h] = -product(g)[globals[h]];
    for (size_t k = 0; k < locals.size(); ++k)
      out.edge[k * n + g] = -product(g)[locals[k].parameter];
  }
  for (size_t k = 0; k < locals.size(); ++k)
    for (size_t j = locals[k].first; j < locals[k].end; ++j)
      out.block(k, j) = -product(n + j - locals[k].first)[locals[k].parameter];
}

// Returns their log density, and adds its derivatives to those that are given.
double Objective::add_priors(const Vector &x, Vector *gradient, Vector *curvature) const {
  const dm_array *primals = task_.call.primals;
  const auto *index = static_cast<const int32_t *>(primals[kPriorIndex].data);
  const auto *rows = static_cast<const priors::Distribution *>(primals[kPriorRows].data);
  double total = 0;
  for (int64_t k = 0; k < primals[kPriorIndex].size; ++k) {
    const priors::Term term = priors::evaluate(rows[k], x[index[k]]);
    total += term.value;
    if (gradient) (*gradient)[index[k]] += term.slope;
    if (curvature) (*curvature)[index[k]] += term.curvature;
  }
  return total;
}

}  // namespace dualmode::fit
