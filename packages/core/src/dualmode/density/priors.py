"""Priors on single parameters: one formula for all of them, and a grammar for writing one as text.

Text such as `HalfNormal(2)` is matched against that grammar, and never evaluated.
"""

import functools
import inspect
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dualmode.arrays import Floats, Namespace, SameTensor, Tensor
from dualmode.contract import Kernel, Rule, Term
from dualmode.errors import InputError, errors_in, unknown_name

Coefficient: TypeAlias = Any
"""A float; or any framework's array, which describes a vector of parameters at once."""


class Distribution(NamedTuple):
    """A prior. Every family is a case of one formula on [lower, upper].

    With z = (x - loc) / scale, and up to a constant,

        log p = power log x - rate (x - loc) - log_precision (log x - log_centre)² / 2
                - squares z² / 2 - tail log(1 + z²)

    `csrc/kernels/priors/` has the same with its derivatives, for code that can't differentiate it.
    """

    start: float = 0.0
    width: float = 1.0
    """With `start`, roughly where its mass is."""
    lower: float = -math.inf
    upper: float = math.inf
    power: Coefficient = 0.0
    rate: Coefficient = 0.0
    log_centre: Coefficient = 0.0
    log_precision: Coefficient = 0.0
    loc: Coefficient = 0.0
    scale: Coefficient = 1.0
    squares: Coefficient = 0.0
    tail: Coefficient = 0.0

    def log_density(self, x: SameTensor, xp: Namespace) -> SameTensor:
        """The log density at each element of x, up to a constant, and without regard to the bounds.

        Terms that the family lacks are left out: they cost time, and a logarithm may not exist.
        """
        offset = x - self.loc
        z_squared = (offset / self.scale) ** 2
        total = -(z_squared * self.squares) / 2
        if _has(self.rate):
            total = total - offset * self.rate
        if _has(self.tail):
            total = total - xp.log1p(z_squared) * self.tail
        if _has(self.power):
            total = total + xp.log(x) * self.power
        if _has(self.log_precision):
            total = total - (xp.log(x) - self.log_centre) ** 2 * self.log_precision / 2
        return total


def _has(coefficient: Coefficient) -> bool:
    return not isinstance(coefficient, float) or coefficient != 0


def prior_term(
    priors: tuple[Distribution, ...], indices: Sequence[Tensor], x: Floats, gradient: Floats
) -> Term:
    """The native call that gives the priors' log density, `gradient` plus theirs, and their curvature.

    `indices` has the entries of x that each prior is on. Leading axes of x are a batch.
    """
    shared = (np.newaxis,) * (x.ndim - 1)
    rows = prior_rows(priors, tuple(index.shape[0] for index in indices))
    places = np.concatenate(list(map(np.asarray, indices)))
    return Term(Kernel("add_priors"), Rule.value, (0, 1, 2), (x, gradient, places[shared], rows[shared]))


@functools.lru_cache(maxsize=16)
def prior_rows(priors: tuple[Distribution, ...], repeats: tuple[int, ...]) -> Floats:
    """Each prior's coefficients as native code reads them, once for every entry that it is on."""
    rows = np.array(priors, float).reshape(-1, len(Distribution._fields))
    coefficients = rows[:, Distribution._fields.index("power") :]
    return np.repeat(coefficients, np.array(repeats, int), axis=0)


def _truncated_normal(
    mu: float, sigma: float, lower: float = -math.inf, upper: float = math.inf
) -> Distribution:
    margin = min(sigma, upper - lower) / 2
    start = min(max(mu, lower + margin), upper - margin)
    return Distribution(start, sigma, lower, upper, loc=mu, scale=sigma, squares=1.0)


def _student(nu: float, mu: float, sigma: float) -> Distribution:
    return Distribution(mu, sigma, loc=mu, scale=sigma * math.sqrt(nu), tail=(nu + 1) / 2)


