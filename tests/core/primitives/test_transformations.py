"""Every kernel under every JAX transformation, against its plain-JAX twin."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support.agreement import assert_agree
from support.kernels import CASES


def like(tree, seed):
    rng = np.random.default_rng(seed)

    def draw(x):
        real, imaginary = rng.normal(size=(2, *x.shape))
        return (real + 1j * imaginary if x.dtype.kind == "c" else real).astype(x.dtype)

    return jax.tree.map(draw, tree)


def nearby(args, count):
    return tuple(np.stack([x * (1 + 0.01 * i) for i in range(count)]) for x in args)


def scalar(f):
    """A nonlinear function of all the outputs, so that cotangents depend on the point."""
    return lambda *args: sum(jnp.sin(0.1 * y).real.sum() for y in jax.tree.leaves(f(*args)))


def everything(args):
    return tuple(range(len(args)))


def eager(f, args):
    return f(*args)


def jit(f, args):
    return jax.jit(f)(*args)


def jvp(f, args):
    return jax.jvp(f, args, like(args, 0))


def vjp(f, args):
    y, pull = jax.vjp(f, *args)
    return y, pull(like(y, 1))


def grad_of_each_argument(f, args):
    return [jax.jit(jax.grad(scalar(f), i))(*args) for i in everything(args)]


def linearize(f, args):
    return jax.linearize(f, *args)[1](*like(args, 2))


def transpose_of_linearize(f, args):
    y, push = jax.linearize(f, *args)
    return jax.linear_transpose(push, *args)(like(y, 3))


def transpose_of_vjp(f, args):
    y, pull = jax.vjp(f, *args)
    return jax.linear_transpose(pull, y)(like(args, 4))


def vmap_along_last_axis(f, args):
    return jax.vmap(f, -1)(*(np.moveaxis(x, 0, -1) for x in nearby(args, 3)))


def vmap_of_nothing(f, args):
    return jax.vmap(f)(*(x[:0] for x in nearby(args, 1)))


def grad_of_vmap_with_shared_arguments(f, args):
    def total(*xs):
        return scalar(jax.vmap(lambda last: f(*xs[:-1], last)))(xs[-1])

    return jax.jit(jax.grad(total, everything(args)))(*args[:-1], nearby(args, 3)[-1])


def vmap_of_vmap_of_jvp(f, args):
    def push(point, tangents):
        return jax.jvp(f, point, tangents)[1]

    return jax.jit(jax.vmap(jax.vmap(push, (None, 0)), (0, None)))(nearby(args, 2), like(nearby(args, 3), 5))


def grad_of_scan(f, args):
    def total(first, rest):
        return jax.lax.scan(lambda s, xs: (s + scalar(f)(first * (1 + 1e-3 * s), *xs[1:]), None), 0.0, rest)[
            0
        ]

    return jax.jit(jax.value_and_grad(total, (0, 1)))(args[0], nearby(args, 3))


def grad_of_checkpoint(f, args):
    return jax.jit(jax.grad(jax.checkpoint(scalar(f)), everything(args)))(*args)


def grad_of_shard_map(f, args):
    mesh = jax.make_mesh((2,), ("points",), (jax.sharding.AxisType.Auto,))

    def shard(first, *shared):
        return jax.lax.psum(scalar(jax.vmap(lambda x: f(x, *shared)))(first), "points")

    specs = (jax.P("points"), *[jax.P()] * (len(args) - 1))
    total = jax.shard_map(shard, mesh=mesh, in_specs=specs, out_specs=jax.P())
    return jax.jit(jax.value_and_grad(total, everything(args)))(nearby(args, 4)[0], *args[1:])


def grad_of_vmap_over_explicit_shards(f, args):
    mesh = jax.make_mesh((2,), ("points",), (jax.sharding.AxisType.Explicit,))
    with jax.set_mesh(mesh):
        return jax.jit(jax.grad(scalar(jax.vmap(f))))(*jax.device_put(nearby(args, 4), jax.P("points")))


TRANSFORMATIONS = [
    eager,
    jit,
    jvp,
    vjp,
    grad_of_each_argument,
    linearize,
    transpose_of_linearize,
    transpose_of_vjp,
    vmap_along_last_axis,
    vmap_of_nothing,
    grad_of_vmap_with_shared_arguments,
    vmap_of_vmap_of_jvp,
    grad_of_scan,
    grad_of_checkpoint,
    grad_of_shard_map,
]
FIRST_ORDER = {transform.__name__: transform for transform in TRANSFORMATIONS}
SECOND_ORDER = {
    f"{outer.__name__}-{inner.__name__}": (outer, inner)
    for outer, inner in itertools.product([jax.jacfwd, jax.jacrev], repeat=2)
}


_expected = {}


def agree(case, name, transform):
    """The twin's result is shared by the ways of writing one kernel."""
    key = (
        name,
        jax.tree.structure(case.args),
        *(x.tobytes() for x in case.args),
        str(jax.eval_shape(case.plain, *case.args)),
    )
    if key not in _expected:
        _expected[key] = transform(case.plain)
    assert_agree(transform(case.op), _expected[key])


