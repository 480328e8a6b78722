// A gufunc signature, such as "(n,k),(k)->(n)", read while compiling.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "arrays.hpp"

namespace dm::detail {

constexpr int kMostOperands = 32, kMostNames = 16;

// The core axes of one operand. Each has a fixed length, or else a name.
struct Core {
  struct Axis {
    int name = -1;  // a place in Signature::names
    int64_t length = 0;
  };
  int rank = 0;
  std::array<Axis, kMostAxes> axes{};
};

// A failure here is a compile error, which shows the line with its message.
class Signature {
 public:
  constexpr explicit Signature(const char *whole) : text(whole), rest_(whole) {
    read_operands();
    n_inputs = n_operands;
    n_input_names = n_names;
    if (!skip("->")) fail("a signature has its inputs, then ->, then its outputs");
    read_operands();
    if (!rest_.empty()) fail("a signature has commas between its operands, and nothing after them");

    char *end = options.data();
    for (int name = n_input_names; name < n_names; ++name)
      for (const std::string_view part : {names[name], std::string_view(":integer,")})
        end = std::copy(part.begin(), part.end(), end);
  }

  const char *text;
  std::array<Core, kMostOperands> operands{};
  std::array<std::string_view, kMostNames> names{};
  int n_operands = 0, n_inputs = 0, n_names = 0, n_input_names = 0;
  // As dm_kernel.options: a length that no input has is a keyword of the call.
  std::array<char, 512> options{};

 private:
  constexpr bool skip(std::string_view expected) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  constexpr void read_operands() {
    do {
      if (!skip("(")) fail("each operand of a signature is in brackets, as (), (n) or (n,3)");
      if (n_operands == kMostOperands) fail("a signature has at most 32 operands");
      Core &core = operands[n_operands++];
      if (skip(")")) continue;
      do {
        if (core.rank == kMostAxes) fail("an operand has at most 4 axes");
        core.axes[core.rank++] = read_axis();
      } while (skip(","));
      if (!skip(")")) fail("a bracket of the signature is not closed");
    } while (skip(","));
  }

  constexpr Core::Axis read_axis() {
    skip("");  // only the spaces
    const std::string_view word = rest_.substr(0, rest_.find_first_of(" ,()"));
    if (word.empty()) fail("an axis of the signature has neither a name nor a length");
    rest_.remove_prefix(word.size());
    Core::Axis axis;
    if (word.find_first_not_of("0123456789") == word.npos) {
      for (const char digit : word) axis.length = 10 * axis.length + (digit - '0');
      return axis;
    }
    axis.name = std::find(names.begin(), names.begin() + n_names, word) - names.begin();
    if (axis.name == kMostNames) fail("a signature has at most 16 names");
    if (axis.name == n_names) names[n_names++] = word;
    return axis;
  }

  std::string_view rest_;
};

// The lengths that a signature's names have in one call.
class Lengths {
 public:
  Lengths(const Signature &signature, const dm_call &call) : signature_(signature) {
    of_name_.fill(-1);
    for (int i = 0; i < signature.n_inputs; ++i) learn(i, call.primals[i]);
    if (call.n_options != signature.n_names - signature.n_input_names)
      fail("the call lacks the length of an output");
    for (int name = signature.n_input_names; name < signature.n_names; ++name) {
      of_name_[name] = call.options[name - signature.n_input_names].integer;
      if (of_name_[name] < 0) fail(std::string(signature.names[name]) + " must not be negative");
    }
  }

  Shape shape(int operand) const {
    const Core &core = signature_.operands[operand];
    Shape shape{core.rank};
    for (int i = 0; i < core.rank; ++i)
      shape.lengths[i] = core.axes[i].name < 0 ? core.axes[i].length : of_name_[core.axes[i].name];
    return shape;
  }

 private:
  void learn(int operand, const dm_array &array) {
    const Core &core = signature_.operands[operand];
    if (array.rank != core.rank) refuse(operand, "as its number of axes", array.rank, core.rank);
    for (int i = 0; i < core.rank; ++i) {
      const auto [name, fixed] = core.axes[i];
      if (name >= 0 && of_name_[name] < 0) of_name_[name] = array.shape[i];
      const int64_t needed = name < 0 ? fixed : of_name_[name];
      if (array.shape[i] != needed) refuse(operand, "as a length", array.shape[i], needed);
    }
  }

  [[noreturn, gnu::cold]] void refuse(int operand, const char *what, int64_t found,
                                      int64_t needed) const {
    fail("argument " + std::to_string(operand) + " has " + std::to_string(found) + " " + what +
         ", where the signature " + signature_.text + " needs " + std::to_string(needed));
  }

  const Signature &signature_;
  std::array<int64_t, kMostNames> of_name_;
};

}  // namespace dm::detail
