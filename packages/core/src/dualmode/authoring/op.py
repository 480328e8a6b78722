"""`kernel` and `linear`: a function and its rules, written in Python."""

import numbers
import threading
from collections.abc import Hashable, Sequence
from typing import Literal, SupportsIndex, get_args

import cloudpickle

from dualmode.arrays import PyTree
from dualmode.authoring.definition import Backend, Definition, Function
from dualmode.authoring.instance import apply
from dualmode.contract import Rule
from dualmode.errors import unknown_name

_pickling = threading.local()


class Op(Definition):
    """A user's kernel. Call it with arrays or pytrees of them, and with static options as keywords."""

    def __call__(self, *args: PyTree, **options: Hashable) -> PyTree:
        return apply(self, args, options)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        """Pickles through cloudpickle, so that plain pickle takes lambdas and closures too."""
        if getattr(_pickling, "inside", False):
            return super().__reduce_ex__(protocol)
        _pickling.inside = True
        try:
            return cloudpickle.loads, (cloudpickle.dumps(self),)
        finally:
            _pickling.inside = False


def kernel(
    value: Function | None = None,
    *,
    jvp: Function | None = None,
    vjp: Function | None = None,
    hvp: Function | Literal["differences"] | None = None,
    d2: Function | None = None,
    value_and_grad: Function | None = None,
    hessian: Function | None = None,
    inverse: Function | None = None,
    out: Function | None = None,
    has_aux: bool = False,
    residuals: bool = False,
    nondiff: int | Sequence[int] = (),
    density: bool = False,
    thread_safe: bool = False,
    backend: Backend = "jax",
) -> Op:
    """A function with its own derivatives, for every JAX transformation and both plugins.

    The rules are `value(*primals)`, `jvp(primals, tangents)`, `vjp(primals, cotangent)`,
    `hvp(primals, cotangent, tangents)` and `d2(primals, tangents, tangents)`; and for a scalar output
    `value_and_grad(*primals)` and `hessian(*primals)`. Those that give cotangents or gradients return a
    tuple with one entry per primal. `docs/kernels.md` describes each, and `check` tests them. With the "jax"
    back end, those that are missing are derived from those that are given. With any, `hvp="differences"`
    takes second derivatives from 23 runs of the gradient.

    `out` maps the primals' `ShapeDtypeStruct`s to those of what `value` returns; only the "jax" back end
    can do without it. With `has_aux`, `value` returns `(y, aux)`. With `residuals` it returns one more
    item, which `jvp` and `vjp` get as their last argument. `nondiff` lists the arguments that have no
    derivative, besides integers. `density` makes a rejected point -inf rather than NaN.
    `inverse(y)` returns the tuple of primals, for `invertible`.

    >>> import jax, numpy as np
    >>> sine = kernel(
    ...     np.sin,
    ...     jvp=lambda primals, tangents: np.cos(primals[0]) * tangents[0],
    ...     vjp=lambda primals, cotangent: (np.cos(primals[0]) * cotangent,),
    ...     out=lambda x: x,
    ...     backend="numpy",
    ... )
    >>> float(jax.grad(sine)(0.0)), float(jax.jacfwd(sine)(0.0))
    (1.0, 1.0)
    """
    if isinstance(hvp, str) and hvp != "differences":
        raise TypeError(f'hvp must be a function or "differences", not {hvp!r}')
    differences = hvp == "differences"
    if differences and backend != "jax" and vjp is None and value_and_grad is None:
        raise TypeError('hvp="differences" takes differences of the gradient, so give vjp or value_and_grad')
    given = {
        Rule.value: value,
        Rule.jvp: jvp,
        Rule.vjp: vjp,
        Rule.hvp: None if isinstance(hvp, str) else hvp,
        Rule.d2: d2,
        Rule.value_and_grad: value_and_grad,
        Rule.hessian: hessian,
    }
    rules = {rule: function for rule, function in given.items() if function is not None}
    _validate(rules, out, backend)
    if residuals and (value is None or value_and_grad is not None):
        raise TypeError("residuals are saved by value for jvp and vjp; value_and_grad has no use for them")
    positions = (int(nondiff),) if isinstance(nondiff, int | numbers.Integral) else tuple(nondiff)
    return Op(
        rules,
        out,
        backend,
        has_aux=has_aux,
        residuals=residuals,
        nondiff=positions,
        density=density,
        thread_safe=thread_safe,
        inverse=inverse,
        differences=differences,
    )


def linear(
    forward: Function,
    transpose: Function,
    *,
    out: Function | None = None,
    thread_safe: bool = False,
    backend: Backend = "jax",
) -> Op:
    """A linear map, with derivatives of every order from `forward(*xs)` and `transpose(y)`.

    `transpose` follows JAX's convention: it is the plain transpose, not the adjoint, so that
    Re Σ y · forward(x) = Re Σ transpose(y) · x with no conjugate. From an adjoint it is
    `conj(adjoint(conj(y)))`, and the real part of that for a real x. With several arguments it returns a
    tuple.

    >>> import jax, numpy as np
    >>> fft = linear(np.fft.fft, np.fft.fft, out=lambda x: x, backend="numpy")  # its matrix is symmetric
    >>> x = np.arange(4) * 1j
    >>> np.allclose(jax.linear_transpose(fft, x)(x), jax.linear_transpose(jax.numpy.fft.fft, x)(x))
    True
    """
    rules = {Rule.value: forward, Rule.jvp: forward, Rule.vjp: transpose}
    _validate(rules, out, backend)
    return Op(rules, out, backend, thread_safe=thread_safe, is_linear=True)


def _validate(rules: dict[Rule, Function], out: Function | None, backend: str) -> None:
    if backend not in get_args(Backend):
        raise unknown_name("backend", backend, get_args(Backend))
    if not rules.keys() & {Rule.value, Rule.value_and_grad}:
        raise TypeError("a kernel needs a value rule, or value_and_grad")
    for rule, function in rules.items():
        if not callable(function):
            raise TypeError(f"the {rule.name} rule must be a function, not {type(function).__name__}")
    is_inferred = out is None and backend == "jax"
    if not (callable(out) or is_inferred):
        raise TypeError(
            f"backend={backend!r} needs out=, a function from the arguments' ShapeDtypeStructs to the "
            "outputs'; `lambda x: x` says that the output is like x"
        )
