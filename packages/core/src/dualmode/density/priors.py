"""Priors written as text, such as `HalfNormal(2)`. The text is matched against a grammar, never evaluated."""

import inspect
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from dualmode.errors import InputError, unknown_name


class Distribution(NamedTuple):
    """Every family is a case of one formula on [lower, upper]. With z = (x - loc) / scale, up to a constant

    log p = power log x - rate x - log_precision (log x - log_centre)² / 2 - squares z² / 2 - tail log(1 + z²)
    """

    start: float
    width: float
    lower: float = -math.inf
    upper: float = math.inf
    power: float = 0.0
    rate: float = 0.0
    log_centre: float = 0.0
    log_precision: float = 0.0
    loc: float = 0.0
    scale: float = 1.0
    squares: float = 0.0
    tail: float = 0.0

    @property
    def coefficients(self) -> tuple[float, ...]:
        """As `csrc/kernels/priors/` takes them."""
        return tuple(map(float, self[self._fields.index("power") :]))

    def log_density(self, x: Any, xp: Any) -> Any:
        z = (x - self.loc) / self.scale
        total = -self.rate * x - self.squares * z**2 / 2
        if self.tail:
            total -= self.tail * xp.log1p(z**2)
        if self.power or self.log_precision:
            log = xp.log(x)
            total += self.power * log - self.log_precision * (log - self.log_centre) ** 2 / 2
        return total

    def derivatives(self, x: Any, xp: Any) -> tuple[Any, Any]:
        """The first and the second."""
        z = (x - self.loc) / self.scale
        slope = -self.rate - (self.squares + 2 * self.tail / (1 + z**2)) * z / self.scale
        curvature = -(self.squares + 2 * self.tail * (1 - z**2) / (1 + z**2) ** 2) / self.scale**2
        if not (self.power or self.log_precision):
            return slope, curvature
        by_log = self.power - self.log_precision * (xp.log(x) - self.log_centre)
        return slope + by_log / x, curvature - (by_log + self.log_precision) / x**2


def _truncated_normal(
    mu: float, sigma: float, lower: float = -math.inf, upper: float = math.inf
) -> Distribution:
    start = min(max(mu, lower + min(sigma, upper - lower) / 2), upper - min(sigma, upper - lower) / 2)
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


FAMILIES: dict[str, Callable[..., Distribution]] = {
    "Uniform": lambda lower, upper: Distribution((lower + upper) / 2, (upper - lower) / 4, lower, upper),
    "Normal": lambda mu, sigma: _truncated_normal(mu, sigma),
    "HalfNormal": lambda sigma: _truncated_normal(0.0, sigma, 0.0),
    "TruncatedNormal": _truncated_normal,
    "LogNormal": _log_normal,
    "LogUniform": lambda lower, upper: Distribution(
        (middle := math.sqrt(lower) * math.sqrt(upper)), middle / 4, lower, upper, power=-1.0
    ),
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
    """A family with numbers for arguments, by position or by name."""
    if not (match := _CALL.fullmatch(text)):
        raise InputError(f"{text!r} is no distribution; write a family and numbers, such as HalfNormal(2)")
    if (family := match[1]) not in FAMILIES:
        raise unknown_name("distribution", family, FAMILIES)
    signature = inspect.signature(FAMILIES[family])
    usage = f"write {family}({', '.join(signature.parameters)})"
    by_position: list[float] = []
    by_name: dict[str, float] = {}
    for argument in match[2].split(",") if match[2].strip() else ():
        name, _, number = (part.strip() for part in argument.rpartition("="))
        name = _SYNONYMS.get(name, name)
        try:
            value = float(number)
        except ValueError:
            raise InputError(f"{text}: {number!r} is not a number; {usage}") from None
        if name in by_name or (by_name and not name):
            raise InputError(f"{text}: give each argument once, with the named ones last")
        by_name.update({name: value}) if name else by_position.append(value)
    try:
        arguments = signature.bind(*by_position, **by_name).arguments
    except TypeError as error:
        raise InputError(f"{text}: {error}; {usage}") from None
    for name, value in arguments.items():
        open_end = family == "TruncatedNormal" and name in ("lower", "upper") and math.isinf(value)
        largest = 40 if (family, name) == ("LogNormal", "mu") else 1e20
        if not (open_end or abs(value) <= largest):
            raise InputError(f"{text}: {name} must be finite, and at most {largest:g} in size")
        if (name in _POSITIVE or family == "LogUniform") and value < 1e-20:
            raise InputError(f"{text}: {name} must be positive")
    if not arguments.get("lower", -math.inf) < arguments.get("upper", math.inf):
        raise InputError(f"{text}: lower must be below upper")
    return FAMILIES[family](**arguments)
