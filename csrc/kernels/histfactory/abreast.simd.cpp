// The rules that a batch with one table runs for several points at once.
//
// The sweep, which reads the table, has the points as its lanes. The terms are few and have rare
// cases, so each point takes them alone.
#include "kernels/histfactory/likelihood_operands.h"

namespace dualmode::histfactory::DM_BUILD {
namespace {

// Past this, a sweep's arrays leave the caches for no gain, and a thread would keep them for good.
constexpr size_t kMostBytes = size_t{32} << 20;

// How many points may go abreast.
int64_t widest(const dm_call *call) {
  if (!is_shared(call, call->primals[kTable])) return 1;
  if (is_relaxed(call) && !is_shared(call, call->primals[kGive])) return 1;
  Table sizes;
  __builtin_memcpy(static_cast<Sizes *>(&sizes), call->options, sizeof(Sizes));
  Sweep<double> one{sizes};
  return kMostBytes / Arena::measure([&](Arena &arena) { one.lay_out(arena); });
}

// Calls at_points(work, first, count) for up to Q points at a time, after the sweep's forward pass.
// Spare lanes repeat the last point.
template <template <int> class Work, class AtPoints>
int32_t for_points_abreast(const dm_call *call, dm_rule one_by_one, AtPoints at_points) {
  int32_t status = DM_OK;
  by_widths(call->begin, call->end, widest(call), [&]<int Q>(int64_t begin, int64_t end) {
    if (status != DM_OK) return;
    if constexpr (Q == 1) {
      dm_call rest = *call;
      rest.begin = begin;
      status = one_by_one(&rest);
    } else {
      Table table;
      if (!open_table(call, dm_at(call, &call->primals[kTable], begin), table)) {
        status = dm_fail(call, kDamagedTable);
        return;
      }
      Work<Q> work(call, table);
      Arena::provide([&](Arena &arena) { work.lay_out(arena); });
      for (int64_t first = begin; first < end; first += Q) {
        const int count = end - first < Q ? end - first : Q;
        for (int i = 0; i < Q; ++i)
          VectorView(call, call->primals[kPars], first + (i < count ? i : count - 1))
              .read([own = OfPoint(work.sweep.source, i)](size_t par, double x) { own[par] = x; });
        work.sweep.template forward<true>();
        at_points(work, first, count);
      }
    }
  });
  return status;
}

template <int Q>
struct YieldsWork {
  Sweep<Points<Q>> sweep;

  YieldsWork(const dm_call *, const Table &table) : sweep{table} {}
  void lay_out(Arena &arena) { sweep.lay_out(arena); }
};

template <int Q>
struct LikelihoodWork {
  Sweep<Points<Q>> sweep;
  Likelihood<double> alone;  // for its terms

  LikelihoodWork(const dm_call *call, const Table &table)
      : sweep{table}, alone(table, variant_of(call)) {
    if (is_relaxed(call)) sweep.rounding = give_at(call, call->begin)[table.bins];
  }

  void lay_out(Arena &arena) {
    sweep.lay_out(arena);
    alone.lay_out(arena);
  }

  double *terms() const { return reinterpret_cast<double *>(alone.sweep.term); }

  // The log-likelihood of the point in a lane. It leaves `alone` at that point.
  double add_terms(const dm_call *call, int64_t point, int lane) {
    OfPoint(sweep.term, lane).copy_to(terms(), kLanes * sweep.table.rates());
    read_operands(call, point, alone);
    alone.sweep.source[sweep.table.pars] = 1;
    const double value = alone.add_terms<true>();
    if (is_relaxed(call)) report_bins(call, point, alone);
    return value;
  }

  // Starts the backward pass of a lane, from the slopes of its terms.
  void seed(int lane) {
    alone.pull_constraints();
    OfPoint(sweep.term, lane).assign(terms(), kLanes * sweep.table.rates());
    OfPoint(sweep.adjoint, lane).assign(alone.sweep.adjoint, sweep.table.pars);
  }
};

// `gradients` is null for the value alone.
int32_t likelihoods(const dm_call *call, dm_rule one_by_one, const dm_array *gradients) {
  const bool by_pars = gradients && gradients[kPars].data;
  auto at_points = [&](auto &work, int64_t first, int count) {
    bool is_possible[kRegisterWidth];
    work.sweep.clear_adjoint();
    for (int i = 0; i < count; ++i) {
      const double value = work.add_terms(call, first + i, i);
      is_possible[i] = value != -INFINITY;
      if (!is_possible[i]) {
        call->reject(call, first + i);
        continue;
      }
      VectorView(call, call->results[0], first + i).fill(value);
      if (gradients) write_by_data({call, gradients[kData], first + i}, work.alone);
      if (by_pars) work.seed(i);
    }
    if (!by_pars) return;
    work.sweep.backward();
    for (int i = 0; i < count; ++i)
      if (is_possible[i])
        VectorView(call, gradients[kPars], first + i)
            .write([own = OfPoint(work.sweep.adjoint, i)](size_t par) { return own[par]; });
  };
  return for_points_abreast<LikelihoodWork>(call, one_by_one, at_points);
}

int32_t value(const dm_call *call) { return likelihoods(call, logpdf_rules.value, nullptr); }

int32_t value_and_grad(const dm_call *call) {
  return likelihoods(call, logpdf_rules.value_and_grad, gradients_of(call));
}

int32_t yields(const dm_call *call) {
  auto at_points = [&](auto &work, int64_t first, int count) {
    for (int i = 0; i < count; ++i)
      VectorView(call, call->results[0], first + i)
          .write([own = OfPoint(work.sweep.term, i)](size_t bin) { return own[bin]; });
  };
  return for_points_abreast<YieldsWork>(call, yield_rules.value, at_points);
}

int32_t yields_vjp(const dm_call *call) {
  auto at_points = [&](auto &work, int64_t first, int count) {
    clear(work.sweep.term, work.sweep.table.rates());
    for (int i = 0; i < count; ++i)
      VectorView(call, call->cotangents[0], first + i)
          .read([own = OfPoint(work.sweep.term, i)](size_t bin, double x) { own[bin] = x; });
    work.sweep.clear_adjoint();
    work.sweep.backward();
    for (int i = 0; i < count; ++i)
      VectorView(call, call->results[kPars], first + i)
          .write([own = OfPoint(work.sweep.adjoint, i)](size_t par) { return own[par]; });
  };
  return for_points_abreast<YieldsWork>(call, yield_rules.vjp, at_points);
}

}  // namespace

const YieldRules yield_rules_abreast = {.value = yields, .vjp = yields_vjp};
const LogpdfRules logpdf_rules_abreast = {.value = value, .value_and_grad = value_and_grad};

}  // namespace dualmode::histfactory::DM_BUILD
