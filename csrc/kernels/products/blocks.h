// Sliding windows by van Herk's method. Cut a line into blocks as wide as the window: each window
// is then a suffix of one block and a prefix of the next, which is three operations per element at
// any width. A dilated window does the same within each residue class.
#pragma once

#include "kernels/products/input.h"
#include "simd/arena.h"

namespace dualmode::products::DM_BUILD {

// Where a call's lines, blocks and windows lie.
struct Blocks {
  Window w;
  Axis axis;
  Placement placed;
  int32_t *position;  // of each element within its block

  // lay_out(arena) takes the memory that the rule itself needs.
  template <class LayOut>
  void prepare(const dm_call *call, LayOut lay_out) {
    __builtin_memcpy(&w, call->options, sizeof w);
    axis = split(*call->primals, w.axis);
    placed = place(w, axis.length);
    if (!placed.count || !axis.outer || !axis.inner) placed.padded = 0;
    Arena::provide([&](Arena &arena) {
      lay_out(arena);
      arena.take(position, placed.padded);
    });
    for (int64_t i = 0, residue = 0, k = 0; i < placed.padded; ++i) {
      position[i] = k;
      ++residue;
      if (residue == w.dilation) {  // every residue class has had its k-th element
        residue = 0;
        k = k + 1 == w.width ? 0 : k + 1;
      }
    }
  }

  // Calls visit(the line's start in x, its start in y); the stride of both is axis.inner.
  template <class Visit>
  DM_INLINE void for_each(Visit visit) const {
    for (int64_t o = 0; axis.inner && o < axis.outer; ++o)
      for (int64_t j = 0; j < axis.inner; ++j)
        visit(o * axis.length * axis.inner + j, o * placed.count * axis.inner + j);
  }

  // Where an element of x lies in the padded line; -1 if negative padding cuts it off.
  int64_t padded_index(int64_t i) const {
    const int64_t at = placed.before + i * w.base_dilation;
    return at >= 0 && at < placed.padded ? at : -1;
  }

  bool starts_block(int64_t i) const { return position[i] == 0; }
  bool ends_block(int64_t i) const {
    return position[i] == w.width - 1 || i + w.dilation >= placed.padded;
  }
  int64_t last_of(int64_t start) const { return start + (w.width - 1) * w.dilation; }

  // Copies a line of x, with the identity in its padding.
  template <class T, class X>
  DM_INLINE void pad(T *z, X x, int64_t first, double identity) const {
    for (int64_t i = 0; i < placed.padded; ++i) set(z[i], identity);
    for (int64_t i = 0; i < axis.length; ++i)
      if (const int64_t at = padded_index(i); at >= 0) z[at] = x[first + i * axis.inner];
  }
};

}  // namespace dualmode::products::DM_BUILD
