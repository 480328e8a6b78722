"""What a fit finds."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from dualmode.arrays import Floats, Mask
from dualmode.contract import is_traced
from dualmode.errors import unknown_name
from dualmode.tables import Tabular, frame, some_of, with_error

if TYPE_CHECKING:
    import pandas as pd


class _Fields(NamedTuple):
    pars: Floats
    errors: Floats
    covariance: Floats
    logpdf: Floats
    converged: Mask


_COVARIANCE = _Fields._fields.index("covariance")


class Fit(Tabular, _Fields):
    """A fit's result: `pars`, `errors`, `covariance`, `logpdf` and `converged`, which unpack in that order.

    `pars` and `errors` are (..., n_pars), `covariance` is (..., n_pars, n_pars), and `logpdf` and `converged`
    have the batch's axes alone.

    `fit["mu"]` is a parameter's value, and `fit.error("mu")` its error. An error is 0 for a parameter that is
    held or pressed against a bound, infinite for one that the data leave open, and NaN if the fit failed.
    `covariance` is the inverse of minus the Hessian. Where it would be large, as for many toys, it is
    computed when it is first read.

    >>> import dualmode as dm
    >>> found = dm.fit(dm.histfactory.load(dm.histfactory.example()))
    >>> found.pars.shape, found.covariance.shape
    ((72,), (72, 72))
    >>> bool(0 < found.error("mu") < found["mu"])
    True
    """

    _names: tuple[str, ...] | None = None

    def __new__(
        cls,
        pars: Floats,
        errors: Floats,
        covariance: Floats | Callable[[], Floats],
        logpdf: Floats,
        converged: Mask,
        names: Sequence[str] | None = None,
    ) -> Self:
        _register_with_jax()
        stored: Any = _Later(covariance) if callable(covariance) else covariance
        fit = super().__new__(cls, pars, errors, stored, logpdf, converged)
        fit._names = None if names is None else tuple(names)
        return fit

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each parameter."""
        return self._names or tuple(f"x[{index}]" for index in range(self.pars.shape[-1]))

    @property
    def covariance(self) -> Floats:
        """The covariance of the parameters, (..., n_pars, n_pars)."""
        stored = tuple.__getitem__(self, _COVARIANCE)
        return stored.value if isinstance(stored, _Later) else stored  # type: ignore[return-value]

    @property
    def correlations(self) -> Floats:
        """The correlation matrix, (..., n_pars, n_pars). A parameter with no finite error has zeros."""
        xp = self.errors.__array_namespace__()
        inverse = 1 / xp.where(self.errors == 0, xp.inf, self.errors)
        return inverse[..., :, None] * self.covariance * inverse[..., None, :]

    @property
    def open(self) -> list[str]:
        """The parameters that the data leave open, alone or together, in any fit of a batch."""
        is_open = np.isinf(self.errors).reshape(-1, len(self.names)).any(0)
        return [self.names[index] for index in np.flatnonzero(is_open)]

    def error(self, name: str) -> Floats:
        """Returns the error of one parameter, or a last axis of errors for a per-bin modifier."""
        return self.errors[..., self._find(name)]

    def to_frame(self) -> "pd.DataFrame":
        """Returns a data frame of values and errors, with a row for each parameter of each fit."""
        fits = {"fit": range(np.size(self.logpdf))} if np.ndim(self.logpdf) else {}
        return frame({"value": self.pars, "error": self.errors}, {**fits, "parameter": self.names})

    def _find(self, name: str) -> int | np.ndarray:
        if name in self.names:
            return self.names.index(name)
        members = [index for index, each in enumerate(self.names) if each.rpartition("[")[0] == name]
        if not members:
            raise unknown_name("parameter", name, self.names)
        return np.array(members)

    # As a named tuple, which must hand out the covariance and keep the names.

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self.pars[..., self._find(key)]
        fields = self._fields[key]
        return getattr(self, fields) if isinstance(fields, str) else tuple(getattr(self, f) for f in fields)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, field) for field in self._fields)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**(self._asdict() | changes), names=self._names)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (*self, self._names)

    def __repr__(self) -> str:
        if is_traced(self.pars) or not hasattr(self.pars, "__array__"):  # a pytree's leaves may be anything
            return f"Fit(pars={self.pars!r})"
        size, count = len(self.names), np.size(self.converged)
        if np.ndim(self.converged):
            return f"Fit({count} fits of {size} parameters, {np.sum(self.converged)} converged)"
        if not self.converged:
            return f"Fit({size} parameters, NOT converged)"
        rows = zip(self.names, self.pars.tolist(), self.errors.tolist(), strict=True)
        values = some_of([f"{name} = {with_error(value, error)}" for name, value, error in rows], 3)
        return f"Fit({values}; logpdf = {float(self.logpdf):.6g})"


class _Later:
    """A covariance that is computed when it is first read."""

    def __init__(self, compute: Callable[[], Floats]) -> None:
        self._compute = compute

    @functools.cached_property
    def value(self) -> Floats:
        return self._compute()


def _register_with_jax() -> None:
    """Makes `Fit` a pytree that keeps its names, once JAX is in use.

    This isn't done on import, since the commands never start JAX. Until then JAX sees a plain named tuple.
    """
    if "jax" in sys.modules:
        _register()


@functools.cache
def _register() -> None:
    import jax

    def flatten(fit: Fit) -> tuple[list[tuple[object, object]], object]:
        return list(zip(map(jax.tree_util.GetAttrKey, fit._fields), fit, strict=True)), fit._names

    def unflatten(names: Any, leaves: Any) -> Fit:
        fit = tuple.__new__(Fit, leaves)
        fit._names = names
        return fit

    jax.tree_util.register_pytree_with_keys(Fit, flatten, unflatten)
