"""A card's parameters, with the names, starts, ranges and constraints that Combine gives them."""

import functools
import math
import warnings
from fnmatch import fnmatchcase

from dualmode.errors import InputError, errors_in, unknown_name
from dualmode.histfactory.formats.datacard.card import Card, Column, Nuisance, Statement
from dualmode.histfactory.formats.declarations import UNBOUNDED, Declarations, Declared, Term, as_number
from dualmode.histfactory.formats.expressions import Functions, listed, parse
from dualmode.histfactory.model.formulas import Formula, Operation, choose

_RANGES = {"lnN": 7.0, "lnU": 1.0, "shape": 4.0, "shapeN": 7.0, "shape?": 7.0, "shapeU": 1.0, "trG": 7.0}
_STRENGTHS = 0.0, 20.0


class CardParameters:
    """Declares a card's parameters, but for those of autoMCStats, and says which multiply a column."""

    def __init__(self, card: Card, declarations: Declarations, mass: float | None, each_signal: bool) -> None:
        self._card, self._declarations, self._mass = card, declarations, mass
        self._functions = Functions()
        self._used: set[str] = set()
        self._multiplying: dict[Column, list[str]] = {column: [] for column in card.rates}
        self.strengths = {
            column.process: f"r_{column.process}" if each_signal else "r"
            for column in card.rates
            if column.process in card.signals
        }
        for column in card.rates:
            if name := self.strengths.get(column.process):
                declarations.declare(Declared(name, "signal strength", 1.0, _STRENGTHS))
                self._multiplying[column].append(name)
        for nuisance in card.nuisances:
            if nuisance.entries:
                with errors_in(f"line {nuisance.line}"):
                    self._declare_constrained(_declared(nuisance))
        readers = {
            "param": self._read_param,
            "extArg": self._read_ext_arg,
            "rateParam": self._read_rate_param,
        }
        for kind, read in readers.items():
            for statement in card.statements[kind]:
                with errors_in(f"line {statement.line}"):
                    read(statement)
        for name in card.frozen & declarations.indices.keys():
            declarations.parameters[declarations.index(name)].fixed = True

    def multiplying(self, column: Column) -> list[Formula]:
        """Its signal strength and its rateParams."""
        return list(map(self._meaning_of, self._multiplying[column]))

    @property
    def formula_names(self) -> tuple[str, ...]:
        return tuple(self._functions.makers)

    def warn_of_idle_ones(self) -> None:
        """Warns of each param or extArg that nothing uses. Every column must have been asked for."""
        used = self._used | {each.name for each in self._card.nuisances}
        for line, name, _ in (*self._card.statements["param"], *self._card.statements["extArg"]):
            if name not in used:
                warnings.warn(
                    f"line {line}: no rateParam is or uses {name!r}, so it has no effect", stacklevel=1
                )

    def _meaning_of(self, name: str) -> Formula:
        self._used.add(name)
        if name in self._functions:
            return self._functions[name]
        if name == "MH" and name not in self._declarations.indices:
            if self._mass is None:
                raise InputError("MH needs a mass; give one with --mass (mass= in Python)")
            return Formula.of(self._mass)
        return Formula.parameter(self._declarations.index(name))

    def _declare_constrained(self, parameter: Declared) -> int:
        """Several lines may share a parameter, if they agree on its constraint."""
        index = self._declarations.declare(parameter)
        first = self._declarations.parameters[index]
        if first.term != parameter.term or first.kind == "signal strength":
            raise InputError(f"{parameter.name!r} is a {first.kind} with another constraint too; rename one")
        return index

    def _read_param(self, statement: Statement) -> None:
        """Declares a param. A two-sided one is a function of a unit normal one, with the same likelihood."""
        if len(statement.words) < 2:
            raise InputError("it must read: NAME param MEAN WIDTH [LOW,HIGH]")
        name = statement.name
        mean_text, widths, *rest = statement.words
        mean = as_number(mean_text, "the mean")
        sides = [abs(as_number(side, "the width")) for side in widths.split("/", 1)]
        below, above = (Term.normal(mean, side).width for side in (sides[0], sides[-1]))
        lower, upper = _range(rest) or (mean - 4 * below, mean + 4 * above)
        self._declarations.count("param")
        if below == above:
            self._declare_constrained(Declared(name, "param", mean, (lower, upper), Term.normal(mean, above)))
            return
        if name in self._declarations.indices:
            raise InputError(f"{name!r} has another constraint too; rename one")
        bounds = (lower - mean) / below, (upper - mean) / above
        is_frozen = name in self._card.frozen
        index = self._declare_constrained(
            Declared(f"{name}_pull", "param", 0.0, bounds, Term.normal(), is_frozen)
        )
        pull = Formula.parameter(index)
        self._functions.makers[name] = lambda: (
            mean + pull * choose(pull.then(Operation.IS_POSITIVE), above, below)
        )

    def _read_ext_arg(self, statement: Statement) -> None:
        if not statement.words:
            raise InputError("it must read: NAME extArg VALUE [LOW,HIGH]")
        self._declarations.count("extArg")
        self._declare_free(statement.name, "extArg", statement.words)

    def _declare_free(self, name: str, kind: str, words: list[str]) -> None:
        value, *rest = words
        if ":" in value:
            raise InputError(f"{value!r} is in a RooWorkspace, which dualmode doesn't read; give a number")
        is_fixed = rest == ["[const]"]
        bounds = UNBOUNDED if is_fixed else _range(rest) or UNBOUNDED
        parameter = Declared(name, kind, as_number(value, f"the value of {name!r}"), bounds, fixed=is_fixed)
        if name in self._functions:
            return
        first = self._declarations.parameters[self._declarations.declare(parameter)]
        if first is parameter and not bounds[0] <= parameter.init <= bounds[1]:
            raise InputError(f"{name!r} starts at {value}, outside its range; change one or the other")
        if first.kind not in (kind, "param", "extArg"):
            warnings.warn(
                f"{name!r} is a {first.kind} too, and keeps the start and the range of that", stacklevel=1
            )

    def _read_rate_param(self, statement: Statement) -> None:
        if len(statement.words) < 3:
            raise InputError("it must read: NAME rateParam CHANNEL PROCESS VALUE [LOW,HIGH], or a formula")
        name = statement.name
        channel, process, value, *rest = statement.words
        columns = [
            column
            for column in self._card.rates
            if fnmatchcase(column.channel, channel) and fnmatchcase(column.process, process)
        ]
        if not columns:
            raise InputError(
                f"no column is {process!r} in {channel!r}; correct the names, or remove the line"
            )
        for column in columns:
            self._declarations.count("rateParam")
            if name not in self._multiplying[column]:
                self._multiplying[column].append(name)
        if not rest or rest[0].startswith("["):
            self._declare_free(name, "rateParam", [value, *rest])
        elif name in self._declarations.indices:
            raise InputError(f"{name!r} is a parameter already, so it can't be a formula; rename one")
        else:
            *formula, arguments = value, *rest
            make = functools.partial(self._formula, statement.line, " ".join(formula), arguments.split(","))
            self._functions.makers.setdefault(name, make)

    def _formula(self, line: int, text: str, arguments: list[str]) -> Formula:
        with errors_in(f"line {line}"):
            with errors_in(f"an argument of the formula {text[:60]!r}"):
                for name in arguments:  # even if it is not used: a range without brackets looks like these
                    self._meaning_of(name)
            return parse(text, lambda name: self._meaning_of(listed(name, arguments)))

    def groups(self) -> dict[str, tuple[str, ...]]:
        """Each group's parameters, without the members that have no effect, and so no parameter."""
        indices = self._declarations.indices
        groups: dict[str, tuple[str, ...]] = {}
        known = {*indices, *self._functions.makers, *(each.name for each in self._card.nuisances)}
        for line, name, words in self._card.statements["group"]:
            with errors_in(f"line {line}"):
                sign = "+=" if name in groups else "="
                if words[:1] != [sign]:
                    raise InputError(f"it must read: {name} group {sign} MEMBERS")
                if unknown := [word for word in words[1:] if word not in known]:
                    raise unknown_name("nuisance", unknown[0], known)
            members = (
                word if word in indices else f"{word}_pull" for word in self._card.with_new_names(words[1:])
            )
            groups[name] = (*groups.get(name, ()), *(member for member in members if member in indices))
        return groups


