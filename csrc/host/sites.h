// The frames that a thread has checked lately.
//
// A compiled loop makes the same few calls again and again, with the same plans and shapes. So each
// call site is checked once, and later calls only say where their arrays now lie.
#pragma once

#include <memory>

#include "host/frame.h"

namespace dualmode {

struct Site;

// A checked frame with its results attached, for as long as this lives. The constructor throws as
// Frame's does.
class SiteFrame {
 public:
  SiteFrame(const dm_kernel &kernel, Plan plan, std::span<const Buffer> buffers);
  SiteFrame(const SiteFrame &) = delete;
  ~SiteFrame();

  Frame &operator*() const;

 private:
  std::unique_ptr<Site> site_;  // taken off the thread's list, since a rule may make calls too
};

}  // namespace dualmode
