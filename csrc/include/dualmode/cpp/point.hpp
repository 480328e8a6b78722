// One call of a C++ kernel at one point: its arrays, in whichever scalar type a rule needs.
#pragma once

#include <initializer_list>
#include <memory>

#include "conversion.hpp"
#include "signature.hpp"

namespace dm::detail {

// One of the author's templates, for one scalar type. Null if it is unwritten or not needed.
using Function = void (*)(const Operand *);

// All that the rules know of a kernel. Its parameters are inputs, then outputs, then aux.
struct Definition {
  const Signature &signature;
  const Parameters &parameters;
  int n_inputs, n_outputs;
  uint64_t nondiff;
  bool saves_jacobian;
  Function value, value_dual, value_dual_twice;
  Function value_lanes, value_lanes_dual, value_taped, value_taped_dual;
  Function jvp, jvp_dual, vjp, vjp_dual, grad, grad_dual, hvp, d2, hessian;

  bool can_move(int input) const {
    return parameters[input].is_active() && !(nondiff >> input & 1);
  }
};

// The memory of some neighbouring parameters, such as all the inputs, or their tangents. It is
// null for a parameter that the function doesn't have in this group.
struct Group {
  int first, count;  // among the kernel's parameters
  std::array<void *, kMostOperands> data;
  const dm_array *results = nullptr;  // where it will be stored, if it holds derivatives

  bool is_wanted(int i) const { return !results || results[i].data; }

  template <class X>
  X *of(int i) const {
    return static_cast<X *>(data[i]);
  }
};

class Point {
 public:
  explicit Point(const dm_call &call)
      : call(call), kernel(*static_cast<const Definition *>(call.context)), memory_(call) {
    const Lengths lengths(kernel.signature, call);
    shapes_ = scratch<Shape>(kernel.parameters.count);
    for (int i = 0; i < kernel.parameters.count; ++i) new (shapes_ + i) Shape(lengths.shape(i));
  }

  int64_t count_reals(int parameter) const {
    return shapes_[parameter].size() << (kernel.parameters[parameter].element == Element::complex);
  }

  // For each input of type T, real number j of input i is make(i)(j).
  template <class X, class Make>
  Group like_inputs(const Make &make) const {
    return filled<X>(0, kernel.n_inputs, make);
  }
  template <class X, class Make>
  Group like_outputs(const Make &make) const {
    return filled<X>(kernel.n_inputs, kernel.n_outputs, make);
  }

  // Zeros for a derivative by each input. Doubles are the results' own memory where that can be,
  // which spares a long series one copy.
  template <class X>
  Group zeros_for(const dm_array *results) const {
    Group group{0, kernel.n_inputs, {}, results};
    for (int i = 0; i < group.count; ++i) {
      if (!kernel.parameters[i].is_active()) continue;
      const dm_array &result = results[i];
      const bool is_in_place = std::is_same_v<X, double> && result.data && is_wide(result.dtype);
      group.data[i] = is_in_place ? result.data : scratch<X>(count_reals(i));
      std::uninitialized_fill_n(group.of<X>(i), count_reals(i), X());
    }
    return group;
  }
  template <class X>
  Group zeros_like_outputs() const {
    return like_outputs<X>([](int) { return [](int64_t) { return X(); }; });
  }

  // With the inputs that are not of type T too.
  template <class X, class Make>
  Group inputs(const Make &make) const {
    Group group = like_inputs<X>(make);
    for (int i = 0; i < group.count; ++i)
      if (const Parameter &parameter = kernel.parameters[i]; !parameter.is_active())
        group.data[i] = const_cast<void *>(constants(call.primals[i], parameter.element, i));
    return group;
  }

  Group inputs() const {
    Group group{0, kernel.n_inputs, {}};
    for (int i = 0; i < group.count; ++i)
      group.data[i] =
          const_cast<void *>(constants(call.primals[i], kernel.parameters[i].element, i));
    return group;
  }

  // Zeros for each aux output.
  Group aux() const {
    const int first = kernel.n_inputs + kernel.n_outputs;
    Group group{first, kernel.parameters.count - first, {}};
    for (int i = 0; i < group.count; ++i) {
      const size_t bytes = count_reals(first + i) * size_of(kernel.parameters[first + i].element);
      group.data[i] = std::memset(scratch<char>(bytes), 0, bytes);
    }
    return group;
  }

  // Calls a function whose parameters are those of the groups, and then perhaps one more.
  void run(Function function, std::initializer_list<const Group *> groups,
           Operand last = {}) const {
    Operand operands[3 * kMostOperands], *next = operands;
    for (const Group *group : groups)
      for (int i = 0; i < group->count; ++i)
        if (group->data[i])
          *next++ = {group->data[i], shapes_ + group->first + i, group->is_wanted(i)};
    *next = last;
    function(operands);
  }

  // For a function with the parameters of the value, and then perhaps more. If the caller has room
  // for the aux, it gets them, even from a rejected point.
  void run_with_aux(Function function, const Group &inputs, const Group &outputs,
                    const dm_array *aux_results, const Group &more = {}) const {
    const Group kept = aux();
    const auto keep = [&] {
      for (int i = 0; aux_results && i < kept.count; ++i)
        store_aux(aux_results[i], kernel.parameters[kept.first + i].element, kept.data[i]);
    };
    try {
      run(function, {&inputs, &outputs, &kept, &more});
    } catch (Rejected) {
      keep();
      throw;
    }
    keep();
  }

  const dm_call &call;
  const Definition &kernel;

 private:
  template <class X, class Make>
  Group filled(int first, int count, const Make &make) const {
    Group group{first, count, {}};
    for (int i = 0; i < count; ++i) {
      if (!kernel.parameters[first + i].is_active()) continue;
      const int64_t size = count_reals(first + i);
      X *const numbers = scratch<X>(size);
      const auto element = make(i);
      for (int64_t j = 0; j < size; ++j) new (numbers + j) X(element(j));
      group.data[i] = numbers;
    }
    return group;
  }

  Memory memory_;
  Shape *shapes_;
};

}  // namespace dm::detail
