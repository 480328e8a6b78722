// The log density and its gradient: the steps of recursion.h, forward and back along a series.
// Each number is a pack, whose lanes are at four places in the series: see linear/relay.h.
#include "kernels/gp/logpdf.h"

#include "kernels/gp/recursion.h"
#include "kernels/gp/transitions.h"
#include "kernels/linear/relay.h"
#include "kernels/linear/sweeps.h"

namespace dualmode::gp::DM_BUILD {
namespace {

constexpr int kRun = 16;  // steps

// A stretch of the series, cut into a segment for each lane, and these into runs of steps. Steps
// past its end observe nothing.
struct Segments {
  int64_t begin, end, length = (end - begin + 3) / 4, n_runs = (length + kRun - 1) / kRun;

  DM_INLINE int steps_in(int64_t run) const {
    return run + 1 < n_runs ? kRun : length - run * kRun;
  }
  DM_INLINE int64_t point(int lane, int64_t step) const { return begin + lane * length + step; }
  DM_INLINE int64_t nearest_point(int lane, int64_t step) const {
    return point(lane, step) < end ? point(lane, step) : end - 1;
  }
  DM_INLINE lanes::Mask has_point(int64_t step) const {
    return lanes::Mask{0, length, 2 * length, 3 * length} < end - begin - step;
  }
};

// In each lane, the sum of log(variance) + square. It multiplies the variances' mantissas and adds
// their exponents, to take one logarithm for a run.
class Deviance {
 public:
  DM_INLINE void add(const Four &variance, const Four &square) {
    constexpr uint64_t mantissa = (uint64_t{1} << 52) - 1, one = uint64_t{1023} << 52;
    const auto bits = lanes::Bits(variance.x);
    product_ = product_ * Four::Vector((bits & mantissa) | one);
    exponent_ += lanes::Mask(bits >> 52) - 1023;
    squares_ += square;
  }

  DM_INLINE double total() const {
    const double exponent = exponent_[0] + exponent_[1] + exponent_[2] + exponent_[3];
    const double product = (product_.x[0] * product_.x[1]) * (product_.x[2] * product_.x[3]);
    return lanes::sum(squares_.x) + ::log(product) + exponent * std::numbers::ln2;
  }

 private:
  Four product_ = 1.0, squares_ = 0.0;
  lanes::Mask exponent_{};
};

template <class T, class Layout>
class Recursion {
  using Packs = Packing<T, 4>;
  using Pack = typename Packs::Pack;

 public:
  Recursion(const Term &term, const T *parameters, const Series<T> &series, const Slopes<T> *slopes)
      : term_(term),
        series_(series),
        slopes_(slopes),
        least_variance_(kRounding * term.variance(parameters) + 1e-300),
        transitions_(term, parameters),
        filter_(term, [&](int i) { return Packs::splat(parameters[i]); }),
        record_size_(slopes ? term.n_states * (term.n_states + 2) + 2 : 0),
        stretches_(series.size, (record_size_ + term.n_slots + term.n_states) * sizeof(T)),
        most_runs_(Segments{0, stretches_.length}.n_runs),
        gaps_(linear::uninitialised<Pack>(most_runs_ * kRun)),
        slots_(linear::uninitialised<Pack>(most_runs_ * kRun * term.n_slots)),
        records_(linear::uninitialised<Pack>(most_runs_ * kRun * record_size_)),
        deviances_(linear::uninitialised<double>(most_runs_)),
        ahead_(term.n_states, most_runs_, 1) {}

  double value() {
    double density = 0;
    for (int64_t k = 0; k < stretches_.count; ++k)
      density += forward(stretches_.begin(k), stretches_.end(k), /*records=*/false);
    return density;
  }

  double value_and_gradient() {
    checkpoints_ = Stack<T>(ahead_.size() * stretches_.count);
    by_slots_ = linear::zeros<Pack>(size_t{kRun} * term_.n_slots);
    sums_ = linear::uninitialised<Pack>(most_runs_ * (term_.n_parameters + 1));
    const double density = sweep_both_ways(*this, stretches_);
    if (T *const by_t = slopes_->t; by_t && series_.size > 0) {  // so far, by the gap before each
      by_t[0] = 0;
      for (int64_t i = 0; i + 1 < series_.size; ++i) by_t[i] -= by_t[i + 1];
    }
    return density;
  }

  void save_checkpoint() {
    for (int64_t i = 0; i < ahead_.size(); ++i) checkpoints_.push_one(ahead_.carried()[i]);
  }
  void restore_checkpoint() {
    for (int64_t i = ahead_.size() - 1; i >= 0; --i) ahead_.carried()[i] = checkpoints_.pop_one();
  }