def _gamma(alpha: float, beta: float) -> Distribution:
    return Distribution(alpha / beta, math.sqrt(alpha) / beta, 0.0, power=alpha - 1, rate=beta)


def _log_normal(mu: float, sigma: float) -> Distribution:
    median = math.exp(mu)
    return Distribution(
        median, median * min(sigma, 1), 0.0, power=-1.0, log_centre=mu, log_precision=sigma**-2
    )


def _log_uniform(lower: float, upper: float) -> Distribution:
    middle = math.sqrt(lower) * math.sqrt(upper)
    return Distribution(middle, middle / 4, lower, upper, power=-1.0)


FAMILIES: dict[str, Callable[..., Distribution]] = {
    "Uniform": lambda lower, upper: Distribution((lower + upper) / 2, (upper - lower) / 4, lower, upper),
    "Normal": lambda mu, sigma: _truncated_normal(mu, sigma),
    "HalfNormal": lambda sigma: _truncated_normal(0.0, sigma, 0.0),
    "TruncatedNormal": _truncated_normal,
    "LogNormal": _log_normal,
    "LogUniform": _log_uniform,
    "Exponential": lambda rate: _gamma(1.0, rate),
    "Gamma": _gamma,
    "StudentT": _student,
    "Cauchy": lambda mu, sigma: _student(1.0, mu, sigma),
    "HalfCauchy": lambda sigma: _student(1.0, 0.0, sigma)._replace(start=sigma, lower=0.0),
}

_POSITIVE = ("sigma", "rate", "alpha", "beta", "nu")
_SYNONYMS = {"loc": "mu", "scale": "sigma", "low": "lower", "high": "upper", "lam": "rate", "df": "nu"}
_CALL = re.compile(r"\s*(\w+)\s*\(([^()]*)\)\s*")


def parse_distribution(text: str) -> Distribution:
    """Reads a prior from text such as `HalfNormal(2)`: a family, with numbers by position or by name."""
    if not (match := _CALL.fullmatch(text)):
        raise InputError(f"{text!r} is no distribution; write a family and numbers, such as HalfNormal(2)")
    family, listed = match.groups()
    if family not in FAMILIES:
        raise unknown_name("distribution", family, FAMILIES)
    with errors_in(text):
        arguments = _read_arguments(family, listed.split(",") if listed.strip() else [])
        _check_arguments(family, arguments)
    return FAMILIES[family](**arguments)


def _read_arguments(family: str, written: Sequence[str]) -> dict[str, float]:
    signature = inspect.signature(FAMILIES[family])
    usage = f"write {family}({', '.join(signature.parameters)})"
    by_position: list[float] = []
    by_name: dict[str, float] = {}
    for argument in written:
        name, _, number = (part.strip() for part in argument.rpartition("="))
        name = _SYNONYMS.get(name, name)
        try:
            value = float(number)
        except ValueError:
            raise InputError(f"{number!r} is not a number; {usage}") from None
        if name in by_name or (by_name and not name):
            raise InputError("give each argument once, with the named ones last")
        if name:
            by_name[name] = value
        else:
            by_position.append(value)
    try:
        return signature.bind(*by_position, **by_name).arguments
    except TypeError as error:
        raise InputError(f"{error}; {usage}") from None


def _check_arguments(family: str, arguments: dict[str, float]) -> None:
    for name, value in arguments.items():
        open_end = family == "TruncatedNormal" and name in ("lower", "upper") and math.isinf(value)
        largest = 40 if (family, name) == ("LogNormal", "mu") else 1e20
        if not (open_end or abs(value) <= largest):
            raise InputError(f"{name} must be finite, and at most {largest:g} in size")
        if (name in _POSITIVE or family == "LogUniform") and value < 1e-20:
            raise InputError(f"{name} must be positive")
    if not arguments.get("lower", -math.inf) < arguments.get("upper", math.inf):
        raise InputError("lower must be below upper")
