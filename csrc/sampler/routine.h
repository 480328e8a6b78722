// A function that can be suspended, however deep in its calls, and taken up again later.
#pragma once

#include <coroutine>
#include <exception>
#include <utility>

namespace dualmode::sampler {

namespace detail {

template <class T>
struct Returned {
  T value;
  void return_value(T given) { value = given; }
  T result() { return value; }
};

template <>
struct Returned<void> {
  void return_void() {}
  void result() {}
};

}  // namespace detail

// It begins when another awaits it, or with `begin` if it is the outermost. An exception leaves
// through whoever resumed it, and it can then only be destroyed.
template <class T = void>
class [[nodiscard]] Routine {
 public:
  struct promise_type;
  using Handle = std::coroutine_handle<promise_type>;

  struct promise_type : detail::Returned<T> {
    std::coroutine_handle<> caller = std::noop_coroutine();

    struct BackToCaller : std::suspend_always {
      std::coroutine_handle<> await_suspend(Handle own) noexcept { return own.promise().caller; }
    };

    Routine get_return_object() { return Routine(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    BackToCaller final_suspend() noexcept { return {}; }
    void unhandled_exception() { throw; }
  };

  Routine() = default;
  Routine(Routine &&other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Routine &operator=(Routine &&other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Routine() {
    if (handle_) handle_.destroy();
  }

  void begin() { handle_.resume(); }

  bool await_ready() { return false; }
  Handle await_suspend(std::coroutine_handle<> caller) {
    handle_.promise().caller = caller;
    return handle_;
  }
  T await_resume() { return handle_.promise().result(); }

 private:
  explicit Routine(Handle handle) : handle_(handle) {}
  Handle handle_;
};

}  // namespace dualmode::sampler
