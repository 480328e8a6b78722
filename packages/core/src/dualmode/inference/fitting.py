"""Maximum-likelihood fits of a workspace."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from dualmode import histfactory
from dualmode.contract import Kernel
from dualmode.errors import InputError
from dualmode.inference.newton import minimise
from dualmode.inference.precision import warn_unless_float64


class Fit(NamedTuple):
    """A fit's result. A parameter that is fixed, or ends on a bound, has zero error and covariance."""

    pars: jax.Array
    errors: jax.Array
    """Infinite for a parameter that the likelihood doesn't depend on, and NaN if the fit failed."""
    covariance: jax.Array
    """The inverse of minus the Hessian."""
    logpdf: jax.Array
    converged: jax.Array

    @property
    def correlations(self) -> jax.Array:
        """With a row and column of zeros for each parameter that has no finite error."""
        inverse = jnp.where(self.errors == 0, 0, 1 / self.errors)
        return inverse[..., :, None] * self.covariance * inverse[..., None, :]


def fit(
    model: histfactory.Model,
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

    >>> model = histfactory.load(histfactory.example())
    >>> scan = jax.vmap(lambda mu: fit(model, fixed={"mu": mu}))(jnp.linspace(0, 2, 5))
    >>> bool(scan.converged.all()), int(scan.logpdf.argmax())
    (True, 2)
    """
    warn_unless_float64("the fit")
    start, limits = (
        _with_changes(model, "init", model.init, init),
        _with_changes(model, "bounds", model.bounds, bounds),
    )
    held = model.fixed
    if init is None and bounds is not None and isinstance(limits, np.ndarray):
        start = np.where(held, start, np.clip(start, *limits.T))
    for name, value in (fixed or {}).items():
        held[model.spec.parameters.find(name)] = value is not None
    start = _with_changes(model, "fixed", start, {k: v for k, v in (fixed or {}).items() if v is not None})
    data = model.observed() if data is None else _as_floats(data)
    if data.shape[-1:] != (model.sizes.data,):
        raise InputError(
            f"data has shape {data.shape}; it needs {model.sizes.data} entries, counts then auxiliary data"
        )
    if (
        all(isinstance(x, np.ndarray) for x in (start, limits, data, model.table))
        and start.ndim == data.ndim == 1
    ):
        model.check_bounds(start, limits, held)
        model.with_data(data).check_rates(start)
    return _fit(model.density_kernel(), model.table, data, start, limits, held)


def _as_floats(x: Any) -> Any:
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(x))
    return (jnp if traced else np).asarray(x, float)


def _with_changes(model: histfactory.Model, what: str, default: Any, given: Any) -> Any:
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
            default = jnp.asarray(default).at[where].set(value)
    return default


@jax.jit(static_argnums=0)
def _fit(kernel: Kernel, table: Any, data: Any, start: Any, bounds: Any, held: Any) -> Fit:
    def one(data: jax.Array, start: jax.Array) -> tuple[jax.Array, ...]:
        lower, upper = (jnp.where(held, start, bound) for bound in bounds.T)
        found = minimise(lambda pars: -kernel(pars, table, data)[0], start, lower, upper)
        covariance = jnp.where(found.converged, found.covariance, jnp.nan)
        errors = jnp.where(found.flat & found.converged, jnp.inf, jnp.sqrt(jnp.diag(covariance)))
        return found.x, errors, covariance, -found.cost, found.converged

    return Fit(*jnp.vectorize(one, signature="(d),(p)->(p),(p),(p,p),(),()")(data, start))
