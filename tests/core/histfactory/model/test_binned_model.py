"""The neutral model: its own definition against pyhf's answers, and the packer and kernels against it."""

import functools
from dataclasses import replace

import jax
import numpy as np
import pytest

import dualmode as dm
from dualmode import histfactory
from dualmode.histfactory.kernel import reference
from dualmode.histfactory.model.binned import Interpolation
from support import published
from support.agreement import assert_agree, assert_each_agrees
from support.kernels import small_model
from support.workspaces import random_point, random_workspace


def test_the_definition_gives_pyhfs_answers():
    """By value and op by op, since XLA takes minutes to compile a term for each modifier."""
    binned = published.model("staus_bkg").binned
    for point in published.answers("staus_bkg")["points"]:
        pars = np.array(point["pars"])
        assert_agree(reference.logpdf(binned, pars, binned.data), point["logpdf"])
        assert_each_agrees(reference.rates(binned, pars), point["yields"])


@pytest.mark.parametrize(
    ("seed", "normsys", "histosys"), [(0, "code4", "code4p"), (1, "code1", "code0"), (2, "code4", "code2")]
)
@pytest.mark.sampled(one_in=3)
def test_the_kernel_meets_the_definition(seed, normsys, histosys):
    model = histfactory.load(random_workspace(seed), normsys=normsys, histosys=histosys)
    pars = random_point(model, np.random.default_rng(seed))
    defined = functools.partial(reference.logpdf, model.binned, data=model.data)
    assert_agree(jax.value_and_grad(model.logpdf)(pars), jax.jit(jax.value_and_grad(defined))(pars))


def test_priors_are_part_of_the_definition():
    model = small_model().with_priors({"mu": "LogNormal(0.1, 0.7)", "stat": "Cauchy(1, 0.1)"})
    assert_agree(model.logpdf(model.init + 0.1), reference.logpdf(model.binned, model.init + 0.1, model.data))


def test_a_mixture_of_interpolations_meets_the_definition():
    binned = histfactory.load(histfactory.example()).binned
    first, *others = binned.channels
    samples = [
        sample._replace(shifts=[s._replace(interpolation=Interpolation.LINEAR) for s in sample.shifts])
        for sample in first.samples
    ]
    model = histfactory.Model.of(replace(binned, channels=[first._replace(samples=samples), *others]))
    pars = random_point(model, np.random.default_rng(0))
    assert_agree(model.expected_yields(pars), reference.rates(model.binned, pars))


def test_members_of_a_released_model_still_work():
    model = small_model().with_priors({"mu": "HalfNormal(2)"})
    value, gradient = model.density.value_and_grad(model.numpy_inputs(model.init), *model.numpy_operands())
    assert_agree((value, gradient), jax.value_and_grad(model.logpdf)(model.init))
    assert histfactory.Model.from_spec(model.spec).binned == model.binned
    assert not model.kinked.any()
    with pytest.raises(dm.InputError, match="'jes' starts at 100"):
        model.check_bounds(model.init + 100, model.bounds, model.fixed)
