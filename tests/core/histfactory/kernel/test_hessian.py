"""The dense Hessian, against autodiff of the reference, and how `jax.hessian` reaches it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dualmode import histfactory
from dualmode.contract import Rule, Term, evaluate
from support import published, workspaces
from support.agreement import assert_agree, assert_hessians_agree
from support.kernels import SMALL_POINT, small_logpdf, small_model, small_yields


def dense(model, pars, blocks=(0,)):
    return evaluate(Term(model.density_kernel(), Rule.hessian, blocks, (pars, model.table, model.data)))


def by_products(model, pars):
    primals, one = (pars, model.table, model.data), {0: np.array(1.0)}
    terms = (
        Term(model.density_kernel(), Rule.hvp, (0,), primals, (), one, {0: t}) for t in np.eye(len(pars))
    )
    return np.array([evaluate(term)[0] for term in terms])


@pytest.mark.parametrize("name", published.NAMES)
def test_against_pyhfs_products(name, build):
    for point in published.answers(name)["points"]:
        assert_agree(
            dense(published.model(name), np.array(point["pars"]))[0] @ point["direction"], point["hvp"]
        )


@pytest.mark.parametrize("seed", range(30))
def test_random_workspaces_with_zero_factors(seed, build):
    codes = {"normsys": ["code4", "code1"][seed % 2], "histosys": ["code4p", "code0", "code2"][seed % 3]}
    document, rng = workspaces.random_workspace(seed), np.random.default_rng(seed)
    for channel in document["channels"]:
        channel["samples"].append(workspaces.sample("floor", [9.0] * len(channel["samples"][0]["data"])))
    model = histfactory.load(document, **codes)
    point = workspaces.random_point(model, rng)
    point[(model.bounds[:, 0] == 0) & (rng.random(len(point)) < 0.4)] = 0
    assert np.isfinite(model.numpy_yields(point)).all()
    assert_agree(dense(model, point)[0], by_products(model, point), 1e-12)


@pytest.mark.parametrize("name", published.NAMES)
def test_every_entry_on_its_own_scale(name):
    """3L_RJR's diagonal spans eleven decades."""
    point = np.array(published.answers(name)["points"][-1]["pars"])
    assert_hessians_agree(dense(published.model(name), point)[0], by_products(published.model(name), point))


def test_blocks_with_the_data():
    model = small_model()
    expected = jax.jit(jax.hessian(small_logpdf, (0, 1)))(SMALL_POINT, model.data)
    assert_agree(dense(model, SMALL_POINT, (0, 2, 6, 8)), expected)
    assert_agree(jax.hessian(model.logpdf, (0, 1))(SMALL_POINT, model.data), expected)


def test_jax_hessian_is_the_dense_kernel_to_the_last_bit(example):
    points = example.init + 0.05 * np.random.default_rng(0).normal(size=(5, 72))
    assert (dense(example, points[0])[0] != by_products(example, points[0])).any()  # so bits tell them apart
    assert_agree(
        jax.vmap(jax.hessian(example.logpdf))(points), np.array([dense(example, x)[0] for x in points]), 0
    )


def test_fisher_information():
    jacobian, rates = jax.jacfwd(small_yields)(SMALL_POINT), small_yields(SMALL_POINT)
    constraints = np.array([1, 0.03**-2, 0, 1, 64 / SMALL_POINT[4], (50 / 3) ** 2, (30 / 2.5) ** 2])
    assert_agree(
        small_model().fisher_information(SMALL_POINT), jacobian.T / rates @ jacobian + jnp.diag(constraints)
    )


@pytest.mark.parametrize("offset", [8, 16, 24])
def test_every_rule_takes_a_table_that_is_only_aligned_for_doubles(example, offset, build):
    room = np.empty(example.table.size + 64, np.uint8)
    table = room[(offset - room.ctypes.data) % 32 :][: example.table.size]
    table[:] = example.table
    x = workspaces.random_point(example, np.random.default_rng(0))

    def everything(table):
        density, yields = (
            (example.density_kernel(), (x, table, example.data)),
            (example.yields_kernel, (x, table)),
        )
        for (kernel, primals), cotangent in ((density, np.array(1.0)), (yields, example.counts)):
            for rule in sorted(kernel.description.rules):
                cotangents = {0: cotangent} if rule in (Rule.vjp, Rule.hvp) else {}
                tangents = {0: x} if rule in (Rule.jvp, Rule.hvp, Rule.d2) else {}
                wanted = (0, 1) if rule is Rule.value_and_grad else (0,)
                yield evaluate(
                    Term(
                        kernel,
                        rule,
                        wanted,
                        primals,
                        (),
                        cotangents,
                        tangents,
                        tangents if rule is Rule.d2 else {},
                    )
                )

    assert_agree(list(everything(table)), list(everything(example.table)), 0)
