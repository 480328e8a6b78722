"""One model in NumPyro, BlackJAX and PyMC's three back ends."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from numpyro.infer import SVI, Trace_ELBO, autoguide
from numpyro.infer.util import potential_energy

import dualmode.blackjax
import dualmode_numpyro as dn
import dualmode_pymc as dp
from support import published
from support.agreement import assert_agree
from support.kernels import SMALL_POINT, small_logpdf, small_model
from support.pytensor_graphs import BACK_ENDS


def in_numpyro(workspace, overrides=None):
    def model():
        numpyro.sample(
            "counts", dn.HistFactory(workspace, dn.priors(workspace, overrides)), obs=workspace.counts
        )

    return model


def in_pymc(workspace, overrides=None):
    with pm.Model() as model:
        dp.HistFactory("counts", workspace, dp.priors(workspace, overrides), observed=workspace.counts)
    return model


@pytest.mark.parametrize(("name", "back_ends"), [("agc_ttbar", BACK_ENDS), ("3L_RJR_bkg", ["perform"])])
@pytest.mark.slow
def test_density_gradient_and_hessian(name, back_ends):
    workspace = published.model(name)
    density, pymc = dualmode.blackjax.unconstrained(workspace), in_pymc(workspace)
    u, v = 0.2 * np.random.default_rng(0).normal(size=(2, len(density.init)))

    def measure(f):
        return jax.jit(lambda u, v: (f(u) - f(v), jax.grad(f)(u), jax.hessian(f)(u)))(u, v)

    expected = measure(density.logdensity)
    assert_agree(
        measure(lambda u: -potential_energy(in_numpyro(workspace), (), {}, {"pars_free": u})), expected
    )
    converted = dp.to_jax(pymc)
    assert_agree(measure(lambda u: converted.logdensity({"pars_free_box__": u})), expected)
    for mode in map(BACK_ENDS.get, back_ends):
        function = pymc.compile_fn([pymc.logp(), pymc.dlogp(), pymc.d2logp(negate_output=False)], mode=mode)
        (value, *derivatives), other = function({"pars_free_box__": u}), function({"pars_free_box__": v})[0]
        assert_agree([value - other, *derivatives], expected)

    for hessian in (
        dn.hessian(in_numpyro(workspace), {"pars_free": u}, unconstrained=True),
        dp.hessian(pymc, {"pars_free_box__": u}, unconstrained=True),
    ):
        assert_agree(hessian.values, expected[2])
        assert hessian["row"].values.tolist() == density.names
    assert_agree(density.unconstrain(density.constrain(u)), u, 1e-8)


@pytest.mark.quick
def test_whole_model_hessians_have_named_rows():
    workspace, others = small_model(), [0, 1, 3, 4, 5, 6]
    point = {"pars_free": SMALL_POINT[others], "mu": SMALL_POINT[2]}
    expected = jax.hessian(lambda x: small_logpdf(x, workspace.data) - x[2] ** 2 / 8)(SMALL_POINT)
    for hessian in (
        dn.hessian(in_numpyro(workspace, {"mu": dist.HalfNormal(2.0)}), point),
        dp.hessian(in_pymc(workspace, {"mu": pm.HalfNormal.dist(2.0)}), point),
    ):
        assert_agree(hessian.sel(row=workspace.par_names, column=workspace.par_names).values, expected)
    with pytest.raises(dualmode.InputError, match="no value for pars_free"):
        dn.hessian(in_numpyro(workspace), {})


@pytest.mark.slow
def test_numpyros_laplace_approximation():
    model, density = in_numpyro(small_model()), dualmode.blackjax.unconstrained(small_model())
    guide = autoguide.AutoLaplaceApproximation(model)
    fitted = SVI(model, guide, numpyro.optim.Adam(0.05), Trace_ELBO()).run(
        jax.random.key(0), 300, progress_bar=False
    )
    normal = guide.get_posterior(fitted.params)
    assert_agree(normal.precision_matrix, -jax.hessian(density.logdensity)(normal.mean))
