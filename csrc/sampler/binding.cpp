// _native.Chain: NUTS on a fixed list of kernel calls that pass NumPy arrays to each other.
#include "sampler/binding.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <numeric>

#include "host/arrays.h"
#include "host/run.h"
#include "sampler/nuts.h"

namespace nb = nanobind;

namespace dualmode::sampler {
namespace {

using Call =
    std::tuple<std::string, std::vector<int64_t>, std::vector<Operand>, std::vector<Result>>;
using Doubles = nb::ndarray<double, nb::c_contig, nb::device::cpu>;

// Checked once, and run at every step.
struct Prepared {
  explicit Prepared(const Call &given)
      : call(given),
        entry(named(std::get<0>(call))),
        buffers(buffers_of(std::get<2>(call), std::get<3>(call))),
        frame(entry.kernel, std::get<1>(call), buffers) {
    frame.attach_results();
  }

  Call call;  // keeps the arrays alive
  Registered &entry;
  std::vector<Buffer> buffers;
  Frame frame;
};

// The calls read `position`, and write `gradient` and the terms of the log density.
class Program {
 public:
  Program(const std::vector<Call> &calls, Doubles position, Doubles terms, Doubles gradient,
          uint64_t seed, int max_depth, double step_size)
      : calls_(calls.begin(), calls.end()),
        position_(position),
        terms_(terms),
        gradient_(gradient) {
    if (position.size() != gradient.size())
      throw std::invalid_argument("the gradient has the wrong length");
    auto density = [this](const Vector &at, Vector &slope) { return evaluate(at, slope); };
    chain_ =
        std::make_unique<Chain>(density, Vector(position.data(), position.data() + position.size()),
                                seed, max_depth, step_size);
  }

  void adapt(int64_t steps, double target_accept, Vector scale) {
    std::lock_guard hold(turn_);
    chain_->adapt(steps, target_accept, std::move(scale));
  }

  // Each row takes a position and then its Statistics.
  void advance(Doubles rows) {
    const size_t n = position_.size(), width = n + sizeof(Statistics) / sizeof(double);
    if (rows.ndim() != 2 || rows.shape(1) != width)
      throw std::invalid_argument("the rows have the wrong shape");
    nb::gil_scoped_release unlocked;
    std::lock_guard hold(turn_);
    for (double *row = rows.data(); row < rows.data() + rows.size(); row += width) {
      const Statistics statistics = chain_->step();
      std::memcpy(std::copy_n(chain_->position().data(), n, row), &statistics, sizeof statistics);
    }
  }

 private:
  double evaluate(const Vector &at, Vector &slope) {
    std::copy(at.begin(), at.end(), position_.data());
    for (Prepared &prepared : calls_) run(prepared.entry, prepared.frame, nullptr);
    std::copy_n(gradient_.data(), slope.size(), slope.begin());
    return std::accumulate(terms_.data(), terms_.data() + terms_.size(), 0.0);
  }

  std::list<Prepared> calls_;
  Doubles position_, terms_, gradient_;
  std::unique_ptr<Chain> chain_;
  std::mutex turn_;
};

}  // namespace

void bind_chain(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<Program>(module, "Chain")
      .def(nb::init<const std::vector<Call> &, Doubles, Doubles, Doubles, uint64_t, int, double>(),
           "calls"_a.noconvert(), "position"_a.noconvert(), "terms"_a.noconvert(),
           "gradient"_a.noconvert(), "seed"_a, "max_depth"_a, "step_size"_a)
      .def("adapt", &Program::adapt)
      .def("advance", &Program::advance, "rows"_a.noconvert());
}

}  // namespace dualmode::sampler
