// From an author's templates to a dm_kernel. It checks them against the signature while compiling,
// and instantiates each only for the scalar types that some rule needs.
#pragma once

#include <initializer_list>

#include "rules.hpp"

namespace dm::detail {

struct Unwritten {};

struct Positions {
  constexpr Positions(std::initializer_list<int> positions = {}) {
    for (const int position : positions) bits |= uint64_t{1} << position;
  }
  uint64_t bits = 0;
};

struct Settings {
  Positions nondiff = {};
  bool density = false;
};

// No exception may reach the host.
template <class Action>
int32_t guarded(const dm_call *call, const Action &action) {
  try {
    action();
    return DM_OK;
  } catch (Rejected) {
    return DM_REJECT;
  } catch (const std::bad_alloc &) {
    return dm_fail(call, "there is not enough memory for the kernel's arrays or its tape");
  } catch (const std::exception &error) {
    return dm_fail(call, error.what());
  } catch (...) {
    return dm_fail(call, "the kernel threw something that is no std::exception");
  }
}

template <void (*rule)(const Point &)>
int32_t as_rule(const dm_call *call) {
  return guarded(call, [&] { rule(Point(*call)); });
}

// Results are float32 if that is the widest float among the inputs. Kernels compute in doubles.
inline int32_t shapes(const dm_call *call, dm_shape *out) {
  if (!DM_HAS(call, scratch))
    return dm_fail(call, "this kernel needs a newer dualmode; upgrade it");
  return guarded(call, [&] {
    const Definition &kernel = *static_cast<const Definition *>(call->context);
    bool any_float = false, wide_float = false, any_wide = false;
    for (int i = 0; i < kernel.n_inputs; ++i) {
      const int32_t dtype = call->primals[i].dtype;
      if (is_complex(dtype) != (kernel.parameters[i].element == Element::complex))
        fail("argument " + std::to_string(i) + " must be " +
             (is_complex(dtype) ? "real" : "complex"));
      any_float |= is_inexact(dtype);
      wide_float |= is_inexact(dtype) && is_wide(dtype);
      any_wide |= is_wide(dtype);
    }
    const Lengths lengths(kernel.signature, *call);
    const bool wide = any_float ? wide_float : any_wide;
    int64_t rows = 0;
    for (int i = kernel.n_inputs; i < kernel.parameters.count; ++i, ++out) {
      const Shape shape = lengths.shape(i);
      const Parameter &parameter = kernel.parameters[i];
      if (parameter.is_active()) rows += shape.size() << (parameter.element == Element::complex);
      out->dtype = dtype_of(parameter.element, wide);
      out->rank = shape.rank;
      std::copy_n(shape.lengths.begin(), shape.rank, out->shape);
    }
    if (kernel.saves_jacobian)
      *out = {dtype_of(Element::real, wide), 2, {rows, count_columns(kernel, *call)}};
  });
}

// `Source` is what DM_KERNEL declares.
template <class Source>
class Exported {
  template <class Rule>
  using Pointer = typename Rule::template Pointer<Probe>;
  template <class Rule>
  static constexpr bool is_written = !std::is_same_v<Pointer<Rule>, void (*)(Unwritten)>;

  static constexpr const Signature &signature = Source::signature;
  static constexpr Parameters parameters = parameters_of(Pointer<typename Source::value>{});
  static constexpr int n_inputs = signature.n_inputs, n_all = parameters.count;

  static constexpr int count(int begin, int end, auto predicate) {
    int found = 0;
    for (int i = begin; i < end; ++i) found += predicate(i);
    return found;
  }
  static constexpr bool is_active(int i) { return parameters[i].is_active(); }
  static constexpr int n_outputs = count(n_inputs, n_all, is_active);
  static constexpr int first_aux = n_inputs + n_outputs;

  static_assert(n_all == signature.n_operands,
                "the signature must list one operand for each parameter, aux outputs included");
  static_assert(!count(0, n_all, [](int i) { return parameters[i].element == Element::unknown; }),
                "a parameter holds T, std::complex<T>, double, int, int64_t or bool: as it is or "
                "in a dm::In for an input, and by reference or in a dm::Out for an output");
  static_assert(!count(0, n_all, [](int i) { return parameters[i].is_output != (i >= n_inputs); }),
                "the parameters before the signature's -> must be inputs, as T or dm::In<T>, and "
                "those after it outputs, as T & or dm::Out<T>");
  static_assert(!count(0, n_all,
                       [](int i) {
                         return parameters[i].is_array != (signature.operands[i].rank > 0);
                       }),
                "an operand with axes in the signature is a dm::In or dm::Out, and () is a scalar");
  static_assert(n_outputs && !count(first_aux, n_all, is_active),
                "a kernel needs an output of type T, and those come before its aux outputs");
  static_assert(Source::settings.nondiff.bits >> n_inputs == 0, "nondiff lists only inputs");

  static constexpr bool is_scalar =
      n_outputs == 1 && parameters[n_inputs] == Parameter{Element::real, false, true};

  enum Part { inputs, values, tangents, per_input, cotangents, per_output, matrix };

  template <class Rule>
  static constexpr bool takes(std::initializer_list<Part> parts) {
    if (!is_written<Rule>) return true;
    Parameters expected;
    for (const Part part : parts) {
      for (int i = 0; i < n_all; ++i) {
        const Parameter &own = parameters[i];
        const bool moves = own.is_active() && !own.is_output;
        const bool is_moved = own.is_active() && own.is_output;
        if (part == (own.is_output ? values : inputs)) expected.add(own);
        if ((part == tangents && moves) || (part == cotangents && is_moved))
          expected.add(own.as_input());
        if ((part == per_input && moves) || (part == per_output && is_moved))
          expected.add(own.as_output());
      }
      if (part == matrix) expected.add({Element::real, true, true});
    }
    return parameters_of(Pointer<Rule>{}) == expected;
  }

