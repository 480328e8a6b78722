// What the C++ types of a function's parameters say about them, and how to call it with plain
// memory.
#pragma once

#include <array>
#include <complex>
#include <utility>

#include "arrays.hpp"
#include "numbers.hpp"
#include "signature.hpp"

namespace dm::detail {

// Stands for T, where only a function's type is looked at.
using Probe = Dual<double>;

// `real` is T, and `complex` std::complex<T>. The others have no derivative.
enum class Element { real, complex, constant, boolean, int32, int64, unknown };

struct Parameter {
  Element element = Element::unknown;
  bool is_array = false, is_output = false;

  constexpr bool is_active() const {
    return element == Element::real || element == Element::complex;
  }
  constexpr Parameter as_input() const { return {element, is_array, false}; }
  constexpr Parameter as_output() const { return {element, is_array, true}; }
  constexpr bool operator==(const Parameter &) const = default;
};

// An hvp has the most: for each input a tangent and a product too.
struct Parameters {
  std::array<Parameter, 3 * kMostOperands> each{};
  int count = 0;

  constexpr void add(const Parameter &parameter) { each[count++] = parameter; }
  constexpr const Parameter &operator[](int i) const { return each[i]; }
  constexpr bool operator==(const Parameters &) const = default;
};

// The memory that one parameter gets.
struct Operand {
  void *data;
  const Shape *shape;
  bool is_wanted = true;
};

template <class E>
constexpr Element element_of() {
  if (std::is_same_v<E, Probe>) return Element::real;
  if (std::is_same_v<E, std::complex<Probe>>) return Element::complex;
  if (std::is_same_v<E, double>) return Element::constant;
  if (std::is_same_v<E, bool>) return Element::boolean;
  if (std::is_same_v<E, int32_t>) return Element::int32;
  if (std::is_same_v<E, int64_t>) return Element::int64;
  return Element::unknown;
}

template <class E>
struct Passing {
  static constexpr Parameter parameter{element_of<E>(), false, false};
  static E &from(const Operand &operand) { return *static_cast<E *>(operand.data); }
};

template <class E>
struct Passing<E &> : Passing<E> {
  static constexpr Parameter parameter = Passing<E>::parameter.as_output();
};

template <class E>
struct Passing<const E &> : Passing<E> {};

template <class E>
struct Passing<In<E>> {
  static constexpr Parameter parameter{element_of<E>(), true, false};
  static In<E> from(const Operand &operand) {
    return {static_cast<E *>(operand.data), *operand.shape};
  }
};

template <class E>
struct Passing<Out<E>> {
  static constexpr Parameter parameter{element_of<E>(), true, true};
  static Out<E> from(const Operand &operand) {
    return {static_cast<E *>(operand.data), *operand.shape, operand.is_wanted};
  }
};

template <class Result, class... Types>
constexpr Parameters parameters_of(Result (*)(Types...)) {
  static_assert(std::is_void_v<Result>, "a kernel returns void; make its result a parameter, T &y");
  return {{Passing<Types>::parameter...}, sizeof...(Types)};
}

template <class... Types>
void call_with(void (*function)(Types...), const Operand *operands) {
  [&]<size_t... i>(std::index_sequence<i...>) {
    function(Passing<Types>::from(operands[i])...);
  }(std::index_sequence_for<Types...>{});
}

}  // namespace dm::detail
