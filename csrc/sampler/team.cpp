#include "sampler/team.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace dualmode::sampler {

Team::Team(Densities densities, const std::vector<Vector> &starts,
           const std::vector<uint64_t> &seeds, int max_depth, double step_size)
    : densities_(std::move(densities)) {
  if (starts.empty() || seeds.size() != starts.size())
    throw std::invalid_argument("each chain needs one start and one seed");
  row_length_ = starts[0].size() + sizeof(Statistics) / sizeof(double);
  std::vector<Point> points;
  for (const Vector &start : starts) points.push_back({start, Vector(start.size())});
  std::vector<Point *> asked;
  for (Point &point : points) asked.push_back(&point);
  densities_(asked);
  for (size_t i = 0; i < points.size(); ++i)
    members_.push_back({Chain(std::move(points[i]), seeds[i], max_depth, step_size)});
}

void Team::assign(size_t index, Job job) {
  Member &member = members_.at(index);
  if (member.chain.question()) throw std::invalid_argument("the chain has yet to finish its job");
  if (job.rows.size() % row_length_) throw std::invalid_argument("the rows have the wrong shape");
  member.rows_done = 0;
  member.work = work_on(member, std::move(job));
  member.work.begin();
}

Routine<> Team::work_on(Member &member, Job job) {
  if (job.adaptation) co_await member.chain.adapt(std::move(*job.adaptation));
  for (; member.rows_done * row_length_ < job.rows.size(); ++member.rows_done) {
    const Statistics statistics = co_await member.chain.step();
    double *const row = &job.rows[member.rows_done * row_length_];
    std::ranges::copy(member.chain.position(), row);
    std::memcpy(row + member.chain.position().size(), &statistics, sizeof statistics);
  }
}

void Team::run(std::chrono::duration<double> longest) {
  std::vector<Chain *> busy;
  for (Member &member : members_)
    if (member.chain.question()) busy.push_back(&member.chain);
  if (busy.empty()) return;

  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + longest;
  std::vector<Point *> asked(busy.size());
  do {
    std::ranges::transform(busy, asked.begin(), &Chain::question);
    densities_(asked);
    for (Chain *chain : busy) chain->go_on();
  } while (std::ranges::all_of(busy, &Chain::question) && Clock::now() < deadline);
}

}  // namespace dualmode::sampler
