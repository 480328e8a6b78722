// Small matrices whose rows are packs. With lengths that are fixed when compiling, every loop
// unrolls and the elements stay in registers.
#pragma once

#include <type_traits>

#include "kernels/linear/memory.h"
#include "kernels/linear/packs.h"

namespace dualmode::linear::DM_BUILD {

// An axis. Shorter data are padded with zeros.
template <int kLength, int kPackWidth = 1>
struct Fixed {
  static constexpr bool is_fixed = true;
  static constexpr int width = kPackWidth, length = kLength, packs = kLength / width;
  constexpr Fixed() = default;
  constexpr explicit Fixed(int) {}
};

template <int kPackWidth = 1>
struct Dynamic {
  static constexpr bool is_fixed = false;
  static constexpr int width = kPackWidth;
  int length, packs;
  explicit Dynamic(int length) : length(length), packs((length + width - 1) / width) {}
};

template <int kCount, class Body>
DM_INLINE void unrolled(const Body &body) {
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) body(i);
}

template <class Axis, class Body>
DM_INLINE void each(const Axis &axis, const Body &body) {
  if constexpr (Axis::is_fixed)
    unrolled<Axis::length>(body);
  else
    for (int i = 0, count = axis.length; i < count; ++i) body(i);
}

// From 0 to `last`, and with it.
template <class Axis, class Body>
DM_INLINE void each_up_to(const Axis &, int last, const Body &body) {
  if constexpr (Axis::is_fixed)
    unrolled<Axis::length>([&](int i) DM_BODY {
      if (i <= last) body(i);
    });
  else
    for (int i = 0; i <= last; ++i) body(i);
}

template <class Axis, class Body>
DM_INLINE void each_pack(const Axis &axis, const Body &body) {
  if constexpr (Axis::is_fixed)
    unrolled<Axis::packs>(body);
  else
    for (int i = 0, count = axis.packs; i < count; ++i) body(i);
}

// It starts as zeros. If an axis is dynamic, the elements lie in scratch memory and a copy shares
// them. So a loop may copy its matrices to local variables and back, for the sake of the fixed
// ones.
template <class T, class Rows, class Columns>
class Matrix {
 public:
  using Packs = Packing<T, Columns::width>;
  using Pack = typename Packs::Pack;
  static constexpr bool is_fixed = Rows::is_fixed && Columns::is_fixed;

  DM_INLINE Matrix(Rows rows, Columns columns) : rows(rows), columns(columns) {
    if constexpr (!is_fixed) packs_ = zeros<Pack>(size_t(rows.packs) * Rows::width * columns.packs);
  }

  DM_INLINE Pack *row(int i) { return packs_ + ptrdiff_t(i) * columns.packs; }
  DM_INLINE const Pack *row(int i) const { return packs_ + ptrdiff_t(i) * columns.packs; }
  DM_INLINE T operator()(int i, int j) const { return Packs::get(row(i), j); }
  DM_INLINE void set(int i, int j, const T &x) { Packs::set(row(i), j, x); }

  size_t count_packs() const { return size_t(rows.length) * columns.packs; }

  // Calls body(row, pack).
  template <class Body>
  DM_INLINE void each_pack(const Body &body) const {
    each(rows,
         [&](int i) DM_BODY { DM_BUILD::each_pack(columns, [&](int p) DM_BODY { body(i, p); }); });
  }

  // Adding to -0 changes no number, so the compiler drops that addition.
  DM_INLINE void clear() {
    each_pack([&](int i, int p) DM_BODY { row(i)[p] = -0.0; });
  }
  DM_INLINE void assign(const Matrix &from) {
    each_pack([&](int i, int p) DM_BODY { row(i)[p] = from.row(i)[p]; });
  }
  DM_INLINE void add(const Matrix &other) {
    each_pack([&](int i, int p) DM_BODY { row(i)[p] += other.row(i)[p]; });
  }
  DM_INLINE void add(const T &weight, const Matrix &other) {
    const Pack factor = Packs::splat(weight);
    each_pack([&](int i, int p) DM_BODY { row(i)[p] += factor * other.row(i)[p]; });
  }

  [[no_unique_address]] Rows rows;
  [[no_unique_address]] Columns columns;

 private:
  static auto storage() {
    if constexpr (is_fixed)
      return std::type_identity<Pack[Rows::length * Columns::packs]>();
    else
      return std::type_identity<Pack *>();
  }
  typename decltype(storage())::type packs_{};
};

template <class T, class Axis>
struct Square : Matrix<T, Axis, Axis> {
  DM_INLINE explicit Square(Axis axis) : Matrix<T, Axis, Axis>(axis, axis) {}
};

template <class T, class Axis>
struct Vector : Matrix<T, Fixed<1>, Axis> {
  using Base = Matrix<T, Fixed<1>, Axis>;
  DM_INLINE explicit Vector(Axis axis) : Base(Fixed<1>(), axis) {}
  DM_INLINE auto *packs() { return this->row(0); }
  DM_INLINE const auto *packs() const { return this->row(0); }
  DM_INLINE T operator[](int i) const { return (*this)(0, i); }
  using Base::set;
  DM_INLINE void set(int i, const T &x) { Base::set(0, i, x); }
};

}  // namespace dualmode::linear::DM_BUILD
