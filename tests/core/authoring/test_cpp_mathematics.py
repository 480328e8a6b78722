"""The header's functions against mpmath, with each of the scalar types that carry derivatives."""

import functools

import jax
import mpmath as mp
import numpy as np
import pytest

import dualmode as dm
from support import builds
from support.agreement import assert_agree

INF, TINY, NEAR_1 = np.inf, 1e-100, 1 - 2.0**-50
ANY, POSITIVE = [-3.1, -TINY, 0.0, TINY, 1e-9, 0.4, 2.7], [TINY, 1e-9, 0.4, 1.0, 2.7, 1e100]
WITHIN_1 = [-NEAR_1, -0.3, 0.0, TINY, 0.8, NEAR_1]
OFF_POLES = [-20.3, -2.5, -1 - 1e-9, -1e-9, 1e-9, 0.3, 1.0, 2.0, 11.9, 12.1, 150.0]
PAIRS = [(0.7, 1.9), (2.3, -0.4), (-5.2, 1.5)]

# The expression in C++: the same in mpmath, and points. A lone number is a, with b = 1.
FUNCTIONS = {
    "sqrt(a)": (mp.sqrt, POSITIVE),
    "cbrt(a)": (lambda a: mp.sign(a) * mp.cbrt(abs(a)), [-8.0, *POSITIVE]),
    "exp(a)": (mp.exp, [-700.0, *ANY, 700.0]),
    "exp2(a)": (lambda a: 2**a, [-1000.0, *ANY, 1000.0]),
    "expm1(a)": (mp.expm1, [-600.0, -40.0, *ANY, 700.0]),
    "log(a)": (mp.log, POSITIVE),
    "log2(a)": (lambda a: mp.log(a, 2), POSITIVE),
    "log10(a)": (mp.log10, POSITIVE),
    "log1p(a)": (mp.log1p, [-NEAR_1, 0.0, *POSITIVE]),
    "sin(a)": (mp.sin, [*ANY, np.pi, 1e15]),
    "cos(a)": (mp.cos, [*ANY, np.pi / 2, 1e15]),
    "tan(a)": (mp.tan, [*ANY, np.pi / 2]),
    "asin(a)": (mp.asin, WITHIN_1),
    "acos(a)": (mp.acos, WITHIN_1),
    "atan(a)": (mp.atan, [*ANY, 1e100]),
    "sinh(a)": (mp.sinh, [-700.0, *ANY]),
    "cosh(a)": (mp.cosh, [-700.0, *ANY]),
    "tanh(a)": (mp.tanh, [-300.0, *ANY, 25.0]),
    "asinh(a)": (mp.asinh, [*ANY, -1e150]),
    "acosh(a)": (mp.acosh, [1 + 2.0**-50, 2.7, 1e150]),
    "atanh(a)": (mp.atanh, WITHIN_1),
    "erf(a)": (mp.erf, [*ANY, 25.0]),
    "erfc(a)": (mp.erfc, [-25.0, *ANY, 25.0]),
    "lgamma(a)": (lambda a: mp.log(abs(mp.gamma(a))), [*OFF_POLES, 1e100]),
    "tgamma(a)": (mp.gamma, OFF_POLES),
    "digamma(a)": (mp.digamma, [*OFF_POLES, 1e100]),
    "log_ndtr(a)": (lambda a: mp.log(mp.ncdf(a)), [-1e8, -40.0, -6.01, -5.99, *ANY, 9.0, 30.0]),
    "fabs(a)": (abs, [-2.0, -TINY, 3.0]),
    "abs(a)": (abs, [-2.0, TINY, 3.0]),
    "floor(a)": (mp.floor, [-2.4, 3.7]),
    "ceil(a)": (mp.ceil, [-2.4, 3.7]),
    "round(a)": (mp.nint, [-2.4, 3.7]),
    "trunc(a)": (lambda a: mp.mpf(int(a)), [-2.4, 3.7]),
    "ldexp(a, 5)": (lambda a: 32 * a, ANY),
    "1 / a": (lambda a: 1 / a, [-3.0, *POSITIVE]),
    "pow(a, 0)": (lambda a: mp.mpf(1), ANY),
    "pow(a, 1)": (lambda a: a, ANY),
    "pow(a, 2)": (lambda a: a**2, ANY),
    "pow(a, 3)": (lambda a: a**3, ANY),
    "pow(a, -2.5)": (lambda a: a**-2.5, [1e-60, 0.4, 1e60]),
    "pow(3, a)": (lambda a: 3**a, [-600.0, *ANY]),
    "pow(a, b)": (mp.power, [*PAIRS[:2], (1.0, 0.0), (0.3, 1.0), (1e-60, 2.5), (1.001, 1e4)]),
    "a / b": (lambda a, b: a / b, [*PAIRS, (0.0, 1e-100), (1e100, 1e100)]),
    "atan2(a, b)": (mp.atan2, [*PAIRS, (0.0, 2.0), (2.0, 0.0), (1e-120, -3e-120), (1e120, 3e120)]),
    "hypot(a, b)": (mp.hypot, [*PAIRS, (0.0, 2.0), (1e-200, 3e-200), (1e160, 3e160), (1.0, 1e-20)]),
    "fmod(a, b)": (lambda a, b: a - b * int(a / b), PAIRS),
    "remainder(a, b)": (lambda a, b: a - b * mp.nint(a / b), PAIRS),
    "min(a, b)": (min, PAIRS),
    "max(a, b)": (max, PAIRS),
    "fmin(a, b)": (min, PAIRS),
    "fmax(a, b)": (max, PAIRS),
    "fdim(a, b)": (lambda a, b: max(a - b, mp.mpf(0)), PAIRS),
    "copysign(a, b)": (lambda a, b: abs(a) * mp.sign(b), PAIRS),
    "fma(a, b, a)": (lambda a, b: a * b + a, PAIRS),
    "logaddexp(a, b)": (
        lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
        [*PAIRS, (3.0, 3.0), (0.0, -50.0), (-1e4, -1e4 + 1), (900.0, 700.0)],
    ),
    "logsumexp(a, b)": (
        lambda a, b: mp.log(mp.exp(a) + 2 * mp.exp(b)),
        [*PAIRS, (3.0, 3.0), (0.0, -50.0), (-1e4, -1e4 + 1), (700.0, 900.0)],
    ),
}

