#include "simd/builds.h"

#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "simd/red_zones.h"

namespace dualmode::simd {
namespace {

std::atomic<int> selected = int(runnable_builds().size()) - 1;

}  // namespace

std::vector<std::string> runnable_builds() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return {"baseline"};
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512dq"))
    return {"baseline", "avx2"};
  return {"baseline", "avx2", "avx512"};
#elif defined(__aarch64__)
  return {"neon"};
#else
  return {"baseline"};
#endif
}

int build() { return selected.load(std::memory_order_relaxed); }

std::string build_name() { return runnable_builds()[build()]; }

void select_build(const std::string &name) {
  const auto names = runnable_builds();
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    std::string message = "this processor can't run a build named '" + name + "'; choose from:";
    for (const auto &runnable : names) message += " " + runnable;
    throw std::invalid_argument(message);
  }
  selected = int(found - names.begin());
}

void *scratch(size_t bytes) {
  struct alignas(64) Line {
    char bytes[64];
  };
  thread_local std::vector<Line> lines;
  if (lines.size() * sizeof(Line) <= bytes) lines = std::vector<Line>(bytes / sizeof(Line) + 1);
  mark(lines.data(), lines.size() * sizeof(Line), false);
  mark(lines.data(), bytes, true);
  return lines.data();
}

}  // namespace dualmode::simd
