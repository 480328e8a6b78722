"""A system's observations as a distribution, for the plugins."""

from dataclasses import dataclass

import numpy as np

from dualmode.arrays import Shape
from dualmode.contract import NUMPY, Operand, frontend_for
from dualmode.density.laws import Law
from dualmode.density.operands import Key, as_real, differ, frontend_of, length_of, static_shape
from dualmode.density.signatures import Events
from dualmode.errors import InputError
from dualmode.statespace.inference import as_steps, simulate_batch
from dualmode.statespace.kernels import run
from dualmode.statespace.system import CORES, Arrays, System, arrays_of, as_observations, require_steps


@dataclass(frozen=True)
class _SystemLaw:
    """The `Law` of a system's observations.

    Its parameters are a system's `Arrays`, and then a zero for each step, whose number may be symbolic.
    """

    is_vector: bool
    name = "StateSpace"
    allows_missing = True

    @property
    def events(self) -> Events:
        params = (tuple(f"t_{name}" if dim == "t" else dim for dim in core) for name, core in CORES.items())
        return Events(("t",) if self.is_vector else ("t", "m"), (*params, ("t",)))

    def as_value(self, value: Operand, *params: Operand) -> Operand:
        *arrays, zeros = params
        if self.is_vector:
            value = as_real("y", value)[..., None]
        y = as_observations(value, Arrays(*arrays))
        given, steps = static_shape(y)[-2], static_shape(zeros)[-1]
        if differ(given, steps):
            raise InputError(f"y has {given} steps, and the distribution has steps={steps}")
        return self._as_event(y)

    def logpdf(self, value: Operand, *params: Operand) -> Operand:
        *arrays, _ = params
        y = value[..., None] if self.is_vector else value
        [density] = run("logpdf", Arrays(*arrays), y)
        return density

    def mean(self, *params: Operand) -> Operand:
        *of_system, zeros = params
        arrays = Arrays(*of_system)
        steps = length_of(zeros, -1)
        xp = frontend_of(*params).xp
        no_noise = xp.zeros((steps, arrays.n_states)), xp.zeros((steps, arrays.n_observed))
        _, y = run("simulate", arrays, *no_noise)
        return self._as_event(y)

    def draw(self, key: Key, batch: Shape, *params: Operand) -> Operand:
        *arrays, zeros = params
        return self._as_event(simulate_batch(key, batch, Arrays(*arrays), zeros.shape[-1]).y)

    def _as_event(self, y: Operand) -> Operand:
        return y[..., 0] if self.is_vector else y


def system_law(system: System, steps: Operand, *, is_vector: bool = False) -> tuple[Law, list[Operand]]:
    """The law of so many steps of a system's observations, and its parameters.

    With `is_vector`, the system must have one series, and an event has no axis for it.
    """
    arrays = arrays_of(system)
    frontend = frontend_of(steps)
    is_symbolic = frontend not in (NUMPY, frontend_for())
    zeros = frontend.xp.zeros((steps,)) if is_symbolic else np.zeros(as_steps(steps))
    require_steps(arrays, static_shape(zeros)[0], "the distribution")
    if is_vector and differ(n_observed := static_shape(arrays.observation)[-2], 1):
        raise InputError(
            f"y is a vector, and must be (steps, {n_observed}): a column for each row of observation"
        )
    return _SystemLaw(is_vector), [*arrays, zeros]
