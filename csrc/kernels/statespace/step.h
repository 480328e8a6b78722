// The matrices of one step, in the form that the recursion computes with.
#pragma once

#include "kernels/linear/products.h"
#include "kernels/statespace/system.h"

namespace dualmode::statespace::DM_BUILD {

using namespace linear::DM_BUILD;

template <class StatesAxis, class ObservedAxis>
struct Layout {
  using States = StatesAxis;
  using Observed = ObservedAxis;
  States states;
  Observed observed;

  template <class E>
  explicit Layout(const System<E> &system) : states(system.n_states), observed(system.n_observed) {}

  // States are padded to a fixed length. Observations aren't.
  template <class E>
  static bool fits(const System<E> &system) {
    if constexpr (States::is_fixed)
      if (system.n_states > States::length) return false;
    if constexpr (Observed::is_fixed) return system.n_observed == Observed::length;
    return true;
  }
};

// One of a system's arrays at one step, with the shape that it has there.
struct Part {
  int rows, columns;
  bool is_symmetric = false;
};

template <class M, class T>
DM_INLINE void load(M &matrix, const T *from, Part part) {
  for (int i = 0; i < part.rows; ++i)
    for (int j = 0; j < part.columns; ++j) {
      const T &entry = from[i * part.columns + j];
      matrix.set(i, j, part.is_symmetric ? 0.5 * (entry + from[j * part.columns + i]) : entry);
    }
}

template <class M, class T>
DM_INLINE void store(const M &matrix, T *to, Part part) {
  for (int i = 0; i < part.rows; ++i)
    for (int j = 0; j < part.columns; ++j) to[i * part.columns + j] = matrix(i, j);
}

// A step's matrices, or the derivatives by them.
template <class T, class Layout>
struct Matrices {
  Layout layout;
  Square<T, typename Layout::States> transition{layout.states}, transition_cov{layout.states};
  Vector<T, typename Layout::States> state_intercept{layout.states};
  Matrix<T, typename Layout::Observed, typename Layout::States> observation{layout.observed,
                                                                            layout.states};
  Square<T, typename Layout::Observed> observation_cov{layout.observed};
  Vector<T, typename Layout::Observed> observation_intercept{layout.observed};

  // Calls use(matrix, the system's array for it, its Part).
  template <class E, class Use>
  DM_INLINE void each_part(const System<E> &system, const Use &use) {
    const int n = system.n_states, m = system.n_observed;
    use(transition, system.transition, Part{n, n});
    use(transition_cov, system.transition_cov, Part{n, n, true});
    use(state_intercept, system.state_intercept, Part{1, n});
    use(observation, system.observation, Part{m, n});
    use(observation_cov, system.observation_cov, Part{m, m, true});
    use(observation_intercept, system.observation_intercept, Part{1, m});
  }
};

// A square matrix's entries that aren't zero, row by row. A large transition has few.
template <class T>
class SparseRows {
 public:
  explicit SparseRows(int n)
      : entries_(linear::uninitialised<Entry>(size_t(n) * n)), ends_(linear::zeros<int>(n + 1)) {}

  template <class Axis>
  void assign(const Square<T, Axis> &matrix) {
    int count = 0;
    each(matrix.rows, [&](int i) {
      each(matrix.columns, [&](int k) {
        if (!is_zero(matrix(i, k))) entries_[count++] = {k, matrix(i, k)};
      });
      ends_[i + 1] = count;
    });
  }

  int64_t count(int n_rows) const { return ends_[n_rows]; }

  DM_INLINE auto rows() const {
    return [entries = entries_, ends = ends_](int i, const auto &use) DM_BODY {
      for (const Entry *entry = entries + ends[i], *end = entries + ends[i + 1]; entry < end;
           ++entry)
        use(entry->column, entry->value);
    };
  }

 private:
  struct Entry {
    int column;
    T value;
  };
  static bool is_zero(double x) { return x == 0; }
  static bool is_zero(const First &x) { return x.value == 0 && x.tangent == 0; }

  Entry *entries_;
  int *ends_;
};

template <class T, class Layout>
class Step : public Matrices<T, Layout> {
  using States = typename Layout::States;
  // A large transition may skip its zeros. Only doubles and dual numbers come in wide packs, which
  // leaves out a tape, where a zero has a derivative too.
  static constexpr bool is_large = !States::is_fixed && States::width > 1;
  struct Dense {
    explicit Dense(int) {}
  };

 public:
  Square<T, States> transposed{this->layout.states};  // Tᵀ

  // Starts at the first step.
  explicit Step(const System<const T> &system)
      : Matrices<T, Layout>{Layout(system)},
        system_(system),
        rows_(system.n_states),
        columns_(system.n_states) {
    this->each_part(system, [&](auto &matrix, const auto &array, Part part) {
      if (array.count > 0) load(matrix, array.at(0), part);
      varies_ |= array.varies();
    });
    prepare_transition();
  }

  DM_INLINE bool varies() const { return varies_; }
  DM_INLINE void move_to(int64_t step) {
    if (varies_) load_what_varies(step);
  }

  // result += T right, or Tᵀ right
  template <bool kTransposed = false>
  DM_INLINE void add_moved(Square<T, States> &result, const Square<T, States> &right) const {
    const auto &matrix = kTransposed ? transposed : this->transition;
    if constexpr (is_large) {
      const int n = system_.n_states;
      if (3 * rows_.count(n) > n * n) return add_dense_product(result, matrix, right);
      add_product(result, (kTransposed ? columns_ : rows_).rows(), right);
    } else {
      add_product(result, rows_of(matrix), right);
    }
  }

 private:
  [[gnu::noinline]] void load_what_varies(int64_t step) {
    this->each_part(system_, [&](auto &matrix, const auto &array, Part part) DM_BODY {
      if (array.varies()) load(matrix, array.at(step), part);
    });
    if (system_.transition.varies()) prepare_transition();
  }

  void prepare_transition() {
    transpose(transposed, this->transition);
    if constexpr (is_large) {
      rows_.assign(this->transition);
      columns_.assign(transposed);
    }
  }

  const System<const T> &system_;
  std::conditional_t<is_large, SparseRows<T>, Dense> rows_, columns_;
  bool varies_ = false;
};

}  // namespace dualmode::statespace::DM_BUILD
