// The log density as a kernel. Its gradient is written by hand, and kernel.hpp runs that with dual
// numbers for second derivatives.
#include "kernels/gp/gp.h"

#include "host/registry.h"
#include "kernels/gp/inputs.h"
#include "kernels/gp/logpdf.h"

namespace dualmode::gp {
namespace {

template <class T>
double in_order(const Term &term, dm::In<T> parameters, dm::In<T> t, dm::In<T> y, dm::In<T> diag,
                const Slopes<T> *slopes) {
  const Series<T> series{t.data(), y.data(), diag.data(), t.size(), step_of(diag, t.size())};
  const double density = DM_DISPATCH(logpdf<T>)(term, parameters.data(), series, slopes);
  if (!std::isfinite(density)) dm::reject();
  return density;
}

template <class T>
double in_any_order(const Term &term, dm::In<T> parameters, dm::In<T> t, dm::In<T> y,
                    dm::In<T> diag, const Slopes<T> *slopes) {
  if (is_in_order(t)) return in_order(term, parameters, t, y, diag, slopes);
  const int64_t diag_step = step_of(diag, t.size());
  const dm::Array<int64_t> order = order_of(t);
  const auto sorted = [&](const Slopes<T> *sorted_slopes) {
    return in_order<T>(term, parameters, gathered(t, order), gathered(y, order),
                       gathered(diag, order), sorted_slopes);
  };
  if (!slopes) return sorted(nullptr);

  const dm::Array<T> by_t(t.size()), by_y(t.size()), by_diag(diag.size());
  const Slopes<T> sorted_slopes{slopes->parameters, by_t.data(), by_y.data(), by_diag.data()};
  const double density = sorted(&sorted_slopes);
  for (int64_t i = 0; i < t.size(); ++i) {
    if (slopes->t) slopes->t[order[i]] = by_t[i];
    if (slopes->y) slopes->y[order[i]] = by_y[i];
    if (slopes->diag) slopes->diag[order[i] * diag_step] = by_diag[i * diag_step];
  }
  return density;
}

}  // namespace
}  // namespace dualmode::gp

template <class T>
void gp_logpdf(dm::In<int32_t> kinds, dm::In<T> parameters, dm::In<T> t, dm::In<T> y,
               dm::In<T> diag, T &density) {
  using namespace dualmode::gp;
  density = in_any_order<T>(checked_term(kinds, parameters), parameters, t, y, diag, nullptr);
}

template <class T>
void gp_logpdf_grad(dm::In<int32_t> kinds, dm::In<T> parameters, dm::In<T> t, dm::In<T> y,
                    dm::In<T> diag, T &density, dm::Out<T> by_parameters, dm::Out<T> by_t,
                    dm::Out<T> by_y, dm::Out<T> by_diag) {
  using namespace dualmode::gp;
  const Slopes<T> slopes{by_parameters.data(), by_t.data_if_wanted(), by_y.data_if_wanted(),
                         by_diag.data_if_wanted()};
  density = in_any_order(checked_term(kinds, parameters), parameters, t, y, diag, &slopes);
}

DM_KERNEL(gp_logpdf, "(k),(p),(n),(n),(d)->()", .density = true);

extern "C" const dm_kernel dm_kernel_gp_predict, dm_kernel_gp_colour;

void dualmode::gp::add_kernels() {
  add_kernel("gp.logpdf", &dm_kernel_gp_logpdf);
  add_kernel("gp.predict", &dm_kernel_gp_predict);
  add_kernel("gp.colour", &dm_kernel_gp_colour);
}
