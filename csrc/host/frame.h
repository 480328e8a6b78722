// Turns a caller's flat list of buffers into a checked dm_call.
#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "dualmode/kernel.h"

namespace dualmode {

// The order of dm_kernel's rules, and of dualmode.contract.Rule.
enum class Rule : int64_t { value, jvp, vjp, hvp, d2, value_and_grad, hessian };
constexpr size_t kRuleCount = size_t(Rule::hessian) + 1;

// A shape and a dtype's code, as Python passes them.
using EncodedSpec = std::pair<std::vector<int64_t>, int32_t>;

// A dense array whose leading axes are the batch's, of length 1 where it is shared.
struct Buffer {
  void *data;
  const int64_t *shape;
  int64_t rank;
  int64_t dtype;
};

// As dualmode.contract.Call.plan writes it: rule, batch rank, number of options, the options, then
// for each of the primals, residuals, cotangents, tangents, tangents2 and results a 1 if a buffer
// is given for it.
using Plan = std::span<const int64_t>;

// An uninitialised array that stays on the stack at the sizes nearly every call has.
template <class T, size_t N>
class SmallArray {
 public:
  SmallArray() = default;
  explicit SmallArray(size_t size) { reserve(size); }
  void reserve(size_t size) {
    if (size > N) heap_.reset(new T[size]);
  }
  T *data() { return heap_ ? heap_.get() : stack_; }
  T &operator[](size_t i) { return data()[i]; }

 private:
  T stack_[N];
  std::unique_ptr<T[]> heap_;
};

int64_t item_size(int32_t dtype);
inline bool is_inexact(int32_t dtype) { return dtype >= DM_FLOAT32; }

// How many int64_t hold one point of an array. It is at least 1, so that they have an address.
inline size_t count_words(const dm_array &array) {
  return array.size * item_size(array.dtype) / 8 + 1;
}

// A call's primals, residuals, cotangents, tangents and tangents2, whether or not they are given.
inline size_t count_operands(const dm_kernel &kernel) {
  return 3 * size_t(kernel.n_primals) + kernel.n_residuals + kernel.n_outputs;
}

size_t count_results(const dm_kernel &kernel, Rule rule);
dm_rule find_rule(const dm_kernel &kernel, Rule rule);

// Points call.primals and its other groups into `arrays`.
void point_at(dm_call &call, const dm_kernel &kernel, const dm_array *arrays);

// One call of one rule: its dm_call, and the arrays and memory that this points to.
// Every member function throws std::invalid_argument on arguments that don't fit the kernel.
class Frame {
 public:
  // Reads the operands, which come first among the buffers.
  Frame(const dm_kernel &kernel, Plan plan, std::span<const Buffer> buffers);
  Frame(const Frame &) = delete;

  // The shapes, batch axes included, that the wanted results must have, one after another.
  void result_shapes(std::span<int64_t> out);

  // Reads the results, which makes `call` ready to run.
  void attach_results();

  // Makes it a call on other buffers, which have the same shapes and dtypes.
  void move_to(std::span<const Buffer> buffers);

  // What it has allocated for arrays that the caller left out.
  size_t supplied_bytes() const;

  bool is_differentiable(size_t primal);

  // Whether one of the call's arrays is the caller's, rather than absent or supplied here.
  bool is_given(const dm_array &array) { return present_[&array - arrays.data()]; }

  // The shape of an output, aux output or residual.
  dm_array output(size_t index);

  const dm_kernel &kernel;
  Rule rule;
  dm_call call{};
  SmallArray<dm_array, 32> arrays;
  size_t first_result, n_arrays;
  int64_t points = 1;

 private:
  void read(size_t slot, const dm_array *expected);
  void read_or_supply(size_t slot, const dm_array &expected, bool needed);
  dm_array result(size_t index, bool &needed);

  std::span<const Buffer> buffers_;
  Plan present_;
  size_t next_ = 0;
  int64_t batch_shape_[DM_MAX_RANK];
  SmallArray<int64_t, 96> strides_;
  SmallArray<dm_shape, 8> outputs_;
  std::vector<std::vector<int64_t>> owned_;
  char message_[1024];
};

}  // namespace dualmode
