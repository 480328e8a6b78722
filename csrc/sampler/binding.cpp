// What Python runs on a circuit: a team of our own chains, or the threads of another sampler.
#include "sampler/binding.h"

#include <nanobind/stl/optional.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <memory>
#include <mutex>

#include "sampler/circuit.h"
#include "sampler/team.h"

namespace nb = nanobind;

namespace dualmode::sampler {
namespace {

using GivenMap = std::tuple<Vector, Vector, Vector, double>;  // the fields of an AffineMap
using GivenAdaptation = std::tuple<int64_t, double, Vector>;
using GivenCircuit = std::tuple<std::vector<Link>, Rows, Rows, Rows>;

// A Team whose density is a circuit. Each chain starts at its own position of that.
class WiredTeam {
 public:
  WiredTeam(const GivenCircuit &circuit, const std::vector<uint64_t> &seeds, int max_depth,
            double step_size)
      : circuit_(std::make_from_tuple<Circuit>(circuit)), jobs_(seeds.size()) {
    std::vector<Vector> starts;
    for (size_t i = 0; i < circuit_.room(); ++i)
      starts.emplace_back(circuit_.position(i).begin(), circuit_.position(i).end());
    auto densities = [this](std::span<Point *const> points) { evaluate(points); };
    nb::gil_scoped_release unlocked;  // a kernel may have to wait for its turn
    team_ = std::make_unique<Team>(densities, starts, seeds, max_depth, step_size);
  }

  void add_jump(const GivenMap &there, const GivenMap &back) {
    const auto turn = take_turn();
    for (size_t i = 0; i < team_->size(); ++i)
      team_->chain(i).add_jump(
          {std::make_from_tuple<AffineMap>(there), std::make_from_tuple<AffineMap>(back)});
  }

  void lengthen_orbits(double shortest) {
    const auto turn = take_turn();
    for (size_t i = 0; i < team_->size(); ++i) team_->chain(i).lengthen_orbits(shortest);
  }

  void assign(size_t chain, Rows rows, std::optional<GivenAdaptation> adaptation) {
    const auto turn = take_turn();
    Job job{{rows.data(), rows.size()}};
    if (adaptation) job.adaptation = std::make_from_tuple<Adaptation>(std::move(*adaptation));
    team_->assign(chain, std::move(job));
    jobs_[chain] = rows;
  }

  // For each chain, the rows of its job that it has filled, and whether it is still busy.
  std::vector<std::tuple<size_t, bool>> run(double seconds) {
    const auto turn = take_turn();
    nb::gil_scoped_release unlocked;
    team_->run(std::chrono::duration<double>(seconds));
    std::vector<std::tuple<size_t, bool>> states;
    for (size_t i = 0; i < team_->size(); ++i)
      states.emplace_back(team_->rows_done(i), team_->chain(i).question());
    return states;
  }

 private:
  std::unique_lock<std::mutex> take_turn() {
    std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) throw std::invalid_argument("another thread is running this team");
    return turn;
  }

  void evaluate(std::span<Point *const> points) {
    for (size_t i = 0; i < points.size(); ++i)
      std::ranges::copy(points[i]->position, circuit_.position(i).begin());
    circuit_.run(points.size());
    for (size_t i = 0; i < points.size(); ++i) {
      std::ranges::copy(circuit_.gradient(i), points[i]->gradient.begin());
      points[i]->lp = circuit_.log_density(i);
    }
  }

  Circuit circuit_;
  std::vector<Rows> jobs_;  // keeps them alive
  std::unique_ptr<Team> team_;
  std::mutex turn_;
};

// Circuits for another sampler's threads, behind the two C functions that
// dualmode/sampling/callbacks.py describes.
class Callbacks {
 public:
  explicit Callbacks(const std::vector<GivenCircuit> &circuits) {
    if (circuits.empty()) throw std::invalid_argument("there must be a circuit");
    for (const GivenCircuit &each : circuits)
      seats_.emplace_back(std::make_from_tuple<Circuit>(each));
  }

  static int64_t log_density(uint64_t size, const double *position, double *gradient, double *value,
                             Callbacks *const *context) {
    Callbacks &self = **context;
    const auto [circuit, seated] = self.take_seat();
    if (size != circuit->size()) return kFailed;
    try {
      std::copy_n(position, size, circuit->position(0).begin());
      circuit->run(1);
    } catch (...) {
      std::lock_guard hold(self.failing_);
      if (!self.failure_) self.failure_ = std::current_exception();
      return kFailed;
    }
    std::ranges::copy(circuit->gradient(0), gradient);
    *value = circuit->log_density(0);
    bool is_finite = std::isfinite(*value);
    for (size_t i = 0; i < size; ++i) is_finite &= std::isfinite(gradient[i]);
    return is_finite ? 0 : kNotFinite;
  }

  static int64_t copy_draw(uint64_t size, uint64_t, const double *position, double *draw, void *) {
    std::copy_n(position, size, draw);
    return 0;
  }

  void raise_failure() {
    std::lock_guard hold(failing_);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  static constexpr int64_t kFailed = -1, kNotFinite = 4;

  struct alignas(64) Seat {
    explicit Seat(Circuit circuit) : circuit(std::move(circuit)) {}
    Circuit circuit;
    std::mutex taken;
  };

  // A thread tries the one that it had last, whose arrays are in its cache.
  std::pair<Circuit *, std::unique_lock<std::mutex>> take_seat() {
    thread_local size_t last = 0;
    for (size_t tried = 0; tried < seats_.size(); ++tried, ++last) {
      Seat &seat = seats_[last % seats_.size()];
      if (std::unique_lock seated(seat.taken, std::try_to_lock); seated)
        return {&seat.circuit, std::move(seated)};
    }
    Seat &seat = seats_[last % seats_.size()];
    return {&seat.circuit, std::unique_lock(seat.taken)};
  }

  std::deque<Seat> seats_;
  std::mutex failing_;
  std::exception_ptr failure_;
};

}  // namespace

void bind_samplers(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<WiredTeam>(module, "Team")
      .def(nb::init<const GivenCircuit &, const std::vector<uint64_t> &, int, double>(),
           "circuit"_a.noconvert(), "seeds"_a, "max_depth"_a, "step_size"_a)
      .def("add_jump", &WiredTeam::add_jump)
      .def("lengthen_orbits", &WiredTeam::lengthen_orbits)
      .def("assign", &WiredTeam::assign, "chain"_a, "rows"_a.noconvert(), "adaptation"_a.none())
      .def("run", &WiredTeam::run);
  nb::class_<Callbacks>(module, "Callbacks")
      .def(nb::init<const std::vector<GivenCircuit> &>(), "circuits"_a.noconvert())
      .def("addresses",
           [](Callbacks &self) {
             return std::tuple(uintptr_t(&Callbacks::log_density), uintptr_t(&Callbacks::copy_draw),
                               uintptr_t(&self));
           })
      .def("raise_failure", &Callbacks::raise_failure);
}

}  // namespace dualmode::sampler
