"""`kernel` and `linear`: a function and its rules, written in Python."""

import functools
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import cloudpickle

from dualmode.contract import Rule
from dualmode.errors import unknown_name

Backend = Literal["jax", "numpy", "numba"]
Function = Callable[..., Any]

_pickling = threading.local()


class Reject(Exception):
    """Raise it in a NumPy or Numba rule that has no answer at this point, as after a failed solve.

    A density becomes -inf and any other result NaN, so a sampler moves on.
    """


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    """A user's kernel. Call it with arrays or pytrees of them, and with static options as keywords."""

    rules: Mapping[Rule, Function]
    out: Function | None
    backend: Backend
    has_aux: bool = False
    residuals: bool = False
    nondiff: tuple[int, ...] = ()
    density: bool = False
    thread_safe: bool = False
    is_linear: bool = False
    inverse: Function | None = None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Tells it from every other op, and survives pickling."""
    owner: str | None = None
    """The token of an op whose lock it shares, as an inverse shares its kernel's."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        from dualmode.authoring.instance import apply  # which needs this class

        return apply(self, args, options)

    @functools.cached_property
    def __name__(self) -> str:
        function = self.rules.get(Rule.value) or self.rules[Rule.value_and_grad]
        return getattr(getattr(function, "func", function), "__name__", "kernel").strip("<>")

    def __repr__(self) -> str:
        return f"<{self.backend} kernel {self.__name__} with {', '.join(rule.name for rule in self.rules)}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Through cloudpickle, so that plain pickle takes lambdas and closures too."""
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
    hvp: Function | None = None,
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
    tuple with one entry per primal. `docs/kernels.md` describes each, and `check` tests them.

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
    given = zip(Rule, (value, jvp, vjp, hvp, d2, value_and_grad, hessian), strict=True)
    rules = _checked({rule: function for rule, function in given if function is not None}, out, backend)
    if residuals and (value is None or value_and_grad is not None):
        raise TypeError("residuals are saved by value for jvp and vjp; value_and_grad has no use for them")
    fixed = (nondiff,) if isinstance(nondiff, int) else tuple(nondiff)
    return Op(rules, out, backend, has_aux, residuals, fixed, density, thread_safe, inverse=inverse)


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
    rules = _checked({Rule.value: forward, Rule.jvp: forward, Rule.vjp: transpose}, out, backend)
    return Op(rules, out, backend, thread_safe=thread_safe, is_linear=True)


def _checked(rules: dict[Rule, Function], out: Function | None, backend: str) -> dict[Rule, Function]:
    if backend not in (known := ("jax", "numpy", "numba")):
        raise unknown_name("backend", backend, known)
    if not rules.keys() & {Rule.value, Rule.value_and_grad}:
        raise TypeError("a kernel needs a value rule, or value_and_grad")
    for rule, function in rules.items():
        if not callable(function):
            raise TypeError(f"the {rule.name} rule must be a function, not {type(function).__name__}")
    if not callable(out) and (out is not None or backend != "jax"):
        raise TypeError(
            f"backend={backend!r} needs out=, a function from the arguments' ShapeDtypeStructs to the "
            "outputs'; `lambda x: x` says that the output is like x"
        )
    return rules
