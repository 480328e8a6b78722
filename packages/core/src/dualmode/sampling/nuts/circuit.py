"""A density in a chart, as kernel calls that pass arrays to each other, for `_host.Chain` to repeat."""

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


Link: TypeAlias = NativeCall | Callable[[], None]
"""A Python function stands in for a density that is not one kernel."""


class Circuit(NamedTuple):
    """Running the links in order reads `position`, and writes `terms` and `gradient`."""

    links: list[Link]
    position: Floats
    terms: Floats
    """Their sum is the log density."""
    gradient: Floats


def wire(charted: Charted, start: Floats) -> Circuit:
    """Each chain needs its own, since the arrays are overwritten at every step."""
    chart, density = charted.chart, charted.density
    position, terms, gradient = np.array(start, float), np.zeros(3), np.zeros(chart.size)
    log_jacobian, likelihood, prior = (terms[index, ...] for index in range(3))
    if isinstance(density.formula, KernelFormula):
        x, middle, by_x = _kernel_links(density.formula, density.operands, len(chart.base), likelihood, prior)
    else:
        x, middle, by_x = _python_link(density, len(chart.base), likelihood)
    primals, residual = (position, *chart.operands), np.zeros(2 * chart.size)
    forward = Term(CHART, Rule.value, (0, 1, 2), primals)
    backward = Term(CHART, Rule.vjp, (0,), primals, (residual,), {0: by_x, 1: np.ones(())})
    links = [_native(forward, [x, log_jacobian, residual]), *middle, _native(backward, [gradient])]
    return Circuit(links, position, terms, gradient)


class _Middle(NamedTuple):
    """The links that read x and write the gradient by x."""

    x: Floats
    links: list[Link]
    by_x: Floats


def _kernel_links(
    formula: KernelFormula, operands: Sequence[Tensor], size: int, likelihood: Floats, prior: Floats
) -> _Middle:
    others, tail, indices = formula.split(operands)
    whole = np.append(np.zeros(size), [] if tail is None else np.asarray(tail))
    by_whole, primals = np.zeros_like(whole), formula.arrange(whole, list(map(np.asarray, others)))
    forward = formula.forward(primals)
    links: list[Link]
    if formula.is_fused:
        links = [_native(forward, [likelihood, by_whole])]
    else:
        _, *specs = forward.call.result_specs([Spec(primal.shape, primal.dtype) for primal in primals])
        residuals = [np.zeros(spec.shape, spec.dtype) for spec in specs]
        backward = formula.backward(primals, residuals, np.ones(()))
        links = [_native(forward, [likelihood, *residuals]), _native(backward, [by_whole])]
    x, by_x = whole[:size], by_whole[:size]
    if not formula.priors:
        return _Middle(x, links, by_x)
    with_priors = np.zeros(size)
    links.append(_native(prior_term(formula.priors, indices, x, by_x), [prior, with_priors, np.zeros(size)]))
    return _Middle(x, links, with_priors)


def _python_link(density: Density, size: int, value: Floats) -> _Middle:
    x, by_x = np.zeros(size), np.zeros(size)

    def evaluate() -> None:
        value[...], by_x[...] = density.value_and_grad(x.copy())  # JAX may keep the array that it is given

    return _Middle(x, [evaluate], by_x)


def _native(term: Term, results: list[np.ndarray]) -> NativeCall:
    """An operand that another link writes is already dense and aligned, so it is never copied."""
    operands = [np.require(operand, requirements=("C", "A")) for operand in term.operands]
    return NativeCall(term.kernel.name, term.call.runnable().plan(0), operands, results)
