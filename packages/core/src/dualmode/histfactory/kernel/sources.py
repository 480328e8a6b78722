"""Brings every modifier into a form that the kernels have, with the help of derived sources.

The kernels take one interpolation for all shifts, and one for all scalings. Any other is the same as two
symmetric modifiers, which all interpolations of their kind treat alike: one of α, and one of its bend.
"""

import math
from collections import Counter

import numpy as np

from dualmode.histfactory.kernel.curves import ScalingCurves
from dualmode.histfactory.model.binned import BENDS, BinnedModel, Interpolation, Scaling, Shift
from dualmode.histfactory.model.formulas import Formula, Operation, Step, choose


class Sources:
    """The table's sources before its blocks: the inputs, the constant 1, and those derived from them."""

    def __init__(self, model: BinnedModel, n_inputs: int) -> None:
        self.one = n_inputs
        self._derived: dict[Step, int] = {}
        self._known: dict[Formula, int] = {}
        shifts = Counter(each.interpolation for sample in model.samples() for each in sample.shifts)
        scalings = {each.interpolation for sample in model.samples() for each in sample.scalings}
        self.shift_code = max(shifts, key=shifts.__getitem__, default=Interpolation.SMOOTH_LINEAR)
        self.scaling_code = Interpolation.SMOOTH_EXPONENTIAL
        if scalings - {self.scaling_code}:  # only a true exponential can stand in for the others
            self.scaling_code = Interpolation.EXPONENTIAL

    @property
    def first_block(self) -> int:
        return self.one + 1 + len(self._derived)

    def of(self, formula: Formula) -> int:
        if formula not in self._known:
            own: list[int] = []
            for step in formula.steps:
                if step.operation is Operation.PARAMETER:
                    own.append(int(step.number))
                else:
                    moved = step._replace(operands=tuple(own[operand] for operand in step.operands))
                    own.append(self._derived.setdefault(moved, self.first_block))
            self._known[formula] = own[-1]
        return self._known[formula]

    def sections(self) -> dict[str, np.ndarray]:
        steps = list(self._derived)
        return {
            "step_operation": np.array([step.operation for step in steps], int),
            "step_source": np.array([(*step.operands, self.one, self.one)[:2] for step in steps], int),
            "step_number": np.array([step.number for step in steps], float),
        }

    def shifts(self, shift: Shift, nominal: list[float]) -> list[Shift]:
        """The same in the table's interpolation, with a source in place of each parameter."""
        if shift.interpolation is self.shift_code:
            return [Shift(self.of(shift.argument), shift.up, shift.down, self.shift_code)]
        up, down = np.subtract([shift.up, shift.down], nominal)
        parts = {shift.argument: up - down, shift.argument.then(BENDS[shift.interpolation]): up + down}
        return [
            Shift(
                self.of(argument),
                (nominal + size / 2).tolist(),
                (nominal - size / 2).tolist(),
                self.shift_code,
            )
            for argument, size in parts.items()
        ]

    def scalings(self, scaling: Scaling) -> tuple[list[Scaling], list[int]]:
        """The same as scalings in the table's interpolation, or else as factors."""
        alpha = scaling.argument
        if scaling.interpolation is self.scaling_code:
            return [Scaling(self.of(alpha), scaling.up, scaling.down, self.scaling_code)], []
        if scaling.interpolation is Interpolation.SMOOTH_EXPONENTIAL:
            return [], [self.of(_smooth_exponential(scaling, alpha))]
        up, down = math.log(scaling.up), math.log(scaling.down)
        slopes = [(alpha, (up - down) / 2)]
        if abs(up + down) > 1e-15:
            slopes.append(((2 * alpha).then(Operation.SEXTIC_BEND), (up + down) / 4))
        symmetric = [
            Scaling(self.of(x), math.exp(slope), math.exp(-slope), self.scaling_code) for x, slope in slopes
        ]
        return symmetric, []

    def as_factor(self, scaling: Scaling) -> int:
        """A smooth exponential whose `parameter` is a source already."""
        return self.of(_smooth_exponential(scaling, Formula.parameter(scaling.parameter)))


def _smooth_exponential(scaling: Scaling, alpha: Formula) -> Formula:
    curves = ScalingCurves.through(np.array([[[scaling.up], [scaling.down]]]))
    inside = Formula.of(0)
    for coefficient in curves.sextic.ravel()[::-1].tolist():
        inside = (inside + coefficient) * alpha
    slope = choose(alpha.then(Operation.IS_POSITIVE), curves.up.item(), curves.down.item())
    is_inside = (1 - alpha * alpha).then(Operation.IS_POSITIVE)
    return choose(is_inside, 1 + inside, (alpha * slope).then(Operation.EXP))
