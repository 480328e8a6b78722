"""Covariance functions. Each expands into a sum of products of three kinds of factor."""

import enum
import itertools
import math
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from jax.tree_util import register_dataclass

from dualmode.contract import Operand
from dualmode.density.operands import as_real, frontend_of, require_batch, static_shape
from dualmode.errors import InputError

_ONLY_TERMS_ADD = "only a term adds to a term; white noise goes in diag"


class Kind(enum.IntEnum):
    """The kinds of factor, as in `csrc/kernels/gp/term.h`, which says what parameters each takes."""

    variance = 0
    exponential = 1
    oscillator = 2
    matern52 = 3


class Factor(NamedTuple):
    """A correlation function."""

    kind: Kind
    parameters: tuple[Operand, ...]


class Monomial(NamedTuple):
    """A variance times some factors."""

    variance: Operand
    factors: tuple[Factor, ...]


class Covariance:
    """A stationary covariance function k(τ), or term. Terms add and multiply, and a number scales one.

    A term is a pytree. Axes of its parameters are a batch.

    >>> from dualmode import gp
    >>> term = Matern32(sigma=np.ones(3), scale=2.0) * Cosine(1.0, period=3.0) + 0.5 * Exponential(1.0, 5.0)
    >>> gp.logpdf(term, t=np.arange(4.0), y=np.zeros(4), diag=0.1).shape
    (3,)
    """

    __array_ufunc__ = None  # so that NumPy's numbers leave `number * term` to __rmul__

    def expand(self) -> list[Monomial]:
        """The products that it is the sum of."""
        raise NotImplementedError

    def __add__(self, other: "Covariance") -> "Covariance":
        if not isinstance(other, Covariance):
            raise TypeError(_ONLY_TERMS_ADD)
        return Sum(self, other)

    def __radd__(self, other: int) -> "Covariance":
        """For `sum(terms)`, which starts at 0."""
        if not isinstance(other, int) or other != 0:
            raise TypeError(_ONLY_TERMS_ADD)
        return self

    def __mul__(self, other: "Covariance | Operand") -> "Covariance":
        return Product(self, other) if isinstance(other, Covariance) else Scaled(other, self)

    __rmul__ = __mul__


@dataclass(frozen=True, eq=False)
class _Leaf(Covariance):
    """A term whose fields are all numbers."""

    def _numbers(self) -> list[Operand]:
        named = {f"{type(self).__name__}'s {each.name}": getattr(self, each.name) for each in fields(self)}
        numbers = {name: as_real(name, x) for name, x in named.items()}
        require_batch(**{name: static_shape(x) for name, x in numbers.items()})
        return list(numbers.values())


def _oscillator(variance: Operand, omega: Operand, damping: Operand) -> Monomial:
    return Monomial(variance, (Factor(Kind.oscillator, (omega, damping)),))


@register_dataclass
@dataclass(frozen=True, eq=False)
class Exponential(_Leaf):
    """A damped random walk, or Ornstein-Uhlenbeck process: k(τ) = sigma² exp(-τ / scale)."""

    sigma: Operand
    scale: Operand

    def expand(self) -> list[Monomial]:
        sigma, scale = self._numbers()
        return [Monomial(sigma**2, (Factor(Kind.exponential, (1 / scale,)),))]


@register_dataclass
@dataclass(frozen=True, eq=False)
class Matern32(_Leaf):
    """The Matérn process of order 3/2: k(τ) = sigma² (1 + r) exp(-r), with r = √3 τ / scale."""

    sigma: Operand
    scale: Operand

    def expand(self) -> list[Monomial]:
        sigma, scale = self._numbers()
        rate = math.sqrt(3) / scale
        return [_oscillator(sigma**2, rate, rate)]  # a critically damped one


@register_dataclass
@dataclass(frozen=True, eq=False)
class Matern52(_Leaf):
    """The Matérn process of order 5/2: k(τ) = sigma² (1 + r + r² / 3) exp(-r), with r = √5 τ / scale."""

    sigma: Operand
    scale: Operand

    def expand(self) -> list[Monomial]:
        sigma, scale = self._numbers()
        return [Monomial(sigma**2, (Factor(Kind.matern52, (math.sqrt(5) / scale,)),))]


