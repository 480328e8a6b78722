import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer import HMC, MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from numpyro.infer.util import log_density
from scipy import stats

import dualmode as dm
import dualmode_numpyro as dn
from support.agreement import assert_agree
from support.kernels import SMALL_POINT, small_model
from support.posteriors import small_posterior_moments


def posterior(overrides=None, counts="observed", model=None):
    model = model or small_model()
    pars = dn.priors(model, overrides)
    numpyro.sample("counts", dn.HistFactory(model, pars), obs=model.counts if counts else None)


def test_the_posterior_is_logpdf_up_to_a_constant():
    model = small_model().with_data(small_model().data * 1.05 + 0.01)

    def gap(model, x):
        return log_density(posterior, (), {"model": model}, {"pars_free": x})[0] - model.logpdf(x)

    assert_agree(gap(model, SMALL_POINT), gap(model, model.init))
    assert_agree(jax.jit(jax.grad(gap, 1))(model, SMALL_POINT), np.zeros(7))


def test_an_override_replaces_the_constraint():
    model = small_model()
    overrides = {"rate": dist.StudentT(3.0), "stat": dist.LogNormal(0, 0.1), "lumi": 1.01}

    def gap(x):
        values = {"pars_free": x[[0, 2, 4]], "rate": x[3], "stat": x[5:]}
        replaced = stats.norm.logpdf([x[3], *x[5:]], [0, 1, 1], [1, 3 / 50, 2.5 / 30]).sum()
        new = stats.t.logpdf(x[3], 3) + stats.lognorm.logpdf(x[5:], 0.1).sum()
        return log_density(posterior, (overrides,), {}, values)[0] - (model.logpdf(x) - replaced + new)

    assert_agree(gap(SMALL_POINT), gap(SMALL_POINT * [2, 1, 2, -1, 1.1, 0.9, 1.2]))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"muu": dist.Normal()}, "nearest names are 'mu'"),
        ({"stat": dist.Normal(), "stat[0]": 1.0}, "both set the prior"),
        ({"stat": dist.Normal(jnp.ones(3))}, "needs a prior of shape"),
    ],
)
def test_bad_overrides(overrides, message):
    with pytest.raises(dm.InputError, match=message):
        handlers.seed(posterior, 0)(overrides)


def test_predictive_draws():
    draws = Predictive(posterior, num_samples=3000, parallel=True)(jax.random.key(0), counts=None)
    pars, counts = np.asarray(draws["pars"]), np.asarray(draws["counts"])
    assert stats.kstest(pars[:, 1], stats.norm(1.02, 0.03).cdf).pvalue > 1e-3
    assert stats.kstest(pars[:, 2], stats.uniform(0, 10).cdf).pvalue > 1e-3
    assert stats.kstest(pars[:, 4], stats.gamma(65, scale=1 / 64).cdf).pvalue > 1e-3
    rates = small_model().expected_yields(pars)
    np.testing.assert_allclose(np.std((counts - rates) / np.sqrt(rates), axis=0), 1, atol=0.06)


def test_plates_and_pytrees():
    model = small_model()
    with handlers.trace() as trace, handlers.seed(rng_seed=0), numpyro.plate("experiments", 4):
        posterior({"mu": dist.HalfNormal(1.0), "stat": dist.LogNormal(0, 0.1)}, counts=None)
    assert trace["pars"]["value"].shape == (4, 7)
    counts = trace["counts"]
    assert (counts["fn"].batch_shape, counts["fn"].event_shape) == ((4,), (3,))
    expected = stats.poisson.logpmf(counts["value"], model.expected_yields(trace["pars"]["value"])).sum(-1)
    assert_agree(jax.jit(lambda d, x: d.log_prob(x))(counts["fn"], counts["value"]), expected)


@pytest.mark.parametrize(
    ("kernel", "method"), [(NUTS, "parallel"), (NUTS, "vectorized"), (HMC, "sequential")], ids=str
)
@pytest.mark.sampled(one_in=3)
def test_numpyros_own_mcmc(kernel, method):
    options = {"trajectory_length": 2.0} if kernel is HMC else {}
    chains = 1 if method == "sequential" else 2
    mcmc = MCMC(
        kernel(posterior, **options),
        num_warmup=400,
        num_samples=3000 // chains,
        num_chains=chains,
        chain_method=method,
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0))
    mean, sd = small_posterior_moments()
    assert np.abs((mcmc.get_samples()["pars"].mean(0) - mean) / sd).max() < 0.2


@pytest.mark.slow
def test_svi():
    guide = autoguide.AutoMultivariateNormal(posterior)
    svi = SVI(posterior, guide, numpyro.optim.Adam(0.02), Trace_ELBO(8))
    fitted = svi.run(jax.random.key(0), 1500, progress_bar=False).params
    mean, sd = small_posterior_moments()
    assert np.abs((guide.median(fitted)["pars_free"] - mean) / sd).max() < 0.5
