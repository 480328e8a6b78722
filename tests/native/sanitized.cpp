// The host, the kernels and the sampler without Python, for tests/fuzz/kernels.py to call under a
// sanitizer.
#include <thread>

// This file holds the emulated device code. The others, with the same flags, are the baseline
// build.
#undef DM_BUILD
#define DM_BUILD device

#include "emulated/kernels.cpp"
#include "host/run.h"
#include "kernels/builtin.h"
#include "kernels/fit/fit.h"
#include "kernels/fit/lapack.h"
#include "sampler/team.h"

namespace {

struct Threads final : Workers {
  int64_t count() override { return 3; }
  void schedule(std::function<void()> task) override { threads.emplace_back(std::move(task)); }
  std::vector<std::jthread> threads;
};

const bool registered = [] {
  add_builtin_kernels();
  add_kernel("emulated:histfactory.yields", &emulated_yields);
  add_kernel("emulated:histfactory.logpdf", &emulated_logpdf);
  add_kernel("emulated:histfactory.morphing_logpdf", &emulated_logpdf);
  for (const std::string name : {"histfactory.relaxed", "histfactory.morphing_relaxed"})
    fit::add_kernel_for("fit:" + name, *find_kernel(name));
  return true;
}();

}  // namespace

DM_EXPORT void connect_lapack(const char *const *names, const uintptr_t *addresses, size_t count) {
  std::map<std::string, uintptr_t> routines;
  for (size_t i = 0; i < count; ++i) routines[names[i]] = addresses[i];
  fit::lapack::connect(routines);
}

// Whether the call was accepted.
DM_EXPORT bool call(const char *name, const int64_t *plan, size_t plan_size, const Buffer *buffers,
                    size_t n_buffers) {
  try {
    Threads threads;
    run(*find_kernel(name), {plan, plan_size}, {buffers, n_buffers}, &threads);
    return true;
  } catch (const std::exception &) {
    return false;
  }
}

// Three chains on a normal density that gives `outside` beyond a wall. Returns the last log density
// of the first, and leaves the others within their orbits.
DM_EXPORT double walk(size_t size, uint64_t seed, int max_depth, double step_size, double outside) {
  using namespace sampler;
  auto densities = [=](std::span<Point *const> points) {
    for (Point *point : points) {
      const Vector &x = point->position;
      point->lp = 0;
      for (size_t i = 0; i < size; ++i) {
        point->gradient[i] = -x[i];
        point->lp -= x[i] * x[i] / 2;
      }
      if (size && x[0] > 1) point->lp = outside;
    }
  };
  Team team(densities, {3, Vector(size)}, {seed, seed + 1, seed + 2}, max_depth, step_size);
  constexpr size_t kSteps = 20;
  std::vector<Vector> rows;
  for (size_t chain = 0; chain < team.size(); ++chain) {
    Vector &own = rows.emplace_back(kSteps * (chain + 1) * team.row_length());
    team.assign(chain, {own, Adaptation{10, 0.8, Vector(size, 1.0)}});
  }
  while (team.rows_done(0) < kSteps) team.run(std::chrono::microseconds(10));
  return reinterpret_cast<const Statistics *>(rows[0].data() + rows[0].size())[-1].lp;
}