# Where no difference can be taken: the value and the first two derivatives by a, as limits.
LIMITS = [
    ("sqrt(a)", 0.0, 1.0, [0, INF, -INF]),
    ("log(a)", 0.0, 1.0, [-INF, INF, -INF]),
    ("log1p(a)", -1.0, 1.0, [-INF, INF, -INF]),
    ("exp(a)", -INF, 1.0, [0, 0, 0]),
    ("expm1(a)", -INF, 1.0, [-1, 0, 0]),
    ("asin(a)", 1.0, 1.0, [np.pi / 2, INF, INF]),
    ("acosh(a)", 1.0, 1.0, [0, INF, -INF]),
    ("atan(a)", INF, 1.0, [np.pi / 2, 0, 0]),
    ("asinh(a)", INF, 1.0, [INF, 0, 0]),
    ("tanh(a)", -INF, 1.0, [-1, 0, 0]),
    ("erf(a)", INF, 1.0, [1, 0, 0]),
    ("erfc(a)", -INF, 1.0, [2, 0, 0]),
    ("log_ndtr(a)", INF, 1.0, [0, 0, 0]),
    ("abs(a)", 0.0, 1.0, [0, 0, 0]),
    ("hypot(a, b)", 0.0, 0.0, [0, 0, 0]),
    ("pow(a, b)", 0.0, 2.0, [0, 0, 2]),
    ("pow(a, b)", 0.0, 3.5, [0, 0, 0]),
    ("pow(a, b)", -2.0, 3.0, [-8, 12, -12]),
    ("fmax(a, b)", 2.0, np.nan, [2, 1, 0]),
    ("logaddexp(a, b)", 2.0, -INF, [2, 1, 0]),
    ("logaddexp(a, b)", -INF, 2.0, [2, 0, 0]),
    ("logsumexp(a, b)", 2.0, -INF, [2, 1, 0]),
]
LENGTH, LONGEST_NAME = 20, 16


@functools.cache
def derivatives():
    """Orders (0, 0), (1, 0), (0, 1), (2, 0), (1, 1) and (0, 2) by (a, b), in forward and in reverse mode."""
    op, ones = dm.load_kernel(builds.ahead_of_time("functions"), "function"), np.ones(LENGTH)

    def forward(f, by):
        return lambda *xs: jax.jvp(lambda x: f(*xs[:by], x, *xs[by + 1 :]), (xs[by],), (ones,))[1]

    def reverse(f, by):
        return jax.grad(lambda *xs: f(*xs).sum(), by)

    def in_lanes(a, b, name):
        return jax.vmap(lambda a, b: op(a[None], b[None], name)[0])(a, b)

    def all_orders(f, d):
        return [f, d(f, 0), d(f, 1), d(d(f, 0), 0), d(d(f, 0), 1), d(d(f, 1), 1)]

    ways = [all_orders(op, forward), all_orders(op, reverse), all_orders(in_lanes, reverse)]
    return jax.jit(lambda *xs: [[f(*xs) for f in way] for way in ways])


