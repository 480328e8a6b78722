"""One column of a card as a sample: its template, how that morphs, and its factors."""

import warnings
from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats
from dualmode.errors import InputError, errors_in
from dualmode.histfactory.formats.datacard.card import SHAPES, Column, Entry, Nuisance
from dualmode.histfactory.formats.datacard.templates import Templates
from dualmode.histfactory.formats.declarations import Declarations
from dualmode.histfactory.formats.root_files import Histogram
from dualmode.histfactory.model.binned import LARGEST, Interpolation, Morph, Sample, Scaling, Shift
from dualmode.histfactory.model.formulas import Formula

FLOOR = 1e-9
"""Of a template's bins: as a share of its total, or under autoMCStats in events."""

_NO_CHANGE = 1e-3  # Combine leaves out a shape's effect on the total if it is smaller on both sides


class Effect(NamedTuple):
    nuisance: Nuisance
    entry: Entry

    @property
    def template(self) -> str:
        return self.entry.template or self.nuisance.name


def _sideband_events(nuisance: Nuisance) -> float:
    """The value of a gmN at which its column has its nominal yield."""
    return nuisance.arguments[0] or 1.0


def _is_bare_parameter(factor: Formula) -> bool:
    return len(factor.steps) == 1 and bool(factor.parameters)


