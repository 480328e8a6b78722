"""Each of the plugin's distributions beside the NumPyro distribution that it must be mistaken for.

Every check in `test_numpyro.py` runs on all of them, and one there fails for a distribution with no case.
"""

import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy import special, stats

import dualmode as dm
import dualmode_numpyro as dn
from dualmode import gp, statespace
from support import authored, builds
from support.kernels import SMALL_POINT, small_model, small_yields


class Case(NamedTuple):
    """Both families take two parameters, each with any leading axes."""

    ours: Callable
    twin: Callable
    first: np.ndarray
    second: np.ndarray


def normal(way="c"):
    ours = dn.distribution(
        authored.kernel("normal", way),
        params={"loc": dist.constraints.real, "scale": dist.constraints.positive},
        logcdf=stats.norm.logcdf,
        icdf=stats.norm.ppf,
        mean=lambda loc, scale: loc,
    )
    return Case(ours, dist.Normal, np.array(0.7), np.array(1.3))


def exponential():
    def value_and_grad(x, rate, time):
        return np.log(rate / time) - rate * x / time, (
            -rate / time,
            1 / rate - x / time,
            (rate * x / time - 1) / time,
        )

    ours = dn.distribution(
        dm.kernel(value_and_grad=value_and_grad, out=lambda x, *_: x, backend="numpy"),
        support=dist.constraints.positive,
        random=lambda key, rate, time: jax.random.exponential(key) * time / rate,
        logcdf=lambda x, rate, time: jnp.log(-jnp.expm1(-rate * x / time)),
        icdf=lambda q, rate, time: -jnp.log1p(-q) * time / rate,
        mean=lambda rate, time: time / rate,
    )
    return Case(ours, lambda rate, time: dist.Exponential(rate / time), np.array(2.0), np.array(1.5))


def poisson_vector():
    def logpmf(n, shape, exposure):
        return (n * jnp.log(shape * exposure) - shape * exposure - special.gammaln(n + 1.0)).sum()

    def value_and_grad(n, shape, exposure):
        value, slopes = jax.value_and_grad(logpmf, (1, 2))(n, shape, exposure)
        return value, (None, *slopes)

    ours = dn.distribution(
        dm.kernel(value_and_grad=value_and_grad, nondiff=0),
        support=dist.constraints.nonnegative_integer,
        signature="(n),(n),()->()",
        random=lambda key, shape, exposure: jax.random.poisson(key, shape * exposure),
        mean=lambda shape, exposure: shape * exposure,
    )

    def twin(shape, exposure):
        return dist.Poisson(shape * exposure[..., None]).to_event(1)

    return Case(ours, twin, np.array([2.0, 5.0, 9.0]), np.array(1.5))


def from_cpp():
    """Its event comes from the kernel's own signature."""
    ours = dn.distribution(
        dm.load_kernel(builds.ahead_of_time("models"), "normals"),
        random=lambda key, means, sd: means + sd * jax.random.normal(key, means.shape),
        mean=lambda means, sd: means,
    )

    def twin(means, sd):
        return dist.Normal(means, sd[..., None]).to_event(1)

    return Case(ours, twin, np.array([2.0, 5.0, 9.0]), np.array(1.5))


def bounded():
    """A support with numbers in it, which are leaves of the distribution."""
    ours = dn.distribution(
        lambda x, a, b: jnp.log(a * b / 4 * (x / 4) ** (a - 1) * (1 - (x / 4) ** a) ** (b - 1)),
        support=dist.constraints.interval(0.0, 4.0),
        random=lambda key, a, b: 4 * (1 - jax.random.uniform(key) ** (1 / b)) ** (1 / a),
        mean=lambda a, b: 4 * b * special.beta(1 + 1 / a, b),
    )

    class Stretched(dist.Kumaraswamy):
        support = dist.constraints.interval(0.0, 4.0)
        plain = property(lambda self: dist.Kumaraswamy(self.concentration1, self.concentration0))
        mean = property(lambda self: 4 * self.plain.mean)

        def sample(self, key, sample_shape=()):
            return 4 * self.plain.sample(key, sample_shape)

        def log_prob(self, value):
            return self.plain.log_prob(value / 4) - np.log(4)

    return Case(ours, Stretched, np.array(2.0), np.array(3.0))


def truncated():
    """The twin's cut has the batch's shape, or else NumPyro can't mask its own class in a scan."""
    ours = normal().ours
    return Case(
        lambda loc, low: dist.TruncatedDistribution(ours(loc, 1.3), low=low - 3),
        lambda loc, low: dist.TruncatedNormal(loc, 1.3, low=low - 3 + jnp.zeros_like(loc)),
        np.array(0.7),
        np.array(0.5),
    )


def histfactory():
    """The second parameter replaces the signal's yields, which makes it a leaf too."""

    def ours(pars, strength):
        model = small_model().with_yields({"signal": strength[..., None] * jnp.array([6.0, 11.0])})
        return dn.HistFactory(model, pars)

    @functools.partial(jnp.vectorize, signature="(p),()->(b)")
    def rates(pars, strength):
        return small_yields(pars.at[2].multiply(strength))

    return Case(ours, lambda *params: dist.Poisson(rates(*params)).to_event(1), SMALL_POINT, np.array(1.2))


def gaussian_process():
    t = np.array([0.0, 1.5, 0.4])

    def ours(mean, scale):
        return dn.GaussianProcess(gp.Exponential(1.2, scale), t, diag=0.3, mean=mean)

    def twin(mean, scale):
        cov = 1.2**2 * jnp.exp(-np.abs(t - t[:, None]) / scale[..., None, None]) + 0.3 * np.eye(3)
        return dist.MultivariateNormal(mean, cov)

    return Case(ours, twin, np.array([2.0, 5.0, 9.0]), np.array(1.5))


class Column(dist.Distribution):
    """A normal vector as a matrix with one column. NumPyro's `MatrixNormal` goes wrong in a scan."""

    arg_constraints: ClassVar = {
        "loc": dist.constraints.real_vector,
        "cov": dist.constraints.positive_definite,
    }
    support = dist.constraints.real_matrix
    mean = property(lambda self: self.normal.mean[..., None])
    normal = property(lambda self: dist.MultivariateNormal(self.loc, self.cov))

    def __init__(self, loc, cov):
        batch = jnp.broadcast_shapes(loc.shape[:-1], cov.shape[:-2])
        self.loc, self.cov = jnp.broadcast_to(loc, (*batch, 3)), jnp.broadcast_to(cov, (*batch, 3, 3))
        super().__init__(batch, (3, 1))

    def sample(self, key, sample_shape=()):
        return self.normal.sample(key, sample_shape)[..., None]

    def log_prob(self, value):
        return self.normal.log_prob(value[..., 0])


def state_space():
    """Three steps of a random walk, seen in one series."""

    def ours(level, sd):
        walk = statespace.local_level(sd, initial_sd=2.0, initial_level=level)
        return dn.StateSpace(walk + statespace.noise(0.5), 3)

    def twin(level, sd):
        cov = 4 + sd[..., None, None] ** 2 * np.minimum.outer(range(3), range(3)) + 0.25 * np.eye(3)
        return Column(level[..., None] * np.ones(3), cov)

    return Case(ours, twin, np.array(0.7), np.array(1.3))


CASES = {
    make.__name__: functools.cache(make)
    for make in (
        normal,
        exponential,
        poisson_vector,
        from_cpp,
        bounded,
        truncated,
        histfactory,
        gaussian_process,
        state_space,
    )
}
