"""A density in a chart, as kernel calls that pass arrays to each other, for `_host.Team` to repeat."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from dualmode.arrays import Floats, Tensor
from dualmode.contract import Rule, Spec, Term
from dualmode.density.chart import KERNEL as CHART
from dualmode.density.charted import Charted
from dualmode.density.densities import Density
from dualmode.density.kernels import KernelFormula
from dualmode.density.priors import prior_term


class NativeCall(NamedTuple):
    kernel: str
    plan: list[int]
    operands: list[np.ndarray]
    results: list[np.ndarray]


Link: TypeAlias = NativeCall | Callable[[int], None]
"""A Python function of the number of points stands in for a density that is not one kernel."""


class Circuit(NamedTuple):
    """Running the links in order reads `positions`, and writes `terms` and `gradients`.

    Each link is a batch with room for a point of each chain, of which it runs as many as are asked for.
    """

    links: list[Link]
    positions: Floats
    terms: Floats
    """A column's sum is the log density."""
    gradients: Floats


def wire(charted: Charted, starts: Floats) -> Circuit:
    """Builds the circuit for as many chains as `starts` has rows. Every step overwrites its arrays."""
    chart, density = charted.chart, charted.density
    positions = np.array(starts, float, order="C")
    terms, gradients = np.zeros((3, len(starts))), np.zeros_like(positions)
    log_jacobian, likelihood, prior = terms
    if isinstance(density.formula, KernelFormula):
        x, middle, by_x = _kernel_links(density.formula, density.operands, chart.base, likelihood, prior)
    else:
        x, middle, by_x = _python_link(density, chart.base, likelihood)
    primals = (positions, *_shared(chart.operands._replace(base=x[0].copy())))
    residual = np.zeros((len(starts), 2 * chart.size))
    forward = Term(CHART, Rule.value, (0, 1, 2), primals)
    backward = Term(CHART, Rule.vjp, (0,), primals, (residual,), {0: by_x, 1: np.ones(1)})
    links = [_native(forward, [x, log_jacobian, residual]), *middle, _native(backward, [gradients])]
    return Circuit(links, positions, terms, gradients)


class _Middle(NamedTuple):
    """The links that read x and write the gradient by x."""

    x: Floats
    """Each row begins as all that the chart must fill in around the free parameters."""
    links: list[Link]
    by_x: Floats


def _kernel_links(
    formula: KernelFormula, operands: Sequence[Tensor], base: Floats, likelihood: Floats, prior: Floats
) -> _Middle:
    others, tail, indices = formula.split(operands)
    x = np.tile(np.append(base, [] if tail is None else np.asarray(tail)), (len(likelihood), 1))
    by_x, primals = np.zeros_like(x), formula.arrange(x, _shared(others))
    forward = formula.forward(primals)
    links: list[Link]
    if formula.is_fused:
        links = [_native(forward, [likelihood, by_x])]
    else:
        _, *specs = forward.call.result_specs([Spec(primal.shape[1:], primal.dtype) for primal in primals])
        residuals = [np.zeros((len(x), *spec.shape), spec.dtype) for spec in specs]
        backward = formula.backward(primals, residuals, np.ones(1))
        links = [_native(forward, [likelihood, *residuals]), _native(backward, [by_x])]
    if not formula.priors:
        return _Middle(x, links, by_x)
    with_priors, curvature = np.zeros_like(x), np.zeros_like(x)
    links.append(_native(prior_term(formula.priors, indices, x, by_x), [prior, with_priors, curvature]))
    return _Middle(x, links, with_priors)


def _python_link(density: Density, base: Floats, values: Floats) -> _Middle:
    x = np.tile(np.asarray(base, float), (len(values), 1))
    by_x = np.zeros_like(x)

    def evaluate(count: int) -> None:
        values[:count], by_x[:count] = density.value_and_grad(x[:count])

    return _Middle(x, [evaluate], by_x)


def _shared(operands: Sequence[Tensor]) -> list[np.ndarray]:
    return [np.asarray(operand)[np.newaxis] for operand in operands]


def _native(term: Term, results: list[np.ndarray]) -> NativeCall:
    """The call that writes a term into `results`.

    An operand that another link writes is already dense and aligned, so it is never copied.
    """
    operands = [np.require(operand, requirements=("C", "A")) for operand in term.operands]
    return NativeCall(term.kernel.name, term.call.runnable().plan(1), operands, results)
