"""The CUDA kernels: on a GPU if there is one, and always on host threads."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dualmode as dm
import dualmode_numpyro
from dualmode import histfactory
from dualmode.contract import Rule, Term, evaluate
from support import published
from support.agreement import assert_agree, hvp
from support.kernels import SMALL_POINT, small_logpdf, small_model, small_yields
from support.morphing import morphing_model, morphing_point
from support.posteriors import assert_is_small_posterior
from support.workspaces import MU, counting, modifier, random_point, random_workspace, sample, workspace


def on_the_cpu(model, x, t):
    value, gradient = model.as_problem().density().value_and_grad(x)
    return value, gradient, model.as_problem().density().hessian(x) @ t


def on_the_device(model, x, t):
    return jax.jit(lambda x, t: (*jax.value_and_grad(model.logpdf)(x), hvp(model.logpdf, x, t)))(x, t)


@pytest.mark.parametrize("name", published.NAMES)
def test_published_workspaces(device_code, name):
    published.check_points(published.model(name).logpdf, published.model(name).expected_yields, name)


@pytest.mark.parametrize(("seed", "normsys", "histosys"), [(0, "code1", "code0"), (1, "code4", "code2")])
def test_other_interpolation_codes(device_code, seed, normsys, histosys):
    model = histfactory.load(random_workspace(seed), normsys=normsys, histosys=histosys)
    x, t = (random_point(model, np.random.default_rng(i)) for i in range(2))
    assert_agree(on_the_device(model, x, t), on_the_cpu(model, x, t))


@pytest.mark.parametrize("seed", range(4))
def test_formulas_morphs_and_bin_errors(device_code, seed):
    model = histfactory.Model.of(morphing_model(seed))
    x, t = (morphing_point(model, np.random.default_rng(i)) for i in range(2))
    assert_agree(on_the_device(model, x, t), on_the_cpu(model, x, t), 1e-11)


def test_every_rule_with_other_data_and_nested_batches(device_code):
    model = small_model()
    points, data = SMALL_POINT * np.array([[1.0], [1.02]]), model.data * np.array([[1.0], [1.1], [0.7]])

    def everything(logpdf, yields):
        def at(x, data):
            products = jax.jacfwd(jax.jacfwd(yields))(x), jax.hessian(yields)(x), jax.jacrev(yields)(x)
            return jax.value_and_grad(logpdf, (0, 1))(x, data), jax.hessian(logpdf, (0, 1))(x, data), products

        return jax.jit(jax.vmap(jax.vmap(at, (None, 0)), (0, None)))(points, data)

    assert_agree(everything(model.logpdf, model.expected_yields), everything(small_logpdf, small_yields))
    operands = SMALL_POINT, model.table, model.counts
    [expected] = evaluate(Term(model.density_kernel(constrained=False), Rule.value, (0,), operands))
    assert_agree(model.main_logpdf(SMALL_POINT), expected)
    assert_agree(
        model.logpdf(np.float32(SMALL_POINT), np.float32(model.data)), model.logpdf(SMALL_POINT), 1e-6
    )


def test_zero_factors_impossible_points_and_more_points_than_blocks(device_code):
    wide = (
        modifier("normsys", "a", {"hi": 60.0, "lo": 0.001}),
        modifier("normsys", "b", {"hi": 1.2, "lo": 0.9}),
    )
    model = histfactory.load(workspace({"SR": ([3], sample("s", [2.0], MU, *wide), sample("b", [900.0]))}))
    for x in ([0.0, -0.4, 0.3], [1.0, -0.4, 1.3]):
        assert_agree(
            on_the_device(model, np.array(x), np.ones(3)), on_the_cpu(model, np.array(x), np.ones(3))
        )
    model, mus = histfactory.load(counting(3, 2.0, 1.0)), np.append(np.linspace(-1, 4, 1100), np.nan)[:, None]
    found = jax.vmap(jax.value_and_grad(model.logpdf))(mus)
    for ours, expected in zip(found, model.as_problem().density().value_and_grad(mus), strict=True):
        np.testing.assert_allclose(ours, expected, 1e-12, 1e-12)


def test_a_model_too_big_for_shared_memory(device_code):
    rng = np.random.default_rng(0)
    nominal = rng.uniform(50, 90, 2000)
    shift = modifier("histosys", "a", {"hi_data": list(1.1 * nominal), "lo_data": list(0.95 * nominal)})
    model = histfactory.load(workspace({"SR": (rng.poisson(nominal), sample("s", nominal, MU, shift))}))
    points = np.array([[0.3, 1.0], [-1.2, 1.1]])
    found = jax.vmap(lambda x: on_the_device(model, x, x))(points)
    assert_agree(
        found, jax.tree.map(lambda *rows: np.stack(rows), *(on_the_cpu(model, x, x) for x in points))
    )


def test_a_damaged_table_gives_nan(device_code):
    model = small_model()
    tables = np.stack([model.table, np.full_like(model.table, 255)])
    assert jnp.isnan(model.yields_kernel(SMALL_POINT, tables)[0]).all(1).tolist() == [False, True]


def test_toy_fits(device_code):
    model = small_model()
    toys = model.data * np.array([[1.0], [1.1]])
    fits = dm.fit(model, data=toys)
    assert fits.converged.all()
    assert_agree(fits.pars, [dm.fit(model, data=toy).pars for toy in toys], 1e-5)


def test_many_chains_and_inspect(gpu, dualmode):
    assert dualmode("inspect", "--example", "--json").json["path"] == "cuda"
    assert_is_small_posterior(
        dualmode_numpyro.sample(small_model(), chains=256, draws=50, warmup=200, progress=False)
    )
