"""A workspace's density in a chart, as kernel calls that `_native.Chain` repeats with no Python between."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dualmode.contract import Kernel, Rule, Term
from dualmode.density.chart import KERNEL as CHART, Chart
from dualmode.density.kernels import Density


class Program(NamedTuple):
    calls: list[tuple[str, list[int], list[np.ndarray], list[np.ndarray]]]
    """They read `position`, and write the other two."""
    position: np.ndarray
    terms: np.ndarray
    gradient: np.ndarray


def write_program(
    density: Density, operands: Sequence[np.ndarray], chart: Chart, start: np.ndarray
) -> Program:
    program = Program([], np.array(start, float), np.zeros(3), np.zeros(chart.size))
    log_jacobian, likelihood, prior = (program.terms[i, ...] for i in range(3))
    x, by_x, saved = np.zeros(len(chart.base)), np.zeros(len(chart.base)), np.zeros(2 * chart.size)
    table, data, *indices = map(_dense, operands)
    charted = program.position, *map(_dense, chart.operands())

    def add(
        kernel: Kernel, rule: Rule, primals: tuple[Any, ...], results: list[np.ndarray], **rest: Any
    ) -> None:
        term = Term(kernel, rule, tuple(range(len(results))), primals, **rest)
        program.calls.append((kernel.name, term.call.plan(0), term.operands, results))

    add(CHART, Rule.value, charted, [x, log_jacobian, saved])
    add(density.kernel, Rule.value_and_grad, (x, table, data), [likelihood, by_x])
    if indices:
        rows = np.repeat([each.coefficients for each in density.priors], list(map(len, indices)), axis=0)
        primals, by_x = (x, by_x, np.concatenate(indices), rows), np.zeros_like(by_x)
        add(Kernel("add_priors"), Rule.value, primals, [prior, by_x])
    add(
        CHART, Rule.vjp, charted, [program.gradient], residuals=(saved,), cotangents={0: by_x, 1: np.ones(())}
    )
    return program


def _dense(array: np.ndarray) -> np.ndarray:
    return np.require(array, requirements=("C", "A"))