  double forward(int64_t begin, int64_t end, bool records) {
    const Segments segments{begin, end};
    ahead_.sweep(segments.n_runs, [&](int64_t run, Pack *state, bool is_first_pass) {
      if (is_first_pass) compute_transitions(segments, run);
      deviances_[run] = forward_run(segments, run, state, records);
    });
    double deviance = (end - begin) * ::log(2 * std::numbers::pi);
    for (int64_t run = 0; run < segments.n_runs; ++run) deviance += deviances_[run];
    return -deviance / 2;
  }

  void backward(int64_t begin, int64_t end) {
    const Segments segments{begin, end};
    back_.sweep(segments.n_runs, [&](int64_t k, Pack *state, bool) {
      backward_run(segments, segments.n_runs - 1 - k, state);
    });
    for (int p = 0; p <= term_.n_parameters; ++p) {
      Pack total = 0.0;
      for (int64_t run = 0; run < segments.n_runs; ++run) total += sums_of(run)[p];
      if (p < term_.n_parameters)
        slopes_->parameters[p] += Packs::sum(total);
      else if (slopes_->diag && !series_.diag_step)
        slopes_->diag[0] += Packs::sum(total);
    }
  }

 private:
  Pack *slots_of(int64_t run) const { return slots_ + run * kRun * term_.n_slots; }
  Pack *records_of(int64_t run) const { return records_ + run * kRun * record_size_; }
  // What a run adds to the derivative by each parameter, and then to that by the noise.
  Pack *sums_of(int64_t run) const { return sums_ + run * (term_.n_parameters + 1); }

  void compute_transitions(const Segments segments, int64_t run) {
    const int64_t first = run * kRun;
    for (int64_t step = first; step < first + segments.steps_in(run); ++step)
      gaps_[step] = Packs::gather([&](int lane) DM_BODY {
        const int64_t i = segments.nearest_point(lane, step);
        return series_.t[i] - series_.t[i - (i > 0)];
      });
    transitions_.compute(gaps_ + first, segments.steps_in(run), slots_of(run));
  }

  [[gnu::noinline]] double forward_run(const Segments segments, int64_t run, Pack *state,
                                       bool records) {
    const Series<T> series = series_;
    auto filter = filter_;
    Stack<Pack>::at(state + ahead_.size()).pop(filter.mean, filter.explained);
    auto stack = Stack<Pack>::at(records_of(run));
    const Pack *phi = slots_of(run);
    Deviance deviance;
    lanes::Mask is_valid = ~lanes::Mask{};
    for (int i = 0; i < segments.steps_in(run); ++i, phi += term_.n_slots) {
      const int64_t step = run * kRun + i;
      const auto read = [&](const T *x, int64_t stride) DM_BODY {
        return Packs::gather(
            [&](int lane) DM_BODY { return x[segments.nearest_point(lane, step) * stride]; });
      };
      const Pack diag = series.diag_step ? read(series.diag, 1) : Packs::splat(series.diag[0]);
      if (records) stack.push(filter.mean, filter.explained);
      const lanes::Mask has_point = segments.has_point(step);
      const Pack variance = select(has_point, filter.advance(phi) + diag, Pack(1.0));
      const Pack precision = select(has_point, reciprocal(variance), Pack(0.0));
      const Pack residual = read(series.y, 1) - filter.observed(filter.mean);
      const Pack weighted = residual * precision;
      filter.observe(residual, precision);
      is_valid &= ~has_point |
                  ((values_of(variance).x > least_variance_) & (values_of(variance).x < INFINITY));
      deviance.add(values_of(variance), values_of(residual) * values_of(weighted));
      if (!records) continue;
      stack.push(filter.gain);
      stack.push_one(precision);
      stack.push_one(weighted);
    }
    Stack<Pack>::at(state).push(filter.mean, filter.explained);
    return all(is_valid) ? deviance.total() : NAN;
  }

