#include "host/frame.h"

#include <algorithm>
#include <stdexcept>

namespace dualmode {
namespace {

constexpr int64_t kNoStrides[DM_MAX_RANK] = {};
constexpr int64_t kTooManyElements = int64_t{1} << 56;
constexpr size_t kPlanHeader = 3;  // the rule, the batch rank and the number of options

void require(bool condition, const char *otherwise) {
  if (!condition) throw std::invalid_argument(otherwise);
}

int64_t count_elements(const int64_t *shape, int64_t rank) {
  int64_t size = 1;
  for (int64_t i = 0; i < rank; ++i) {
    const bool overflows = __builtin_mul_overflow(size, shape[i], &size);
    require(shape[i] >= 0 && !overflows && size < kTooManyElements,
            "an array has a negative or impossibly large shape");
  }
  return size;
}

void *checked_address(const Buffer &buffer) {
  static int64_t nothing;  // NULL means absent, so an empty array needs some address
  const int64_t item = item_size(buffer.dtype);
  const int64_t alignment = buffer.dtype >= DM_COMPLEX64 ? item / 2 : item;
  require(!(reinterpret_cast<uintptr_t>(buffer.data) & (alignment - 1)),
          "an array is misaligned; copy it");
  return buffer.data ? buffer.data : &nothing;
}

}  // namespace

size_t count_results(const dm_kernel &k, Rule rule) {
  switch (rule) {
    case Rule::value: return k.n_outputs + k.n_aux + k.n_residuals;
    case Rule::jvp:
    case Rule::d2: return k.n_outputs;
    case Rule::vjp:
    case Rule::hvp: return k.n_primals;
    case Rule::value_and_grad: return k.n_outputs + k.n_aux + k.n_primals;
    case Rule::hessian: return size_t(k.n_primals) * k.n_primals;
  }
  throw std::invalid_argument("the call names an unknown rule");
}

int64_t item_size(int32_t dtype) {
  constexpr int64_t sizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 4, 8, 8, 16};  // by dtype
  require(dtype >= DM_BOOL && dtype <= DM_COMPLEX128, "an array has a dtype that kernel.h lacks");
  return sizes[dtype];
}

dm_rule find_rule(const dm_kernel &k, Rule rule) {
  const dm_rule rules[] = {k.value, k.jvp, k.vjp, k.hvp, k.d2, k.value_and_grad, k.hessian};
  return rules[size_t(rule)];
}

void point_at(dm_call &call, const dm_kernel &kernel, const dm_array *arrays) {
  call.primals = arrays;
  call.residuals = call.primals + kernel.n_primals;
  call.cotangents = call.residuals + kernel.n_residuals;
  call.tangents = call.cotangents + kernel.n_outputs;
  call.tangents2 = call.tangents + kernel.n_primals;
  call.results = call.tangents2 + kernel.n_primals;
}

Frame::Frame(const dm_kernel &k, Plan plan, std::span<const Buffer> buffers)
    : kernel(k), buffers_(buffers) {
  require(plan.size() >= kPlanHeader, "the call's plan is cut short");
  rule = Rule(plan[0]);
  const int64_t batch_rank = plan[1], n_options = plan[2];
  require(n_options >= 0 && size_t(n_options) <= plan.size() - kPlanHeader,
          "the call's plan is cut short");
  require(batch_rank >= 0 && batch_rank <= DM_MAX_RANK, "a batch can have at most 16 axes");
  present_ = plan.subspan(kPlanHeader + n_options);
  first_result = count_operands(k);
  n_arrays = first_result + count_results(k, rule);
  require(present_.size() == n_arrays, "the call's plan was made for another kernel");

  arrays.reserve(n_arrays);
  strides_.reserve(n_arrays * batch_rank);
  outputs_.reserve(k.n_outputs + k.n_aux + k.n_residuals);
  std::fill_n(batch_shape_, batch_rank, 1);
  message_[0] = '\0';
  call.struct_size = sizeof call;
  point_at(call, k, arrays.data());
  call.options = reinterpret_cast<const dm_option *>(plan.data() + kPlanHeader);
  call.n_options = n_options;
  call.context = k.context;
  call.message = message_;
  call.message_size = sizeof message_;
  call.batch_rank = batch_rank;
  call.batch_shape = batch_shape_;

  size_t slot = 0;
  for (int i = 0; i < k.n_primals; ++i) read(slot++, nullptr);
  require(k.shapes(&call, outputs_.data()) == DM_OK, message_);

  require(!(k.value_and_grad || k.hessian) ||
              (outputs_[0].rank == 0 &&
               (outputs_[0].dtype == DM_FLOAT32 || outputs_[0].dtype == DM_FLOAT64)),
          "'value_and_grad' and 'hessian' need a real scalar output");

  const bool reads_residuals =
      rule == Rule::jvp || rule == Rule::vjp ||
      ((rule == Rule::hvp || rule == Rule::d2) && k.flags & DM_SECOND_ORDER_RESIDUALS);
  const bool pulls = rule == Rule::vjp || rule == Rule::hvp;
  const bool pushes = rule == Rule::jvp || rule == Rule::hvp || rule == Rule::d2;
  for (int i = 0; i < k.n_residuals; ++i, ++slot) {
    require(present_[slot] || !reads_residuals, "this rule needs the residuals that value saved");
    read_or_supply(slot, output(k.n_outputs + k.n_aux + i), false);
  }
  for (int i = 0; i < k.n_outputs; ++i)
    read_or_supply(slot++, output(i), pulls && is_inexact(outputs_[i].dtype));
  for (const bool needed : {pushes, rule == Rule::d2})  // tangents, and then tangents2
    for (int i = 0; i < k.n_primals; ++i)
      read_or_supply(slot++, arrays[i], needed && is_differentiable(i));
}

