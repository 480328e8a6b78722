#include "kernels/chart/chart.h"

#include "kernels/chart/soft_bounds.h"
#include "kernels/chart/warp.h"
#include "kernels/chart/whitening.h"
#include "simd/arena.h"
#include "simd/vector_view.h"

namespace dualmode::chart::DM_BUILD {
namespace {

DM_INLINE double *flat(Lanes *x) { return reinterpret_cast<double *>(x); }

bool is_triangular(const dm_array &factor) { return factor.size && factor.rank == 3; }

enum Direction { kForward, kTransposed };

// The steps of a rule, at one point of a batch after another. Those that round are never inlined,
// so a point gets the same bits however its product with the factor was taken.
struct Work {
  explicit Work(const dm_call *call) : call(call) {}

  const dm_call *const call;
  const size_t n = call->primals[kPosition].size, groups = (n + kLanes - 1) / kLanes;
  int64_t point = 0;
  const int32_t *index = nullptr;
  Lanes *in = nullptr, *out = nullptr, *saved = nullptr;

  const void *given_frame = nullptr;
  const double *frame = nullptr;  // that, or its copy in `widened` if it is float32
  double *widened = nullptr;
  Lanes frame_ends[kFrameRows];  // the last group of each row, padded

  void lay_out(Arena &arena) {
    arena.take(in, groups);
    arena.take(out, groups);
    arena.take(saved, 2 * groups);
    arena.take(widened, kFrameRows * n);
  }

  VectorView view(const dm_array &array) const { return {call, array, point}; }

  // False if an index is out of range.
  bool move_to(int64_t next) {
    point = next;
    const void *const own = dm_at(call, &call->primals[kIndex], point);
    if (own == index) return true;
    index = static_cast<const int32_t *>(own);
    const uint32_t limit = call->primals[kBase].size;
    uint32_t outside = 0;
    for (size_t i = 0; i < n; ++i) outside |= uint32_t(index[i]) >= limit;
    return !outside;
  }

  // Copies row `row` of an array with n columns, and pads it with zeros.
  void load(Lanes *to, const dm_array &array, size_t row = 0) const {
    if (groups) to[groups - 1] = Lanes{};
    view(array).with_type([&](auto *from) {
      double *const numbers = flat(to);
      for (size_t i = 0, size = n; i < size; ++i) numbers[i] = from ? from[row * size + i] : 0;
    });
  }

  void open_frame() {
    const dm_array &array = call->primals[kFrame];
    const void *const own = dm_at(call, &array, point);
    if (own == given_frame || !n) return;
    given_frame = own;
    frame = array.dtype == DM_FLOAT64 ? static_cast<const double *>(own) : widened;
    if (frame == widened) view(array).read([to = widened](size_t i, double x) { to[i] = x; });
    // An entry for each FrameRow. With these, a spare lane adds nothing to the log Jacobian.
    constexpr double unbounded[] = {-1e30, 1e30, 1, 0, 0, 0, 1, 0};
    for (size_t row = 0; row < kFrameRows; ++row)
      for (size_t lane = 0, i = kLanes * (groups - 1); lane < kLanes; ++lane, ++i)
        frame_ends[row][lane] = i < n ? frame[row * n + i] : unbounded[row];
  }

