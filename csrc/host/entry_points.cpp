#include <Python.h>
// Python.h must come first.
#include <optional>
#include <stdexcept>

#include "host/entry_points.h"
#include "host/run.h"
#include "host/shutdown.h"

namespace dualmode {
namespace {

// Waiting for a kernel's turn with the GIL would deadlock against a Python rule on another thread.
struct WithoutGil {
  PyThreadState *const saved = PyGILState_Check() ? PyEval_SaveThread() : nullptr;
  ~WithoutGil() {
    if (saved) PyEval_RestoreThread(saved);
  }
};

// Reads a caller's description of its arrays.
class Buffers {
 public:
  Buffers(const int64_t *words, int64_t count) : buffers_(count), count_(count) {
    for (size_t i = 0; i < count_; ++i) {
      const int64_t address = words[0], dtype = words[1], rank = words[2];
      const int64_t *const shape = words + 3;
      buffers_[i] = {reinterpret_cast<void *>(address), shape, rank, dtype};
      words = shape + rank;
    }
  }

  std::span<const Buffer> span() { return {buffers_.data(), count_}; }

 private:
  SmallArray<Buffer, 32> buffers_;
  size_t count_;
};

template <class Action>
int64_t with_kernel(const char *name, Action action) {
  try {
    Registered *entry = find_kernel(name);
    if (!entry) throw std::invalid_argument("not defined in this process");
    action(*entry);
    return 0;
  } catch (const std::exception &error) {
    const InterpreterUse use;
    if (!use.allowed()) return 1;
    const bool foreign_thread = !PyGILState_GetThisThreadState();
    const PyGILState_STATE state = PyGILState_Ensure();
    PyErr_Format(PyExc_RuntimeError, "kernel '%s': %s", name, error.what());
    if (foreign_thread) PyErr_WriteUnraisable(nullptr);  // nutpie's threads would lose the message
    PyGILState_Release(state);
    return 1;
  }
}

}  // namespace

int64_t run_entry(const char *name, const int64_t *plan, int64_t plan_size, const int64_t *arrays,
                  int64_t n_arrays, int64_t *, int64_t) {
  return with_kernel(name, [&](Registered &entry) {
    std::optional<WithoutGil> unlocked;
    if (!(entry.kernel.flags & DM_THREAD_SAFE)) unlocked.emplace();
    run(entry, {plan, size_t(plan_size)}, Buffers(arrays, n_arrays).span(), nullptr);
  });
}

int64_t result_shapes_entry(const char *name, const int64_t *plan, int64_t plan_size,
                            const int64_t *arrays, int64_t n_arrays, int64_t *lengths,
                            int64_t n_lengths) {
  return with_kernel(name, [&](Registered &entry) {
    Buffers buffers(arrays, n_arrays);
    Frame(entry.kernel, {plan, size_t(plan_size)}, buffers.span())
        .result_shapes({lengths, size_t(n_lengths)});
  });
}

}  // namespace dualmode
