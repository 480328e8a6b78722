"""Maximum-likelihood fits of a workspace."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from dualmode.contract import frontend_for, is_traced
from dualmode.errors import InputError
from dualmode.histfactory.formats.ceilings import FITTED_PARAMETERS, require_at_most
from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.newton import Arithmetic, Minimum, minimise
from dualmode.threads import one_blas_thread

ArrayLike = Any

OFF_KINK = 1e-30
"""Far enough from a kink to have one side's slope, even in float32."""


class Fit(NamedTuple):
    """A fit's result. A parameter that is fixed, or ends on a bound, has zero error and covariance."""

    pars: Any
    errors: Any
    """Infinite for a parameter that the likelihood doesn't depend on, and NaN if the fit failed."""
    covariance: Any
    """The inverse of minus the Hessian."""
    logpdf: Any
    converged: Any

    @property
    def correlations(self) -> Any:
        """With a row and column of zeros for each parameter that has no finite error."""
        xp = self.errors.__array_namespace__()
        inverse = 1 / xp.where(self.errors == 0, xp.inf, self.errors)
        return inverse[..., :, None] * self.covariance * inverse[..., None, :]


def as_fit(found: Minimum, n_pars: int, xp: Any) -> Fit:
    """Of the first `n_pars` inputs: replaced yields follow them."""
    covariance = xp.where(found.converged, found.covariance[:n_pars, :n_pars], xp.nan)
    errors = xp.where(found.flat[:n_pars] & found.converged, xp.inf, xp.sqrt(xp.diag(covariance)))
    return Fit(found.x[:n_pars], errors, covariance, -found.cost, found.converged)


def fit(
    model: Likelihood,
    *,
    data: ArrayLike | None = None,
    init: ArrayLike | Mapping[str, Any] | None = None,
    bounds: ArrayLike | Mapping[str, Any] | None = None,
    fixed: Mapping[str, ArrayLike | None] | None = None,
) -> Fit:
    """Maximises `model.logpdf` within the bounds, by Newton's method on the exact Hessian.

    `init` and `bounds` are whole arrays, or dicts that change some parameters by name. `fixed` holds
    parameters at the given values, besides those that the workspace fixes; a value of None frees one.
    It works under `jit` and `vmap`, and leading axes of `data` and `init` are a batch of fits.
    A single fit outside those compiles nothing.

    >>> import jax
    >>> from dualmode import histfactory
    >>> model = histfactory.load(histfactory.example())
    >>> scan = jax.vmap(lambda mu: fit(model, fixed={"mu": mu}))(np.linspace(0, 2, 5))
    >>> bool(scan.converged.all()), int(scan.logpdf.argmax())
    (True, 2)
    """
    import jax

    from dualmode.optimize.in_jax import compiled_fits
    from dualmode.primitives.precision import warn_unless_float64

    wide = warn_unless_float64("the fit")
    data, start, limits, held = _problem(model, data, init, bounds, fixed)
    traced = is_traced((model.table, model.yields, data, start, limits))
    if not traced and max(x.ndim for x in (data, start, *model.yields)) == 1:
        _check_start(model, data, start, limits, held)
        if wide:
            return jax.device_put(maximise(model, data, start, limits, held))
    _require_fittable(model)
    table, data, *indices = model.operands(data)
    return compiled_fits(
        model.density, table, data, indices, model.inputs(start), _off_kinks(model, limits), held
    )


def numpy_fit(model: Likelihood) -> Fit:
    """`fit`, with its defaults and without JAX."""
    problem = _problem(model, None, None, None, None)
    _check_start(model, *problem)
    return maximise(model, *problem)


def maximise(model: Likelihood, data: Any, start: np.ndarray, bounds: np.ndarray, held: np.ndarray) -> Fit:
    """One fit in NumPy, with no checks. It fails to converge from an impossible start."""
    _require_fittable(model)
    density, operands, inputs = model.density, model.numpy_operands(data), model.numpy_inputs(start)
    lower, upper = (
        np.append(np.where(held, start, bound), inputs[len(held) :]) for bound in _off_kinks(model, bounds).T
    )

    # By bytes, so that they can be cached: a step that is taken asks again, and so does one that isn't.
    first = functools.lru_cache(1)(lambda x: density.value_and_grad(np.frombuffer(x), *operands))

    @functools.lru_cache(1)
    def both(x: bytes) -> tuple[Any, Any, Any]:
        return -first(x)[0], -first(x)[1], -density.hessian(np.frombuffer(x), *operands)

    with np.errstate(all="ignore"), one_blas_thread():
        found = minimise(
            lambda x: -first(x.tobytes())[0], lambda x: both(x.tobytes()), inputs, lower, upper, NUMPY
        )
        return as_fit(found, len(held), np)


def _off_kinks(model: Likelihood, bounds: Any) -> Any:
    """At a lower bound of 0, the kernel would give the slope of the side that is out of bounds."""
    return bounds + (bounds == 0) * np.outer(model.kinked, [OFF_KINK, 0])


def _require_fittable(model: Likelihood) -> None:
    require_at_most(model.sizes.pars, FITTED_PARAMETERS, "parameters in this fit")


def _while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    while condition(state):
        state = body(state)
    return state


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    return np.full_like(root, np.nan) if failed else root


NUMPY = Arithmetic(np, _while_loop, _cholesky, lambda root, b: lapack.dpotrs(root, b, lower=True)[0])


def _check_start(model: Likelihood, data: Any, start: Any, bounds: Any, held: Any) -> None:
    model.check_bounds(start, bounds, held)
    model.with_data(data).check_rates(start)


def _problem(model: Likelihood, data: Any, init: Any, bounds: Any, fixed: Any) -> tuple[Any, Any, Any, Any]:
    """The data, the start, the bounds, and which parameters are held."""
    start, limits = (
        with_changes(model, "init", model.init, init),
        with_changes(model, "bounds", model.bounds, bounds),
    )
    held = model.fixed
    if init is None and bounds is not None and isinstance(limits, np.ndarray):
        start = np.where(held, start, np.clip(start, *limits.T))
    for name, value in (fixed or {}).items():
        held[model.spec.parameters.find(name)] = value is not None
    start = with_changes(model, "fixed", start, {k: v for k, v in (fixed or {}).items() if v is not None})
    data = model.observed() if data is None else _as_floats(data)
    if data.shape[-1:] != (model.sizes.data,):
        raise InputError(
            f"data has shape {data.shape}; it needs {model.sizes.data} entries, counts then auxiliary data"
        )
    return data, start, limits, held


def _as_floats(x: Any) -> Any:
    return frontend_for().xp.asarray(x, float) if is_traced(x) else np.asarray(x, float)


def with_changes(model: Likelihood, what: str, default: Any, given: Any) -> Any:
    pair = (2,) if what == "bounds" else ()
    if not isinstance(given, Mapping):
        array = default if given is None else _as_floats(given)
        if array.shape[0 if pair else -1 :] != default.shape:
            raise InputError(f"{what} has shape {array.shape}, and this model needs {default.shape}")
        return array
    for name, value in given.items():
        indices, value = np.array(model.spec.parameters.find(name)), _as_floats(value)
        if value.shape not in (pair, (len(indices), *pair)):
            raise InputError(
                f"{what}[{name!r}] has shape {value.shape}, not {pair}; for a batch of fits, use jax.vmap"
            )
        where = indices if pair else (..., indices)
        if isinstance(value, np.ndarray) and isinstance(default, np.ndarray):
            (default := default.copy())[where] = value
        else:
            default = frontend_for().xp.asarray(default).at[where].set(value)
    return default
