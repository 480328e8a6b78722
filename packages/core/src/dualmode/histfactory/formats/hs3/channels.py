"""One `histfactory_dist` as a `Channel`."""

import math
import re
import warnings

import numpy as np
from msgspec import UNSET

from dualmode.arrays import Floats, Indices
from dualmode.errors import InputError, errors_in, unknown_name
from dualmode.histfactory.formats.declarations import (
    ALPHA_RANGE,
    FREE_BIN_RANGE,
    Declared,
    Term,
    as_numbers,
    bin_factor,
    bin_suffixes,
    relative_errors,
)
from dualmode.histfactory.formats.hs3 import schema
from dualmode.histfactory.formats.hs3.interpolations import SCALINGS, SHIFTS, SMOOTH_LINEAR_FACTOR, code_of
from dualmode.histfactory.formats.hs3.parameters import Hs3Parameters
from dualmode.histfactory.model.binned import BENDS, Channel, Interpolation, Morph, Sample, Scaling, Shift
from dualmode.histfactory.model.formulas import Formula

_TYPES = ("normfactor", "normsys", "histosys", "staterror", "shapesys", "shapefactor", "custom")
_NORMAL = ("Gauss", "Gaussian")
_NORMALISATION = -3.0, 5.0


class ChannelReader:
    """Reads one distribution. `version` is the standard's, as (major, minor)."""

    def __init__(self, node: schema.HistFactory, parameters: Hs3Parameters, version: tuple[int, ...]) -> None:
        self._node, self._parameters, self._version = node, parameters, version
        self._name = node.name.removeprefix("model_")
        if not node.samples or not node.samples[0].data.contents:
            raise InputError("it has no sample with any bin; add one")
        self._n_bins = len(node.samples[0].data.contents)
        edges = [axis.bin_edges() for axis in node.axes]
        stated = tuple(each for each in edges if each is not None)
        self._edges = stated if len(stated) == len(edges) else ()
        self._shape = tuple(len(each) - 1 for each in self._edges) or (self._n_bins,)
        if math.prod(self._shape) != self._n_bins:
            raise InputError(
                f"its axes have {math.prod(self._shape)} bins, and its first sample has {self._n_bins}"
            )
        self._stat_widths = self._pooled_widths()

    def channel(self) -> Channel:
        samples = []
        for sample in self._node.samples:
            with errors_in(f"sample {sample.name!r}"):
                samples.append(self._sample(sample))
        return Channel(self._name, self._n_bins, samples, edges=self._edges)

    def _per_bin(self, values: list[float] | None, what: str) -> Floats:
        self._parameters.declarations.count(None, self._n_bins)
        if values is None or len(values) != self._n_bins:
            raise InputError(f"it has {len(values or ())} {what}, and the channel has {self._n_bins} bins")
        return as_numbers(values)

    def _pooled_widths(self) -> Floats:
        """Each bin's relative statistical error. A channel has one staterror, by whatever name."""
        yields: list[Floats] = [np.zeros(self._n_bins)]
        errors = yields.copy()
        for sample in self._node.samples:
            if any(modifier.type == "staterror" for modifier in sample.modifiers):
                with errors_in(f"sample {sample.name!r}"):
                    yields.append(self._per_bin(sample.data.contents, "contents"))
                    if sample.data.errors is None and self._version < (0, 3):  # Poisson errors are implied
                        errors.append(np.abs(yields[-1]) ** 0.5)
                    else:
                        errors.append(self._per_bin(sample.data.errors, "errors"))
        return relative_errors(yields, errors)

    def _sample(self, node: schema.Sample) -> Sample:
        factors: list[int | Indices] = []
        shifts, formulas, normsys = [], [], []
        for modifier in node.modifiers:
            self._parameters.declarations.count(modifier.type)
            with errors_in(f"{modifier.type} {modifier.name!r}"):
                name = modifier.parameter or modifier.name
                if modifier.type not in _TYPES:
                    raise unknown_name("supported type of modifier", modifier.type, _TYPES)
                if modifier.type == "custom" or (
                    modifier.type == "normfactor" and name in self._parameters.functions
                ):
                    if name not in self._parameters.functions:
                        raise unknown_name("function", name, self._parameters.functions.makers)
                    formulas.append(self._parameters.functions[name])
                elif modifier.type == "normfactor":
                    term = self._named_term(modifier, name)
                    factors.append(
                        self._parameters.declare(Declared(name, "normfactor", 1.0, _NORMALISATION, term))
                    )
                elif modifier.type == "histosys":
                    shifts.append(self._shift(modifier))
                elif modifier.type == "normsys":
                    normsys.append(self._scaling(modifier))
                else:
                    factors.append(self._bin_factors(modifier))
        scalings = [
            scaling._replace(interpolation=SCALINGS[code]) for code, scaling in normsys if code in SCALINGS
        ]
        formulas += _linear_factors(normsys)
        nominal = self._per_bin(node.data.contents, "contents").tolist()
        morph = Morph(floor=0.0) if shifts else None
        return Sample(node.name, nominal, shifts, scalings, factors, formulas, morph)

    def _code(self, modifier: schema.Modifier) -> int:
        given = self._node.default_interpolation if modifier.interpolation is None else modifier.interpolation
        if given is None and self._version >= (0, 3):
            raise InputError(
                "from HS3 0.3 on it needs an interpolation, or the channel a default_interpolation"
            )
        return code_of(given, modifier.type)

    def _shift(self, modifier: schema.Modifier) -> Shift:
        hi, lo = modifier.data.hi, modifier.data.lo
        if not isinstance(hi, schema.Contents) or not isinstance(lo, schema.Contents):
            raise InputError("its data need hi and lo, each with its contents")
        up, down = (self._per_bin(side.contents, "contents").tolist() for side in (hi, lo))
        return Shift(self._alpha(modifier), up, down, SHIFTS[self._code(modifier)])

    def _scaling(self, modifier: schema.Modifier) -> tuple[int, Scaling]:
        """With its code. For an exponential, ROOT lifts a factor of 0 or less."""
        code = self._code(modifier)
        hi, lo = modifier.data.hi, modifier.data.lo
        if not isinstance(hi, float) or not isinstance(lo, float):
            raise InputError("its data need the numbers hi and lo")
        least = math.ulp(1.0) if code in SCALINGS else -math.inf
        up, down = np.maximum(as_numbers([hi, lo]), least).tolist()
        return code, Scaling(self._alpha(modifier), up, down, SHIFTS.get(code, Interpolation.SMOOTH_LINEAR))

    def _named_term(self, modifier: schema.Modifier, parameter: str) -> Term | None:
        name = modifier.constraint_name or modifier.constraint or modifier.constraint_type
        return self._parameters.term(name, parameter) if name else None

    def _alpha(self, modifier: schema.Modifier) -> int:
        name = modifier.parameter or f"alpha_{modifier.name}"
        stated = modifier.constraint_name or modifier.constraint_type or modifier.constraint
        is_implied = stated is UNSET and self._version < (0, 3)
        if is_implied and self._version == (0, 2):
            warnings.warn(
                f"{name!r} names no constraint, on which ROOT's versions differ; it gets a unit Gaussian",
                stacklevel=1,
            )
        term = (
            self._parameters.unit_normal(name)
            if is_implied or stated in _NORMAL
            else self._named_term(modifier, name)
        )
        return self._parameters.declare(Declared(name, modifier.type, 0.0, ALPHA_RANGE, term))

    def _bin_factors(self, modifier: schema.Modifier) -> Indices:
        is_stat = modifier.type == "staterror"
        family = f"gamma_stat_{self._name}" if is_stat else f"gamma_{modifier.name}"
        names = modifier.parameters or [family + suffix for suffix in bin_suffixes(self._shape)]
        constraints = modifier.constraints or [None] * self._n_bins
        for listed, what in ((names, "parameters"), (constraints, "constraints")):
            if len(listed) != self._n_bins:
                raise InputError(f"it has {len(listed)} {what}, and the channel has {self._n_bins} bins")
        order = self._order_of(names)
        widths = self._stat_widths if is_stat else np.zeros(self._n_bins)
        if modifier.data.vals is not None:
            if is_stat:
                raise InputError("a staterror takes the errors of its samples, and no vals; move them there")
            widths = self._per_bin(modifier.data.vals, "vals")[order]
        kind = self._constraint_type(modifier)

        indices = []
        for place, width in zip(order, widths.tolist(), strict=True):
            name, constraint = names[place], constraints[place]
            own = bin_factor(name, modifier.type, family, width, is_poisson=kind == "Poisson")
            if constraint:
                own.term, own.fixed = self._parameters.term(constraint, name), False
            elif kind is None or not (is_stat or width > 0):  # ROOT writes a free factor with a width of 0
                own = Declared(name, modifier.type, 1.0, FREE_BIN_RANGE, family=family)
            own.fixed |= kind == "Const"
            indices.append(self._parameters.declare(own))
        return np.array(indices)

    def _constraint_type(self, modifier: schema.Modifier) -> str | None:
        """None if only the bins that name a constraint have one."""
        stated = modifier.constraint_type or modifier.constraint_name or modifier.constraint
        if stated is UNSET and modifier.constraints is None and self._version < (0, 3):
            return "Poisson" if modifier.type == "staterror" else "Gauss"
        if stated and stated not in (*_NORMAL, "Poisson", "Const"):
            raise unknown_name("type of constraint", stated, ["Gauss", "Poisson", "Const"])
        return stated or None

    def _order_of(self, names: list[str]) -> list[int]:
        """For each bin, its parameter's place. With several axes ROOT lists them first axis fastest."""
        places = {"".join(re.findall(r"_bin(?:_[0-9]+)+$", name)): place for place, name in enumerate(names)}
        suffixes = bin_suffixes(self._shape)
        if len(self._shape) > 1 and places.keys() == set(suffixes):
            return [places[suffix] for suffix in suffixes]
        return list(range(len(names)))


def _linear_factors(normsys: list[tuple[int, Scaling]]) -> list[Formula]:
    """Those that aren't exponential. ROOT adds up the changes of all but code 6, in the order of the file."""

    def change(scaling: Scaling) -> Formula:
        odd, even = (scaling.up - scaling.down) / 2, (scaling.up + scaling.down) / 2 - 1
        return odd * scaling.argument + even * scaling.argument.then(BENDS[scaling.interpolation])

    added = [change(scaling) for code, scaling in normsys if code in SHIFTS]
    if added and len(added) < len(normsys):
        raise InputError(
            "its normsys both add and multiply, so their order would matter; interpolate them alike"
        )
    if added:
        return [sum(added, Formula.of(1))]
    return [1 + change(scaling) for code, scaling in normsys if code == SMOOTH_LINEAR_FACTOR]
