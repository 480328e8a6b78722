"""Every kernel beside a plain-JAX twin. The shared checks run on all that are listed here."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.special import gammaln

import dualmode as dm
from dualmode import gp, histfactory, statespace
from dualmode.density.chart import Chart
from support import authored, dense, workspaces


class Case(NamedTuple):
    op: Callable
    plain: Callable
    args: tuple


def small_yields(pars):
    """`workspaces.small()` written out, for |jes| < 1 and rate > 1."""
    jes, lumi, mu, rate, shape, *stat = pars
    up, down = jnp.array([5.0, 3.0]), jnp.array([4.0, 1.5])
    shift = jes * (up + down) / 2 + (up - down) / 16 * jes**2 * (15 - 10 * jes**2 + 3 * jes**4)
    signal = mu * lumi * jnp.array([6.0, 11.0])
    background = (jnp.array([50.0, 30.0]) + shift) * 1.1**rate * jnp.array(stat)
    return jnp.append(200 * 1.1**rate * shape, signal + background)


def small_logpdf(pars, data):
    jes, lumi, _, rate, shape, *stat = pars
    counts, means = data[np.array([0, 1, 2, 6])], jnp.append(small_yields(pars), 64 * shape)
    widths = np.array([1, 0.03, 1, 3 / 50, 2.5 / 30])
    normal = stats.norm.logpdf(data[np.array([3, 4, 5, 7, 8])], jnp.array([jes, lumi, rate, *stat]), widths)
    return (counts * jnp.log(means) - means - gammaln(counts + 1)).sum() + normal.sum()


GRID = np.array([[0.5, 0.0, -2.0], [1.5, 3.0, 0.7]])
SMALL_POINT = np.array([0.4, 1.01, 0.8, 1.4, 0.9, 1.03, 0.97])


@functools.cache
def small_model():
    return histfactory.load(workspaces.small())


def wave(way):
    def op(x, a):
        return authored.kernel("wave", way)((x, a), np.int32(3), gain=0.7)[0]

    return Case(
        op, lambda x, a: (0.7 * a * jnp.sin(3 * x), a * x @ x), (np.array([0.3, -1.2, 2.0]), np.array(1.5))
    )


def normal(way):
    args = np.array(0.4), np.array(-0.3), np.array(1.7)
    return Case(lambda *xs: authored.kernel("normal", way)(*xs)[0], stats.norm.logpdf, args)


def swirl(way):
    return Case(
        authored.kernel("swirl", way), lambda z: z * z * z.conj(), (np.array([0.3 + 1j, -1.2 + 0.4j]),)
    )


@functools.cache
def running_sums():
    op = dm.linear(np.cumsum, lambda y: np.cumsum(y[::-1])[::-1], out=lambda x: x, backend="numpy")
    return Case(op, jnp.cumsum, (np.array([0.3, -1.2, 2.0]),))


def cubes():
    """In C, with residuals for its hvp."""
    op = dm.load_kernel(authored.library(), "cubes")
    return Case(lambda x: op(x)[0], lambda x: (x**3).sum(), (np.array([0.3, 1.2, 2.0]),))


def process():
    t = np.array([0.0, 1.5, 0.4])

    def with_density(logpdf):
        return lambda y, scale: logpdf(gp.Matern32(1.2, scale), t, y, 0.3)

    args = np.array([0.2, -1.1, 2.1]), np.array(1.4)
    return Case(with_density(gp.logpdf), with_density(dense.process_logpdf), args)


def random_walk():
    def op(y, sd):
        walk = statespace.local_level(sd, initial_sd=2.0)
        return statespace.logpdf(walk + walk + statespace.noise(0.5), y)

    def plain(y, sd):
        cov = 2 * (4 + sd**2 * np.minimum.outer(range(3), range(3))) + 0.25 * np.eye(3)
        return stats.multivariate_normal.logpdf(y, np.zeros(3), cov)

    return Case(op, plain, (np.array([0.4, -1.0, 2.5]), np.array(1.1)))


def each_way(make):
    return {f"{make.__name__}-{way}": functools.partial(make, way) for way in authored.WAYS}


REAL_CASES = {
    "logpdf": lambda: Case(small_model().logpdf, small_logpdf, (SMALL_POINT, small_model().data)),
    "yields": lambda: Case(small_model().expected_yields, small_yields, (SMALL_POINT,)),
    "linear": running_sums,
    "cubes": cubes,
    "gp": process,
    "statespace": random_walk,
    "cumprod": lambda: Case(
        functools.partial(dm.cumprod, axis=1), functools.partial(jnp.cumprod, axis=1), (GRID,)
    ),
    "window": lambda: Case(
        lambda x: dm.reduce_window(x, -np.inf, jnp.logaddexp, (1, 2)),
        lambda x: jnp.logaddexp(x[:, 1:], x[:, :-1]),
        (GRID,),
    ),
    **each_way(wave),
    **each_way(normal),
}
"""PyTensor has no complex derivatives."""

CASES = REAL_CASES | each_way(swirl)


def plain_chart(size):
    """Of parameters without bounds."""
    return Chart.of(dm.Problem(sum, np.zeros(size)))