  using Value = typename Source::value;
  using Jvp = typename Source::jvp;
  using Vjp = typename Source::vjp;
  using Grad = typename Source::grad;
  using Hvp = typename Source::hvp;
  using D2 = typename Source::d2;
  using Hessian = typename Source::hessian;

  static_assert(takes<Jvp>({inputs, tangents, per_output}),
                "name_jvp takes the inputs, a tangent for each of type T, and an output for each "
                "output of type T");
  static_assert(takes<Vjp>({inputs, cotangents, per_input}),
                "name_vjp takes the inputs, a cotangent for each output of type T, and an output "
                "for each input of type T");
  static_assert(
      takes<Grad>({inputs, values, per_input}),
      "name_grad takes all the kernel's parameters, and an output for each input of type T");
  static_assert(takes<Hvp>({inputs, cotangents, tangents, per_input}),
                "name_hvp takes the inputs, the cotangents, the tangents, and an output for each "
                "input of type T");
  static_assert(takes<D2>({inputs, tangents, tangents, per_output}),
                "name_d2 takes the inputs, two sets of tangents, and an output for each output of "
                "type T");
  static_assert(takes<Hessian>({inputs, matrix}),
                "name_hessian takes the inputs, and one dm::Out<T> for the whole matrix");
  static_assert(is_scalar || !(Source::settings.density || is_written<Grad> || is_written<Hessian>),
                "a density, name_grad and name_hessian need the one output T &");
  static_assert(!is_written<Hessian> ||
                    !count(0, n_inputs,
                           [](int i) { return parameters[i].element == Element::complex; }),
                "complex inputs need name_hvp, not name_hessian");

  // Callers prefer value_and_grad to jvp and vjp, so it is derived only if neither was written.
  static constexpr bool is_fused =
      is_written<Grad> || (is_scalar && !is_written<Jvp> && !is_written<Vjp>);
  static constexpr bool has_vjp = !is_fused || is_written<Vjp>,
                        has_jvp = !is_fused || is_written<Jvp>;
  static constexpr bool derives_reverse = !is_written<Grad> && !is_written<Vjp>;
  static constexpr bool derives_hvp = !is_written<Hvp> && !is_written<Hessian>;
  static constexpr bool saves_jacobian = derives_reverse && !is_scalar && !is_written<Jvp>;
  // For a scalar, callers get d2 from one hvp.
  static constexpr bool derives_d2 = !is_written<D2> && !is_scalar;

  template <class Rule, class X, bool is_needed = true>
  static constexpr Function function() {
    if constexpr (is_needed && is_written<Rule>)
      return [](const Operand *operands) { call_with(Rule::template pointer<X>(), operands); };
    else
      return nullptr;
  }

  static constexpr Definition definition{
      signature,
      parameters,
      n_inputs,
      n_outputs,
      Source::settings.nondiff.bits,
      saves_jacobian,
      function<Value, double>(),
      function<Value, Dual<double>, has_jvp && !is_written<Jvp>>(),
      function<Value, Dual<Dual<double>>, derives_d2 && !is_written<Jvp>>(),
      function<Value, Dual<double, Lanes>, derives_reverse>(),
      function<Value, Dual<Dual<double, Lanes>>, derives_reverse && derives_hvp>(),
      function<Value, Taped<double>, derives_reverse>(),
      function<Value, Taped<Dual<double>>, derives_reverse && derives_hvp>(),
      function<Jvp, double>(),
      function<Jvp, Dual<double>, derives_d2>(),
      function<Vjp, double>(),
      function<Vjp, Dual<double>, derives_hvp && !is_written<Grad>>(),
      function<Grad, double>(),
      function<Grad, Dual<double>, derives_hvp>(),
      function<Hvp, double>(),
      function<D2, double>(),
      function<Hessian, double>()};

  template <bool is_offered, void (*rule)(const Point &)>
  static constexpr dm_rule offer() {
    if constexpr (is_offered)
      return as_rule<rule>;
    else
      return nullptr;
  }

 public:
  static constexpr dm_kernel kernel() {
    uint64_t fixed = Source::settings.nondiff.bits;
    for (int i = 0; i < n_inputs; ++i)
      if (!is_active(i) && parameters[i].element != Element::constant) fixed |= uint64_t{1} << i;
    return {
        .struct_size = sizeof(dm_kernel),
        .abi_version = DM_ABI_VERSION,
        .flags = uint32_t(DM_THREAD_SAFE | DM_SPARSE | (Source::settings.density ? DM_DENSITY : 0)),
        .n_primals = n_inputs,
        .n_outputs = n_outputs,
        .n_aux = n_all - first_aux,
        .n_residuals = saves_jacobian,
        .nondifferentiable = fixed,
        .context = const_cast<Definition *>(&definition),
        .shapes = shapes,
        .value = as_rule<value>,
        .jvp = offer<has_jvp, jvp>(),
        .vjp = offer<has_vjp, vjp>(),
        .hvp = offer<derives_hvp || is_written<Hvp>, hvp>(),
        .d2 = offer<derives_d2 || is_written<D2>, d2>(),
        .value_and_grad = offer<is_fused, value_and_grad>(),
        .hessian = offer<is_written<Hessian>, hessian>(),
        .options = signature.options.data(),
        .signature = signature.text};
  }
};

}  // namespace dm::detail
