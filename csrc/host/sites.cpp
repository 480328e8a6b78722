#include "host/sites.h"

#include <algorithm>
#include <optional>

namespace dualmode {

// A frame with its own copies of what it was checked against.
struct Site {
  Site(const dm_kernel &kernel, Plan given_plan, std::span<const Buffer> given)
      : plan(given_plan.begin(), given_plan.end()), buffers(given.begin(), given.end()) {
    for (const Buffer &buffer : buffers)
      lengths.insert(lengths.end(), buffer.shape, buffer.shape + buffer.rank);
    const int64_t *next = lengths.data();
    for (Buffer &buffer : buffers) {
      buffer.shape = next;
      next += buffer.rank;
    }
    frame.emplace(kernel, plan, buffers).attach_results();
  }

  bool is_for(const dm_kernel &kernel, Plan other_plan, std::span<const Buffer> others) const {
    auto are_alike = [](const Buffer &a, const Buffer &b) {
      if (a.dtype != b.dtype || a.rank != b.rank) return false;
      for (int64_t axis = 0; axis < a.rank; ++axis)
        if (a.shape[axis] != b.shape[axis]) return false;
      return true;
    };
    return &frame->kernel == &kernel && std::ranges::equal(buffers, others, are_alike) &&
           std::equal(plan.data(), plan.data() + plan.size(), other_plan.data(),
                      other_plan.data() + other_plan.size());
  }

  std::vector<int64_t> plan, lengths;
  std::vector<Buffer> buffers;
  std::optional<Frame> frame;
};

namespace {

constexpr size_t kMostSites = 16, kMostSuppliedBytes = 1 << 16;

std::vector<std::unique_ptr<Site>> &sites_of_thread() {
  thread_local std::vector<std::unique_ptr<Site>> sites;  // the latest last
  sites.reserve(kMostSites);                              // so that putting one back can't fail
  return sites;
}

}  // namespace

SiteFrame::SiteFrame(const dm_kernel &kernel, Plan plan, std::span<const Buffer> buffers) {
  auto &sites = sites_of_thread();
  for (size_t i = sites.size(); i--;)
    if (sites[i]->is_for(kernel, plan, buffers)) {
      site_ = std::move(sites[i]);
      sites.erase(sites.begin() + i);
      site_->frame->move_to(buffers);
      return;
    }
  site_ = std::make_unique<Site>(kernel, plan, buffers);
}

SiteFrame::~SiteFrame() {
  if (site_->frame->supplied_bytes() > kMostSuppliedBytes) return;
  auto &sites = sites_of_thread();
  if (sites.size() == kMostSites) sites.erase(sites.begin());
  sites.push_back(std::move(site_));
}

Frame &SiteFrame::operator*() const { return *site_->frame; }

}  // namespace dualmode
