#include "kernels/chart/chart.h"

#include "kernels/chart/soft_bounds.h"
#include "kernels/chart/warp.h"
#include "simd/arena.h"
#include "simd/vector_view.h"

namespace dualmode::chart::DM_BUILD {
namespace {

DM_INLINE Lanes widen(const float *x) { return Lanes{x[0], x[1], x[2], x[3]}; }
DM_INLINE Lanes widen(const double *x) { return *lanes(x); }
DM_INLINE double *flat(Lanes *x) { return reinterpret_cast<double *>(x); }

struct Work {
  const dm_call *call;
  const size_t n = call->primals[kPosition].size, groups = (n + kLanes - 1) / kLanes;
  const int32_t *const index = static_cast<const int32_t *>(call->primals[kIndex].data);
  Lanes *in = nullptr, *out = nullptr, *frame = nullptr, *saved = nullptr;

  // False if an index is out of range.
  bool prepare() {
    Arena::provide([&](Arena &arena) {
      arena.take(in, groups);
      arena.take(out, groups);
      arena.take(frame, kFrameRows * groups);
      arena.take(saved, 2 * groups);
    });
    const uint32_t limit = call->primals[kBase].size;
    uint32_t outside = 0;
    for (size_t i = 0; i < n; ++i) outside |= uint32_t(index[i]) >= limit;
    return !outside;
  }

  VectorView view(const dm_array &array) const { return {call, array, 0}; }

  // Copies row `row` of an array with n columns, and pads it.
  void load(Lanes *to, const dm_array &array, size_t row = 0, double padding = 0) const {
    if (groups) to[groups - 1] = splat(padding);
    view(array).with_type([&](auto *from) {
      double *const numbers = flat(to);
      for (size_t i = 0, size = n; i < size; ++i) numbers[i] = from ? from[row * size + i] : 0;
    });
  }

  // Leaves factor u in `out`, for `softened`.
  void place() const {
    constexpr double unbounded[] = {-1e30, 1e30, 1, 0, 0, 0, 1, 0};
    for (size_t row = 0; row < kFrameRows; ++row)
      load(frame + row * groups, call->primals[kFrame], row, unbounded[row]);
    load(in, call->primals[kPosition]);
    multiply();
  }

  DM_INLINE Lanes from_frame(FrameRow row, size_t g) const { return frame[row * groups + g]; }

  // The warp and then the soft bounds, with their derivatives by s.
  DM_INLINE Softened softened(size_t g) const {
    const Lanes scale = from_frame(kScale, g), s = from_frame(kCentre, g) + out[g];
    const Warped inner = warp(s, from_frame(kCosh, g), from_frame(kSinh, g));
    const Lanes z = from_frame(kOrigin, g) + scale * inner.w, dz = scale * inner.slope;
    const Softened outer =
        soften(z, from_frame(kLower, g), from_frame(kUpper, g), from_frame(kCorner, g));
    return {.x = outer.x,
            .log_slope = outer.log_slope + inner.log_slope,
            .slope = outer.slope * dz,
            .tilt = outer.tilt * dz + inner.tilt,
            .bend = (outer.bend * dz + outer.tilt * inner.tilt) * dz + inner.bend};
  }

  // Gathers the cotangents of the free parameters into `to`.
  void load_by_x(Lanes *to) const {
    if (groups) to[groups - 1] = Lanes{};
    view(call->cotangents[0]).with_type([&](auto *by_x) {
      for (size_t i = 0; i < n; ++i) flat(to)[i] = by_x ? by_x[index[i]] : 0;
    });
  }

  // Writes factor^T in, as the cotangent of u.
  void finish_pulling() const {
    multiply_transposed();
    view(call->results[kPosition]).write([from = flat(out)](size_t i) { return from[i]; });
  }

  // Calls use(tiles) if the factor is triangular. Otherwise it is symmetric, and this applies it.
  template <class Use>
  DM_INLINE void with_factor(Use use) const {
    const dm_array &factor = call->primals[kFactor];
    if (factor.size && factor.rank == 3) return view(factor).with_type(use);
    for (size_t g = 0; g < groups; ++g) out[g] = in[g];
    if (factor.size) view(factor).with_type([&](auto *rows) { stretch(rows, factor.shape[0]); });
  }

  // Adds the part of a low-rank factor that is not the identity.
  template <class Real>
  void stretch(const Real *row, int64_t count) const {
    for (; count--; row += kLanes * groups + 1) {
      Lanes even{}, odd{};
      size_t g = 0;
      for (; g + 1 < groups; g += 2) {
        even += widen(row + kLanes * g) * in[g];
        odd += widen(row + kLanes * (g + 1)) * in[g + 1];
      }
      if (g < groups) even += widen(row + kLanes * g) * in[g];
      const Lanes weight = splat((row[kLanes * groups] - 1.0) * sum(even + odd));
      for (g = 0; g < groups; ++g) out[g] += weight * widen(row + kLanes * g);
    }
  }

