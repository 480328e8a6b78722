// Reads a call's table and parameters.
#pragma once

#include "kernels/histfactory/histfactory.h"
#include "kernels/histfactory/sweep.h"
#include "simd/vector_view.h"

namespace dualmode::histfactory::DM_BUILD {

constexpr char kDamagedTable[] = "the model's table is damaged or misaligned; load the model again";

// A table is an ordinary operand that anyone can fill, so its indices are checked on every call.
DM_INLINE bool open_table(const dm_call *call, const void *bytes, Table &table) {
  __builtin_memcpy(static_cast<Sizes *>(&table), call->options, sizeof(Sizes));
  if (reinterpret_cast<uintptr_t>(bytes) % alignof(double)) return false;
  bool sound = true;
  locate(table, bytes, [&](const uint32_t *index, size_t length, size_t limit) {
    uint32_t largest = 0;
    for (size_t i = 0; i < length; ++i) largest = index[i] > largest ? index[i] : largest;
    sound &= largest < limit || !length;
  });
  auto ascending = [](const uint32_t *starts, int64_t columns) {
    uint32_t falls = 0;
    for (int64_t i = 0; i < columns; ++i) falls |= starts[i + 1] < starts[i];
    return !falls;
  };
  return sound && ascending(table.panel_start, table.panels) &&
         ascending(table.factor_start, table.cells) &&
         ascending(table.norm_start, table.norm_columns);
}

// Calls at_point(work, point) for each point, with `work` = make(table) laid out in scratch memory.
// It returns false to reject the point.
template <class Make, class AtPoint>
DM_INLINE int32_t for_each_point(const dm_call *call, Make make, AtPoint at_point) {
  Table table;
  auto work = make(table);
  const void *opened = nullptr;
  for (int64_t point = call->begin; point < call->end; ++point) {
    if (const void *bytes = dm_at(call, &call->primals[kTable], point); bytes != opened) {
      opened = bytes;
      if (!open_table(call, bytes, table)) return dm_fail(call, kDamagedTable);
      Arena::provide([&](Arena &arena) { work.lay_out(arena); });
    }
    if (!at_point(work, point)) call->reject(call, point);
  }
  return DM_OK;
}

DM_INLINE void read_pars(const dm_call *call, int64_t point, double *to) {
  VectorView(call, call->primals[kPars], point).read([=](size_t i, double x) { to[i] = x; });
}

DM_INLINE void read_pars(const dm_call *call, int64_t point, First *to) {
  VectorView(call, call->primals[kPars], point).read([=](size_t i, double x) { to[i].value = x; });
  VectorView(call, call->tangents[kPars], point).read([=](size_t i, double t) {
    to[i].tangent = t;
  });
}

DM_INLINE void read_pars(const dm_call *call, int64_t point, Second *to) {
  const VectorView first(call, call->tangents[kPars], point);
  const VectorView second(call, call->tangents2[kPars], point);
  VectorView(call, call->primals[kPars], point).read([&](size_t i, double x) {
    to[i] = {{x, first[i]}, {second[i], 0}};
  });
}

}  // namespace dualmode::histfactory::DM_BUILD
