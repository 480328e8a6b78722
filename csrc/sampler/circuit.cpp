#include "sampler/circuit.h"

#include <memory>

#include "host/run.h"

namespace nb = nanobind;

namespace dualmode::sampler {
namespace {

// A kernel call that is checked once, and run at every step. It keeps its arrays alive.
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
    room = frame.points;
  }

  // For the first points of its batch.
  void operator()(int64_t count) {
    if (count > room) throw std::invalid_argument("a link has too small a batch");
    frame.points = count;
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
  int64_t room;
};

// A link as a function of the number of points, which is called without the GIL.
std::function<void(int64_t)> runnable(const Link &link) {
  if (const auto *function = std::get_if<nb::callable>(&link))
    return [function = *function](int64_t count) {
      nb::gil_scoped_acquire locked;
      function(count);
    };
  const auto &[name, plan, operands, results] = std::get<NativeCall>(link);
  return [call = std::make_shared<CheckedCall>(name, plan, operands, results)](int64_t count) {
    (*call)(count);
  };
}

}  // namespace

Circuit::Circuit(const std::vector<Link> &links, Rows positions, Rows terms, Rows gradients)
    : positions_(positions), terms_(terms), gradients_(gradients) {
  if (!room() || gradients.shape(0) != room() || gradients.shape(1) != size() ||
      terms.shape(1) != room())
    throw std::invalid_argument("the circuit's arrays don't fit each other");
  for (const Link &link : links) links_.push_back(runnable(link));
}

void Circuit::run(size_t count) const {
  for (const auto &link : links_) link(count);
}

double Circuit::log_density(size_t point) const {
  double total = 0;
  for (size_t term = 0; term < terms_.shape(0); ++term) total += terms_(term, point);
  return total;
}

}  // namespace dualmode::sampler
