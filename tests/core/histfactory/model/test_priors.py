import jax
import numpy as np
import pytest
from scipy import stats

from dualmode import InputError, histfactory
from dualmode.density.priors import FAMILIES
from support.agreement import assert_agree
from support.kernels import SMALL_POINT, small_model

TWINS = {
    "Uniform(0.5, 3)": stats.uniform(0.5, 2.5),
    "Normal(mu=1, sigma=0.3)": stats.norm(1, 0.3),
    "HalfNormal( 2 )": stats.halfnorm(0, 2),
    "TruncatedNormal(1, 2, lower=0.5)": stats.truncnorm(-0.25, np.inf, 1, 2),
    "LogNormal(0.2, scale=5e-1)": stats.lognorm(0.5, scale=np.exp(0.2)),
    "LogUniform(0.1, 10)": stats.loguniform(0.1, 10),
    "Exponential(3)": stats.expon(0, 1 / 3),
    "Gamma(0.5, 2)": stats.gamma(0.5, scale=0.5),
    "StudentT(4, 1, 0.5)": stats.t(4, 1, 0.5),
    "Cauchy(-1, 2)": stats.cauchy(-1, 2),
    "HalfCauchy(2)": stats.halfcauchy(0, 2),
}


def test_every_family_has_a_twin():
    assert [text.partition("(")[0] for text in TWINS] == list(FAMILIES)


@pytest.mark.parametrize("text", TWINS)
def test_a_prior_replaces_the_constraint_and_the_bounds(text):
    plain, twin = small_model(), TWINS[text]
    model = plain.with_priors({"lumi": text})
    assert model.bounds[1].tolist() == list(twin.support())
    points = np.tile(SMALL_POINT, (3, 1))
    points[:, 1] = lumi = [0.7, 1.1, 2.5]
    values, gradients = model.as_problem().density().value_and_grad(points)
    before = plain.as_problem().density().value_and_grad(points)[0]
    assert_agree(np.diff(values), np.diff(before - stats.norm(1.02, 0.03).logpdf(lumi) + twin.logpdf(lumi)))
    x = points[0]
    assert_agree(
        (values[0], gradients[0], model.as_problem().density().hessian(x)),
        jax.jit(lambda x: (*jax.value_and_grad(model.logpdf)(x), jax.hessian(model.logpdf)(x)))(x),
    )


def test_fixed_values(dualmode, small_file):
    found = dualmode("fit", small_file, "--fix", "stat=1.05", "--fix", "mu = 0", "--json").json["parameters"]
    assert found["stat[0]"] == found["stat[1]"] == {"value": 1.05, "error": 0}
    assert found["mu"] == {"value": 0, "error": 0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prior", "mu=__import__('os').system('true')"], "is no distribution"),
        (["--prior", "mu=Normal(0, 1+1)"], "'1+1' is not a number"),
        (["--prior", "mu=halfnormal(2)"], "nearest names are 'HalfNormal'"),
        (["--prior", "mu=Normal(1)"], "write Normal(mu, sigma)"),
        (["--prior", "mu=Normal(sigma=1, 0)"], "named ones last"),
        (["--prior", "mu=Gamma(1, -2)"], "beta must be positive"),
        (["--prior", "mu=Uniform(0, inf)"], "upper must be finite"),
        (["--prior", "mu=Uniform(2, 1)"], "lower must be below upper"),
        (["--prior", "HalfNormal(sigma=2)"], "give a name and a value"),
        (["--prior", "Mu=HalfNormal(2)"], "nearest names are 'mu'"),
        (["--prior", "stat=Normal(1, 1)", "--fix", "stat[0]=1"], "both set the prior"),
        (["--prior", "mu=Normal(1, 1)", "--fix", "mu=1"], "both --prior and --fix"),
        (["--fix", "mu=1", "--fix", "mu=2"], "twice"),
        (["--fix", "mu=nan"], "give a finite number"),
    ],
)
def test_refusals(dualmode, small_file, arguments, message):
    status, _, err = dualmode("sample", small_file, *arguments)
    assert status == 2
    assert message in err


def test_a_framework_never_drops_such_a_prior_silently():
    with pytest.raises(InputError, match="as overrides"):
        histfactory.default_prior(small_model().with_priors({"mu": "HalfNormal(2)"}), np.arange(3))
