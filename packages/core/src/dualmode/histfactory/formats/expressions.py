"""Parses the formulas that ROOT's formats hold as text. Nothing in them is ever run as code."""

import math
import operator
import re
from collections.abc import Callable, Mapping

from dualmode.errors import InputError, errors_in, unknown_name
from dualmode.histfactory.formats import ceilings
from dualmode.histfactory.model.formulas import Formula, Operation, choose, is_nonzero

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_NAME = r"@[0-9]+|[A-Za-z_]\w*(?:::\w+)?"
_TOKEN = re.compile(rf"{_NUMBER}|{_NAME}|&&|\|\||\*\*|[<>=!]=|\S")


def _exceeds(a: Formula, b: Formula) -> Formula:
    return (a - b).then(Operation.IS_POSITIVE)


_BINARY: tuple[Mapping[str, Callable[[Formula, Formula], Formula]], ...] = (
    {"||": lambda a, b: is_nonzero(is_nonzero(a) + is_nonzero(b))},
    {"&&": lambda a, b: is_nonzero(a) * is_nonzero(b)},
    {"==": lambda a, b: 1 - is_nonzero(a - b), "!=": lambda a, b: is_nonzero(a - b)},
    {
        ">": _exceeds,
        "<": lambda a, b: _exceeds(b, a),
        ">=": lambda a, b: 1 - _exceeds(b, a),
        "<=": lambda a, b: 1 - _exceeds(a, b),
    },
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": operator.truediv},
)
"""From the loosest to the tightest."""

_OF_ONE: Mapping[str, Callable[[Formula], Formula]] = {
    "exp": lambda x: x.then(Operation.EXP),
    "log": lambda x: x.then(Operation.LOG),
    "log10": lambda x: x.then(Operation.LOG) / math.log(10),
    "sqrt": lambda x: x**0.5,
    "abs": lambda x: x.then(Operation.ABSOLUTE),
    "fabs": lambda x: x.then(Operation.ABSOLUTE),
    "sin": lambda x: x.then(Operation.SINE),
    "cos": lambda x: x.then(Operation.COSINE),
    "tan": lambda x: x.then(Operation.SINE) / x.then(Operation.COSINE),
    "asin": lambda x: x.then(Operation.ARCSINE),
    "acos": lambda x: math.pi / 2 - x.then(Operation.ARCSINE),
    "atan": lambda x: x.then(Operation.ARCTANGENT),
}
_OF_TWO: Mapping[str, Callable[[Formula, Formula], Formula]] = {
    "pow": operator.pow,
    "power": operator.pow,
    "min": lambda a, b: choose(_exceeds(a, b), b, a),
    "max": lambda a, b: choose(_exceeds(b, a), b, a),
}
_CONSTANTS = {"PI": math.pi, "EULER": math.e}


def parse(text: str, meaning_of: Callable[[str], Formula]) -> Formula:
    """Turns text into a formula. `meaning_of` gives what a name, or a place such as `@0`, stands for.

    >>> import numpy as np
    >>> float(parse("x > 1 ? -x^2 : sqrt(x)", lambda name: Formula.parameter(0)).at(np.array([3.0])))
    -9.0
    """
    with errors_in(f"the formula {text[:60]!r}"):
        parser = _Parser(text, meaning_of)
        formula = parser.choice()
        parser.expect("")
        return formula


class Functions:
    """Named formulas, which may use each other. Each is parsed when it is first needed."""

    def __init__(self) -> None:
        self.makers: dict[str, Callable[[], Formula]] = {}
        self._made: dict[str, Formula] = {}
        self._under_way: list[str] = []

    def __contains__(self, name: str) -> bool:
        return name in self.makers

    def __getitem__(self, name: str) -> Formula:
        if name not in self._made:
            if name in self._under_way:
                raise InputError(f"{name!r} is defined by itself; break the circle")
            ceilings.require_at_most(
                len(self._under_way), ceilings.FUNCTIONS, "nested functions", "join some"
            )
            self._under_way.append(name)
            with errors_in(f"function {name!r}"):
                self._made[name] = _require_short(self.makers[name]())
            self._under_way.pop()
        return self._made[name]


