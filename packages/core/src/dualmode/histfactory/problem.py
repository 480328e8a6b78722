"""A workspace as a `Problem`: its likelihood within the bounds."""

import json
from dataclasses import replace
from typing import Protocol

import numpy as np

from dualmode.arrays import Floats, Indices, Mask
from dualmode.density.densities import Density
from dualmode.density.kernels import KernelFormula
from dualmode.density.problem import Observations, Problem
from dualmode.histfactory.kernel.kernels import density_kernel, relaxed_kernel
from dualmode.histfactory.kernel.table import Sizes
from dualmode.histfactory.model.binned import BinnedModel
from dualmode.histfactory.model.poisson import log_poisson
from dualmode.histfactory.model.structure import blocks, free_scales, lopsided
from dualmode.histfactory.model.walls import Walls
from dualmode.histfactory.replacement import replacement_attributes
from dualmode.tables import some_of

_SOFTEST_WALL = 10  # it falls off over 0.1 events, and each next one 4 times as fast
_STEEPEST = 10  # how many such steps there can be
_FEW_EVENTS = 15  # a bin with more has no chance of a rate near 0
_NEARLY_EMPTY = 0.3  # of a bin's usual rate
_ON_WALL = 1e-6  # likewise


class Predictor(Protocol):
    """What a problem asks of a `Likelihood`."""

    @property
    def binned(self) -> BinnedModel: ...
    @property
    def sizes(self) -> Sizes: ...
    @property
    def counts(self) -> Floats: ...
    @property
    def widths(self) -> Floats: ...
    def numpy_yields(self, pars: Floats, /) -> Floats: ...
    def check_rates(self, pars: Floats, /) -> None: ...


class WorkspaceProblem(Problem):
    """What `Likelihood.as_problem` gives. Nothing here starts JAX."""

    def __init__(self, model: Predictor, density: Density, walls: Walls | None = None) -> None:
        parameters = model.binned.parameters
        super().__init__(density, parameters.init, bounds=parameters.bounds, names=parameters.names)
        self.model, self._density, self._walls = model, density, walls

    def past_walls(self, steepness: int, *, barriers: bool = False) -> "WorkspaceProblem":
        formula, counts = self._density.formula, self.model.counts
        assert isinstance(formula, KernelFormula)
        has_barriers = bool(((counts > 0) & (counts <= _FEW_EVENTS)).any())
        walls = Walls(barriers and has_barriers, _SOFTEST_WALL * 4 ** min(steepness, _STEEPEST))
        kernel = density_kernel(self.model.sizes, constrained=True, walls=walls)
        density = replace(self._density, formula=replace(formula, kernel=kernel))
        return WorkspaceProblem(self.model, density, walls)

    def log_chance(self, x: Floats) -> Floats:
        counts = np.asarray(self.model.counts, float)
        if self._walls is None or (counts.all() and not self._walls.soft_barriers):
            return super().log_chance(x)
        return np.array([self._walls.log_chance(counts, self.model.numpy_yields(rows)) for rows in x])

    def locate(self, x: Floats, marked: Mask) -> str | None:
        usual, there = (np.median(self.model.numpy_yields(rows[:1000]), axis=0) for rows in (x[0], x[marked]))
        shares = np.divide(there, usual, out=np.ones_like(usual), where=usual > 0)
        if shares.min() > _NEARLY_EMPTY:
            return None
        return f"where the rate of {self.model.binned.bin_names[shares.argmin()]} nears 0"

    def wall_at(self, x: Floats) -> str | None:
        """A fit ends a hair away from a wall. A rate is exactly 0 only through a bound, which is no news."""
        rates, usual = self.model.numpy_yields(np.array([x, self.init]))
        is_on_wall = (self.model.counts < _ON_WALL) & (rates != 0) & (rates < _ON_WALL * usual)
        names = [self.model.binned.bin_names[index] for index in np.flatnonzero(is_on_wall)]
        return f"where the rate of {some_of(names)} is 0" if names else None

    def density(self, *, in_jax: bool = False) -> Density:
        return self._density

    def relaxed_density(self) -> Density | None:
        formula = self._density.formula
        table, data, *rest = self._density.operands
        assert isinstance(formula, KernelFormula)
        if self._walls is not None:
            return None
        operands = table, data, np.zeros((2, self.model.sizes.bins + 1)), *rest
        vectors = (1, 3) if formula.has_tail else (1,)
        return Density(replace(formula, kernel=relaxed_kernel(self.model.sizes)), operands, vectors)

    @property
    def lopsided(self) -> Mask:
        return lopsided(self.model.binned)

    @property
    def scales(self) -> Mask:
        return free_scales(self.model.binned)

    @property
    def blocks(self) -> Indices:
        return blocks(self.model.binned)

    @property
    def spare_starts(self) -> Floats:
        return self.init[None]  # the walls give way, which mends any start that can be

    @property
    def fixed(self) -> Mask:
        return self.model.binned.parameters.fixed.copy()

    @property
    def poi_index(self) -> int | None:
        return self.model.binned.poi_index

    @property
    def widths(self) -> Floats:
        return self.model.widths

    @property
    def kinked(self) -> Mask:
        return self.model.binned.kinked

    @property
    def mirrored(self) -> Mask:
        return self.model.binned.one_sided

    @property
    def observations(self) -> Observations:
        counts = np.asarray(self.model.counts, float)

        def log_likelihood(pars: Floats) -> Floats:
            return log_poisson(counts, self.model.numpy_yields(pars))

        return Observations("counts", counts, "bin", list(self.model.binned.bin_names), log_likelihood)

    @property
    def attributes(self) -> dict[str, str]:
        binned = self.model.binned
        attributes = {}
        if binned.poi_index is not None:
            attributes["poi"] = self.names[binned.poi_index]
        if binned.overrides:
            attributes["priors"] = json.dumps(dict(binned.overrides))
        if binned.replaced:
            attributes |= replacement_attributes([binned])
        return attributes | {"workspace_digest": binned.digest}

    def find(self, name: str) -> list[int]:
        return self.model.binned.parameters.find(name)

    def how_to_move(self, start: Floats) -> str:
        is_own = np.array_equal(start, self.init)
        return "change its 'inits' or 'bounds' in the measurement" if is_own else super().how_to_move(start)

    def check_point(self, x: Floats, held: Mask) -> None:
        self.model.check_rates(x)