void Frame::move_to(std::span<const Buffer> buffers) {
  const Buffer *next = buffers.data();
  for (size_t slot = 0; slot < n_arrays; ++slot)
    if (present_[slot]) arrays[slot].data = checked_address(*next++);
}

size_t Frame::supplied_bytes() const {
  size_t words = 0;
  for (const auto &each : owned_) words += each.size();
  return words * sizeof(int64_t);
}

bool Frame::is_differentiable(size_t primal) {
  const bool fixed = primal < 64 && ((kernel.nondifferentiable >> primal) & 1);
  return is_inexact(arrays[primal].dtype) && !fixed;
}

void Frame::read(size_t slot, const dm_array *expected) {
  require(present_[slot] && next_ < buffers_.size(), "the call has too few arrays");
  const Buffer &buffer = buffers_[next_++];
  const int64_t batch_rank = call.batch_rank, rank = buffer.rank - batch_rank;
  require(rank >= 0, "an array has fewer axes than the batch");
  require(expected || rank <= DM_MAX_RANK, "an array can have at most 16 axes");
  dm_array &array = arrays[slot];
  array = {checked_address(buffer),
           buffer.shape + batch_rank,
           strides_.data() + slot * batch_rank,
           count_elements(buffer.shape + batch_rank, rank),
           int32_t(rank),
           int32_t(buffer.dtype)};
  require(!expected || (array.dtype == expected->dtype && array.rank == expected->rank &&
                        std::equal(array.shape, array.shape + rank, expected->shape)),
          "a tangent, cotangent or result has the wrong shape or dtype");

  int64_t stride = array.size * item_size(array.dtype);
  for (int64_t axis = batch_rank; axis--;) {
    const int64_t length = buffer.shape[axis];
    if (batch_shape_[axis] == 1) batch_shape_[axis] = length;
    require(length == 1 || length == batch_shape_[axis], "the batch axes don't broadcast");
    strides_[slot * batch_rank + axis] = length == 1 ? 0 : stride;
    stride *= length;
  }
}

void Frame::read_or_supply(size_t slot, const dm_array &expected, bool needed) {
  if (present_[slot]) return read(slot, &expected);
  dm_array &array = arrays[slot];
  array = expected;
  array.data = nullptr;
  array.batch_strides = kNoStrides;
  if (!needed || kernel.flags & DM_SPARSE) return;
  array.data = owned_.emplace_back(count_words(array)).data();
}

dm_array Frame::output(size_t index) {
  const dm_shape &out = outputs_[index];
  require(out.rank >= 0 && out.rank <= DM_MAX_RANK, "'shapes' gave a rank outside 0 to 16");
  return {nullptr, out.shape, kNoStrides, count_elements(out.shape, out.rank), out.rank, out.dtype};
}

// The shape that a result must have. `needed` becomes false if it belongs to a primal that has no
// derivative.
dm_array Frame::result(size_t index, bool &needed) {
  const size_t n = kernel.n_primals, values = kernel.n_outputs + kernel.n_aux;
  auto like_primal = [&](size_t i) {
    needed = is_differentiable(i);
    return arrays[i];
  };
  needed = true;
  if (rule == Rule::vjp || rule == Rule::hvp) return like_primal(index);
  if (rule == Rule::value_and_grad && index >= values) return like_primal(index - values);
  if (rule != Rule::hessian) return output(index);

  const dm_array &row = arrays[index / n], &column = arrays[index % n];
  needed = is_differentiable(index / n) && is_differentiable(index % n);
  auto &shape = owned_.emplace_back(row.shape, row.shape + row.rank);
  shape.insert(shape.end(), column.shape, column.shape + column.rank);
  const int32_t rank = row.rank + column.rank;
  return {nullptr, shape.data(), kNoStrides, count_elements(shape.data(), rank), rank, row.dtype};
}

void Frame::result_shapes(std::span<int64_t> out) {
  for (size_t slot = first_result; slot < n_arrays; ++slot) {
    if (!present_[slot]) continue;
    bool needed;
    const dm_array array = result(slot - first_result, needed);
    require(out.size() >= size_t(call.batch_rank + array.rank), "a result changed its rank");
    std::copy_n(batch_shape_, call.batch_rank, out.data());
    std::copy_n(array.shape, array.rank, out.data() + call.batch_rank);
    out = out.subspan(call.batch_rank + array.rank);
  }
  require(out.empty(), "a result changed its rank");
}

void Frame::attach_results() {
  const size_t first = next_;
  for (size_t slot = first_result; slot < n_arrays; ++slot) {
    bool needed;
    const dm_array expected = result(slot - first_result, needed);
    require(needed || !present_[slot], "a primal that has no derivative was differentiated");
    read_or_supply(slot, expected, needed);
  }
  require(next_ == buffers_.size(), "the call has too many arrays");
  for (const Buffer &result : buffers_.subspan(first))
    require(std::equal(batch_shape_, batch_shape_ + call.batch_rank, result.shape),
            "a result lacks a batch axis");
  points = count_elements(batch_shape_, call.batch_rank);
}

}  // namespace dualmode
