#include "host/shutdown.h"

#include <pthread.h>

#include <atomic>
#include <cstdint>

namespace dualmode {
namespace {

// A use is counted before it looks at `closed`, and closing is announced before the count is read.
// So either the use sees that it is too late, or the exit sees the use and waits for it.
std::atomic<int64_t> uses = 0;
std::atomic<bool> closed = false;
thread_local bool is_closer = false;

// A forked child has none of the threads whose uses were counted.
const int forgotten_at_fork = pthread_atfork(nullptr, nullptr, [] { uses = 0; });

}  // namespace

InterpreterUse::InterpreterUse() { ++uses; }
InterpreterUse::~InterpreterUse() { --uses; }
bool InterpreterUse::allowed() const { return !closed || is_closer; }

void close_interpreter() {
  is_closer = true;
  closed = true;
}

bool interpreter_in_use() { return uses > 0; }

}  // namespace dualmode
