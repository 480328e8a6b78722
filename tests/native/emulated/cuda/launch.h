// Stands in for csrc/cuda/launch.h: a block is a few host threads, and blocks run one after
// another.
#pragma once

#include <atomic>
#include <barrier>
#include <cstring>
#include <memory>
#include <thread>
#include <vector>

#include "dualmode/kernel.h"

namespace dualmode::cuda {

struct Team {
  static constexpr uint32_t kSize = 11;  // more than `total` has parts, and no loop divides evenly
  struct Meeting {
    std::barrier<> barrier{kSize};
    bool flags[kSize];
  };
  uint32_t rank;
  Meeting *meeting;

  bool any(bool flag) const {
    meeting->flags[rank] = flag;
    meeting->barrier.arrive_and_wait();
    for (const bool other : meeting->flags) flag |= other;
    meeting->barrier.arrive_and_wait();
    return flag;
  }
};

template <class Body>
int32_t launch(const dm_call *, void *, uint32_t blocks, size_t shared_bytes, const Body &body) {
  static_assert(sizeof(Body) <= 4096, "CUDA's limit on a kernel's arguments");
  const auto shared = std::make_unique_for_overwrite<char[]>(shared_bytes);
  std::memset(shared.get(), 0xff, shared_bytes);  // NaN, to show up a read before its write
  Team::Meeting meeting;
  std::vector<std::jthread> threads;
  for (uint32_t rank = 0; rank < Team::kSize; ++rank)
    threads.emplace_back([&, rank] {
      for (uint32_t block = 0; block < blocks; ++block)
        body(Team{rank, &meeting}, block, shared.get());
    });
  return DM_OK;
}

}  // namespace dualmode::cuda
