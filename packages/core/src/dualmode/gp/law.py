"""A Gaussian process as a distribution, for the plugins."""

from dataclasses import dataclass

from dualmode.arrays import Shape
from dualmode.contract import Operand
from dualmode.density.laws import Law
from dualmode.density.operands import Key, frontend_of
from dualmode.density.signatures import Events
from dualmode.gp.kernels import as_per_point, as_times, as_values, near_zero, run
from dualmode.gp.process import draw_batch, require_one_batch
from dualmode.gp.terms import Covariance, Kind, flatten


@dataclass(frozen=True)
class _ProcessLaw:
    """The `Law` of a process's measurements. Its parameters are the term's, then `t`, `diag` and `mean`."""

    kinds: tuple[Kind, ...]
    name = "GaussianProcess"
    events = Events(("n",), (("p",), ("n",), ("d",), ("e",)))
    allows_missing = False

    def as_value(self, value: Operand, *params: Operand) -> Operand:
        _, t, _, _ = params
        return as_values(value, t)

    def logpdf(self, value: Operand, *params: Operand) -> Operand:
        parameters, t, diag, mean = params
        [density] = run("logpdf", self.kinds, parameters, t, value - mean, diag)
        return density

    def mean(self, *params: Operand) -> Operand:
        _, t, _, mean = params
        return mean + frontend_of(t).xp.zeros_like(t)

    def draw(self, key: Key, batch: Shape, *params: Operand) -> Operand:
        parameters, t, diag, mean = params
        return mean + draw_batch(key, batch, self.kinds, parameters, t, diag)


def process_law(term: Covariance, t: Operand, diag: Operand, mean: Operand) -> tuple[Law, list[Operand]]:
    """The law of a process's measurements at the times `t`, and its parameters."""
    kinds, parameters = flatten(term)
    t = as_times("t", t)
    diag, mean = as_per_point("diag", diag, t), as_per_point("mean", mean, t)
    require_one_batch(term=parameters, t=t, diag=diag, mean=mean)
    return _ProcessLaw(kinds), [parameters, *near_zero(t), diag, mean]
