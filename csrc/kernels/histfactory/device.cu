// The HistFactory kernels' rules on a GPU.
#include <cstring>

#include "kernels/histfactory/device_likelihood.h"
#include "kernels/histfactory/signature.h"

namespace dualmode::histfactory {
namespace DM_BUILD {

// A call by value. A rule sets the arrays that it has.
struct Operands {
  Sizes sizes;
  Variant variant;
  Array pars, table, data, moves, moves2, data_moves, cotangent;
  Array out, by_pars, by_data;
};

DM_INLINE void read(const Vector &x, const Vector &, const Vector &, size_t i, double &to) {
  to = x[i];
}
DM_INLINE void read(const Vector &x, const Vector &t, const Vector &, size_t i, First &to) {
  to = {x[i], t[i]};
}
DM_INLINE void read(const Vector &x, const Vector &t, const Vector &t2, size_t i, Second &to) {
  to = {{x[i], t[i]}, {t2[i], 0}};
}

DM_INLINE void fill(const Team &team, const Vector &to, size_t length, double x) {
  each(team, to ? length : 0, [&](uint32_t i) { to.set(i, x); });
}

// value, jvp or d2 of the yields
struct PushYields {
  static constexpr bool kDensity = false;

  template <class T>
  DM_INLINE static void at(const Operands &o, int64_t point, const DeviceSweep<T> &sweep,
                           double *) {
    sweep.forward();
    const Vector out = o.out.at(point);
    each(sweep.team, o.sizes.bins, [&](uint32_t i) { out.set(i, highest(sweep.term[i])); });
  }
};

// vjp or hvp of the yields
struct PullYields {
  static constexpr bool kDensity = false;

  template <class T>
  DM_INLINE static void at(const Operands &o, int64_t point, const DeviceSweep<T> &sweep,
                           double *) {
    sweep.forward();
    const Vector cotangent = o.cotangent.at(point), by_pars = o.by_pars.at(point);
    each(sweep.team, kLanes * o.sizes.rates(),
         [&](uint32_t i) { set(sweep.term[i], i < o.sizes.bins ? cotangent[i] : 0); });
    sync(sweep.team);
    sweep.backward();
    each(sweep.team, o.sizes.pars, [&](uint32_t i) { by_pars.set(i, highest(sweep.adjoint[i])); });
  }
};

// value and value_and_grad on plain numbers, and hvp on dual ones
struct Logpdf {
  static constexpr bool kDensity = true;

  template <class T>
  DM_INLINE static void at(const Operands &o, int64_t point, const DeviceSweep<T> &sweep,
                           double *room) {
    const Team &team = sweep.team;
    const DeviceLikelihood<T> likelihood{sweep, o.variant, o.data.at(point), room};
    const Vector by_pars = o.by_pars.at(point), by_data = o.by_data.at(point),
                 moves = o.data_moves.at(point);
    const double weight = IsDual<T> ? o.cotangent.at(point)[0] : 1;
    const double value =
        likelihood.forward([&](uint32_t datum, T mean, T &slope, auto derivatives) {
          if (!by_data && !moves) return;
          const ByDatum d = derivatives();
          if constexpr (IsDual<T>) {
            slope.tangent += d.by_n_mean * moves[datum];
            by_data.set(datum, weight * (d.by_n_n * moves[datum] + d.by_n_mean * mean.tangent));
          } else {
            by_data.set(datum, d.by_n);
          }
        });
    fill(team, o.out.at(point), 1, value);
    if (value == -INFINITY) {  // the contract's rejected point
      fill(team, by_pars, o.sizes.pars, 0);
      fill(team, by_data, likelihood.length(), 0);
    } else if (by_pars) {
      likelihood.backward();
      each(team, o.sizes.pars,
           [&](uint32_t i) { by_pars.set(i, weight * highest(sweep.adjoint[i])); });
    }
  }
};

template <class Rule, class T>
struct Block {
  Operands o;
  Grid grid;

  // The table's pointers are many, so the threads share one copy rather than fill their registers.
  DM_INLINE static void lay_out_header(Room &room, WholeTable *&table, double *&sums) {
    room.take(table, 1);
    room.take(sums, Team::kSize);
  }

  // A table is an ordinary operand that anyone can fill, so its indices are checked here too.
  DM_INLINE bool open(const Team &team, const char *bytes, WholeTable &shared) const {
    WholeTable table;
    static_cast<Sizes &>(table) = o.sizes;
    bool damaged = false;
    locate(table, bytes, [&](const uint32_t *index, size_t length, size_t limit) {
      each(team, length, [&](uint32_t i) { damaged |= index[i] >= limit; });
    });
    if (team.rank == 0) shared = table;
    return !team.any(damaged);
  }

