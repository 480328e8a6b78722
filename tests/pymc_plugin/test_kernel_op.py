"""The Op on its three back ends, against the kernels' plain-JAX twins."""

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import vectorize_graph

import dualmode_pymc as dp
from support.agreement import assert_agree
from support.kernels import REAL_CASES, SMALL_POINT, small_model, small_yields
from support.pytensor_graphs import BACK_ENDS, kernel_calls, pushforward

# Numba takes many seconds per graph, and its code differs by a kernel's shapes, not by its language.
IN_NUMBA = ["logpdf", "wave-numba", "normal-jax"]


@pytest.mark.parametrize(
    ("name", "back_end"),
    [
        pytest.param(n, b, marks=[pytest.mark.quick] * (n == "yields"))
        for n in REAL_CASES
        for b in BACK_ENDS
        if b != "numba" or n in IN_NUMBA
    ],
)
@pytest.mark.sampled(one_in=4)
def test_both_modes_to_second_order(name, back_end):
    mode = BACK_ENDS[back_end]
    op, plain, args = REAL_CASES[name]()
    directions = tuple(np.cos(x + 1) for x in args)
    xs = [pt.tensor(dtype="float64", shape=(None,) * x.ndim) for x in args]
    ts = [pt.as_tensor_variable(t) for t in directions]
    ys = jax.tree.leaves(dp.as_op(op)(*xs))
    cost = sum(pt.sin(0.1 * y).sum() for y in ys)
    gradient, pushed = pytensor.grad(cost, xs), pushforward(ys, xs, ts)
    reverse = pytensor.grad(sum((g * t).sum() for g, t in zip(gradient, ts, strict=True)), xs)
    outputs = [*ys, *gradient, *pushed, *reverse, *pushforward(pushed, xs, ts)]

    @jax.jit
    def expected(*args):
        def push(*at):
            return jax.jvp(plain, at, directions)[1]

        grad = jax.grad(lambda at: sum(jnp.sin(0.1 * y).sum() for y in jax.tree.leaves(plain(*at))))
        second = jax.jvp(grad, (args,), (directions,))[1], jax.jvp(push, args, directions)[1]
        return plain(*args), grad(args), push(*args), *second

    assert_agree(pytensor.function(xs, outputs, mode=mode)(*args), expected(*args))


@pytest.mark.parametrize("mode", BACK_ENDS.values(), ids=BACK_ENDS)
def test_a_vectorised_graph_is_one_call_and_sums_shared_gradients(mode):
    model, pars, data, toys = small_model(), pt.dvector(), pt.dvector(), pt.dtensor3()
    values = vectorize_graph(model.logpdf(pars, data), {data: toys})
    function = pytensor.function([pars, toys], [values, pytensor.grad((values**2).sum(), pars)], mode=mode)
    given = (model.data[:, None, None] * np.linspace(1, 1.1, 6).reshape(2, 3)).T  # not contiguous
    gradient = jax.grad(lambda x: (model.logpdf(x, given) ** 2).sum())(SMALL_POINT)
    assert_agree(function(SMALL_POINT, given), [model.logpdf(SMALL_POINT, given), gradient])
    assert kernel_calls(function) == ["histfactory.logpdf.value_and_grad"]


@pytest.mark.quick
def test_shapes_are_inferred_without_running_the_kernel():
    pars = pt.dmatrix()
    function = pytensor.function([pars], small_model().expected_yields(pars).shape, mode=BACK_ENDS["perform"])
    assert function(np.ones((5, 7))).tolist() == [5, 3]
    assert kernel_calls(function) == []


@pytest.mark.parametrize("mode", BACK_ENDS.values(), ids=BACK_ENDS)
def test_a_kernel_never_broadcasts_behind_shape_inference(mode):
    """The mean divides by the inferred length, so it would be five times too large."""
    model, pars, data = small_model(), pt.dmatrix(), pt.dmatrix()
    one, five = model.init[None], np.tile(model.data, (5, 1))
    mean = pytensor.function([pars, data], model.logpdf(pars, data).mean(), mode=mode)
    assert_agree(mean(np.tile(one, (5, 1)), five), model.logpdf(model.init))
    with pytest.raises((ValueError, AssertionError), match="broadcast"):
        mean(one, five)
    gradient = pytensor.function([pars, data], pytensor.grad(model.logpdf(pars, data).sum(), pars), mode=mode)
    with pytest.raises((ValueError, AssertionError), match="broadcast"):
        gradient(one, five)


@pytest.mark.quick
def test_a_static_length_of_1_broadcasts():
    model, pars, data = small_model(), pt.matrix(shape=(1, None)), pt.dmatrix()
    mean = pytensor.function([pars, data], model.logpdf(pars, data).mean(), mode=BACK_ENDS["perform"])
    assert_agree(mean(model.init[None], np.tile(model.data, (5, 1))), model.logpdf(model.init))


def test_blockwise_by_the_gufunc_signature():
    node, points = small_model().expected_yields(pt.dvector()).owner, np.stack([SMALL_POINT] * 2)
    blockwise = pytensor.tensor.blockwise.Blockwise(node.op)(points, node.inputs[1])
    assert_agree(blockwise.eval(mode=BACK_ENDS["perform"]), jax.vmap(small_yields)(points))


@pytest.mark.quick
def test_a_third_derivative_and_a_wrong_shape_are_refused():
    pars = pt.dvector()
    second = pytensor.grad(pytensor.grad(small_model().logpdf(pars), pars)[0], pars)
    with pytest.raises(pytensor.gradient.NullTypeGradError, match="third derivative"):
        pytensor.grad(second[0], pars)
    with pytest.raises(ValueError, match="must have length 7"):
        small_model().logpdf(pt.ones(3))


@pytest.mark.quick
def test_a_native_error_reaches_the_user_through_numba():
    model, table = small_model(), pt.vector(dtype="uint8", shape=small_model().table.shape)
    function = pytensor.function([table], model.yields_kernel(SMALL_POINT, table), mode="NUMBA")
    with pytest.raises(RuntimeError, match="table is damaged"):
        function(np.full_like(model.table, 255))