def _range(words: list[str]) -> tuple[float, float] | None:
    if not words:
        return None
    text = "".join(words)
    if not (text.startswith("[") and text.endswith("]") and text.count(",") == 1):
        raise InputError(f"{' '.join(words)!r} is no range; write it as [0,10], and start a comment with #")
    lower, upper = (as_number(end, "an end of the range") for end in text[1:-1].split(","))
    return lower, upper


def _declared(nuisance: Nuisance) -> Declared:
    name, kind = nuisance.name, nuisance.kind
    sizes = [entry.up for entry in nuisance.entries.values()]
    if kind == "gmN":
        [count] = nuisance.arguments
        term = Term.poisson(count, 1.0)
        least = _improbable(count, 0.8) if count else 0.0
        return Declared(name, kind, count + 1, (least, _improbable(count, 1.2)), term)
    if kind == "gmM":
        width = sizes[0]
        if len(set(sizes)) > 1 or width > 1:
            raise InputError("a gmM needs one relative error for all its columns, of at most 1")
        term = Term.poisson(width**-2 - 1, width**-2)._replace(width=width)
        return Declared(name, kind, 1.0, (max(0.01, 1 - 5 * width), 1 + 5 * width), term)
    if kind == "unif":
        lower, upper = nuisance.arguments
        return Declared(name, kind, (lower + upper) / 2, (lower, upper))
    lower, upper = -_RANGES[kind], _RANGES[kind]
    if kind == "trG":  # no factor may be negative
        lower = max([lower, *(-1 / size for size in sizes if size > 0)])
        upper = min([upper, *(-1 / size for size in sizes if size < 0)])
    return Declared(name, kind, 0.0, (lower, upper), None if kind.endswith("U") else Term.normal())


def _improbable(count: float, ratio: float) -> float:
    """The first mean, in steps of this ratio, at which the count has a chance below 1e-12."""
    mean = count + 1
    while mean > 1e-300 and count * math.log(mean) - mean - math.lgamma(count + 1) > math.log(1e-12):
        mean *= ratio
    return mean
