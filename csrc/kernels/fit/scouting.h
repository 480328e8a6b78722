// Looks for signs of a lower minimum, at a small part of the cost of descending to one.
//
// Each suspect parameter is held at a trial value, while the others follow it by quasi-Newton steps
// on the known minimum's factor. That gives the profile's height and slope there. With its
// curvature at the minimum they fix a quartic, and a dip in that is a lead.
#pragma once

#include "kernels/fit/newton.h"

namespace dualmode::fit {

struct Lead {
  Point point;
  size_t parameter;  // the one that was moved
};

// `newton` must have converged at `centre`. Returns the points to descend from, the lowest first.
std::vector<Lead> scout(const Task &task, Objective &objective, Newton &newton,
                        const Point &centre);

}  // namespace dualmode::fit
