import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate

from dualmode import histfactory
from dualmode.density.bounds import SoftBounds
from support.agreement import assert_agree
from support.kernels import small_model


@pytest.mark.parametrize("interval", [(0, 10), (-5, 5), (0.99, 1.01), (0, np.inf), (-np.inf, np.inf)])
def test_soft_bounds_are_a_bijection_with_the_stated_jacobian(interval):
    bounds = SoftBounds.around(np.ones(1), np.array([interval], float), np.array([0.7]))
    u = np.append(np.linspace(-12, 12, 49), (np.clip(interval, -12, 12) - bounds.origin) / bounds.scale)
    x, log_slope = bounds.constrain(u)
    assert ((interval[0] < x) & (x < interval[1])).all()
    assert_agree(bounds.unconstrain(x), u, 1e-7)
    assert_agree(np.log(jax.grad(lambda u: bounds.constrain(u, jnp)[0].sum())(u)), log_slope)
    assert_agree(bounds.constrain(0.0)[0], [1.0], 1e-12)


@pytest.mark.parametrize("index", range(7))
def test_the_default_prior_is_normalised_and_its_quantiles_match(index):
    prior = histfactory.default_prior(small_model(), np.array([index]))
    x = np.linspace(prior.bounds.lower, prior.bounds.upper, 200001)
    cumulative = integrate.cumulative_trapezoid(np.exp(prior.log_density(x)), x[:, 0], initial=0)
    assert_agree(cumulative[-1], 1.0, 1e-6)
    levels = np.array([0.01, 0.3, 0.9])
    assert_agree(np.interp(prior.quantile(levels[:, None])[:, 0], x[:, 0], cumulative), levels, 1e-5)
