"""Seeded random workspaces against pyhf itself."""

import jax
import numpy as np
import pyhf
import pytest

from dualmode import histfactory, simd
from dualmode.contract import Rule, Term, evaluate
from support import workspaces
from support.agreement import assert_agree, hvp


@pytest.fixture(autouse=True)
def _pyhf_on_jax():
    pyhf.set_backend("jax", precision="64b")


def compiled(logpdf, yields):
    return jax.jit(
        lambda x, t, d: (yields(x), *jax.value_and_grad(logpdf)(x, d), hvp(lambda x: logpdf(x, d), x, t))
    )


@pytest.mark.parametrize("seed", [0, 2, 3, 7])
@pytest.mark.sampled(one_in=4)
def test_random_workspace(seed):
    normsys, histosys = ("code4", "code4p") if seed < 6 else ("code1", "code0")
    workspace = pyhf.Workspace(workspaces.random_workspace(seed))
    theirs = workspace.model(
        modifier_settings={"normsys": {"interpcode": normsys}, "histosys": {"interpcode": histosys}}
    )
    ours, config = histfactory.load(workspace, normsys=normsys, histosys=histosys), theirs.config
    assert ours.par_names == config.par_names
    assert ours.poi_index == config.poi_index
    assert ours.init.tolist() == config.suggested_init()
    assert ours.fixed.tolist() == config.suggested_fixed()
    assert_agree(ours.bounds, config.suggested_bounds(), 0)
    assert_agree(ours.data, workspace.data(theirs), 1e-15)

    rng = np.random.default_rng(seed)
    point = workspaces.random_point(ours, rng)
    toy = np.round(ours.data * rng.uniform(0.9, 1.1, ours.data.shape) + 0.2, 1)
    asimov, main = jax.jit(lambda x: (theirs.expected_data(x), theirs.mainlogpdf(ours.counts, x)))(point)
    assert_agree(jax.jit(ours.expected_data)(point), asimov)
    assert_agree(ours.main_logpdf(point), main)
    peer = compiled(lambda x, d: theirs.logpdf(x, d)[0], theirs.expected_actualdata)
    native = compiled(ours.logpdf, ours.expected_yields)
    for data in (ours.data, toy):
        arguments = point, rng.normal(size=point.shape), data
        for build in simd.available():  # ends on the default
            simd.select(build)
            assert_agree(native(*arguments), peer(*arguments))


@pytest.mark.parametrize("seed", range(10, 40))
@pytest.mark.sampled(one_in=6)
def test_more_random_workspaces_by_value(seed, build):
    pyhf.set_backend("numpy")
    workspace = pyhf.Workspace(workspaces.random_workspace(seed), validate=False)
    ours, theirs = histfactory.load(workspace), workspace.model(validate=False)
    point = workspaces.random_point(ours, np.random.default_rng(seed))
    [value] = evaluate(Term(ours.density_kernel(), Rule.value, (0,), (point, ours.table, ours.data)))
    assert ours.par_names == theirs.config.par_names
    assert_agree(ours.numpy_yields(point), theirs.expected_actualdata(point))
    assert_agree(value, theirs.logpdf(point, workspace.data(theirs))[0])


def test_code2_is_pyhfs_inside_and_continuous_outside():
    workspace = pyhf.Workspace(workspaces.small())
    theirs = workspace.model(
        modifier_settings={"normsys": {"interpcode": "code4"}, "histosys": {"interpcode": "code2"}}
    )
    ours = histfactory.load(theirs)

    def at(alpha):
        return jax.numpy.asarray(ours.init).at[0].set(alpha)

    for alpha in (-0.7, 0.2, 1.0):
        assert_agree(ours.expected_yields(at(alpha)), theirs.expected_actualdata(at(alpha)))
    for edge in (-1.0, 1.0):
        value, slope = jax.jvp(lambda a: theirs.expected_actualdata(at(a)), (edge * (1 - 1e-12),), (1.0,))
        assert_agree(ours.expected_yields(at(2.5 * edge)), value + 1.5 * edge * slope)


def test_a_pyhf_model_needs_data():
    workspace = pyhf.Workspace(workspaces.small())
    theirs = workspace.model()
    ours, data = histfactory.load(theirs), workspace.data(theirs)
    assert ours.poi_index == theirs.config.poi_index
    with pytest.raises(ValueError, match="no observations"):
        ours.logpdf(ours.init)
    assert_agree(ours.logpdf(ours.init, data), theirs.logpdf(ours.init, data)[0])
    assert_agree(ours.with_data(data).logpdf(ours.init), theirs.logpdf(ours.init, data)[0])
