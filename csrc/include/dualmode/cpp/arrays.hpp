// Dense row-major arrays: views of a kernel's arguments, and working arrays of its own.
//
// Every index is checked, unless DM_UNCHECKED is defined.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <memory>
#include <string>

#include "failure.hpp"
#include "memory.hpp"

namespace dm {
namespace detail {

constexpr int kMostAxes = 4;

struct Shape {
  int rank = 0;
  std::array<int64_t, kMostAxes> lengths{};

  int64_t size() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis)
      if (lengths[axis] < 0 || __builtin_mul_overflow(count, lengths[axis], &count))
        fail("an array's length is negative, or impossibly large");
    return count;
  }
};

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_index(int64_t index, int64_t length) {
  fail("index " + std::to_string(index) + " is out of range for a length of " +
       std::to_string(length));
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_rank(int indices, int rank) {
  fail("an array with " + std::to_string(rank) + " axes was used as if it had " +
       std::to_string(indices));
}

DM_DETAIL_INLINE int64_t checked(int64_t index, [[maybe_unused]] int64_t length) {
#ifndef DM_UNCHECKED
  if (index < 0 || index >= length) fail_index(index, length);
#endif
  return index;
}

}  // namespace detail

// An array that can be read. Copying it copies no elements.
template <class E>
class In {
 public:
  In(const E *data, const detail::Shape &shape)
      : data_(const_cast<E *>(data)), size_(shape.size()), shape_(shape) {}
  In(const E *data, int64_t size) : In(data, {1, {size}}) {}

  int64_t size() const { return size_; }
  int rank() const { return shape_.rank; }
  const detail::Shape &shape() const { return shape_; }
  int64_t shape(int axis) const { return shape_.lengths[detail::checked(axis, shape_.rank)]; }

  // Counts through all the axes.
  const E &operator[](int64_t i) const { return data_[detail::checked(i, size_)]; }
  const E &operator()(std::integral auto... indices) const { return data_[offset(indices...)]; }
  // What is left when the first index is i.
  In row(int64_t i) const { return {data_ + row_offset(i), row_shape()}; }

  const E *data() const { return data_; }
  const E *begin() const { return data_; }
  const E *end() const { return data_ + size_; }

 protected:
  DM_DETAIL_INLINE int64_t offset(std::integral auto... indices) const {
    static_assert(sizeof...(indices) <= detail::kMostAxes, "an array has at most 4 axes");
#ifndef DM_UNCHECKED
    if (sizeof...(indices) != shape_.rank) detail::fail_rank(sizeof...(indices), shape_.rank);
#endif
    int64_t flat = 0;
    int axis = 0;
    const auto descend = [&](int64_t index) {
      const int64_t length = shape_.lengths[axis++];
      flat = flat * length + detail::checked(index, length);
    };
    (descend(indices), ...);
    return flat;
  }

  detail::Shape row_shape() const {
    const auto &lengths = shape_.lengths;
    return {shape_.rank - 1, {lengths[1], lengths[2], lengths[3]}};
  }
  int64_t row_offset(int64_t i) const { return detail::checked(i, shape(0)) * row_shape().size(); }

  E *data_;
  int64_t size_;
  detail::Shape shape_;
};

// An array that can be written too. A kernel's outputs start as zeros.
template <class E>
class Out : public In<E> {
 public:
  Out(E *data, const detail::Shape &shape, bool is_wanted = true)
      : In<E>(data, shape), is_wanted_(is_wanted) {}
  Out(E *data, int64_t size) : In<E>(data, size) {}
  Out(const Out &) = default;
  // `y = x` would point y elsewhere and leave the output at zero. Use y.assign(x).
  Out &operator=(const Out &) = delete;

  E &operator[](int64_t i) const { return this->data_[detail::checked(i, this->size_)]; }
  E &operator()(std::integral auto... indices) const {
    return this->data_[this->offset(indices...)];
  }
  Out row(int64_t i) const {
    return {this->data_ + this->row_offset(i), this->row_shape(), is_wanted_};
  }

  // False for a derivative that the caller won't read. It may still be written.
  bool is_wanted() const { return is_wanted_; }
  E *data_if_wanted() const { return is_wanted_ ? data() : nullptr; }

  E *data() const { return this->data_; }
  E *begin() const { return this->data_; }
  E *end() const { return this->data_ + this->size_; }

  template <class Other>
  void assign(const In<Other> &from) const {
    if (from.size() != this->size_) fail("assign needs arrays of one size");
    std::copy(from.begin(), from.end(), begin());
  }

 private:
  bool is_wanted_ = true;
};

// An array with elements of its own, in the host's scratch memory. It must not outlive the call.
template <class E>
class Array : public Out<E> {
 public:
  // Zeros, with one length for each axis.
  explicit Array(std::integral auto... lengths)
      : Array(detail::Shape{sizeof...(lengths), {int64_t(lengths)...}}) {}

  explicit Array(const detail::Shape &shape) : Out<E>(nullptr, shape) {
    if (this->size_ > int64_t{1} << 44) throw std::bad_alloc();
    this->data_ = Allocator<E>().allocate(this->size_);
    std::uninitialized_value_construct_n(this->data_, this->size_);
  }

  // A copy.
  template <class Other>
  Array(const In<Other> &from) : Array(from.shape()) {
    this->assign(from);
  }
  Array(const Array &from) : Array(static_cast<const In<E> &>(from)) {}
  Array(Array &&from) noexcept : Out<E>(from) {
    from.data_ = nullptr;
    from.size_ = 0;
    from.shape_ = {1, {0}};
  }

  Array &operator=(Array from) noexcept {
    std::swap<In<E>>(*this, from);
    return *this;
  }

  ~Array() {
    if (this->data_) Allocator<E>().deallocate(this->data_, this->size_);
  }

 private:
  static_assert(std::is_trivially_destructible_v<E>, "for such elements, use a std::vector");
};

template <class E>
Array(const In<E> &) -> Array<E>;

}  // namespace dm
