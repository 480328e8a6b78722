#include "host/python_kernel.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

#include "host/frame.h"
#include "host/registry.h"
#include "host/shutdown.h"

namespace nb = nanobind;

namespace dualmode {
namespace {

// What Python answered for some primal shapes. The list only grows, so it is read without a lock.
struct KnownShapes {
  std::vector<EncodedSpec> primals, outputs;
  KnownShapes *next;
};

// The context of a Python kernel's rules. It is never freed, like the registry.
struct PythonKernel {
  nb::object bridge, empty;  // the second is numpy.empty
  std::vector<nb::object> dtypes;
  dm_kernel kernel;
  bool linear;  // then derivative rules don't read the primals
  nb::object rules[kRuleCount];
  std::atomic<dm_rule> compiled[kRuleCount] = {};
  std::atomic<KnownShapes *> known = nullptr;
};

template <class Action>
int32_t in_python(const dm_call *call, Action action) {
  const InterpreterUse use;
  if (!use.allowed()) return dm_fail(call, "Python is shutting down");
  PythonKernel &self = *static_cast<PythonKernel *>(call->context);
  nb::gil_scoped_acquire locked;
  try {
    action(self);
    return DM_OK;
  } catch (nb::python_error &error) {
    const nb::object message = self.bridge.attr("explain")(error.value());
    return message.is_none() ? DM_REJECT : dm_fail(call, nb::str(message).c_str());
  }
}

int32_t shapes(const dm_call *call, dm_shape *out) {
  auto fits = [](const EncodedSpec &spec, const dm_array &array) {
    return spec.second == array.dtype &&
           std::equal(spec.first.begin(), spec.first.end(), array.shape, array.shape + array.rank);
  };
  const KnownShapes *found = static_cast<PythonKernel *>(call->context)->known;
  while (found && !std::equal(found->primals.begin(), found->primals.end(), call->primals, fits))
    found = found->next;
  auto ask = [&](PythonKernel &self) {
    std::vector<EncodedSpec> primals;
    for (const dm_array &x : std::span(call->primals, self.kernel.n_primals))
      primals.push_back({{x.shape, x.shape + x.rank}, x.dtype});
    auto outputs = nb::cast<std::vector<EncodedSpec>>(self.bridge.attr("shapes")(primals));
    auto *const added = new KnownShapes{primals, outputs, self.known};
    self.known = added;
    found = added;
  };
  if (!found && in_python(call, ask) != DM_OK) return DM_ERROR;
  for (const auto &[shape, dtype] : found->outputs) {
    if (shape.size() > DM_MAX_RANK) return dm_fail(call, "an output can have at most 16 axes");
    out->dtype = dtype;
    out->rank = shape.size();
    std::copy(shape.begin(), shape.end(), out->shape);
    ++out;
  }
  return DM_OK;
}

// An array's memory, through the buffer protocol. It isn't `open` if the array refuses the flags.
struct View : Py_buffer {
  View(nb::handle array, int flags) : open(!PyObject_GetBuffer(array.ptr(), this, flags)) {
    if (!open) PyErr_Clear();
  }
  ~View() {
    if (open) PyBuffer_Release(this);
  }
  const bool open;
};

nb::object shape_of(const dm_array &array) {
  nb::object shape = nb::steal(PyTuple_New(array.rank));
  for (int i = 0; i < array.rank; ++i)
    PyTuple_SET_ITEM(shape.ptr(), i, PyLong_FromLongLong(array.shape[i]));
  return shape;
}

// A copy, so that a rule may keep or change its arguments.
nb::object to_numpy(PythonKernel &self, const dm_array &array) {
  if (!array.data) return nb::none();
  nb::object copy = self.empty(shape_of(array), self.dtypes[array.dtype - 1]);
  const View view(copy, PyBUF_WRITABLE);
  if (view.open) std::memcpy(view.buf, array.data, view.len);
  return copy;
}

bool copy_if_exact(PythonKernel &self, nb::handle value, const dm_array &result) {
  static PyObject *const dtype = PyUnicode_InternFromString("dtype");
  if (!nb::getattr(value, dtype, nb::none()).is(self.dtypes[result.dtype - 1])) return false;
  const View view(value, PyBUF_ND);  // fails unless the array is contiguous
  if (!view.open || view.len != result.size * item_size(result.dtype) ||
      !std::equal(view.shape, view.shape + view.ndim, result.shape, result.shape + result.rank))
    return false;
  std::memcpy(result.data, view.buf, view.len);
  return true;
}

void call_python(PythonKernel &self, Rule rule, const dm_call *call) {
  const dm_kernel &k = self.kernel;
  nb::list operands;
  for (const dm_array *array = call->primals; array < call->results; ++array) {
    const bool unread = self.linear && rule != Rule::value && array < call->residuals;
    operands.append(unread ? nb::none() : to_numpy(self, *array));
  }
  const nb::object values = self.rules[size_t(rule)](operands);
  for (size_t i = 0, n = count_results(k, rule); i < n; ++i) {
    const dm_array &result = call->results[i];
    if (!result.data || copy_if_exact(self, values[i], result)) continue;
    const nb::object mended = self.bridge.attr("conform")(int(rule), i, values[i], shape_of(result),
                                                          self.dtypes[result.dtype - 1]);
    if (!copy_if_exact(self, mended, result)) throw std::runtime_error("a result can't be read");
  }
}

// Compiled code only says that it failed. Rules are pure, so Python then runs the point again and
// meets the exception itself, with its type and message.
template <Rule rule>
int32_t run_rule(const dm_call *call) {
  const dm_rule compiled = static_cast<PythonKernel *>(call->context)->compiled[size_t(rule)];
  if (compiled && compiled(call) == DM_OK) return DM_OK;
  return in_python(call, [&](PythonKernel &self) { call_python(self, rule, call); });
}

void add_python_kernel(const std::string &name, nb::object bridge, nb::dict fields) {
  auto *self = new PythonKernel{bridge, nb::module_::import_("numpy").attr("empty")};
  self->dtypes = nb::cast<std::vector<nb::object>>(fields["dtypes"]);
  self->linear = nb::cast<bool>(fields["linear"]);
  auto rule = [&]<Rule which>() -> dm_rule {
    self->rules[size_t(which)] = bridge.attr("flat_rule")(int(which));
    return self->rules[size_t(which)].is_none() ? nullptr : run_rule<which>;
  };
  self->kernel = {.struct_size = sizeof(dm_kernel),
                  .abi_version = DM_ABI_VERSION,
                  .flags = (nb::cast<bool>(fields["thread_safe"]) ? uint32_t{DM_THREAD_SAFE} : 0) |
                           (nb::cast<bool>(fields["density"]) ? uint32_t{DM_DENSITY} : 0),
                  .n_primals = nb::cast<int32_t>(fields["n_primals"]),
                  .n_outputs = nb::cast<int32_t>(fields["n_outputs"]),
                  .n_aux = nb::cast<int32_t>(fields["n_aux"]),
                  .n_residuals = nb::cast<int32_t>(fields["n_residuals"]),
                  .nondifferentiable = nb::cast<uint64_t>(fields["nondifferentiable"]),
                  .context = self,
                  .shapes = shapes,
                  .value = rule.operator()<Rule::value>(),
                  .jvp = rule.operator()<Rule::jvp>(),
                  .vjp = rule.operator()<Rule::vjp>(),
                  .hvp = rule.operator()<Rule::hvp>(),
                  .d2 = rule.operator()<Rule::d2>(),
                  .value_and_grad = rule.operator()<Rule::value_and_grad>(),
                  .hessian = rule.operator()<Rule::hessian>()};
  const auto owner = nb::cast<std::string>(fields["owner"]);
  const Sharing sharing = {.owner = owner, .needs_interpreter = true};
  if (add_kernel(name, &self->kernel, sharing).kernel.context != self)
    throw std::invalid_argument("the kernel name '" + name + "' is taken");
}

void set_compiled_rule(const std::string &name, size_t rule, uintptr_t address) {
  const Registered *entry = find_kernel(name);
  if (!entry || entry->kernel.shapes != shapes || rule >= kRuleCount)
    throw std::invalid_argument("'" + name + "' is no Python kernel, or has no such rule");
  static_cast<PythonKernel *>(entry->kernel.context)->compiled[rule] =
      reinterpret_cast<dm_rule>(address);
}

// An exit handler. Programs that are still running fail at their next call of a Python kernel.
void finish_calls() {
  close_interpreter();
  while (interpreter_in_use()) {
    if (PyErr_CheckSignals()) throw nb::python_error();  // Ctrl-C, on a rule that never returns
    nb::gil_scoped_release unlocked;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

void bind_python_kernels(nb::module_ &module) {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(finish_calls));
  module.def("add_python_kernel", add_python_kernel);
  module.def("set_compiled_rule", set_compiled_rule);
}

}  // namespace dualmode
