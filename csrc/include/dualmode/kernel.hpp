// A kernel from its value alone, in C++20. docs/cpp.md is the manual.
//
//   template <class T>
//   void decay(dm::In<T> t, T rate, dm::Out<T> y) {
//     for (int64_t i = 0; i < t.size(); ++i) y[i] = exp(-rate * t[i]);
//   }
//   DM_KERNEL(decay, "(n),()->(n)");
//
// The template runs with T = double for the value, and with numbers that carry derivatives for the
// other rules. dualmode.load_kernel(library, "decay") loads it; dualmode.cpp writes the last line,
// compiles and loads in one step.
#pragma once

#include "cpp/arrays.hpp"
#include "cpp/complex.hpp"
#include "cpp/export.hpp"
#include "cpp/math.hpp"
#include "cpp/roots.hpp"

// With T = double no argument leads to the namespace dm, and <math.h> lacks these.
using dm::digamma, dm::log_ndtr, dm::logaddexp, dm::logsumexp, dm::max, dm::min, dm::value_of;

// Exports the template `name`, with those of name_jvp, name_vjp, name_grad, name_hvp, name_d2 and
// name_hessian that come before it. Use it outside any namespace. After the signature may follow
// `.nondiff = {0, 2}` and then `.density = true`.
//
// A qualified name is sought in a namespace that is only `using` if the global one lacks it. That
// is how a rule that was not written finds its stand-in, and one with wrong parameters doesn't.
#define DM_KERNEL(name, text, ...)                               \
  namespace dm_unwritten_##name {                                \
    template <class T>                                           \
    void name##_jvp(dm::detail::Unwritten);                      \
    template <class T>                                           \
    void name##_vjp(dm::detail::Unwritten);                      \
    template <class T>                                           \
    void name##_grad(dm::detail::Unwritten);                     \
    template <class T>                                           \
    void name##_hvp(dm::detail::Unwritten);                      \
    template <class T>                                           \
    void name##_d2(dm::detail::Unwritten);                       \
    template <class T>                                           \
    void name##_hessian(dm::detail::Unwritten);                  \
  }                                                              \
  using namespace dm_unwritten_##name;                           \
  struct dm_source_##name {                                      \
    static constexpr dm::detail::Signature signature{text};      \
    static constexpr dm::detail::Settings settings{__VA_ARGS__}; \
    DM_DETAIL_RULE(value, ::name)                                \
    DM_DETAIL_RULE(jvp, ::name##_jvp)                            \
    DM_DETAIL_RULE(vjp, ::name##_vjp)                            \
    DM_DETAIL_RULE(grad, ::name##_grad)                          \
    DM_DETAIL_RULE(hvp, ::name##_hvp)                            \
    DM_DETAIL_RULE(d2, ::name##_d2)                              \
    DM_DETAIL_RULE(hessian, ::name##_hessian)                    \
  };                                                             \
  DM_EXPORT const dm_kernel dm_kernel_##name = dm::detail::Exported<dm_source_##name>::kernel()

#define DM_DETAIL_RULE(rule, function)      \
  struct rule {                             \
    template <class T>                      \
    using Pointer = decltype(&function<T>); \
    template <class T>                      \
    static Pointer<T> pointer() {           \
      return &function<T>;                  \
    }                                       \
  };
