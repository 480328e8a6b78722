import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import dualmode as dm
import dualmode_numpyro as dn
from dualmode import histfactory
from support.kernels import small_model
from support.workspaces import counting


def test_a_users_model_with_arguments():
    def model(workspace, *, scale):
        pars = dn.priors(workspace, {"mu": dist.HalfNormal(scale)})
        dn.deterministic("rates", workspace.expected_yields, pars)
        numpyro.sample("counts", dn.HistFactory(workspace, pars), obs=workspace.counts)

    result = dn.sample(
        model,
        model_args=(small_model(),),
        model_kwargs={"scale": 0.01},
        draws=300,
        warmup=300,
        progress=False,
    )
    posterior = result["posterior"]
    assert list(posterior.data_vars) == ["pars_free", "mu", "pars", "rates"]
    assert (posterior["pars"].sel(parameter="mu") == posterior["mu"]).all()
    assert posterior["mu"].mean() == pytest.approx(0.008, rel=0.15)
    assert result["observed_data"]["counts"].sel(bin="SR[1]") == 44.5


def test_float32_is_pointed_out():
    with jax.enable_x64(False), pytest.warns(UserWarning, match="float64 is off"):
        result = dn.sample(small_model(), draws=5, warmup=5, chains=1, progress=False)
    assert np.isfinite(result["posterior"]["pars"]).all()


@pytest.mark.parametrize(
    ("document", "options", "message"),
    [
        (counting(3, 0.0, 0.0), {}, "channel 'SR', bin 0"),
        (counting(3, 1, 1, settings=[{"name": "mu", "inits": [20]}]), {}, "'mu' starts at 20"),
        (counting(3, 1, 1, settings=[{"name": "mu", "fixed": True}]), {}, "every parameter is fixed"),
        (counting(3, 1, 1), {"draws": 0}, "draws must be"),
    ],
)
def test_refusals(document, options, message):
    with pytest.raises(dm.InputError, match=message):
        dn.sample(histfactory.load(document), **options)