  // With (e, D) as the smoother solves them, and f, S and r⁺ = Φᵀ r those of the time before:
  //
  //   by y     -e                       by v    r e + N u / d + h (e² - D) / 2
  //   by diag  (e² - D) / 2             by Φ    r (f - S r⁺)ᵀ + N Φ S
  [[gnu::noinline]] void backward_run(const Segments segments, int64_t run, Pack *state) {
    const int count = segments.steps_in(run), n_slots = term_.n_slots;
    auto smoother = smoother_;
    auto past = filter_;
    auto by_variances = by_variances_;
    Stack<Pack>::at(state + back_.size()).pop(smoother.score, smoother.information);
    auto stack = Stack<Pack>::at(records_of(run) + count * record_size_);
    Pack by_y[kRun], by_diag[kRun], by_noise = 0.0;
    by_variances.clear();
    for (int i = count - 1; i >= 0; --i) {
      const Pack weighted = stack.pop_one(), precision = stack.pop_one();
      stack.pop(past.mean, past.explained, past.gain);
      const auto solved = smoother.solve(past.gain, weighted, precision);
      by_y[i] = -solved.residual;
      by_diag[i] = 0.5 * (solved.residual * solved.residual - solved.precision);
      by_noise += by_diag[i];
      past.layout.each_block([&](int, int first) DM_BODY {
        by_variances.packs()[first] +=
            solved.residual * smoother.score[first] + smoother.informed_gain[first];
      });

      smoother.absorb(solved);
      smoother.retreat(slots_of(run) + i * n_slots);
      add_product(past.mean, negated(rows_of(smoother.score)), past.explained);
      Pack *const by_phi = by_slots_ + i * n_slots;
      past.layout.each_transition([&](auto size, int first, int slot) DM_BODY {
        each(size, [&](int row) DM_BODY {
          each(size, [&](int k) DM_BODY {
            by_phi[slot + row * size.length + k] =
                smoother.spare_vector[first + row] * past.mean[first + k] +
                dot(smoother.half, first + row, past.explained, first + k);
          });
        });
      });
    }
    Stack<Pack>::at(state).push(smoother.score, smoother.information);

    Pack *const sums = sums_of(run);
    Pack by_gaps[kRun];
    for (int p = 0; p < term_.n_parameters; ++p) sums[p] = 0.0;
    sums[term_.n_parameters] = by_noise;
    past.layout.each_block([&](int b, int first) DM_BODY {
      sums[term_.blocks[b].parameter] = by_variances[first] + by_noise;
    });
    for (int i = 0; slopes_->t && i < count; ++i) by_gaps[i] = 0.0;
    transitions_.pull(gaps_ + run * kRun, count, slots_of(run), by_slots_, sums,
                      slopes_->t ? by_gaps : nullptr);
    if (slopes_->t) scatter(segments, run, by_gaps, slopes_->t);
    if (slopes_->y) scatter(segments, run, by_y, slopes_->y);
    if (slopes_->diag && series_.diag_step) scatter(segments, run, by_diag, slopes_->diag);
  }

  static void scatter(const Segments segments, int64_t run, const Pack *packs, T *to) {
    for (int lane = 0; lane < 4; ++lane)
      for (int i = 0; i < segments.steps_in(run); ++i)
        if (const int64_t point = segments.point(lane, run * kRun + i); point < segments.end)
          to[point] = Packs::get(packs + i, lane);
  }

  const Term &term_;
  const Series<T> series_;
  const Slopes<T> *const slopes_;
  const double least_variance_;
  const Transitions<T, 4> transitions_;
  Filter<Pack, Layout> filter_;
  Smoother<Pack, Layout> smoother_{filter_.layout};
  Vector<Pack, typename Layout::Axis> by_variances_{filter_.layout.states};
  const int64_t record_size_;
  const Stretches stretches_;
  const int64_t most_runs_;
  Pack *const gaps_, *const slots_, *const records_;
  double *const deviances_;
  Relay<T> ahead_, back_{term_.n_states, slopes_ ? most_runs_ : 0, -1};
  Stack<T> checkpoints_;
  Pack *by_slots_ = nullptr, *sums_ = nullptr;
};

// In the first of the layouts that fits the term. The last fits any.
template <class T, class Layout, class... Others>
double run(const Term &term, const T *parameters, const Series<T> &series,
           const Slopes<T> *slopes) {
  if constexpr (sizeof...(Others) > 0)
    if (!Layout::fits(term)) return run<T, Others...>(term, parameters, series, slopes);
  Recursion<T, Layout> recursion(term, parameters, series, slopes);
  return slopes ? recursion.value_and_gradient() : recursion.value();
}

}  // namespace

template <class T>
double logpdf(const Term &term, const T *parameters, const Series<T> &series,
              const Slopes<T> *slopes) {
  if constexpr (kHasFixedLayouts)
    return run<T, EqualBlocks<1, 1>, EqualBlocks<2, 1>, EqualBlocks<3, 1>, EqualBlocks<2, 2>,
               EqualBlocks<2, 3>, AnyBlocks>(term, parameters, series, slopes);
  else
    return run<T, AnyBlocks>(term, parameters, series, slopes);
}

template double logpdf(const Term &, const double *, const Series<double> &,
                       const Slopes<double> *);
template double logpdf(const Term &, const First *, const Series<First> &, const Slopes<First> *);

}  // namespace dualmode::gp::DM_BUILD
