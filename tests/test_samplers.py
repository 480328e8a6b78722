"""What every registered sampler must do."""

import numpy as np
import pytest
from scipy import stats

from dualmode import histfactory
from dualmode.inference.posterior import STATISTICS
from dualmode.inference.samplers import find_sampler, installed
from support.kernels import small_model
from support.posteriors import assert_is_small_posterior
from support.workspaces import MU, modifier, sample, workspace

pytestmark = pytest.mark.parametrize("sampler", sorted(installed()))


def test_posterior_and_its_layout(sampler):
    model = small_model()
    result = find_sampler(sampler)(model, draws=1500, warmup=500, chains=2, progress=False)
    assert_is_small_posterior(result)
    posterior = result["posterior"]
    assert list(posterior.data_vars) == ["pars"]
    assert dict(posterior["pars"].sizes) == {"chain": 2, "draw": 1500, "parameter": 7}
    assert posterior["parameter"].values.tolist() == model.par_names
    assert set(result["sample_stats"].data_vars) == set(STATISTICS)
    assert (posterior.attrs["sampler"], posterior.attrs["workspace_digest"]) == (sampler, model.spec.digest)


def test_rejected_steps_fixed_parameters_and_seeds(sampler):
    """The rate, 2 mu + 1, is negative over part of mu's range."""
    settings = [{"name": "mu", "bounds": [[-3, 20]]}, {"name": "k", "fixed": True, "inits": [0.5]}]
    samples = sample("s", [2.0], MU), sample("b", [2.0], modifier("normfactor", "k"))
    model = histfactory.load(workspace({"SR": ([3], *samples)}, settings=settings))

    def run(seed):
        return find_sampler(sampler)(model, draws=2500, warmup=300, chains=2, seed=seed, progress=False)[
            "posterior"
        ]

    pars = run(5)["pars"]
    assert (pars.sel(parameter="k") == 0.5).all()
    rate = 2 * pars.sel(parameter="mu").values + 1
    np.testing.assert_allclose(
        np.quantile(rate, [0.1, 0.5, 0.9]), stats.gamma(4).ppf([0.1, 0.5, 0.9]), rtol=0.1
    )
    assert (rate[0] != rate[1]).any()
    assert (run(5)["pars"] == pars).all()