  // out = factor in
  void multiply() const {
    with_factor([in = in, out = out, groups = groups](const auto *tile) {
      for (size_t g = 0; g < groups; ++g) {
        Lanes sums[kLanes] = {};
        for (size_t h = 0; h <= g; ++h, tile += kLanes * kLanes)
          for (int r = 0; r < kLanes; ++r) sums[r] += widen(tile + kLanes * r) * in[h];
        out[g] = join(sum(sums[0]), sum(sums[1]), sum(sums[2]), sum(sums[3]));
      }
    });
  }

  // out = factor^T in
  void multiply_transposed() const {
    with_factor([in = in, out = out, groups = groups](const auto *tile) {
      for (size_t g = 0; g < groups; ++g) {
        const Lanes w[] = {splat(in[g][0]), splat(in[g][1]), splat(in[g][2]), splat(in[g][3])};
        out[g] = Lanes{};
        for (size_t h = 0; h <= g; ++h, tile += kLanes * kLanes)
          out[h] += (widen(tile) * w[0] + widen(tile + 4) * w[1]) +
                    (widen(tile + 8) * w[2] + widen(tile + 12) * w[3]);
      }
    });
  }
};

constexpr char kBadIndex[] = "an index lies outside the model's parameters";

}  // namespace

int32_t value(const dm_call *call) {
  Work w{call};
  if (!w.prepare()) return dm_fail(call, kBadIndex);
  const size_t n = w.n, groups = w.groups;
  w.place();
  Lanes log_jacobian{};
  for (size_t g = 0; g < groups; ++g) {
    const Softened soft = w.softened(g);
    w.out[g] = soft.x;
    log_jacobian += soft.log_slope;
    w.saved[g] = soft.slope;
    w.saved[groups + g] = soft.tilt;
  }

  if (const VectorView x = w.view(call->results[0])) {
    x.with_type([&](auto *to) {
      w.view(call->primals[kBase]).read([=](size_t i, double fixed) { to[i] = fixed; });
      for (size_t i = 0; i < n; ++i) to[w.index[i]] = flat(w.out)[i];
    });
  }
  w.view(call->results[1]).fill(sum(log_jacobian));
  const double *slopes = flat(w.saved), *logs = flat(w.saved + groups);
  w.view(call->results[2]).write([=](size_t i) { return i < n ? slopes[i] : logs[i - n]; });
  return DM_OK;
}

int32_t jvp(const dm_call *call) {
  Work w{call};
  if (!w.prepare()) return dm_fail(call, kBadIndex);
  w.load(w.in, call->tangents[kPosition]);
  w.multiply();
  const VectorView saved = w.view(call->residuals[0]), x = w.view(call->results[0]);
  x.fill(0);
  double total = 0;
  for (size_t i = 0; i < w.n; ++i) {
    if (x) x.set(w.index[i], saved[i] * flat(w.out)[i]);
    total += saved[w.n + i] * flat(w.out)[i];
  }
  w.view(call->results[1]).fill(total);
  return DM_OK;
}

int32_t vjp(const dm_call *call) {
  Work w{call};
  if (!w.prepare()) return dm_fail(call, kBadIndex);
  for (size_t row = 0; row < 2; ++row) w.load(w.saved + row * w.groups, call->residuals[0], row);
  w.load_by_x(w.in);
  const double by_log = w.view(call->cotangents[1])[0];
  for (size_t g = 0; g < w.groups; ++g)
    w.in[g] = w.in[g] * w.saved[g] + by_log * w.saved[w.groups + g];
  w.finish_pulling();
  return DM_OK;
}

// The Hessian is factor^T D factor, with D diagonal. The slope's derivative is slope * tilt.
int32_t hvp(const dm_call *call) {
  Work w{call};
  if (!w.prepare()) return dm_fail(call, kBadIndex);
  w.place();
  Lanes *const diagonal = w.saved;
  w.load_by_x(diagonal);
  const double by_log = w.view(call->cotangents[1])[0];
  for (size_t g = 0; g < w.groups; ++g) {
    const Softened soft = w.softened(g);
    diagonal[g] = diagonal[g] * soft.slope * soft.tilt + by_log * soft.bend;
  }
  w.load(w.in, call->tangents[kPosition]);
  w.multiply();
  for (size_t g = 0; g < w.groups; ++g) w.in[g] = diagonal[g] * w.out[g];
  w.finish_pulling();
  return DM_OK;
}

}  // namespace dualmode::chart::DM_BUILD
