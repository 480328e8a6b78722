// One subject's plasma concentration after an oral dose. Elimination saturates, by Michaelis and
// Menten's law, so there is no closed form.
#include "dormand_prince.hpp"

template <class T>
void concentration(dm::In<double> hours, double dose, T absorption, T volume, T capacity,
                   T half_saturation, dm::Out<T> plasma) {
  using State = std::array<T, 2>;  // mg in the gut, and mg/L in the plasma
  const auto slope = [&](const State &y) {
    const T absorbed = absorption * y[0], cleared = capacity * y[1] / (half_saturation + y[1]);
    return State{-absorbed, (absorbed - cleared) / volume};
  };
  integrate(slope, State{dose, 0}, hours, 1e-8,
            [&](int64_t i, const State &y) { plasma[i] = y[1]; });
}
