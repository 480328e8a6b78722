// dualmode._host: the registry, the XLA handler and direct calls on NumPy arrays.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "host/arrays.h"
#include "host/entry_points.h"
#include "host/launching.h"
#include "host/python_kernel.h"
#include "host/run.h"
#include "host/xla.h"
#include "kernels/builtin.h"
#include "kernels/fit/fit.h"
#include "kernels/fit/lapack.h"
#include "sampler/binding.h"
#include "simd/builds.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace dualmode {
namespace {

void run_arrays(const std::string &name, const std::vector<int64_t> &plan,
                const std::vector<Operand> &operands, const std::vector<Result> &results) {
  const std::vector<Buffer> buffers = buffers_of(operands, results);
  nb::gil_scoped_release unlocked;
  run(named(name), plan, buffers, nullptr);
}

std::vector<EncodedSpec> output_specs(const std::string &name, const std::vector<int64_t> &options,
                                      const std::vector<EncodedSpec> &primals) {
  const dm_kernel &k = named(name).kernel;
  std::vector<int64_t> plan{int64_t(Rule::value), 0, int64_t(options.size())};
  plan.insert(plan.end(), options.begin(), options.end());
  const size_t first_flag = plan.size();
  plan.resize(first_flag + k.n_primals, 1);  // only the primals are given
  plan.resize(first_flag + count_operands(k) + count_results(k, Rule::value), 0);
  std::vector<Buffer> buffers;
  for (const auto &[shape, dtype] : primals)
    buffers.push_back({nullptr, shape.data(), int64_t(shape.size()), dtype});

  Frame frame(k, plan, buffers);
  std::vector<EncodedSpec> specs;
  for (int i = 0; i < k.n_outputs + k.n_aux + k.n_residuals; ++i) {
    const dm_array out = frame.output(i);
    item_size(out.dtype);  // refuses an unknown dtype
    specs.push_back({{out.shape, out.shape + out.rank}, out.dtype});
  }
  return specs;
}

nb::dict describe(const std::string &name) {
  const dm_kernel &k = named(name).kernel;
  nb::list rules;
  for (int64_t rule = 0; rule < int64_t(kRuleCount); ++rule)
    if (find_rule(k, Rule(rule))) rules.append(rule);
  nb::dict out;
  out["rules"] = rules;
  out["n_primals"] = k.n_primals;
  out["n_outputs"] = k.n_outputs;
  out["n_aux"] = k.n_aux;
  out["n_residuals"] = k.n_residuals;
  out["nondifferentiable"] = k.nondifferentiable;
  out["options"] = k.options ? k.options : "";
  out["second_order_residuals"] = bool(k.flags & DM_SECOND_ORDER_RESIDUALS);
  out["signature"] = k.signature ? k.signature : "";
  return out;
}

}  // namespace
}  // namespace dualmode

NB_MODULE(_host, module) {
  using namespace dualmode;
  add_builtin_kernels();
  bind_python_kernels(module);
  sampler::bind_samplers(module);
  nb::set_leak_warnings(false);  // registered kernels live as long as the process
  module.def("xla_handler", [] { return nb::capsule(xla_handler()); });
  module.def("xla_device_handler", [] { return nb::capsule(xla_device_handler()); });
  module.def("has_kernel", [](const std::string &name) { return find_kernel(name) != nullptr; });
  module.def("workspace_size", [](const std::string &name, int64_t rule,
                                  const std::vector<int64_t> &options, int64_t points) {
    if (!name.starts_with("cuda:"))
      throw std::invalid_argument("only a GPU kernel has a workspace");
    return workspace_size(named(name).kernel, Rule(rule), options, points);
  });
  module.def("add_kernel", [](const std::string &name, uintptr_t address) {
    add_kernel(name, reinterpret_cast<const dm_kernel *>(address));
  });
  module.def("add_fit_kernel", [](const std::string &name, const std::string &density) {
    fit::add_kernel_for(name, named(density));
  });
  module.def("connect_lapack", fit::lapack::connect);
  module.def("entry_points", [] {
    nb::dict addresses;
    addresses["dualmode_run_1"] = reinterpret_cast<uintptr_t>(run_entry);
    addresses["dualmode_result_shapes_1"] = reinterpret_cast<uintptr_t>(result_shapes_entry);
    return addresses;
  });
  module.def("describe", describe);
  module.def("output_specs", output_specs);
  module.def("run", run_arrays, "name"_a, "plan"_a, "operands"_a, "results"_a.noconvert());
  module.def("simd_builds", simd::runnable_builds);
  module.def("simd", simd::build_name);
  module.def("select_simd", simd::select_build);
}
