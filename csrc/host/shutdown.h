// Keeps kernels that need Python out of an interpreter that is being torn down.
//
// JAX runs programs in the background, so one can still be calling a kernel when its script ends. A
// thread that asks for the GIL after that point is killed mid-call, and Numba's code is unmapped.
#pragma once

namespace dualmode {

// Held around each use of the interpreter, or of code that it owns.
class InterpreterUse {
 public:
  InterpreterUse();
  ~InterpreterUse();
  InterpreterUse(const InterpreterUse &) = delete;

  // False once Python is exiting, on every thread but the one that runs its exit handlers.
  bool allowed() const;
};

// From now on, only the calling thread is allowed to use the interpreter.
void close_interpreter();

// Whether another use has yet to end.
bool interpreter_in_use();

}  // namespace dualmode
