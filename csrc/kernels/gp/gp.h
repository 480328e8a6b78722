// Gaussian processes on a line, in linear time. dualmode/gp calls these:
//
//   gp.logpdf(kinds, parameters, t, y, diag)         -> the log density
//   gp.predict(kinds, parameters, t, y, diag, t_new) -> the mean and the variance at t_new
//   gp.colour(kinds, parameters, t, noise, diag)     -> a draw, from standard normal noise
//
// term.h says what `kinds` and `parameters` are. `diag` has one entry, or one for each time.
#pragma once

namespace dualmode::gp {

void add_kernels();

}  // namespace dualmode::gp
