// The two ways in which a kernel can decline to answer.
#pragma once

#include <stdexcept>
#include <string>

namespace dm {
namespace detail {

struct Rejected {};

}  // namespace detail

// There is no answer at this point, as after a failed solve. A density becomes -inf and any other
// result NaN, so a sampler moves on. Aux outputs keep what was written to them.
[[noreturn]] inline void reject() { throw detail::Rejected{}; }

// Stops the caller with this message. So does any other std::exception.
[[noreturn]] inline void fail(const std::string &message) { throw std::runtime_error(message); }

}  // namespace dm
