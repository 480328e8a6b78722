#include "host/run.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <limits>
#include <optional>
#include <stdexcept>

#include "host/dense.h"
#include "host/scratch.h"
#include "host/shutdown.h"
#include "host/sites.h"

namespace dualmode {
namespace {

using Clock = std::chrono::steady_clock;

// Waking a thread takes some tens of microseconds, so less work than this stays where it is.
constexpr std::chrono::microseconds kWorthSharing{100};

// A kernel may run up to this many points as the lanes of a vector, so quick ones are shared out in
// multiples of it.
constexpr int64_t kAbreast = 8;
constexpr std::chrono::microseconds kQuickPoint{500};

// Many small pieces keep the threads finishing together.
constexpr int64_t kPiecesPerThread = 32;

void fill(void *data, const dm_array &array, double value) {
  const int64_t bytes = array.size * item_size(array.dtype);
  if (array.dtype == DM_FLOAT32 || array.dtype == DM_COMPLEX64)
    std::fill_n(static_cast<float *>(data), bytes / 4, float(value));
  else if (is_inexact(array.dtype))
    std::fill_n(static_cast<double *>(data), bytes / 8, value);
  else
    std::memset(data, 0, bytes);
}

bool gives_value(Rule rule) { return rule == Rule::value || rule == Rule::value_and_grad; }

void reject(const dm_call *call, int64_t point) {
  const Frame &frame = *static_cast<Frame *>(call->host);
  const dm_kernel &k = frame.kernel;
  if (point < call->begin || point >= call->end) return;
  for (int i = 0; i < int(frame.n_arrays - frame.first_result); ++i) {
    const bool is_output = gives_value(frame.rule) && i < k.n_outputs;
    const bool is_aux = gives_value(frame.rule) && !is_output && i < k.n_outputs + k.n_aux;
    void *data = dm_at(call, &call->results[i], point);
    if (!data || is_aux) continue;
    using limits = std::numeric_limits<double>;
    const double density = is_output ? -limits::infinity() : 0.0;
    fill(data, call->results[i], k.flags & DM_DENSITY ? density : limits::quiet_NaN());
  }
}

void invoke(Frame &frame, dm_rule rule, const dm_call &call) {
  const dm_kernel &k = frame.kernel;
  if (gives_value(frame.rule))  // a rule that rejects a point may not get as far as its aux
    for (int i = k.n_outputs; i < k.n_outputs + k.n_aux; ++i)
      for (int64_t point = call.begin; point < call.end; ++point)
        if (void *aux = dm_at(&call, &call.results[i], point)) fill(aux, call.results[i], 0.0);

  const ScratchScope scope;
  const int32_t status = rule(&call);
  if (status == DM_REJECT) {
    for (int64_t point = call.begin; point < call.end; ++point) reject(&call, point);
  } else if (status != DM_OK) {
    call.message[call.message_size - 1] = '\0';
    throw std::runtime_error(*call.message ? call.message
                                           : "a rule failed with status " + std::to_string(status));
  }
}

void run_points(Frame &frame, dm_rule rule, int64_t begin, int64_t end) {
  char message[4096];
  message[0] = '\0';
  dm_call call = frame.call;
  call.message = message;
  call.message_size = sizeof message;
  call.reject = reject;
  call.host = &frame;
  call.scratch = take_scratch;
  call.begin = begin;
  call.end = end;
  if (!call.batch_rank) return invoke(frame, rule, call);

  SmallArray<dm_array, 32> arrays(frame.n_arrays);
  std::copy_n(frame.arrays.data(), frame.n_arrays, arrays.data());
  point_at(call, frame.kernel, arrays.data());
  std::vector<std::vector<int64_t>> spare;  // room for unwanted results can't be shared by threads
  for (size_t i = frame.first_result; i < frame.n_arrays; ++i)
    if (dm_array &result = arrays[i]; result.data && !frame.is_given(frame.arrays[i]))
      result.data = spare.emplace_back(count_words(result)).data();
  if (frame.kernel.flags & DM_BATCHED) return invoke(frame, rule, call);

  // The kernel takes one point at a time, as a call with no batch.
  call.batch_rank = 0;
  call.begin = 0;
  call.end = 1;
  for (int64_t point = begin; point < end; ++point) {
    for (size_t i = 0; i < frame.n_arrays; ++i)
      if (frame.is_given(frame.arrays[i]))
        arrays[i].data = dm_at(&frame.call, &frame.arrays[i], point);
    invoke(frame, rule, call);
  }
}

using Work = std::function<void(int64_t begin, int64_t end)>;

// Threads claim pieces until none is left. The caller claims too, and waits only for pieces that
// were claimed, so a busy pool can't deadlock it. A worker that starts late finds no piece, and
// touches nothing but this shared state.
struct SharedBatch {
  const Work *run;
  int64_t end, piece;
  std::atomic<int64_t> next, unfinished;
  std::mutex lock;
  std::condition_variable finished;
  std::exception_ptr failure;

