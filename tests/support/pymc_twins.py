"""Every distribution of the PyMC plugin beside its twin from PyMC. The conformance suite runs on them all."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments.means import _mean
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.tensor.random.op import RandomVariable
from scipy import special

import dualmode as dm
import dualmode_pymc as dp
from dualmode import gp, histfactory, statespace
from support import authored, workspaces

EVENT = 3
"""The length of every vector event, which the checks make equal and unequal to their other lengths."""


@dataclass(frozen=True)
class Case:
    """Two distributions that take the same parameters, and must behave alike."""

    ours: Any
    twin: Any
    params: tuple
    """Of one event. Scaling their elements by up to 30% leaves them valid."""
    outside: float | None = None
    """An element outside the support."""
    bounds: tuple | None = None
    """For scalar events: where to censor and truncate, with some mass beyond each."""
    has_icdf: bool = False
    elementwise: Any = None
    """For a distribution whose own variables have a term per element: the twin of those."""
    imputes: bool = True
    """False if it integrates missing observations out."""

    def batch_of_params(self, batch, seed=0):
        rng = np.random.default_rng(seed)
        return [param * rng.uniform(0.7, 1.3, (*batch, *np.shape(param))) for param in self.params]

    def values(self, batch):
        """Typical ones, in the twin's dtype."""
        draws = self.twin.dist(*self.params, size=batch)
        return pm.draw(draws, random_seed=1, mode="FAST_COMPILE")

    @property
    def event_rank(self):
        return self.twin.dist(*self.params).ndim


@dataclass(frozen=True)
class Adapted:
    """A distribution whose arguments are a function of the case's parameters."""

    distribution: Any
    arguments: Callable
    keywords: Callable = lambda *params: {}

    def __call__(self, name, *params, **options):
        return self.distribution(name, *self.arguments(*params), **self.keywords(*params), **options)

    def dist(self, *params, **options):
        return self.distribution.dist(*self.arguments(*params), **self.keywords(*params), **options)


class PoissonsRV(RandomVariable):
    name = "poissons"
    signature = "(n)->(n)"
    dtype = "int64"

    @classmethod
    def rng_fn(cls, rng, rates, size):
        return rng.poisson(rates, None if size is None else (*size, rates.shape[-1]))


class Poissons(pm.Discrete):
    """Independent `pm.Poisson`s as one event, declared as PyMC's own multivariate distributions are."""

    rv_op = PoissonsRV()

    @classmethod
    def dist(cls, rates, **options):
        return super().dist([pt.as_tensor_variable(rates)], **options)

    def logp(value, rates):
        return pm.logp(pm.Poisson.dist(rates), value).sum(-1)

    def support_point(rv, size, rates):
        return pt.floor(_poissons_mean(None, rv, None, size, rates))


@_mean.register(PoissonsRV)
def _poissons_mean(op, rv, rng, size, rates):
    return rates if rv_size_is_none(size) else pt.broadcast_to(rates, (*size, rates.shape[-1]))


def normal(way):
    """Its density is a kernel unless `way` is "pytensor"; the rest are PyTensor functions."""

    def density(x, mu, sigma):
        return -(((x - mu) / sigma) ** 2) / 2 - pt.log(sigma * np.sqrt(2 * np.pi))

    ours = dp.distribution(
        density if way == "pytensor" else authored.kernel("normal", way),
        params=("mu", "sigma"),
        random=lambda mu, sigma, rng, size: rng.normal(mu, sigma, size),
        logcdf=lambda x, mu, sigma: pt.log(pt.erfc((mu - x) / (sigma * np.sqrt(2))) / 2),
        icdf=lambda q, mu, sigma: mu + sigma * np.sqrt(2) * pt.erfinv(2 * q - 1),
        mean=lambda mu, sigma: mu,
    )
    return Case(ours, pm.Normal, (0.8, 1.5), bounds=(0.2, 1.4), has_icdf=True)


def exponential(way):
    """All its functions are kernels, and none gives a finite answer outside the support."""
    xp = jnp if way == "jax" else np
    scalar = functools.partial(dm.kernel, out=lambda x, *_: x, backend=way)

    def density(x, rate):
        return xp.log(rate * x) - xp.log(x) - rate * x, (-rate, 1 / rate - xp.sqrt(x) ** 2)

    def logcdf_vjp(primals, cotangent):
        x, rate = primals
        slope = cotangent / xp.expm1(rate * x)
        return slope * rate, slope * x

    ours = dp.distribution(
        scalar(value_and_grad=density),
        support="positive",
        params=["lam"],
        random=lambda lam, rng, size: rng.exponential(1 / lam, size),
        logcdf=scalar(lambda x, rate: xp.log(-xp.expm1(-rate * x)), vjp=logcdf_vjp),
        icdf=scalar(lambda q, rate: -xp.log1p(-q) / rate),
        mean=scalar(lambda rate: 1 / rate),
    )
    return Case(ours, pm.Exponential, (1.3,), outside=-0.5, bounds=(0.3, 1.1), has_icdf=True)


def poisson():
    """A discrete scalar, whose CDF takes nothing but integers."""

    def density(count, rate):
        return count * np.log(rate) - rate - special.gammaln(count + 1), (None, count / rate - 1)

    def logcdf(count, rate):
        masses = np.exp([density(k, rate)[0] for k in range(count + 1)])
        return np.log(masses.sum()), (None, -masses[-1] / masses.sum())

    scalar = functools.partial(dm.kernel, out=lambda count, rate: rate, nondiff=0, backend="numpy")
    ours = dp.distribution(
        scalar(value_and_grad=density),
        support="nonnegative_integer",
        random=lambda rate, rng, size: rng.poisson(rate, size),
        logcdf=scalar(value_and_grad=logcdf),
        mean=lambda rate: rate,
    )
    return Case(ours, pm.Poisson, (3.4,), outside=-1, bounds=(2, 4))