  DM_INLINE void operator()(const Team &team, uint32_t block, char *shared) const {
    Room header{grid.memory(block, shared)};
    WholeTable *table;
    double *sums;
    lay_out_header(header, table, sums);
    const char *opened = nullptr;
    bool sound = false;
    for (int64_t point = block; point < grid.points; point += grid.blocks) {
      if (const char *bytes = o.table.at(point).data; bytes != opened) {
        opened = bytes;
        sound = open(team, bytes, *table);
      }
      if (sound)
        compute(team, point, *table, header, sums);
      else
        refuse(team, point);
      sync(team);
    }
  }

  DM_INLINE void compute(const Team &team, int64_t point, const WholeTable &table, Room room,
                         double *sums) const {
    DeviceSweep<T> sweep{table, team};
    sweep.lay_out(room);
    const Vector x = o.pars.at(point), t = o.moves.at(point), t2 = o.moves2.at(point);
    each(team, o.sizes.pars, [&](uint32_t i) { read(x, t, t2, i, sweep.source[i]); });
    if (team.rank == 0) set(sweep.source[o.sizes.pars], 1.0);
    sync(team);
    Rule::at(o, point, sweep, sums);
  }

  // An error would need a synchronisation, so a damaged table gives NaN.
  DM_INLINE void refuse(const Team &team, int64_t point) const {
    fill(team, o.out.at(point), Rule::kDensity ? 1 : o.sizes.bins, NAN);
    fill(team, o.by_pars.at(point), o.sizes.pars, NAN);
    fill(team, o.by_data.at(point), o.variant.constrained ? o.sizes.data : o.sizes.bins, NAN);
  }
};

// `results` fills in the operands that the rule writes.
template <class Rule, class T, class Results>
int32_t run(const dm_call *call, Results results) {
  if (call->n_options != kSizeOptions + Rule::kDensity)
    return dm_fail(call, "wrong number of options");
  WholeTable table{}, *unused_table;
  std::memcpy(static_cast<Sizes *>(&table), call->options, sizeof(Sizes));
  Room room;
  double *unused_sums;
  Block<Rule, T>::lay_out_header(room, unused_table, unused_sums);
  DeviceSweep<T>{table, Team{}}.lay_out(room);

  return run_batch(call, room.used, [&](const Grid &grid) {
    Operands o{table, Rule::kDensity ? variant_of(call) : Variant{}};
    o.pars = {call, call->primals[kPars]};
    o.table = {call, call->primals[kTable]};
    o.moves = {call, call->tangents[kPars]};
    o.moves2 = {call, call->tangents2[kPars]};
    o.cotangent = {call, call->cotangents[0]};
    if (Rule::kDensity) {
      o.data = {call, call->primals[kData]};
      o.data_moves = {call, call->tangents[kData]};
    }
    results(o, [&](int i) { return Array(call, call->results[i]); });
    return Block<Rule, T>{o, grid};
  });
}

template <class Rule, class T>
int32_t push(const dm_call *call) {
  return run<Rule, T>(call, [](Operands &o, auto result) { o.out = result(0); });
}

template <class Rule, class T>
int32_t pull(const dm_call *call) {
  return run<Rule, T>(call, [](Operands &o, auto result) {
    o.by_pars = result(kPars);
    if (Rule::kDensity) o.by_data = result(kData);
  });
}

int32_t value_and_grad(const dm_call *call) {
  return run<Logpdf, double>(call, [](Operands &o, auto result) {
    o.out = result(0);
    o.by_pars = result(1 + kPars);
    o.by_data = result(1 + kData);
  });
}

}  // namespace DM_BUILD

dm_kernel cuda_yields() {
  using namespace DM_BUILD;
  dm_kernel kernel = bare_yields();
  kernel.value = push<PushYields, double>;
  kernel.jvp = push<PushYields, First>;
  kernel.d2 = push<PushYields, Second>;
  kernel.vjp = pull<PullYields, double>;
  kernel.hvp = pull<PullYields, First>;
  return kernel;
}

dm_kernel cuda_logpdf() {
  using namespace DM_BUILD;
  dm_kernel kernel = bare_logpdf();
  kernel.value = push<Logpdf, double>;
  kernel.value_and_grad = value_and_grad;
  kernel.hvp = pull<Logpdf, First>;
  return kernel;
}

}  // namespace dualmode::histfactory