def listed(name: str, arguments: list[str]) -> str:
    """The name that `@0`, `@1` and so on stand for. Any other name stands for itself."""
    if not name.startswith("@"):
        return name
    if len(name) > 6 or int(name[1:]) >= len(arguments):
        raise InputError(f"{name} has no argument; list one for it")
    return arguments[int(name[1:])]


def _require_short(formula: Formula) -> Formula:
    ceilings.require_at_most(len(formula.steps), ceilings.STEPS, "steps in it", "simplify it")
    return formula


class _Parser:
    def __init__(self, text: str, meaning_of: Callable[[str], Formula]) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(text))]  # the next one stands last
        ceilings.require_at_most(len(self._tokens), 2 * ceilings.STEPS, "symbols in it", "simplify it")
        self._meaning_of, self._depth = meaning_of, 0

    def _takes(self, *symbols: str) -> bool:
        is_next = self._tokens[-1] in symbols
        if is_next:
            self._tokens.pop()
        return is_next

    def expect(self, symbol: str) -> None:
        if not self._takes(symbol):
            found = repr(self._tokens[-1]) if self._tokens[-1] else "its end"
            raise InputError(f"it has {found} where {repr(symbol) if symbol else 'its end'} should be")

    def _nested(self, parse_part: Callable[[], Formula]) -> Formula:
        self._depth += 1
        ceilings.require_at_most(self._depth, ceilings.BRACKETS, "levels in it", "simplify it")
        formula = parse_part()
        self._depth -= 1
        return formula

    def choice(self) -> Formula:
        condition = self._binary(0)
        if not self._takes("?"):
            return condition
        if_true = self._nested(self.choice)
        self.expect(":")
        return choose(condition, if_true, self._nested(self.choice))

    def _binary(self, level: int) -> Formula:
        if level == len(_BINARY):
            return self._signed()
        if "/" in _BINARY[level]:
            self._refuse_whole_division()
        formula = self._binary(level + 1)
        while operate := _BINARY[level].get(self._tokens[-1]):
            self._tokens.pop()
            formula = _require_short(operate(formula, self._binary(level + 1)))
        return formula

    def _refuse_whole_division(self) -> None:
        """ROOT hands its formulas to a C++ compiler, to which 1/2 is 0."""
        ahead = " ".join(self._tokens[:-6:-1])
        if found := re.match(r"(?:[-+] )?([0-9]{1,9}) / ([0-9]{1,9}) (?!\^|\*\*)", ahead):
            above, below = map(int, found.groups())
            if below and above % below:
                raise InputError(
                    f"{above}/{below} may mean {above // below} or {above / below:g}; write {above}./{below}"
                )

    def _signed(self) -> Formula:
        if self._takes("-"):
            return -self._nested(self._signed)
        if self._takes("+"):
            return self._nested(self._signed)
        if self._takes("!"):
            return 1 - is_nonzero(self._nested(self._signed))
        base = self._operand()
        return base ** self._nested(self._signed) if self._takes("^", "**") else base

    def _operand(self) -> Formula:
        if self._takes("("):
            formula = self._nested(self.choice)
            self.expect(")")
            return formula
        token = self._tokens[-1]
        if re.fullmatch(_NUMBER, token):
            return Formula.of(float(self._tokens.pop()))
        if not re.fullmatch(_NAME, token):
            raise InputError(f"it has {repr(token) if token else 'its end'} where a number or name should be")
        self._tokens.pop()
        if self._takes("("):
            return self._call(token)
        return Formula.of(_CONSTANTS[token]) if token in _CONSTANTS else self._meaning_of(token)

    def _call(self, name: str) -> Formula:
        """Also as TMath and std spell them."""
        function = name.removeprefix("TMath::").removeprefix("std::").lower()
        if function == "pi":
            formula = Formula.of(math.pi)
        elif function in _OF_ONE:
            formula = _OF_ONE[function](self._nested(self.choice))
        elif function in _OF_TWO:
            first = self._nested(self.choice)
            self.expect(",")
            formula = _OF_TWO[function](first, self._nested(self.choice))
        else:
            raise unknown_name("function", name, [*_OF_ONE, *_OF_TWO])
        self.expect(")")
        return formula
