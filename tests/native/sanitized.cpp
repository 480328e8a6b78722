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
#include "sampler/nuts.h"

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

// NUTS on a normal density that gives `outside` beyond a wall. Returns the last log density.
DM_EXPORT double walk(size_t size, uint64_t seed, int max_depth, double step_size, double outside) {
  auto density = [=](const sampler::Vector &x, sampler::Vector &gradient) {
    double total = 0;
    for (size_t i = 0; i < size; ++i) gradient[i] = -x[i], total -= x[i] * x[i] / 2;
    return size && x[0] > 1 ? outside : total;
  };
  sampler::Chain chain(density, sampler::Vector(size), seed, max_depth, step_size);
  chain.adapt(10, 0.8, sampler::Vector(size, 1.0));
  for (int i = 0; i < 20; ++i) chain.step();
  return chain.step().lp;
}
