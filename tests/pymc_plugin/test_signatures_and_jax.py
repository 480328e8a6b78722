"""Shapes from a kernel's signature, and plain JAX functions as Ops."""

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import dualmode as dm
import dualmode_pymc as dp
from support import builds
from support.agreement import assert_agree
from support.pytensor_graphs import BACK_ENDS, kernel_calls

ROWS = np.array([[0.3, -1.2, 2.0], [0.1, 0.5, -0.7]])


def kernel(name):
    return dm.load_kernel(builds.ahead_of_time("models"), name)


def test_a_signature_gives_shapes_without_running_the_kernel():
    weights, shifts = pt.tensor(shape=(3, 3)), pt.tensor(shape=(None, None))
    assert dp.as_op(kernel("settle"))(weights, shifts).type.shape == (None, 3)
    assert dp.as_op(kernel("powers"))(pt.vector(), 1.0, count=4).type.shape == (None, 4)
    weights = pt.matrix()
    shape = dp.as_op(kernel("settle"))(weights, shifts).shape
    function = pytensor.function(
        [weights, shifts], shape, mode=BACK_ENDS["perform"], on_unused_input="ignore"
    )
    assert kernel_calls(function) == []
    assert list(function(np.eye(3), ROWS)) == [2, 3]


def test_a_distribution_takes_its_event_from_the_signature():
    with pm.Model() as model:
        dp.distribution(kernel("normals"))("x", ROWS[0], 2.0, observed=ROWS)
    [logp] = model.compile_logp(sum=False, mode=BACK_ENDS["perform"])({})
    assert_agree(logp, stats.norm.logpdf(ROWS, ROWS[0], 2).sum(1))


def smoothed(row, weight):
    return jax.lax.scan(lambda last, x: (jnp.tanh(weight * last + x),) * 2, 0.0, row)[1]


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("function", [jax.vmap(smoothed, (0, None)), lambda x, w: smoothed(x.sum(0), w)])
@pytest.mark.sampled(one_in=6)
def test_any_jax_function_is_an_op_to_second_order(function, back_end):
    rows, weight = pt.matrix(), pt.scalar()
    cost = (dp.as_op(function)(rows, weight) ** 2).sum()
    slope = pytensor.grad(cost, weight)
    outputs = [cost, slope, *pytensor.grad(slope, [rows, weight])]
    found = pytensor.function([rows, weight], outputs, mode=BACK_ENDS[back_end])(ROWS, 0.6)

    def plain(rows, weight):
        return (function(rows, weight) ** 2).sum()

    second = jax.grad(jax.grad(plain, 1), (0, 1))(ROWS, 0.6)
    assert_agree(found, [*jax.value_and_grad(plain, 1)(ROWS, 0.6), *second])


def test_a_vmapped_kernel_is_an_op():
    rows = pt.matrix()
    cubes = dp.as_op(jax.vmap(kernel("by_second"), 1))(rows)
    found = pytensor.function([rows], [cubes, pytensor.grad(cubes.sum(), rows)], mode=BACK_ENDS["perform"])(
        ROWS
    )
    assert_agree(found, [ROWS.T**3, 3 * ROWS**2])
