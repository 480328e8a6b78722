// Numbers side by side. A pack of width 4 holds doubles or dual numbers in vectors. One of width 1
// is the number itself, which may be of any type that kernel.hpp runs a kernel with, or a pack.
#pragma once

#include "dualmode/cpp/math.hpp"
#include "simd/lanes.h"

// DM_BODY is for the body of a loop. Outside the vectorised builds the compiler is left to choose
// what to inline: forcing it on tapes and nested duals would add minutes to an installation.
#ifdef DM_BUILD
#define DM_BODY __attribute__((always_inline))
#else
#define DM_BODY
#undef DM_INLINE
#define DM_INLINE inline
#endif

namespace dualmode::linear::DM_BUILD {

// Code for fixed lengths is slow to compile, so the build for x86 processors without AVX2 has none.
#if defined(__x86_64__) && !defined(__AVX2__)
constexpr bool kHasFixedLayouts = false;
#else
constexpr bool kHasFixedLayouts = true;
#endif

namespace lanes = simd::DM_BUILD;
using dm::value_of;
using First = dm::Dual<double>;

struct Four {
  typedef double Vector __attribute__((vector_size(32)));
  Vector x;

  Four() = default;
  DM_INLINE Four(Vector x) : x(x) {}
  DM_INLINE Four(double each) : x{each, each, each, each} {}
  // Left to itself, GCC copies a pair of them in half vectors, which then stall the next load.
  DM_INLINE Four(const Four &other) : x(other.x) {}
  DM_INLINE Four &operator=(const Four &other) {
    x = other.x;
    return *this;
  }

  DM_INLINE friend Four operator-(Four a) { return -a.x; }
  DM_INLINE friend Four operator+(Four a, Four b) { return a.x + b.x; }
  DM_INLINE friend Four operator-(Four a, Four b) { return a.x - b.x; }
  DM_INLINE friend Four operator*(Four a, Four b) { return a.x * b.x; }
  DM_INLINE Four &operator+=(Four b) { return *this = x + b.x; }
  DM_INLINE Four &operator-=(Four b) { return *this = x - b.x; }
};

using DualFour = dm::Dual<Four>;

template <class Pack>
constexpr bool is_vector = std::is_same_v<Pack, Four> || std::is_same_v<Pack, DualFour>;

// `get` and `set` count through an array of packs. `gather` makes one from read(lane).
template <class T, int kWidth>
struct Packing;

template <class T>
struct Packing<T, 1> {
  using Pack = T;
  DM_INLINE static T splat(const T &x) { return x; }
  DM_INLINE static T get(const T *packs, int i) { return packs[i]; }
  DM_INLINE static void set(T *packs, int i, const T &x) { packs[i] = x; }
  DM_INLINE static T sum(const T &pack) { return pack; }
  DM_INLINE static void transpose(T (&)[1]) {}
};

template <>
struct Packing<double, 4> {
  using Pack = Four;
  DM_INLINE static Four splat(double x) { return x; }
  DM_INLINE static double get(const Four *packs, unsigned i) { return packs[i / 4].x[i % 4]; }
  DM_INLINE static void set(Four *packs, unsigned i, double x) { packs[i / 4].x[i % 4] = x; }
  template <class Read>
  DM_INLINE static Four gather(const Read &read) {
    return Four::Vector{read(0), read(1), read(2), read(3)};
  }
  DM_INLINE static double sum(Four pack) { return lanes::sum(pack.x); }

  DM_INLINE static void transpose(Four (&rows)[4]) {
    const Four::Vector even_top = __builtin_shufflevector(rows[0].x, rows[1].x, 0, 4, 2, 6);
    const Four::Vector odd_top = __builtin_shufflevector(rows[0].x, rows[1].x, 1, 5, 3, 7);
    const Four::Vector even_bottom = __builtin_shufflevector(rows[2].x, rows[3].x, 0, 4, 2, 6);
    const Four::Vector odd_bottom = __builtin_shufflevector(rows[2].x, rows[3].x, 1, 5, 3, 7);
    rows[0].x = __builtin_shufflevector(even_top, even_bottom, 0, 1, 4, 5);
    rows[1].x = __builtin_shufflevector(odd_top, odd_bottom, 0, 1, 4, 5);
    rows[2].x = __builtin_shufflevector(even_top, even_bottom, 2, 3, 6, 7);
    rows[3].x = __builtin_shufflevector(odd_top, odd_bottom, 2, 3, 6, 7);
  }
};

template <>
struct Packing<First, 4> {
  using Pack = DualFour;
  using Part = Packing<double, 4>;
  DM_INLINE static DualFour splat(const First &x) { return {Four(x.value), Four(x.tangent)}; }
  DM_INLINE static First get(const DualFour *packs, unsigned i) {
    return {packs[i / 4].value.x[i % 4], packs[i / 4].tangent.x[i % 4]};
  }
  DM_INLINE static void set(DualFour *packs, unsigned i, const First &x) {
    packs[i / 4].value.x[i % 4] = x.value;
    packs[i / 4].tangent.x[i % 4] = x.tangent;
  }
  template <class Read>
  DM_INLINE static DualFour gather(const Read &read) {
    const First a = read(0), b = read(1), c = read(2), d = read(3);
    return {Four::Vector{a.value, b.value, c.value, d.value},
            Four::Vector{a.tangent, b.tangent, c.tangent, d.tangent}};
  }
  DM_INLINE static First sum(const DualFour &pack) {
    return {Part::sum(pack.value), Part::sum(pack.tangent)};
  }

  DM_INLINE static void transpose(DualFour (&rows)[4]) {
    Four values[] = {rows[0].value, rows[1].value, rows[2].value, rows[3].value};
    Four tangents[] = {rows[0].tangent, rows[1].tangent, rows[2].tangent, rows[3].tangent};
    Part::transpose(values);
    Part::transpose(tangents);
    for (int i = 0; i < 4; ++i) rows[i] = {values[i], tangents[i]};
  }
};

}  // namespace dualmode::linear::DM_BUILD