  // The warp and then the soft bounds, with their derivatives by s, given factor u in `out`.
  DM_INLINE Softened softened(size_t g) const {
    auto from_frame = [&](FrameRow row) DM_INLINED {
      return g + 1 < groups ? fetch(frame + row * n + kLanes * g) : frame_ends[row];
    };
    const Lanes scale = from_frame(kScale), s = from_frame(kCentre) + out[g];
    const Warped inner = warp(s, from_frame(kCosh), from_frame(kSinh));
    const Lanes z = from_frame(kOrigin) + scale * inner.w, dz = scale * inner.slope;
    const Softened outer = soften(z, from_frame(kLower), from_frame(kUpper), from_frame(kCorner));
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

  // From `in` to `out`.
  void multiply(Direction direction) const {
    const dm_array &factor = call->primals[kFactor];
    view(factor).with_type([&](auto *numbers) {
      if (!is_triangular(factor)) {
        for (size_t g = 0; g < groups; ++g) out[g] = in[g];
        if (factor.size) add_stretches(numbers, factor.shape[0], groups, in, out);
      } else if (direction == kForward) {
        multiply_tiles<double>(numbers, groups, in, flat(out));
      } else {
        multiply_tiles_transposed<double>(numbers, groups, flat(in), out);
      }
    });
  }

  void load_position() { load(in, call->primals[kPosition]); }
  void load_tangent() { load(in, call->tangents[kPosition]); }

  [[gnu::noinline]] void write_image() {
    open_frame();
    Lanes log_jacobian{};
    for (size_t g = 0; g < groups; ++g) {
      const Softened soft = softened(g);
      out[g] = soft.x;
      log_jacobian += soft.log_slope;
      saved[g] = soft.slope;
      saved[groups + g] = soft.tilt;
    }
    if (const VectorView x = view(call->results[0])) {
      x.with_type([&](auto *to) {
        view(call->primals[kBase]).read([=](size_t i, double fixed) { to[i] = fixed; });
        for (size_t i = 0; i < n; ++i) to[index[i]] = flat(out)[i];
      });
    }
    view(call->results[1]).fill(sum(log_jacobian));
    if (const VectorView residual = view(call->results[2]))
      residual.with_type([n = n, slopes = flat(saved), tilts = flat(saved + groups)](auto *to) {
        for (size_t i = 0; i < n; ++i) to[i] = slopes[i];
        for (size_t i = 0; i < n; ++i) to[n + i] = tilts[i];
      });
  }

  [[gnu::noinline]] void write_moves() {
    const VectorView residual = view(call->residuals[0]), x = view(call->results[0]);
    x.fill(0);
    double total = 0;
    for (size_t i = 0; i < n; ++i) {
      if (x) x.set(index[i], residual[i] * flat(out)[i]);
      total += residual[n + i] * flat(out)[i];
    }
    view(call->results[1]).fill(total);
  }

  [[gnu::noinline]] void load_cotangents() {
    for (size_t row = 0; row < 2; ++row) load(saved + row * groups, call->residuals[0], row);
    load_by_x(in);
    const double by_log = view(call->cotangents[1])[0];
    for (size_t g = 0; g < groups; ++g) in[g] = in[g] * saved[g] + by_log * saved[groups + g];
  }

  // The Hessian is factor^T D factor, with D diagonal. The slope's derivative is slope * tilt.
  [[gnu::noinline]] void load_curved_tangent() {
    open_frame();
    load_position();
    multiply(kForward);
    Lanes *const diagonal = saved;
    load_by_x(diagonal);
    const double by_log = view(call->cotangents[1])[0];
    for (size_t g = 0; g < groups; ++g) {
      const Softened soft = softened(g);
      diagonal[g] = diagonal[g] * soft.slope * soft.tilt + by_log * soft.bend;
    }
    load_tangent();
    multiply(kForward);
    for (size_t g = 0; g < groups; ++g) in[g] = diagonal[g] * out[g];
  }

  void write_by_position() {
    view(call->results[kPosition]).write([from = flat(out)](size_t i) { return from[i]; });
  }
};

// Every rule fills `in`, multiplies it by the factor, and writes its results from `out`.
struct Steps {
  void (Work::*before)();
  Direction direction;
  void (Work::*after)();
};

// These two return false if an index is out of range.
bool run_alone(Work &w, Steps steps, int64_t begin, int64_t end) {
  Arena::provide([&](Arena &arena) { w.lay_out(arena); });
  for (int64_t point = begin; point < end; ++point) {
    if (!w.move_to(point)) return false;
    (w.*steps.before)();
    w.multiply(steps.direction);
    (w.*steps.after)();
  }
  return true;
}

template <int Q>
bool run_abreast(Work &w, Steps steps, int64_t begin, int64_t end) {
  using T = Points<Q>;
  Wide<T> *in = nullptr, *out = nullptr;
  Arena::provide([&](Arena &arena) {
    w.lay_out(arena);
    arena.take(in, w.groups);
    arena.take(out, w.groups);
  });
  const auto *const tiles = static_cast<double *>(dm_at(w.call, &w.call->primals[kFactor], begin));
  const size_t size = kLanes * w.groups;
  for (int64_t first = begin; first < end; first += Q) {
    const int count = end - first < Q ? end - first : Q;
    if (count < Q) clear(in, w.groups);
    for (int lane = 0; lane < count; ++lane) {
      if (!w.move_to(first + lane)) return false;
      (w.*steps.before)();
      OfPoint(in, lane).assign(flat(w.in), size);
    }
    if (steps.direction == kForward)
      multiply_tiles<T>(tiles, w.groups, in, reinterpret_cast<T *>(out));
    else
      multiply_tiles_transposed<T>(tiles, w.groups, reinterpret_cast<T *>(in), out);
    for (int lane = 0; lane < count; ++lane) {
      if (!w.move_to(first + lane)) return false;
      OfPoint(out, lane).copy_to(flat(w.out), size);
      (w.*steps.after)();
    }
  }
  return true;
}

int32_t run(const dm_call *call, Steps steps) {
  const dm_array &factor = call->primals[kFactor];
  const bool can_share =
      is_triangular(factor) && factor.dtype == DM_FLOAT64 && is_shared(call, factor);
  bool is_sound = true;
  by_widths(call->begin, call->end, can_share ? kRegisterWidth : 1,
            [&]<int Q>(int64_t begin, int64_t end) {
              Work w{call};
              if constexpr (Q == 1)
                is_sound &= run_alone(w, steps, begin, end);
              else
                is_sound &= run_abreast<Q>(w, steps, begin, end);
            });
  return is_sound ? DM_OK : dm_fail(call, "an index lies outside the model's parameters");
}

}  // namespace

int32_t value(const dm_call *call) {
  return run(call, {&Work::load_position, kForward, &Work::write_image});
}

int32_t jvp(const dm_call *call) {
  return run(call, {&Work::load_tangent, kForward, &Work::write_moves});
}

int32_t vjp(const dm_call *call) {
  return run(call, {&Work::load_cotangents, kTransposed, &Work::write_by_position});
}

int32_t hvp(const dm_call *call) {
  return run(call, {&Work::load_curved_tangent, kTransposed, &Work::write_by_position});
}

}  // namespace dualmode::chart::DM_BUILD
