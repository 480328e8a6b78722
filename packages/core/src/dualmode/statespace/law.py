"""A system's observations as a distribution, for the plugins."""

from dataclasses import dataclass

from dualmode.arrays import Shape
from dualmode.contract import Operand
from dualmode.density.laws import Law
from dualmode.density.operands import Key, differ, frontend_of, static_shape
from dualmode.density.signatures import Events
from dualmode.errors import InputError
from dualmode.statespace.inference import as_steps, simulate_batch
from dualmode.statespace.kernels import run
from dualmode.statespace.system import CORES, Arrays, System, arrays_of, as_observations, require_steps


@dataclass(frozen=True)
class _SystemLaw:
    """Its parameters are a system's `Arrays`."""

    steps: int
    name = "StateSpace"
    allows_missing = True

    @property
    def events(self) -> Events:
        params = (tuple(f"t_{name}" if dim == "t" else dim for dim in core) for name, core in CORES.items())
        return Events((str(self.steps), "m"), tuple(params))

    def as_value(self, value: Operand, *params: Operand) -> Operand:
        y = as_observations(value, Arrays(*params))
        if differ(static_shape(y)[-2], self.steps):
            raise InputError(
                f"y has {static_shape(y)[-2]} steps, and the distribution has steps={self.steps}"
            )
        return y

    def logpdf(self, value: Operand, *params: Operand) -> Operand:
        [density] = run("logpdf", Arrays(*params), value)
        return density

    def mean(self, *params: Operand) -> Operand:
        arrays, xp = Arrays(*params), frontend_of(*params).xp
        no_noise = [xp.zeros((self.steps, width)) for width in (arrays.n_states, arrays.n_observed)]
        _, y = run("simulate", arrays, *no_noise)
        return y

    def draw(self, key: Key, batch: Shape, *params: Operand) -> Operand:
        return simulate_batch(key, batch, Arrays(*params), self.steps).y


def system_law(system: System, steps: int) -> tuple[Law, list[Operand]]:
    """The law of so many steps of a system's observations, and its parameters."""
    arrays, steps = arrays_of(system), as_steps(steps)
    require_steps(arrays, steps, "the distribution")
    return _SystemLaw(steps), list(arrays)
