// One fit, as the kernel's primals state it. fit.h says what each of those is.
#pragma once

#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "dualmode/kernel.h"

namespace dualmode::fit {

using Vector = std::vector<double>;
using Mask = std::vector<uint8_t>;

// The density's own primals, but for the one that x goes into, follow these.
enum Primal { kStarts, kBox, kSpares, kTraits, kTail, kPriorIndex, kPriorRows, kOwnPrimals };
enum Result { kPars, kLogpdf, kConverged, kErrors, kCovariance, kGive, kResults };

// The density's own options follow these.
enum Option { kPosition, kHasWalls, kOwnOptions };

struct Bounds {
  double lower, upper;
};

// Where a parameter may have a second minimum.
enum Suspicion : int32_t {
  kNowhere,
  kAcrossZero,  // its effect bends there, and may even turn back
  kFarOff,      // it scales effects that other parameters can reshape
};

struct Traits {
  int32_t block;  // parameters of different blocks have no mixed derivative; -1 for none
  int32_t is_kinked;
  Suspicion suspicion;
};

// Far enough from a kink at 0 to have one side's slope, even in float32.
constexpr double kOffKink = 1e-30;

class Task {
 public:
  explicit Task(const dm_call &call)
      : call(call),
        size(call.primals[kBox].shape[0]),
        box(static_cast<const Bounds *>(call.primals[kBox].data), size),
        traits(static_cast<const Traits *>(call.primals[kTraits].data), size) {}

  bool is_held(size_t i) const { return !(box[i].lower < box[i].upper); }

  bool is_on_kink(size_t i, double x) const {
    return traits[i].is_kinked && !is_held(i) && (x == kOffKink || x == -kOffKink);
  }

  // Where parameter i may go in one step from x. A kink is a bound between two smooth problems.
  Bounds room(size_t i, double x) const {
    Bounds ends = box[i];
    if (!traits[i].is_kinked || is_held(i)) return ends;
    const bool is_above = x > 0 || ends.lower >= 0;
    if (is_above && ends.lower <= 0) ends.lower = kOffKink;
    if (!is_above && ends.upper >= 0) ends.upper = -kOffKink;
    return ends;
  }

  // The nearest value to `wanted` that one step from x can reach.
  double clip(size_t i, double x, double wanted) const {
    const Bounds ends = room(i, x);
    return wanted < ends.lower ? ends.lower : wanted > ends.upper ? ends.upper : wanted;
  }

  int64_t rows(Primal points) const { return call.primals[points].shape[0]; }

  // One of the starts or the spares, moved into the box.
  Vector row(Primal points, int64_t index) const {
    const double *given = static_cast<const double *>(call.primals[points].data) + index * size;
    Vector x(size);
    for (size_t i = 0; i < size; ++i) {
      const double inside = given[i] > box[i].upper ? box[i].upper : given[i];
      x[i] = is_held(i) ? box[i].lower : clip(i, inside, inside);
    }
    return x;
  }

  const dm_call &call;
  const size_t size;
  const std::span<const Bounds> box;
  const std::span<const Traits> traits;
};

inline void add_multiple(Vector &to, double weight, const Vector &added) {
  for (size_t i = 0; i < to.size(); ++i) to[i] += weight * added[i];
}

inline double dot(const Vector &a, const Vector &b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace dualmode::fit
