// Products of small matrices. Each is a sum of whole rows, so nothing is added across a pack.
//
// The left factor is a function: `left(i, use)` calls use(k, element) on the elements of its row i
// that may differ from zero. That serves dense, transposed, block-diagonal and sparse ones.
#pragma once

#include "kernels/linear/matrix.h"

namespace dualmode::linear::DM_BUILD {

template <class M>
DM_INLINE auto rows_of(const M &matrix) {
  return [&](int i, const auto &use)
             DM_BODY { each(matrix.columns, [&](int k) DM_BODY { use(k, matrix(i, k)); }); };
}

template <class M>
DM_INLINE auto columns_of(const M &matrix) {
  return [&](int i, const auto &use)
             DM_BODY { each(matrix.rows, [&](int k) DM_BODY { use(k, matrix(k, i)); }); };
}

template <class Left, class Factor>
DM_INLINE auto scaled(const Factor &factor, const Left &left) {
  return [=](int i, const auto &use) DM_BODY {
    left(i, [&](int k, const auto &element) DM_BODY { use(k, factor * element); });
  };
}

template <class Left>
DM_INLINE auto negated(const Left &left) {
  return [=](int i, const auto &use)
             DM_BODY { left(i, [&](int k, const auto &element) DM_BODY { use(k, -element); }); };
}

// The packs from `first` on of every row, kCount at a time so that their sums are independent.
template <bool kAdds, int kCount, class Result, class Left, class Right>
DM_INLINE void multiply_strip(Result &result, const Left &left, const Right &right, int first) {
  using Pack = typename Result::Pack;
  each(result.rows, [&](int i) DM_BODY {
    Pack sums[kCount];
    // Adding to -0 changes no number, so the compiler drops that addition.
    unrolled<kCount>([&](int p)
                         DM_BODY { sums[p] = kAdds ? result.row(i)[first + p] : Pack(-0.0); });
    left(i, [&](int k, const auto &element) DM_BODY {
      const Pack factor = Result::Packs::splat(element), *const row = right.row(k) + first;
      unrolled<kCount>([&](int p) DM_BODY { sums[p] += factor * row[p]; });
    });
    unrolled<kCount>([&](int p) DM_BODY { result.row(i)[first + p] = sums[p]; });
  });
}

template <bool kAdds, class Result, class Left, class Right>
DM_INLINE void multiply_into(Result &result, const Left &left, const Right &right) {
  using Columns = decltype(result.columns);
  if constexpr (Columns::is_fixed) {
    multiply_strip<kAdds, Columns::packs>(result, left, right, 0);
  } else {
    int first = 0;
    if constexpr (is_vector<typename Result::Pack>) {
      for (; first + 3 <= result.columns.packs; first += 3)
        multiply_strip<kAdds, 3>(result, left, right, first);
      for (; first + 2 <= result.columns.packs; first += 2)
        multiply_strip<kAdds, 2>(result, left, right, first);
    }
    for (; first < result.columns.packs; ++first)
      multiply_strip<kAdds, 1>(result, left, right, first);
  }
}

// result = left right
template <class Result, class Left, class Right>
DM_INLINE void multiply(Result &result, const Left &left, const Right &right) {
  multiply_into<false>(result, left, right);
}

// result += left right
template <class Result, class Left, class Right>
DM_INLINE void add_product(Result &result, const Left &left, const Right &right) {
  multiply_into<true>(result, left, right);
}

// result += left right, for large square matrices without zeros. It takes several rows at a time,
// which share each load from `right`.
template <class T, class Axis>
[[gnu::noinline]] void add_dense_product(Square<T, Axis> &result, const Square<T, Axis> &left,
                                         const Square<T, Axis> &right) {
  using Packs = Packing<T, Axis::width>;
  constexpr int kRows = std::is_same_v<T, double> ? 4 : 2;  // to fill the registers
  const auto add_tile = [&]<int kPacks>(Fixed<kPacks>, int top, int first) DM_BODY {
    Matrix<T, Fixed<kRows>, Fixed<kPacks * Axis::width, Axis::width>> tile({}, {});
    tile.each_pack([&](int i, int p) DM_BODY { tile.row(i)[p] = result.row(top + i)[first + p]; });
    const ptrdiff_t stride = left.columns.packs;
    const auto *factors = left.row(top), *row = right.row(0) + first;
    for (const auto *const end = factors + stride; factors < end; ++factors)
      for (int lane = 0; lane < Axis::width; ++lane, row += stride)
        tile.each_pack([&](int i, int p) DM_BODY {
          tile.row(i)[p] += Packs::splat(Packs::get(factors + i * stride, lane)) * row[p];
        });
    tile.each_pack([&](int i, int p) DM_BODY { result.row(top + i)[first + p] = tile.row(i)[p]; });
  };
  for (int top = 0; top < result.rows.length; top += kRows) {
    int first = 0;
    for (; first + 3 <= result.columns.packs; first += 3) add_tile(Fixed<3>(), top, first);
    for (; first + 2 <= result.columns.packs; first += 2) add_tile(Fixed<2>(), top, first);
    for (; first < result.columns.packs; ++first) add_tile(Fixed<1>(), top, first);
  }
}

// Of row i of a and row k of b.
template <class A, class B>
DM_INLINE auto dot(const A &a, int i, const B &b, int k) {
  typename A::Pack total = -0.0;
  each_pack(a.columns, [&](int p) DM_BODY { total += a.row(i)[p] * b.row(k)[p]; });
  return A::Packs::sum(total);
}

template <class T, class Axis>
DM_INLINE T dot(const Vector<T, Axis> &a, const Vector<T, Axis> &b) {
  return dot(a, 0, b, 0);
}

// The square block of packs in block row i and block column j, transposed.
template <class T, class Axis, class Pack>
DM_INLINE void read_transposed(Pack (&block)[Axis::width], const Square<T, Axis> &matrix, int i,
                               int j) {
  unrolled<Axis::width>([&](int k) DM_BODY { block[k] = matrix.row(i * Axis::width + k)[j]; });
  Square<T, Axis>::Packs::transpose(block);
}

template <class T, class Axis>
DM_INLINE void transpose(Square<T, Axis> &result, const Square<T, Axis> &matrix) {
  each_pack(matrix.columns, [&](int i) DM_BODY {
    each_pack(matrix.columns, [&](int j) DM_BODY {
      typename Square<T, Axis>::Pack block[Axis::width];
      read_transposed(block, matrix, i, j);
      unrolled<Axis::width>([&](int k) DM_BODY { result.row(j * Axis::width + k)[i] = block[k]; });
    });
  });
}

// For a matrix that is symmetric but for rounding. A recursion doesn't damp the antisymmetric part
// of a covariance, which would grow under a trend.
template <class T, class Axis>
DM_INLINE void symmetrise(Square<T, Axis> &matrix) {
  each_pack(matrix.columns, [&](int i) DM_BODY {
    each_pack(matrix.columns, [&](int j) DM_BODY {
      if (j < i || (j == i && Axis::width == 1)) return;
      typename Square<T, Axis>::Pack block[Axis::width];
      read_transposed(block, matrix, i, j);
      unrolled<Axis::width>([&](int k) DM_BODY {
        auto &pack = matrix.row(j * Axis::width + k)[i];
        pack = i == j ? 0.5 * (pack + block[k]) : block[k];
      });
    });
  });
}

}  // namespace dualmode::linear::DM_BUILD
