"""Formulas, morphs, bin errors and mixed interpolations: the kernels against the model's own definition."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import dualmode as dm
from dualmode import histfactory
from dualmode.histfactory.kernel import from_table, reference
from dualmode.histfactory.model.structure import blocks
from support import formats
from support.agreement import assert_agree, hvp
from support.morphing import morphing_model, morphing_point


def model_and_points(seed):
    model, rng = histfactory.Model.of(morphing_model(seed)), np.random.default_rng(seed)
    return model, morphing_point(model, rng), rng.normal(size=len(model.init))


def up_to_second_order(logpdf, x, t):
    return jax.jit(lambda x: (*jax.value_and_grad(logpdf)(x), hvp(logpdf, x, t)))(x)


@pytest.mark.parametrize("seed", [3, 0])
@pytest.mark.sampled(one_in=2)
def test_every_build_and_the_table_in_jax(seed):
    model, x, t = model_and_points(seed)
    expected = up_to_second_order(lambda x: reference.logpdf(model.binned, x, model.data), x, t)
    operands = jnp.asarray(model.table), jnp.asarray(model.data)
    from_the_table = up_to_second_order(lambda x: from_table.logpdf((*model.sizes, 1), x, *operands)[0], x, t)
    assert_agree(from_the_table, expected, 1e-10)
    density, before = model.as_problem().density(), dm.simd.current()
    try:
        for build in dm.simd.available():
            dm.simd.select(build)
            assert_agree((*density.value_and_grad(x), density.hessian(x) @ t), expected, 1e-10)
    finally:
        dm.simd.select(before)


@pytest.mark.slow
def test_the_yields_in_both_modes_to_second_order():
    model, x, t = model_and_points(1)

    def products(rates):
        def along(x):
            return jax.jvp(rates, (x,), (t,))[1]

        return jax.jit(lambda x: (jax.jvp(along, (x,), (t[::-1],)), jax.jacrev(along)(x)))(x)

    assert_agree(products(model.expected_yields), products(lambda x: reference.rates(model.binned, x)), 1e-10)


@pytest.mark.parametrize("seed", range(20))
def test_samples_blocks_replaced_yields_and_combinations(seed):
    model, x, _ = model_and_points(seed)
    rates, by_sample = model.numpy_yields(x), model.numpy_yields_by_sample(x)
    floors = np.concatenate([np.full(channel.n_bins, channel.floor) for channel in model.binned.channels])
    assert_agree(np.maximum(sum(by_sample.values()), floors), rates)

    hessian, labels = model.as_problem().density().hessian(x), blocks(model.binned)
    assert not hessian[(labels[:, None] != labels) & (labels[:, None] >= 0) & (labels >= 0)].any()

    nominal = np.concatenate([channel.samples[0].nominal for channel in model.binned.channels])
    assert_agree(model.with_yields({"s0": nominal}).numpy_yields(x), rates)

    both = histfactory.combine({"x": histfactory.Model.of(morphing_model(seed + 1)), "y": model}, apart="*")
    own = [both.par_names.index(name if name in both.par_names else f"y/{name}") for name in model.par_names]
    joined = both.init
    joined[own] = x
    assert_agree(both.numpy_yields(joined)[-model.n_bins :], rates)


@pytest.mark.parametrize("seed", range(20))
def test_fits_converge(seed):
    model, _, _ = model_and_points(seed)
    model = model.with_priors({"k": 1.0, "mu": 1.0, "b": 0.4}).asimov({"a": 0.7, "c": -0.6})
    assert dm.fit(model).converged


def test_a_maximum_on_the_corner_of_a_floor():
    """The empty bin's rate is max(0, 1 + 2a + b). Without its floor, it would pull a and b further down."""
    shifts = [
        {"type": "histosys", "name": name, "data": {"hi": {"contents": hi}, "lo": {"contents": lo}}}
        for name, hi, lo in (("a", [3, 11], [-1, 9]), ("b", [2, 10], [0, 10]))
    ]
    document = formats.hs3(*shifts)
    document["distributions"][0]["samples"][1]["data"]["contents"] = [1, 10]
    model = histfactory.load(document).with_priors({"mu": 0.0}).with_data([0, 9, 0, 0])

    def cost(a):  # along the corner
        return (a**2 + (1 + 2 * a) ** 2) / 2 + 10 + a - 9 * np.log(10 + a)

    a = optimize.minimize_scalar(cost, bounds=(-1, 0), options={"xatol": 1e-10}).x
    fit = dm.fit(model)
    assert fit.converged
    assert_agree([fit["alpha_a"], fit["alpha_b"]], [a, -1 - 2 * a], 1e-6)
    assert 0.9 < fit.error("alpha_a") < 1
