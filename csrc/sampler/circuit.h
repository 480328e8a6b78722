// A log density as a fixed list of kernel calls that pass NumPy arrays to each other.
// dualmode/sampling/nuts/circuit.py wires it.
#pragma once

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <functional>
#include <span>

#include "host/arrays.h"

namespace dualmode::sampler {

using NativeCall =
    std::tuple<std::string, std::vector<int64_t>, std::vector<Operand>, std::vector<Result>>;
using Link = std::variant<NativeCall, nanobind::callable>;
using Rows =
    nanobind::ndarray<double, nanobind::ndim<2>, nanobind::c_contig, nanobind::device::cpu>;

class Circuit {
 public:
  Circuit(const std::vector<Link> &links, Rows positions, Rows terms, Rows gradients);

  size_t room() const { return positions_.shape(0); }  // in points
  size_t size() const { return positions_.shape(1); }  // of each

  // At the first `count` positions. It needs no GIL.
  void run(size_t count) const;

  std::span<double> position(size_t point) const { return row(positions_, point); }
  std::span<const double> gradient(size_t point) const { return row(gradients_, point); }
  double log_density(size_t point) const;

 private:
  std::span<double> row(const Rows &rows, size_t index) const {
    return {rows.data() + index * size(), size()};
  }

  std::vector<std::function<void(int64_t)>> links_;
  Rows positions_, terms_, gradients_;
};

}  // namespace dualmode::sampler
