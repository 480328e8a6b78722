import copy

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pyhf
import pymc as pm
import pytest
from numpyro.infer.util import log_density

import dualmode as dm
import dualmode_numpyro
import dualmode_pymc
from dualmode import histfactory
from support.agreement import assert_agree, custom_calls
from support.kernels import SMALL_POINT, small_model
from support.workspaces import MU, modifier, random_point, random_workspace, sample, workspace


def rescaled(document, name, ratio):
    """The workspace written out again with one sample, and its templates, scaled bin by bin."""
    document, ratio = copy.deepcopy(document), iter(ratio)
    for channel in sorted(document["channels"], key=lambda channel: channel["name"]):
        ratios = np.array([next(ratio) for _ in channel["samples"][0]["data"]])
        for each in (each for each in channel["samples"] if each["name"] == name):
            each["data"] = (each["data"] * ratios).tolist()
            for templates in (m["data"] for m in each["modifiers"] if m["type"] == "histosys"):
                templates.update({side: (values * ratios).tolist() for side, values in templates.items()})
    return document


@pytest.mark.parametrize("seed", range(4))
def test_against_pyhf_on_the_rewritten_workspace(seed):
    document, rng = random_workspace(seed), np.random.default_rng(seed)
    model = histfactory.load(document)
    name, pars = model.binned.sample_names[0], random_point(model, rng)
    nominal = model.numpy_yields_by_sample(np.where(model.bounds[:, 0] < 0, 0, 1.0))[name]
    ratio = rng.uniform(0, 2, model.n_bins)
    peer = pyhf.Workspace(rescaled(document, name, ratio), validate=False).model(validate=False)
    expected = dict(
        zip(peer.config.samples, peer.main_model.expected_data(pars, return_by_sample=True), strict=True)
    )
    replaced = model.with_yields({name: ratio * nominal})
    assert_agree(replaced.expected_yields_by_sample(pars), expected)
    assert_agree(replaced.expected_yields(pars), sum(expected.values()))
    assert replaced.constraints == model.constraints


def test_derivatives_batches_and_one_native_call():
    model = small_model()

    def ours(yields, pars):
        return model.with_yields({"signal": yields}).main_logpdf(pars)

    def plain(yields, pars):
        rates = model.expected_yields(pars.at[2].set(0)).at[1:].add(pars[1] * pars[2] * yields)
        return (model.counts * jnp.log(rates) - rates - jax.lax.lgamma(model.counts + 1)).sum()

    at = np.array([0.0, 4.0]), jnp.asarray(SMALL_POINT)
    for transform in (lambda f: jax.value_and_grad(f, (0, 1)), lambda f: jax.hessian(f, (0, 1))):
        assert_agree(jax.jit(transform(ours))(*at), jax.jit(transform(plain))(*at))
    many = np.arange(6.0).reshape(3, 2)
    assert_agree(ours(many, at[1]), jax.vmap(plain, (0, None))(many, at[1]))
    information = model.with_yields({"signal": np.array([[6.0, 11.0]] * 2)}).fisher_information(at[1])
    assert_agree(information[1], model.fisher_information(at[1]))
    assert custom_calls(jax.value_and_grad(ours), *at) == 1


def test_shifts_in_an_empty_bin_stay_and_channels_can_be_chosen():
    shift = modifier("histosys", "a", {"hi_data": [3.0, 0.5], "lo_data": [1.0, 0.0]})
    model = histfactory.load(
        workspace({"A": ([3, 1], sample("s", [2.0, 0.0], MU, shift)), "B": ([5], sample("s", [4.0], MU))})
    )
    replaced = model.with_yields({"s": {"A": [4.0, 1.0]}})
    assert_agree(replaced.numpy_yields([1.0, 1.0]), [6.0, 1.5, 4.0])
    assert_agree(
        replaced.with_yields({"s": [2.0, 0.0, 4.0]}).numpy_yields([1.3, 2.0]), model.numpy_yields([1.3, 2.0])
    )


def test_fits():
    model = small_model()
    best = dm.fit(model).pars[2]
    assert_agree(dm.fit(model.with_yields({"signal": [12.0, 22.0]})).pars[2], best / 2, 1e-5)
    batch = dm.fit(model.with_yields({"signal": np.array([[6.0, 11.0], [3.0, 5.5]])}))
    assert_agree(batch.pars[:, 2], np.array([1, 2]) * best, 1e-5)


@pytest.mark.slow
def test_a_users_signal_model_drives_the_likelihood_in_both_frameworks():
    model, shape = small_model(), np.array([6.0, 11.0])

    def in_numpyro(coupling):
        counts = dualmode_numpyro.HistFactory(model.with_yields({"signal": coupling**2 * shape}), SMALL_POINT)
        numpyro.sample("counts", counts, obs=model.counts)

    with pm.Model() as in_pymc:
        signal = model.with_yields({"signal": pm.Flat("coupling") ** 2 * shape})
        dualmode_pymc.HistFactory("counts", signal, SMALL_POINT, observed=model.counts)

    expected = jax.value_and_grad(lambda g: model.main_logpdf(jnp.asarray(SMALL_POINT).at[2].mul(g**2)))(1.3)
    assert_agree(jax.value_and_grad(lambda g: log_density(in_numpyro, (g,), {}, {})[0])(1.3), expected)
    found = in_pymc.compile_fn([in_pymc.logp(), in_pymc.dlogp()[0]])({"coupling": 1.3})
    assert_agree(tuple(found), expected)


@pytest.mark.parametrize(
    ("yields", "message"),
    [
        ({"signl": [1, 2]}, "nearest names are 'signal'"),
        ({"signal": [1.0]}, r"needs 2 \(one per bin of its channels\) or 3"),
        ({"signal": [1, 2, 3]}, "only in SR"),
        ({"signal": jnp.arange(1, 4)}, "only in SR"),
        ({"signal": {"CR": [1]}}, "no channel with it is named 'CR'"),
        ({"signal": [1, np.nan]}, "finite"),
    ],
)
def test_refusals(yields, message):
    with pytest.raises(dm.InputError, match=message):
        small_model().with_yields(yields)
