"""The parameters that act on whole samples, as a measurement and the functions define them."""

import functools
import math
import re
import warnings
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from dualmode.errors import InputError, unknown_name
from dualmode.histfactory.formats.declarations import (
    ALPHA_RANGE,
    UNBOUNDED,
    Declarations,
    Declared,
    Term,
    as_number,
)
from dualmode.histfactory.formats.expressions import Functions, listed, parse
from dualmode.histfactory.formats.root_xml.elements import inside, is_true, names_in, number_of, text_of
from dualmode.histfactory.model.binned import Interpolation, Scaling
from dualmode.histfactory.model.formulas import Formula

_TYPES = ("Gaussian", "Gamma", "LogNormal", "Uniform", "NoConstraint")
_DEFAULT_TERM = ("Gaussian", 0.0)
_UNIFORM_WIDTH = 100.0


class Measurement:
    def __init__(self, element: Element, functions: Sequence[Element], declarations: Declarations) -> None:
        self._element, self._declarations = element, declarations
        self.functions = Functions()
        self._terms: dict[str, tuple[str, float]] = {}
        """By the name of a systematic, the type of its constraint and its relative uncertainty."""
        self._used: set[str] = set()
        with inside(element):
            value, error = number_of(element, "Lumi"), number_of(element, "LumiRelErr")
            term = Term.normal(value, value * error) if error else None
            self.lumi = declarations.declare(
                Declared("Lumi", "Lumi", value, (0.0, 10 * value), term, fixed=not error)
            )
            for each in element.iterfind("ConstraintTerm"):
                self._read_term(each)
        for function in functions:
            with inside(function):
                self._read_function(function)
        self.poi = next((name for each in element.iterfind("POI") for name in names_in(each)), None)

    def _read_term(self, element: Element) -> None:
        with inside(element):
            kind, width = text_of(element, "Type"), number_of(element, "RelativeUncertainty", 0.0)
            if kind not in _TYPES:
                raise unknown_name("type", kind, _TYPES)
            if kind in ("Gamma", "LogNormal") and not width > 1e-50:
                raise InputError(f"a {kind} term needs a positive RelativeUncertainty")
            if kind == "Uniform" and not width:
                warnings.warn(
                    "as in ROOT, a Uniform ConstraintTerm needs a RelativeUncertainty to count", stacklevel=1
                )
                return
        self._terms |= dict.fromkeys(names_in(element), (kind, width))

    def _read_function(self, element: Element) -> None:
        """Its dependents are written as RooFit's factory takes them: x, x[1], x[0,3] or x[1,0,3]."""
        arguments = []
        for dependent in re.split(r",(?![^\[]*\])", "".join(text_of(element, "Dependents").split())):
            name, _, inner = dependent.removesuffix("]").partition("[")
            arguments.append(name)
            match [as_number(text, f"a number of {name!r}") for text in inner.split(",") if inner]:
                case [value]:
                    self._declarations.declare(Declared(name, "NormFactor", value, UNBOUNDED, fixed=True))
                case [lower, upper]:
                    self._declarations.declare(
                        Declared(name, "NormFactor", (lower + upper) / 2, (lower, upper))
                    )
                case [value, lower, upper]:
                    self._declarations.declare(Declared(name, "NormFactor", value, (lower, upper)))
                case [_, *_]:
                    raise InputError(f"{dependent!r} has too many numbers; write {name}[VALUE,LOW,HIGH]")
        make = functools.partial(
            parse, text_of(element, "Expression"), functools.partial(self._meaning, arguments)
        )
        self.functions.makers.setdefault(text_of(element, "Name"), make)

    def _meaning(self, arguments: list[str], written: str) -> Formula:
        name = listed(written, arguments)
        if name in self.functions:
            return self.functions[name]
        return Formula.parameter(self._declarations.index(name))

    def norm_factor(self, element: Element) -> int:
        bounds = number_of(element, "Low"), number_of(element, "High")
        name, value = text_of(element, "Name"), number_of(element, "Val")
        return self._declarations.declare(
            Declared(name, "NormFactor", value, bounds, fixed=is_true(element, "Const"))
        )

    def alpha(self, name: str, kind: str) -> int:
        constraint, _ = self._terms.get(name, _DEFAULT_TERM)
        is_uniform = constraint == "Uniform"
        if is_uniform:  # the only type that acts on a HistoSys too
            self._used.add(name)
        term = Term.normal(0.0, _UNIFORM_WIDTH if is_uniform else 1.0)
        return self._declarations.declare(Declared(f"alpha_{name}", kind, 0.0, ALPHA_RANGE, term))

    def scalings(self, element: Element) -> list[Scaling]:
        """Of an OverallSys: one, or none if the measurement drops it. ROOT lifts a factor of 0 or less."""
        name = text_of(element, "Name")
        up, down = (max(number_of(element, side), math.ulp(1.0)) for side in ("High", "Low"))
        kind, width = self._terms.get(name, _DEFAULT_TERM)
        self._used.add(name)
        if kind == "NoConstraint":
            return []
        through: Formula | None
        if kind == "Gamma":
            beta = Declared(
                f"beta_{name}", element.tag, 1.0, (0.0, 10.0), Term.relative(width, is_poisson=True)
            )
            index = self._declarations.declare(beta)
            through = (Formula.parameter(index) - 1) / width
        elif kind == "LogNormal":
            index = self.alpha(name, element.tag)
            through = (Formula.of(1 + width) ** Formula.parameter(index) - 1) / width
        else:
            index = self.alpha(name, element.tag)
            through = None
        return [Scaling(index, up, down, Interpolation.SMOOTH_EXPONENTIAL, through)]

    def apply_settings(self) -> None:
        """Applies each ParamSetting, once all parameters are declared.

        As in ROOT, a name that is none of them only gets a warning.
        """
        for name, (kind, _) in self._terms.items():
            if name not in self._used and kind != "Gaussian":
                warnings.warn(
                    f"the {kind} ConstraintTerm has no effect, as no OverallSys is {name!r}", stacklevel=1
                )
        unknown = []
        with inside(self._element):
            for setting in self._element.iterfind("ParamSetting"):
                for name in names_in(setting):
                    if name not in self._declarations.indices:
                        unknown.append(name)
                        continue
                    parameter = self._declarations.parameters[self._declarations.index(name)]
                    with inside(setting):
                        parameter.fixed |= is_true(setting, "Const")
                        parameter.init = number_of(setting, "Val", parameter.init)
        for name in unknown:
            cause = unknown_name("parameter", name, self._declarations.indices)
            warnings.warn(f"a setting of the measurement has no effect, as {cause}", stacklevel=1)
        if {"BinLow", "BinHigh"} & self._element.attrib.keys():
            warnings.warn(
                "the measurement's BinLow and BinHigh have no effect: every bin is used", stacklevel=1
            )