def poissons():
    def density(counts, rates):
        assert counts.dtype.kind == "i"
        terms = counts * np.log(rates) - rates - special.gammaln(counts + 1)
        return terms.sum(), (None, counts / rates - 1)

    def out(counts, rates):
        return rates.update(shape=())

    ours = dp.distribution(
        dm.kernel(value_and_grad=density, out=out, backend="numpy"),
        support="nonnegative_integer",
        signature="(n),(n)->()",
        random=lambda rates, rng, size: rng.poisson(rates, (*size, rates.shape[-1])),
        mean=lambda rates: rates,
    )
    return Case(ours, Poissons, (np.array([2.5, 7.3, 4.1]),), outside=-1)


SIGNAL, BACKGROUND = np.array([1.0, 3.0, 2.0]), np.array([4.0, 2.5, 0.5])


@functools.cache
def three_bins():
    """Its parameters are the factors of `BACKGROUND` and of `SIGNAL`."""
    signal = workspaces.sample("signal", SIGNAL, workspaces.MU)
    background = workspaces.sample("bkg", BACKGROUND, workspaces.modifier("normfactor", "k"))
    model = histfactory.load(workspaces.workspace({"SR": ([6, 4, 3], signal, background)}))
    assert model.par_names == ["k", "mu"]
    return model


def workspace_counts():
    def rates(pars):
        pars = pt.as_tensor_variable(pars)
        return [pars[..., 0, None] * BACKGROUND + pars[..., 1, None] * SIGNAL]

    ours = Adapted(dp.HistFactory, lambda pars: (three_bins(), pars))
    params = (np.array([1.1, 0.9]),)
    return Case(ours, Adapted(Poissons, rates), params, outside=-1, elementwise=Adapted(pm.Poisson, rates))


def gaussian_process():
    t = np.array([0.0, 1.5, 0.4])

    def moments(mean, scale):
        lags = np.abs(t - t[:, None]) / pt.as_tensor_variable(scale, dtype=float)[..., None, None]
        return mean, 1.2**2 * pt.exp(-lags) + 0.3 * np.eye(EVENT)

    ours = Adapted(
        dp.GaussianProcess,
        lambda mean, scale: (gp.Exponential(1.2, scale), t),
        lambda mean, scale: {"mean": mean, "diag": 0.3},
    )
    return Case(ours, Adapted(pm.MvNormal, moments), (np.array([0.5, 2.0, 1.0]), np.array(1.5)))


class NormalTableRV(RandomVariable):
    name = "normal_table"
    signature = "(t,m),(k,k)->(t,m)"
    dtype = "floatX"

    @classmethod
    def rng_fn(cls, rng, mean, cov, size):
        batch = np.broadcast_shapes(mean.shape[:-2], cov.shape[:-2]) if size is None else size
        errors = np.linalg.cholesky(cov) @ rng.normal(size=(*batch, cov.shape[-1], 1))
        return mean + errors.reshape(*batch, *mean.shape[-2:])


class NormalTable(pm.Continuous):
    """`pm.MvNormal` over the entries of a matrix, which is one event."""

    rv_op = NormalTableRV()

    @classmethod
    def dist(cls, mean, cov, **options):
        return super().dist([mean, cov], **options)

    def logp(value, mean, cov):
        entries = pt.concatenate([(value - mean)[..., row, :] for row in range(EVENT)], axis=-1)
        return pm.logp(pm.MvNormal.dist(np.zeros(EVENT**2), cov), entries)

    def support_point(rv, size, mean, cov):
        return _table_mean(None, rv, None, size, mean, cov)


@_mean.register(NormalTableRV)
def _table_mean(op, rv, rng, size, mean, cov):
    return (
        mean + 0 * cov[..., :1, :1] if rv_size_is_none(size) else pt.broadcast_to(mean, (*size, EVENT, EVENT))
    )


def state_space():
    """A random walk from about 1, seen in several series with their own loadings."""

    def arguments(loadings, sd):
        views, variance = loadings[..., None, :, None], sd[..., None, None, None] ** 2
        return statespace.System(1.0, variance, views, 0.5 * np.eye(EVENT), 1.0, 0.3), EVENT

    def moments(loadings, sd):
        loadings, sd = pt.as_tensor_variable(loadings), pt.as_tensor_variable(sd, dtype=float)
        step, series = np.divmod(np.arange(EVENT**2), EVENT)
        views = loadings @ np.eye(EVENT)[:, series]
        walk = 0.3 + sd[..., None, None] ** 2 * np.minimum.outer(step, step)
        cov = walk * views[..., None] * views[..., None, :] + 0.5 * np.eye(EVENT**2)
        return loadings[..., None, :] * np.ones((EVENT, EVENT)), cov

    params = np.array([0.5, 2.0, 1.0]), np.array(0.6)
    return Case(Adapted(dp.StateSpace, arguments), Adapted(NormalTable, moments), params, imputes=False)


BUILT_IN = {"HistFactory": workspace_counts, "GaussianProcess": gaussian_process, "StateSpace": state_space}
"""By the name that `dualmode_pymc` exports."""

_MAKERS = BUILT_IN | {
    "poisson": poisson,
    "poissons": poissons,
    **{f"normal-{way}": functools.partial(normal, way) for way in ("pytensor", *authored.WAYS)},
    **{f"exponential-{way}": functools.partial(exponential, way) for way in ("numpy", "numba", "jax")},
}
CASES = {name: functools.cache(make) for name, make in _MAKERS.items()}