IN_FULL = ("logpdf", "wave-c")
"""These meet every transformation in the default tier. The others meet a few each, and the rest are slow."""


def matrix(transforms, stride):
    """Each kernel's sample starts at another place, so that together they leave no transformation out."""
    for row, name in enumerate(CASES):
        for column, (label, transform) in enumerate(transforms.items()):
            is_sampled = name in IN_FULL or (row + column) % stride == 0
            marks = [pytest.mark.quick] * (name == "logpdf") + [pytest.mark.slow] * (not is_sampled)
            yield pytest.param(name, transform, id=f"{name}-{label}", marks=marks)


every_case = pytest.mark.parametrize(
    "case",
    [pytest.param(name, marks=[pytest.mark.quick] * (name == "logpdf")) for name in CASES],
    indirect=True,
)


@pytest.fixture
def case(request):
    return CASES[request.param]()


@pytest.mark.parametrize(("case", "transform"), list(matrix(FIRST_ORDER, 5)), indirect=["case"])
def test_first_order(case, transform):
    agree(case, transform, lambda f: transform(f, case.args))


@every_case
def test_grad_of_vmap_over_explicit_shards(case):
    expected = jax.jit(jax.grad(scalar(jax.vmap(case.plain))))(*nearby(case.args, 4))
    assert_agree(grad_of_vmap_over_explicit_shards(case.op, case.args), expected)


@pytest.mark.parametrize(("case", "modes"), list(matrix(SECOND_ORDER, 4)), indirect=["case"])
def test_second_order(case, modes):
    outer, inner = modes

    def second(f):
        directions = like(nearby(case.args, 3), 6)

        def along(steps):  # real, whatever the arguments are
            return scalar(f)(
                *(x + jnp.tensordot(steps, d, 1) for x, d in zip(case.args, directions, strict=True))
            )

        return jax.jit(outer(inner(along)))(np.zeros(3))

    agree(case, (outer, inner), second)


@every_case
def test_transpose_of_second_order_products(case):
    """hvp transposes to d2 in its cotangent, and d2 to hvp."""

    def transposed(f):
        args, y = case.args, jax.eval_shape(f, *case.args)

        def hvp(cotangent):
            return jax.jvp(lambda *xs: jax.vjp(f, *xs)[1](cotangent), args, like(args, 7))[1]

        def d2(tangents):
            return jax.jvp(lambda *xs: jax.jvp(f, xs, tangents)[1], args, like(args, 8))[1]

        return jax.vjp(hvp, like(y, 9))[1](like(args, 10)), jax.vjp(d2, like(args, 11))[1](like(y, 12))

    agree(case, "transposed", lambda f: jax.jit(lambda: transposed(f))())