class ColumnBuilder:
    """Builds the sample of one column. `mode` is that of the channel's autoMCStats, or None without it."""

    def __init__(
        self,
        column: Column,
        histogram: Histogram,
        mode: int | None,
        templates: Templates,
        declarations: Declarations,
    ) -> None:
        self._column, self._histogram, self._mode = column, histogram, mode
        self._templates, self._declarations = templates, declarations
        self._total = float(histogram.contents.sum())
        self._scalings: list[Scaling] = []
        self.scale = 1.0
        """From the histogram's contents to the sample's nominal yields."""

    def sample(self, rate: float, effects: list[Effect], factors: list[Formula]) -> Sample:
        """The column as a sample. `rate` is the card's, and `factors` are its strength and rateParams."""
        shapes = [effect for effect in effects if self._is_shape(effect)]
        self._set_scale(rate, [effect for effect in effects if effect.nuisance.kind == "gmN"])
        factors = factors.copy()
        for nuisance, entry in (effect for effect in effects if effect not in shapes):
            index = self._declarations.index(nuisance.name)
            self._declarations.count(nuisance.kind)
            if nuisance.kind == "shape?" and entry.factors == (1, 1):
                warnings.warn(
                    f"line {nuisance.line}: {self._column.process!r} has no histogram for {nuisance.name!r} "
                    f"in {self._column.channel!r}, and as a lnN of 1 that has no effect",
                    stacklevel=1,
                )
            if nuisance.kind == "gmN":
                factors.append(Formula.parameter(index) / _sideband_events(nuisance))
            elif nuisance.kind == "gmM":
                factors.append(Formula.parameter(index))
            elif nuisance.kind in ("trG", "unif"):
                factors.append(1 + entry.up * Formula.parameter(index))
            else:
                self._scalings.append(Scaling(index, *entry.factors, Interpolation.SMOOTH_LOGARITHM))

        is_logarithmic = [effect.nuisance.kind == "shapeN" for effect in shapes]
        if any(is_logarithmic) and not all(is_logarithmic):
            raise InputError("it has both shape and shapeN nuisances, which Combine can't mix; use one type")
        morph = self._morph(any(is_logarithmic))
        nominal = self.scale * self._histogram.contents
        region = min([1.0, *(effect.entry.up for effect in shapes)])
        shifts = [self._shift(effect, region, morph) for effect in shapes]
        if not shifts and self._templates.line_for(self._column):  # nothing moves, so it is floored once
            floored = np.maximum(nominal, morph.floor)
            nominal = floored * (nominal.sum() / floored.sum() if morph.keeps_total else 1)
        return Sample(
            self._column.process,
            nominal.tolist(),
            shifts,
            self._scalings,
            factors=[each.parameters[0] for each in factors if _is_bare_parameter(each)],
            formulas=[each for each in factors if not _is_bare_parameter(each)],
            morph=morph if shifts else None,
        )

    def _is_shape(self, effect: Effect) -> bool:
        if effect.nuisance.kind != "shape?":
            return effect.nuisance.kind in SHAPES
        return effect.entry.down is None and self._templates.has(self._column, f"{effect.template}Up")

    def _set_scale(self, rate: float, sidebands: list[Effect]) -> None:
        is_counted = self._templates.line_for(self._column) is None
        total = self._total
        if is_counted and rate < 0:
            raise InputError(
                f"its rate is {rate:g}, and it has no histogram to take one from; give its yield"
            )
        if not total > 1 / LARGEST:
            raise InputError(f"its histogram sums to {total:g}; give it a rate of 0, which leaves it out")
        if not is_counted and rate != -1 and abs(rate - total) > 0.01 * max(1, rate):
            raise InputError(
                f"its rate is {rate:g}, and its histogram sums to {total:g}; correct it, or write -1"
            )
        rate = total if rate == -1 else rate
        self.scale = 1.0 if self._mode else rate / total
        if len(sidebands) > 1:
            raise InputError(
                f"lines {sidebands[0].nuisance.line} and {sidebands[1].nuisance.line} both give it a gmN"
            )
        for nuisance, entry in sidebands:
            expected = entry.up * nuisance.arguments[0]
            if abs(expected - rate) > max(0.05 * max(rate, entry.up), 1e-3):
                raise InputError(
                    f"its rate is {rate:g}, and the gmN of line {nuisance.line} gives {expected:g}"
                )
            self.scale = entry.up * _sideband_events(nuisance) / total

    def _morph(self, is_logarithmic: bool) -> Morph:
        if is_logarithmic:
            return Morph(is_logarithmic=True, keeps_total=True)
        if self._mode:
            return Morph(floor=FLOOR)
        return Morph(floor=FLOOR * self.scale * self._total, keeps_total=True)

    def _shift(self, effect: Effect, region: float, morph: Morph) -> Shift:
        """A shape nuisance as a shift. It also adds the nuisance's effect on the total to the scalings.

        Combine's curve is straight beyond ± `region`, the least of the column's entries. That is the usual
        curve of the parameter × entry / region, between templates that are moved `region` of the way.
        """
        index, strength = self._declarations.index(effect.nuisance.name), effect.entry.up
        self._declarations.count(effect.nuisance.kind, len(self._histogram.contents))
        with errors_in(f"nuisance {effect.nuisance.name!r} of line {effect.nuisance.line}"):
            sides = [self._varied(effect.template + side) for side in ("Up", "Down")]
            if self._mode != 2:
                ratios = [float(side.sum()) / self._total for side in sides]
                self._add_normalisation(index, ratios, strength)
                sides = [side / ratio for side, ratio in zip(sides, ratios, strict=True)]
        nominal = self._histogram.contents
        if morph.is_logarithmic:
            up, down = (
                np.maximum(side, 0) ** region * np.maximum(nominal, 0) ** (1 - region) for side in sides
            )
        else:
            up, down = (region * side + (1 - region) * nominal for side in sides)
        through = None if strength == region else Formula.parameter(index) * (strength / region)
        return Shift(
            index,
            (self.scale * up).tolist(),
            (self.scale * down).tolist(),
            Interpolation.SMOOTH_LINEAR,
            through,
        )

    def _varied(self, variation: str) -> Floats:
        contents = self._templates.read(self._column, variation).require_shape(self._histogram.shape).contents
        if not contents.sum() > 1 / LARGEST:
            raise InputError(f"the histogram of {variation} sums to {contents.sum():g}; it must be positive")
        return contents

    def _add_normalisation(self, index: int, ratios: list[float], strength: float) -> None:
        if max(abs(ratio - 1) for ratio in ratios) < _NO_CHANGE:
            return
        with np.errstate(over="ignore"):
            up, down = (round(factor, 6) for factor in np.power(ratios, strength).tolist())  # as Combine does
        if not 0 < min(up, down) <= max(up, down) < LARGEST:
            raise InputError(
                f"it would scale the total by {up:g} and {down:g}; check its histograms and its entry"
            )
        self._scalings.append(Scaling(index, up, down, Interpolation.SMOOTH_LOGARITHM))