@register_dataclass
@dataclass(frozen=True, eq=False)
class Cosine(_Leaf):
    """A sine wave of unknown amplitude and phase: k(τ) = sigma² cos(2π τ / period).

    Times another term, it is a cycle that drifts.
    """

    sigma: Operand
    period: Operand

    def expand(self) -> list[Monomial]:
        sigma, period = self._numbers()
        return [_oscillator(sigma**2, 2 * math.pi / period, 0.0)]


@register_dataclass
@dataclass(frozen=True, eq=False)
class SHO(_Leaf):
    """A damped harmonic oscillator driven by white noise, with the variance sigma².

    `omega` is its undamped angular frequency. It rings if `quality` is above 1/2, and is smooth through that.
    """

    sigma: Operand
    omega: Operand
    quality: Operand

    def expand(self) -> list[Monomial]:
        sigma, omega, quality = self._numbers()
        return [_oscillator(sigma**2, omega, omega / (2 * quality))]


@register_dataclass
@dataclass(frozen=True, eq=False)
class Rotation(_Leaf):
    """A spotted star: oscillators at `period` and at half of it, with celerite2's parameters.

    The second has the quality 1/2 + Q0, and the first dQ more. The second's variance is `f` times the
    first's, and together they have sigma².
    """

    sigma: Operand
    period: Operand
    Q0: Operand
    dQ: Operand
    f: Operand

    def expand(self) -> list[Monomial]:
        sigma, period, least_excess, extra, fraction = self._numbers()

        def ringing(variance: Operand, period: Operand, excess: Operand) -> Monomial:
            damping = math.pi / period / (excess * (1 + excess)) ** 0.5
            return _oscillator(variance, (1 + 2 * excess) * damping, damping)

        variance = sigma**2 / (1 + fraction)
        return [
            ringing(variance, period, least_excess + extra),
            ringing(fraction * variance, period / 2, least_excess),
        ]


@register_dataclass
@dataclass(frozen=True, eq=False)
class Sum(Covariance):
    """What `left + right` makes."""

    left: Covariance
    right: Covariance

    def expand(self) -> list[Monomial]:
        return self.left.expand() + self.right.expand()


@register_dataclass
@dataclass(frozen=True, eq=False)
class Product(Covariance):
    """What `left * right` makes."""

    left: Covariance
    right: Covariance

    def expand(self) -> list[Monomial]:
        pairs = itertools.product(self.left.expand(), self.right.expand())
        return [Monomial(a.variance * b.variance, a.factors + b.factors) for a, b in pairs]


@register_dataclass
@dataclass(frozen=True, eq=False)
class Scaled(Covariance):
    """What `weight * term` makes."""

    weight: Operand
    term: Covariance

    def expand(self) -> list[Monomial]:
        weight = as_real("a term's factor", self.weight)
        return [Monomial(weight * each.variance, each.factors) for each in self.term.expand()]


def flatten(term: Covariance) -> tuple[tuple[Kind, ...], Operand]:
    """The kinds and the parameters that the kernels take. The parameters lie along the last axis."""
    if not isinstance(term, Covariance):
        raise InputError(
            f"term must be one of dualmode.gp's, such as Matern32(sigma, scale), not {term!r:.60}"
        )
    kinds: list[Kind] = []
    numbers: list[Operand] = []
    with np.errstate(all="ignore"):  # the kernel rejects what isn't finite
        products = term.expand()
    for variance, factors in products:
        for kind, parameters in (Factor(Kind.variance, (variance,)), *factors):
            kinds.append(kind)
            numbers += parameters
    frontend = frontend_of(*numbers)
    arrays = [frontend.as_float(x) for x in numbers]
    shapes = dict.fromkeys(map(frontend.static_shape, arrays))
    require_batch(**{f"term {position}": shape for position, shape in enumerate(shapes, 1)})
    # Unlike `stack`, this broadcasts, and takes a sharded parameter beside one that isn't.
    parameters = arrays[0][..., None]
    places = np.arange(len(arrays))
    for place, array in enumerate(arrays[1:], 1):
        parameters = frontend.xp.where(places == place, array[..., None], parameters)
    return tuple(kinds), parameters
