// _host.Chain: NUTS on a fixed list of kernel calls that pass NumPy arrays to each other.
#include "sampler/binding.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>

#include "host/arrays.h"
#include "host/run.h"
#include "sampler/nuts.h"

namespace nb = nanobind;

namespace dualmode::sampler {
namespace {

// As in dualmode/sampling/nuts/circuit.py.
using NativeCall =
    std::tuple<std::string, std::vector<int64_t>, std::vector<Operand>, std::vector<Result>>;
using Link = std::variant<NativeCall, nb::callable>;
using GivenMap = std::tuple<Vector, Vector, Vector, double>;  // the fields of an AffineMap
using Doubles = nb::ndarray<double, nb::c_contig, nb::device::cpu>;

// Checked once, and run at every step. It keeps its arrays alive.
struct CheckedCall {
  CheckedCall(const std::string &name, std::vector<int64_t> given_plan,
              std::vector<Operand> given_operands, std::vector<Result> given_results)
      : entry(named(name)),
        plan(std::move(given_plan)),
        operands(std::move(given_operands)),
        results(std::move(given_results)),
        buffers(buffers_of(operands, results)),
        frame(entry.kernel, plan, buffers) {
    frame.attach_results();
  }

  void operator()() {
    try {
      run(entry, frame, nullptr);
    } catch (const std::exception &error) {
      throw std::runtime_error("kernel '" + entry.name + "': " + error.what());
    }
  }

  Registered &entry;
  std::vector<int64_t> plan;
  std::vector<Operand> operands;
  std::vector<Result> results;
  std::vector<Buffer> buffers;
  Frame frame;
};

// A link as a function that is called without the GIL.
std::function<void()> runnable(const Link &link) {
  if (const auto *function = std::get_if<nb::callable>(&link))
    return [function = *function] {
      nb::gil_scoped_acquire locked;
      function();
    };
  const auto &[name, plan, operands, results] = std::get<NativeCall>(link);
  return [call = std::make_shared<CheckedCall>(name, plan, operands, results)] { (*call)(); };
}

// A chain whose density is a circuit: links that read `position`, and write `gradient` and the
// terms of the log density.
class WiredChain {
 public:
  WiredChain(const std::vector<Link> &links, Doubles position, Doubles terms, Doubles gradient,
             uint64_t seed, int max_depth, double step_size)
      : position_(position), terms_(terms), gradient_(gradient) {
    if (position.size() != gradient.size())
      throw std::invalid_argument("the gradient has the wrong length");
    for (const Link &link : links) links_.push_back(runnable(link));
    auto density = [this](const Vector &at, Vector &slope) { return evaluate(at, slope); };
    const Vector start(position.data(), position.data() + position.size());
    nb::gil_scoped_release unlocked;  // a kernel may have to wait for its turn
    chain_ = std::make_unique<Chain>(density, start, seed, max_depth, step_size);
  }

  void adapt(int64_t steps, double target_accept, Vector scale) {
    nb::gil_scoped_release unlocked;
    std::lock_guard hold(turn_);
    chain_->adapt(steps, target_accept, std::move(scale));
  }

  void add_jump(const GivenMap &there, const GivenMap &back) {
    std::lock_guard hold(turn_);
    chain_->add_jump(
        {std::make_from_tuple<AffineMap>(there), std::make_from_tuple<AffineMap>(back)});
  }

  void lengthen_orbits(double shortest) {
    std::lock_guard hold(turn_);
    chain_->lengthen_orbits(shortest);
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
    for (const auto &link : links_) link();
    std::copy_n(gradient_.data(), slope.size(), slope.begin());
    return std::accumulate(terms_.data(), terms_.data() + terms_.size(), 0.0);
  }

  std::vector<std::function<void()>> links_;
  Doubles position_, terms_, gradient_;
  std::unique_ptr<Chain> chain_;
  std::mutex turn_;
};

}  // namespace

void bind_chain(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<WiredChain>(module, "Chain")
      .def(nb::init<const std::vector<Link> &, Doubles, Doubles, Doubles, uint64_t, int, double>(),
           "links"_a.noconvert(), "position"_a.noconvert(), "terms"_a.noconvert(),
           "gradient"_a.noconvert(), "seed"_a, "max_depth"_a, "step_size"_a)
      .def("adapt", &WiredChain::adapt)
      .def("add_jump", &WiredChain::add_jump)
      .def("lengthen_orbits", &WiredChain::lengthen_orbits)
      .def("advance", &WiredChain::advance, "rows"_a.noconvert());
}

}  // namespace dualmode::sampler
