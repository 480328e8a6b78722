#include "host/scratch.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <vector>

#include "simd/red_zones.h"

namespace dualmode {
namespace {

constexpr size_t kAlignment = 64, kSmallestBlock = size_t{1} << 16;
constexpr size_t kMostKept = size_t{1} << 28;  // by each thread, between calls
constexpr size_t kImpossible = size_t{1} << 56;

struct Block {
  std::unique_ptr<char, decltype(&std::free)> memory;
  size_t size;
};

}  // namespace

// One thread's blocks. All before `block` are taken, and so are the first `used` bytes of that one.
struct Pool {
  std::vector<Block> blocks;
  size_t block = 0, used = 0, total = 0;
};

static thread_local Pool pool;

ScratchScope::ScratchScope() : pool_(pool), block_(pool_.block), used_(pool_.used) {}

ScratchScope::~ScratchScope() {
  pool_.block = block_;
  pool_.used = used_;
  const bool is_outermost = !block_ && !used_;
  if (is_outermost && pool_.total > kMostKept) pool_ = {};
}

void *take_scratch(const dm_call *, size_t bytes) {
  if (bytes > kImpossible) return nullptr;
  Pool &own = pool;
  const size_t size = (bytes + simd::kRedZone + kAlignment - 1) / kAlignment * kAlignment;
  size_t block = own.block, used = own.used;
  while (block < own.blocks.size() && own.blocks[block].size - used < size) {
    ++block;
    used = 0;
  }
  if (block == own.blocks.size()) {
    const size_t room = std::max({size, kSmallestBlock, std::min(own.total, kMostKept / 8)});
    char *const memory = static_cast<char *>(std::aligned_alloc(kAlignment, room));
    if (!memory) return nullptr;
    own.blocks.push_back({{memory, std::free}, room});
    own.total += room;
  }
  own.block = block;
  own.used = used + size;
  char *const start = own.blocks[block].memory.get() + used;
  simd::mark(start, size, false);
  simd::mark(start, bytes, true);
  return start;
}

}  // namespace dualmode
