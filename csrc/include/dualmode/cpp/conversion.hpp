// Between a caller's arrays, of any dtype, and the few types that a kernel computes with.
#pragma once

#include <algorithm>
#include <cstring>
#include <limits>

#include "memory.hpp"
#include "parameters.hpp"

namespace dm::detail {

inline bool is_complex(int32_t dtype) { return dtype >= DM_COMPLEX64; }
inline bool is_inexact(int32_t dtype) { return dtype >= DM_FLOAT32; }
inline bool is_wide(int32_t dtype) {
  return dtype == DM_FLOAT64 || dtype == DM_COMPLEX128 || dtype == DM_INT64 || dtype == DM_UINT64;
}

// A complex number is two real ones.
inline int64_t count_reals(const dm_array &array) { return array.size << is_complex(array.dtype); }

inline int32_t dtype_of(Element element, bool wide) {
  switch (element) {
    case Element::complex: return wide ? DM_COMPLEX128 : DM_COMPLEX64;
    case Element::boolean: return DM_BOOL;
    case Element::int32: return DM_INT32;
    case Element::int64: return wide ? DM_INT64 : DM_INT32;
    default: return wide ? DM_FLOAT64 : DM_FLOAT32;
  }
}

template <class E, class From>
E *converted(const dm_array &array) {
  const int64_t count = count_reals(array);
  const From *const from = static_cast<const From *>(array.data);
  E *const to = scratch<E>(count);
  for (int64_t i = 0; i < count; ++i) to[i] = from[i];
  return to;
}

// Its numbers as doubles, or zeros if it is absent. They may be the caller's own.
inline const double *reals(const dm_array &array) {
  if (!array.data) {
    double *const zeros = scratch<double>(count_reals(array));
    std::fill_n(zeros, count_reals(array), 0.0);
    return zeros;
  }
  switch (array.dtype) {
    case DM_BOOL:
    case DM_UINT8: return converted<double, uint8_t>(array);
    case DM_UINT16: return converted<double, uint16_t>(array);
    case DM_UINT32: return converted<double, uint32_t>(array);
    case DM_UINT64: return converted<double, uint64_t>(array);
    case DM_INT8: return converted<double, int8_t>(array);
    case DM_INT16: return converted<double, int16_t>(array);
    case DM_INT32: return converted<double, int32_t>(array);
    case DM_INT64: return converted<double, int64_t>(array);
    case DM_FLOAT32:
    case DM_COMPLEX64: return converted<double, float>(array);
    default: return static_cast<const double *>(array.data);
  }
}

// Floats will do if they are whole, since frameworks often keep counts in them.
template <class Integer>
const Integer *integers(const dm_array &array, int32_t own_dtype, int argument) {
  if (array.dtype == own_dtype) return static_cast<const Integer *>(array.data);
  using limits = std::numeric_limits<Integer>;
  constexpr double exact = (int64_t{1} << 53) - 1;
  constexpr double least = std::max<double>(limits::min(), -exact);
  constexpr double most = std::min<double>(limits::max(), exact);
  const double *const from = reals(array);
  Integer *const to = scratch<Integer>(array.size);
  for (int64_t i = 0; i < array.size; ++i) {
    if (!(least <= from[i] && from[i] <= most) || double(Integer(from[i])) != from[i])
      fail("argument " + std::to_string(argument) + " holds " + std::to_string(from[i]) +
           ", which its integer type in the kernel can't");
    to[i] = Integer(from[i]);
  }
  return to;
}

// An input that has no derivative, in its parameter's type.
inline const void *constants(const dm_array &array, Element element, int argument) {
  switch (element) {
    case Element::boolean: return integers<bool>(array, DM_BOOL, argument);
    case Element::int32: return integers<int32_t>(array, DM_INT32, argument);
    case Element::int64: return integers<int64_t>(array, DM_INT64, argument);
    default: return reals(array);
  }
}

// Sets real number i of a result to number(i), unless nobody wants the result.
template <class Number>
void store(const dm_array &result, const Number &number) {
  const int64_t count = result.data ? count_reals(result) : 0;
  if (is_wide(result.dtype))
    for (int64_t i = 0; i < count; ++i) static_cast<double *>(result.data)[i] = number(i);
  else
    for (int64_t i = 0; i < count; ++i) static_cast<float *>(result.data)[i] = number(i);
}

inline size_t size_of(Element element) {
  return element == Element::boolean ? 1 : element == Element::int32 ? 4 : 8;
}

inline void store_aux(const dm_array &result, Element element, const void *from) {
  if (!result.data) return;
  if (element == Element::constant)
    store(result, [&](int64_t i) { return static_cast<const double *>(from)[i]; });
  else if (element == Element::int64 && result.dtype == DM_INT32)
    std::copy_n(static_cast<const int64_t *>(from), result.size,
                static_cast<int32_t *>(result.data));
  else
    std::memcpy(result.data, from, result.size * size_of(element));
}

}  // namespace dm::detail
