"""All 14 real workspaces against pyhf's stored answers."""

import jax
import pytest

from dualmode.histfactory.kernel import from_table as reference
from support import published
from support.agreement import custom_calls

every_workspace = pytest.mark.parametrize("name", published.NAMES)


@every_workspace
def test_parameters_and_data(name):
    model, answers = published.model(name), published.answers(name)
    assert model.par_names == answers["par_names"]
    assert model.init.tolist() == answers["init"]
    assert model.bounds.tolist() == answers["bounds"]
    assert model.fixed.tolist() == answers["fixed"]
    assert model.data.tolist() == answers["data"]


@every_workspace
def test_native_kernels(name, build):
    model = published.model(name)
    published.check_points(model.logpdf, model.expected_yields, name)


@pytest.mark.parametrize("name", ["staus_bkg", "3L_RJR_bkg", "agc_ttbar"])
@pytest.mark.sampled(one_in=3)
def test_jax_numpy_reference(name):
    model = published.model(name)
    table, data = jax.numpy.asarray(model.table), jax.numpy.asarray(model.data)
    published.check_points(
        lambda x: reference.logpdf((*model.sizes, 1), x, table, data)[0],
        lambda x: reference.yields(model.sizes, x, table)[0],
        name,
        # One rounding in pyhf's n / rate - 1, times τ = 2e11, is 1e-6. Autodiff here rounds otherwise.
        gradient_tolerance=1e-7 if name == "3L_RJR_bkg" else None,
    )


@every_workspace
def test_value_and_grad_is_one_custom_call(name):
    model = published.model(name)
    assert custom_calls(jax.value_and_grad(model.logpdf), model.init) == 1
