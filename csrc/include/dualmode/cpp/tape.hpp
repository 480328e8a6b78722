// Reverse mode: numbers that record how they were made, and one sweep back through that record.
#pragma once

#include <cstdint>
#include <memory>

#include "memory.hpp"
#include "numbers.hpp"

namespace dm {
namespace detail {

// While it lives, it records its thread's Taped<Value>. Nodes are numbered: 0 stands for all
// constants, the inputs follow, and then one node for each entry.
template <class Value>
class Tape {
 public:
  explicit Tape(int64_t n_inputs) : outer_(std::exchange(current_, this)), n_nodes_(1 + n_inputs) {}
  Tape(const Tape &) = delete;
  ~Tape() { current_ = outer_; }

  DM_DETAIL_INLINE static uint32_t record(uint32_t left, const Value &by_left, uint32_t right,
                                          const Value &by_right) {
    Tape &tape = *current_;
    if (tape.next_ == tape.end_) [[unlikely]]
      tape.add_page();
    new (tape.next_++) Entry{by_left, by_right, left, right};
    return tape.n_nodes_++;
  }

  // Zeros, one for each node so far.
  Value *new_adjoints() const {
    Value *const adjoints = scratch<Value>(n_nodes_);
    std::uninitialized_value_construct_n(adjoints, n_nodes_);
    return adjoints;
  }

  // From the adjoints of the outputs to those of the inputs. A node that no output depends on is
  // left out, since it may have an infinite slope.
  void sweep(Value *adjoints) const {
    const Value *adjoint = adjoints + n_nodes_;
    for (const Page *page = last_; page; page = page->before)
      for (const Entry *entry = page == last_ ? next_ : page->end; entry != page->begin;) {
        const Entry &step = *--entry;
        const Value weight = *--adjoint;
        if (is_zero(weight)) continue;
        adjoints[step.left] += weight * step.by_left;
        adjoints[step.right] += weight * step.by_right;
      }
  }

 private:
  struct Entry {
    Value by_left, by_right;
    uint32_t left, right;
  };
  struct Page {
    const Page *before;
    Entry *begin, *end;
  };

  static constexpr size_t kFirstPage = 1 << 9, kLargestPage = 1 << 16;

  static bool is_zero(double x) { return x == 0; }
  static bool is_zero(const Dual<double> &x) { return x.value == 0 && x.tangent == 0; }

  [[gnu::noinline]] void add_page() {
    const size_t size =
        last_ ? std::min<size_t>(2 * (end_ - last_->begin), kLargestPage) : kFirstPage;
    if (n_nodes_ + size > UINT32_MAX) fail("the tape is full; write this kernel's vjp by hand");
    next_ = scratch<Entry>(size);
    end_ = next_ + size;
    last_ = new (scratch<Page>(1)) Page{last_, next_, end_};
  }

  DM_DETAIL_PER_LIBRARY static inline constinit thread_local Tape *current_ = nullptr;
  Tape *const outer_;
  Entry *next_ = nullptr, *end_ = nullptr;
  uint64_t n_nodes_;
  const Page *last_ = nullptr;
};

}  // namespace detail

// A number that moves `slope` times as far as a node of the tape does. So a function of one node,
// which most operations are, changes only the slope and records nothing.
template <class Value>
struct Taped {
  static constexpr bool is_active = true;
  Value value{};
  Value slope{};
  uint32_t node = 0;

  constexpr Taped() = default;
  constexpr Taped(double constant) : value(constant) {}
  constexpr Taped(const Value &value, const Value &slope, uint32_t node)
      : value(value), slope(slope), node(node) {}
};

template <class How, class Value>
DM_DETAIL_INLINE Taped<Value> chain(How, const Value &y, const Taped<Value> &x, const auto &by_x) {
  return {y, How::times(by_x, x.slope), x.node};
}

template <class How, class Value>
DM_DETAIL_INLINE Taped<Value> chain(How, const Value &y, const Taped<Value> &a, const auto &by_a,
                                    const Taped<Value> &b, const auto &by_b) {
  const Value left = How::times(by_a, a.slope), right = How::times(by_b, b.slope);
  if (!b.node) return {y, left, a.node};
  if (!a.node) return {y, right, b.node};
  if (a.node == b.node) return {y, left + right, a.node};
  return {y, Value(1), detail::Tape<Value>::record(a.node, left, b.node, right)};
}

}  // namespace dm

template <class Value>
struct std::numeric_limits<dm::Taped<Value>> : std::numeric_limits<double> {};