def computed(expression, points):
    """By way, order and point."""
    a, b = np.resize(points, (LENGTH, 2)).T
    name = np.array([ord(letter) for letter in expression.ljust(LONGEST_NAME, "\0")], np.int32)
    return np.array(derivatives()(a, b, name))[..., : len(points)]


@mp.workdps(450)
def exact(function, a, b):
    """Central differences, with digits enough to make them exact."""
    steps = [mp.mpf(10) ** -40 * (min(abs(x), 1) or 1) for x in (a, b)]

    @functools.cache
    def at(i, j):
        return function(a + i * steps[0], b + j * steps[1])

    across = at(1, 1) - at(1, -1) - at(-1, 1) + at(-1, -1)
    slopes = [(at(1, 0) - at(-1, 0)) / (2 * steps[0]), (at(0, 1) - at(0, -1)) / (2 * steps[1])]
    curvatures = [
        (at(1, 0) - 2 * at(0, 0) + at(-1, 0)) / steps[0] ** 2,
        across / (4 * steps[0] * steps[1]),
        (at(0, 1) - 2 * at(0, 0) + at(0, -1)) / steps[1] ** 2,
    ]
    return [float(x) for x in (at(0, 0), *slopes, *curvatures)]


@pytest.mark.parametrize("expression", FUNCTIONS)
def test_two_derivatives(expression):
    function, points = FUNCTIONS[expression]
    if isinstance(points[0], float):
        of_a = functools.cache(function)
        function, points = lambda a, b: of_a(a), [(a, 1.0) for a in points]
    for point, found in zip(points, computed(expression, points).transpose(2, 0, 1), strict=True):
        expected = np.array(exact(function, *point))
        for way in found:
            # Where a derivative is 0, its differences are only as small as their step squared.
            is_zero = (way == 0) & (np.abs(expected) < 1e-70) & (0 in point)
            np.testing.assert_allclose(way, np.where(is_zero, 0, expected), 2e-12, err_msg=f"at {point}")


@pytest.mark.parametrize(("expression", "a", "b", "expected"), LIMITS)
def test_limits(expression, a, b, expected):
    for way in computed(expression, [(a, b)]):
        np.testing.assert_allclose(way[[0, 1, 3], 0], expected, 1e-15, equal_nan=False)


OF_COMPLEX = [
    *(mp.sqrt, mp.exp, mp.log, mp.log10, mp.sin, mp.cos, mp.tan, mp.sinh, mp.cosh, mp.tanh),
    *(mp.asin, mp.acos, mp.atan, mp.asinh, mp.acosh, mp.atanh, mp.sqrt),
    *(lambda z, power=power: z**power for power in (1.5, -0.5, 3, 2)),
    *(lambda z: z**z.real, lambda z: z**z, lambda z: (z.real + 3) ** z),
    *(abs, mp.arg, lambda z: abs(z) ** 2, lambda z: z.real / z),
]


@pytest.mark.parametrize("point", [(1.0, 2.0), (-0.7, -0.4), (0.0, 0.6), (0.6, 0.0), (2.0, 0.0), (-2.0, 0.0)])
@mp.workdps(30)
def test_complex_functions_on_the_axes_too(point):
    """A point on a branch cut belongs to the side above it."""
    op = dm.load_kernel(builds.ahead_of_time("functions"), "of_complex")

    def parts(xy):
        values = op(*xy)
        return jax.numpy.stack([values.real, values.imag], -1)

    def expected(order):
        above = mp.mpf(point[0]), point[1] + mp.mpf(10) ** -20
        found = [complex(mp.diff(lambda x, y, f=f: f(mp.mpc(x, y)), above, order)) for f in OF_COMPLEX]
        return np.array(found).view(float).reshape(-1, 2)

    first = np.stack([expected((1, 0)), expected((0, 1))], -1)
    second = np.stack([expected(order) for order in [(2, 0), (1, 1), (1, 1), (0, 2)]], -1).reshape(
        -1, 2, 2, 2
    )
    found = [
        f(np.array(point)) for f in (jax.jacrev(parts), jax.hessian(parts), jax.jacfwd(jax.jacfwd(parts)))
    ]
    assert_agree(
        [jax.linearize(parts, np.array(point))[0], *found], [expected((0, 0)), first, second, second]
    )
