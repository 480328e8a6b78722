// Runs a batch with one block of threads per point at a time.
#pragma once

#include <algorithm>

#include "cuda/launch.h"
#include "host/device.h"
#include "simd/inline.h"

namespace dualmode::cuda {

// Calls step(i) for i below n, shared among the threads. The others see its writes after `sync`.
template <class Step>
DM_INLINE void each(const Team &team, size_t n, Step step) {
  for (uint32_t i = team.rank; i < n; i += Team::kSize) step(i);
}

DM_INLINE void sync(const Team &team) { team.any(false); }

// The sum of every thread's `own`, always in the same order. `room` holds Team::kSize numbers.
DM_INLINE double total(const Team &team, double own, double *room) {
  constexpr uint32_t kParts = 8;
  room[team.rank] = own;
  sync(team);
  each(team, kParts, [&](uint32_t i) {
    for (uint32_t j = i + kParts; j < Team::kSize; j += kParts) room[i] += room[j];
  });
  sync(team);
  double sum = 0;
  for (uint32_t i = 0; i < kParts && i < Team::kSize; ++i) sum += room[i];
  sync(team);
  return sum;
}

// Hands out pieces of a block's memory. With no base, it measures.
struct Room {
  char *base = nullptr;
  size_t used = 0;

  template <class T>
  DM_INLINE void take(T *&pointer, size_t count) {
    pointer = base ? reinterpret_cast<T *>(base + used) : nullptr;
    used += (count * sizeof(T) + 15) & ~size_t{15};
  }
};

// One point's float32 or float64 array. A symbolic zero reads as zeros, and ignores writes.
struct Vector {
  char *data;
  bool single;

  DM_INLINE explicit operator bool() const { return data; }
  DM_INLINE double operator[](size_t i) const {
    return !data    ? 0
           : single ? reinterpret_cast<float *>(data)[i]
                    : reinterpret_cast<double *>(data)[i];
  }
  DM_INLINE void set(size_t i, double x) const {
    if (data && single) reinterpret_cast<float *>(data)[i] = x;
    if (data && !single) reinterpret_cast<double *>(data)[i] = x;
  }
};

// A dm_array by value, as a launch needs it.
struct Array {
  char *data = nullptr;
  bool single = false;
  int32_t batch_rank = 0;
  int64_t lengths[DM_MAX_RANK] = {}, strides[DM_MAX_RANK] = {};

  Array() = default;
  Array(const dm_call *call, const dm_array &array)
      : data(static_cast<char *>(array.data)), single(array.dtype == DM_FLOAT32) {
    batch_rank = data ? call->batch_rank : 0;
    std::copy_n(call->batch_shape, batch_rank, lengths);
    std::copy_n(array.batch_strides, batch_rank, strides);
  }

  DM_INLINE Vector at(int64_t point) const {
    int64_t offset = 0;
    for (int32_t axis = batch_rank - 1; axis > 0; --axis) {
      offset += point % lengths[axis] * strides[axis];
      point /= lengths[axis];
    }
    return {data + offset + point * strides[0], single};
  }
};

// Where each block works: in shared memory if that is enough, and otherwise in the workspace.
struct Grid {
  static constexpr size_t kMostShared = 48 << 10;  // what every GPU grants without being asked
  static constexpr size_t kMostWorkspace = 256 << 20;
  static constexpr int64_t kMostBlocks = 1024;  // about what the largest GPUs run at once

  int64_t points, blocks;
  size_t bytes;
  char *workspace = nullptr;

  Grid(int64_t points, size_t bytes)
      : points(points), blocks(std::min(points, +kMostBlocks)), bytes(bytes) {
    if (!is_shared())
      blocks = std::min<int64_t>(blocks, std::max<size_t>(1, kMostWorkspace / bytes));
  }

  DM_INLINE bool is_shared() const { return bytes <= kMostShared; }
  DM_INLINE char *memory(uint32_t block, char *shared) const {
    return is_shared() ? shared : workspace + block * bytes;
  }
};

// Launches make_body(grid), for blocks that need `bytes` each; or only measures, if that was asked.
template <class MakeBody>
int32_t run_batch(const dm_call *call, size_t bytes, MakeBody make_body) {
  Launch &given = *static_cast<Launch *>(call->host);
  Grid grid(call->end, bytes);
  const size_t needed = grid.is_shared() ? 0 : grid.blocks * bytes;
  if (given.measuring) {
    given.workspace_size = needed;
    return DM_OK;
  }
  if (given.workspace_size < needed) return dm_fail(call, "the call's workspace is too small");
  grid.workspace = given.workspace;
  return launch(call, given.stream, grid.blocks, grid.is_shared() ? bytes : 0, make_body(grid));
}

}  // namespace dualmode::cuda
