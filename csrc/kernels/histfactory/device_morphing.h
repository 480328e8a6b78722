// morphing.h for a team of GPU threads. Each function starts and ends with all of them in step.
#pragma once

#include "cuda/batch.h"
#include "kernels/histfactory/interpolation.h"

namespace dualmode::histfactory::DM_BUILD {

using namespace cuda;

template <class Visit>
DM_INLINE void for_members(const List &list, uint32_t owner, Visit visit) {
  for (uint32_t i = list.start[owner], end = list.start[owner + 1]; i < end; ++i)
    visit(list.member[i]);
}

template <class T>
struct DeviceMorphs {
  T *slope = nullptr, *inverse = nullptr, *pulled = nullptr;

  DM_INLINE void lay_out(const Sizes &t, Room &room) {
    room.take(slope, kLanes * t.morphs);
    room.take(inverse, t.morphs ? t.sums + 1 : 0);
    room.take(pulled, t.morphs ? t.sums + 1 : 0);
  }

  // Among the cells' lanes.
  DM_INLINE static uint32_t place(const Table &t, uint32_t i) {
    return kLanes * t.morph_cell[i / kLanes] + i % kLanes;
  }

  DM_INLINE void apply(const WholeTable &t, const Team &team, T *cell) const {
    each(team, kLanes * t.morphs, [&](uint32_t i) {
      const T raw = cell[place(t, i)];
      const auto u = floored(exponentiated(plain(raw), t.morph_is_log[i]), t.morph_floor[i]);
      cell[place(t, i)] = chain(raw, u.value, u.slope, u.curvature);
      slope[i] = chain(raw, u.slope, u.curvature, u.curvature);
    });
    sync(team);
    each(team, t.sums + 1, [&](uint32_t s) {
      T sum{};
      if (s == t.sums)
        set(sum, 1.0);
      else
        for_members(t.sum_lanes, s, [&](uint32_t i) { sum += cell[place(t, i)]; });
      inverse[s] = reciprocal(sum);
    });
    sync(team);
    each(team, kLanes * t.morphs,
         [&](uint32_t i) { cell[place(t, i)] = cell[place(t, i)] * scale(t, i); });
    sync(team);
  }

  DM_INLINE void pull(const WholeTable &t, const Team &team, const T *cell, T *adjoint) const {
    each(team, t.sums + 1, [&](uint32_t s) {
      T sum{};
      if (s < t.sums)
        for_members(t.sum_lanes, s,
                    [&](uint32_t i) { sum += adjoint[place(t, i)] * cell[place(t, i)]; });
      pulled[s] = sum * inverse[s] * -1.0;
    });
    sync(team);
    each(team, kLanes * t.morphs, [&](uint32_t i) {
      T &own = adjoint[place(t, i)];
      own = (own * scale(t, i) + pulled[t.morph_sum[i]]) * slope[i];
    });
    sync(team);
  }

  DM_INLINE T scale(const Table &t, uint32_t i) const {
    return inverse[t.morph_sum[i]] * t.morph_gain[i];
  }
};

template <class T>
struct DeviceEnds {
  T *totals = nullptr, *by_pull = nullptr, *by_variance = nullptr;
  double *is_open = nullptr;

  DM_INLINE void lay_out(const Sizes &t, Room &room) {
    room.take(totals, 2 * kLanes * t.ends);
    room.take(by_pull, kLanes * t.ends);
    room.take(by_variance, kLanes * t.ends);
    room.take(is_open, kLanes * t.ends);
  }

  DM_INLINE void apply(const Table &t, const Team &team, const T *source, T *rate) const {
    each(team, kLanes * t.ends, [&](uint32_t i) {
      const T variance = totals[kLanes * t.ends + i], pull = source[t.end_pull[i]];
      const auto root = square_root(plain(variance));
      by_pull[i] = chain(variance, root.value, root.slope, root.curvature);
      by_variance[i] = pull * chain(variance, root.slope, root.curvature, 0.0);
      const T raw = totals[i] + pull * by_pull[i];
      const auto f = floored(Curve<double>{plain(raw), 1, 0}, t.end_floor[i]);
      rate[i] = chain(raw, f.value, f.slope, f.curvature);
      is_open[i] = f.slope;
    });
    sync(team);
  }

  DM_INLINE void pull(const Table &t, const Team &team, const T *rate_adjoint) const {
    each(team, kLanes * t.ends, [&](uint32_t i) {
      totals[i] = rate_adjoint[i] * is_open[i];
      totals[kLanes * t.ends + i] = totals[i] * by_variance[i];
    });
    sync(team);
  }

  // A parameter is the pull of one bin at most, so no two threads meet.
  DM_INLINE void add_to_pulls(const Table &t, const Team &team, T *adjoint) const {
    each(team, kLanes * t.ends, [&](uint32_t i) {
      if (t.end_pull[i] < t.pars) adjoint[t.end_pull[i]] += totals[i] * by_pull[i];
    });
    sync(team);
  }
};

}  // namespace dualmode::histfactory::DM_BUILD