  void work() {
    while (true) {
      const int64_t begin = next.fetch_add(piece);
      if (begin >= end) return;
      const int64_t stop = std::min(end, begin + piece);
      std::exception_ptr thrown;
      try {
        (*run)(begin, stop);
      } catch (...) {
        thrown = std::current_exception();
      }
      std::lock_guard hold(lock);
      if (!failure) failure = thrown;
      unfinished -= stop - begin;
      if (unfinished == 0) finished.notify_one();
    }
  }
};

void run_shared(const Work &run, int64_t count, Workers &workers) {
  const auto start = Clock::now();
  run(0, 1);
  const int64_t left = count - 1, threads = std::min(workers.count(), left);
  const auto per_point = Clock::now() - start;
  if (threads < 2 || per_point * left < kWorthSharing) return run(1, count);

  auto batch = std::make_shared<SharedBatch>();
  batch->run = &run;
  batch->end = count;
  batch->piece = std::max<int64_t>(1, left / (kPiecesPerThread * threads));
  if (per_point < kQuickPoint && left >= kAbreast * threads)
    batch->piece = (batch->piece + kAbreast - 1) / kAbreast * kAbreast;
  batch->unfinished = left;
  batch->next = 1;
  for (int64_t i = 1; i < threads; ++i) workers.schedule([batch] { batch->work(); });
  batch->work();
  // The last piece is nearly done, and falling asleep would take longer.
  const auto until = Clock::now() + 2 * kWorthSharing;
  while (batch->unfinished && Clock::now() < until) continue;
  std::unique_lock hold(batch->lock);
  batch->finished.wait(hold, [&] { return !batch->unfinished; });
  if (batch->failure) std::rethrow_exception(batch->failure);
}

}  // namespace

void run(Registered &entry, Plan plan, std::span<const Buffer> buffers, Workers *workers) {
  const SiteFrame frame(entry.kernel, plan, buffers);
  run(entry, *frame, workers);
}

void run(Registered &entry, Frame &frame, Workers *workers) {
  if (entry.name.starts_with("cuda:"))
    throw std::invalid_argument("this kernel runs on a GPU only");
  const dm_rule rule = find_rule(entry.kernel, frame.rule);
  if (!frame.points) return;
  // A unit of work is one point, or all the points that take their hvp from one dense Hessian.
  const int64_t per_hessian = points_per_hessian(frame);
  const int64_t count = per_hessian ? frame.points / per_hessian : frame.points;
  if (!rule && !per_hessian)
    throw std::invalid_argument("the kernel lacks the rule that was called");
  auto work = [&](int64_t begin, int64_t end) {
    if (per_hessian)
      hvp_from_hessian(entry, frame, begin * per_hessian, end * per_hessian);
    else
      run_points(frame, rule, begin, end);
  };

  std::optional<InterpreterUse> use;
  if (entry.needs_interpreter) use.emplace();
  if (use && !use->allowed()) throw std::runtime_error("Python is shutting down");
  if (!(entry.kernel.flags & DM_THREAD_SAFE)) {
    std::lock_guard hold(*entry.turn);
    work(0, count);
  } else if (workers && count > 2) {
    run_shared(work, count, *workers);
  } else {
    work(0, count);
  }
}

}  // namespace dualmode
