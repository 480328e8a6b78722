// A covariance function, as a sum of products: k(τ) = Σ variance Π Φ(τ)₀₀.
//
// Each factor Φ(τ) = exp(A τ) is the transition of a small linear system. A product's transition is
// the Kronecker product of its factors', and the sum's is block diagonal.
#pragma once

#include <cstdint>

#include "dualmode/cpp/arrays.hpp"
#include "dualmode/cpp/numbers.hpp"

namespace dualmode::gp {

// Each takes its parameters in turn from one flat array.
enum Kind : int32_t {
  kVariance,     // (variance) starts a product
  kExponential,  // (rate)
  kOscillator,   // (angular frequency, damping rate)
  kMatern52,     // (rate)
};

// A slot is a place in the array that holds all the matrices for one gap, each row by row.
struct Factor {
  Kind kind;
  int parameter;
  int size, slot;
  int saved_slot;                  // for what its adjoint needs besides its matrix
  int product_size, product_slot;  // of the Kronecker product up to and with this factor
};

struct Block {
  int parameter;    // its variance
  int first, size;  // among the states
  int slot;
  const Factor *factors;
  int n_factors;
};

// The blocks' transitions have the first slots, in order.
struct Term {
  // Fails unless the kinds are well formed and take so many parameters.
  Term(dm::In<int32_t> kinds, int64_t n_parameters);

  // At a lag of 0.
  template <class T>
  [[gnu::always_inline]] double variance(const T *parameters) const {
    double total = 0;
    for (int b = 0; b < n_blocks; ++b) total += dm::value_of(parameters[blocks[b].parameter]);
    return total;
  }

  Block *blocks;
  int n_parameters, n_blocks = 0, n_states = 0, n_slots = 0;
};

}  // namespace dualmode::gp
