#include "kernels/gp/term.h"

#include "kernels/linear/memory.h"

namespace dualmode::gp {
namespace {

constexpr int kMostStates = 1024;

int size_of(int32_t kind) {
  switch (kind) {
    case kExponential: return 1;
    case kOscillator: return 2;
    case kMatern52: return 3;
    default: dm::fail("the term has a factor of an unknown kind");
  }
}

}  // namespace

Term::Term(dm::In<int32_t> kinds, int64_t n_parameters)
    : blocks(linear::zeros<Block>(kinds.size())), n_parameters(n_parameters) {
  if (kinds.size() == 0 || kinds.size() > 4 * kMostStates || kinds[0] != kVariance)
    dm::fail("the term is empty, too long, or doesn't start with a variance");
  Factor *const factors = linear::zeros<Factor>(kinds.size());
  int parameter = 0, n_factors = 0;
  for (const int32_t kind : kinds) {
    if (kind == kVariance) {
      blocks[n_blocks++] = {.parameter = parameter++, .size = 1, .factors = factors + n_factors};
      continue;
    }
    Block &block = blocks[n_blocks - 1];
    block.size *= size_of(kind);
    if (block.size > kMostStates) dm::fail("a product in the term has more than 1024 states");
    ++block.n_factors;
    factors[n_factors++] = {.kind = Kind(kind),
                            .parameter = parameter,
                            .size = size_of(kind),
                            .product_size = block.size};
    parameter += kind == kOscillator ? 2 : 1;
  }
  if (parameter != n_parameters) dm::fail("the parameters don't fit the term");

  const auto take_slots = [&](int size) {
    if (n_slots > 64 * kMostStates * kMostStates) dm::fail("the term has too many factors");
    const int first = n_slots;
    n_slots += size * size;
    return first;
  };
  for (int b = 0; b < n_blocks; ++b) {
    if (blocks[b].n_factors == 0) dm::fail("a product in the term has no factor");
    blocks[b].first = n_states;
    n_states += blocks[b].size;
    if (n_states > kMostStates) dm::fail("the term has more than 1024 states");
    blocks[b].slot = take_slots(blocks[b].size);
  }
  Factor *factor = factors;
  for (int b = 0; b < n_blocks; ++b) {
    for (int f = 0; f < blocks[b].n_factors; ++f, ++factor) {
      const bool is_last = f + 1 == blocks[b].n_factors;
      factor->product_slot = is_last ? blocks[b].slot : take_slots(factor->product_size);
      factor->slot = f == 0 ? factor->product_slot : take_slots(factor->size);
      factor->saved_slot = n_slots;
      if (factor->kind == kOscillator) n_slots += 2;  // s, and its derivative by Δ
    }
  }
}

}  // namespace dualmode::gp
