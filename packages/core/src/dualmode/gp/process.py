"""The density, predictions and draws of a process with mean zero, measured with independent noise.

In each function `t` has the shape (..., n), in any order. `diag` is the variance of the noise: one number,
or an array of the shape (..., n) or (..., 1). Leading axes broadcast with those of the term's parameters.
"""

from typing import NamedTuple

import numpy as np

from dualmode.arrays import Shape
from dualmode.contract import Operand
from dualmode.density.operands import (
    Key,
    as_shape,
    require_accepted,
    require_batch,
    standard_normals,
    static_shape,
)
from dualmode.errors import InputError
from dualmode.gp.kernels import as_per_point, as_times, as_values, near_zero, run
from dualmode.gp.terms import Covariance, Kind, flatten

_REJECTED = (
    "the covariance matrix isn't positive definite. The term's parameters must be positive and finite, and "
    "points that repeat a time, or nearly do, need a diag above 0"
)


class Prediction(NamedTuple):
    """The process's mean and variance at each new time, without noise. Both have the shape (..., n_new)."""

    mean: Operand
    variance: Operand


def logpdf(term: Covariance, t: Operand, y: Operand, diag: Operand) -> Operand:
    """The log density of the measurements `y` at the times `t`, under a process with mean zero.

    `t` and `y` have the shape (..., n), and the times may be in any order. `diag` is the variance of the
    noise: one number, or one for each time. The result has the shape (...), and is -inf if the covariance
    matrix isn't positive definite.

    >>> from dualmode import gp
    >>> t = np.array([0.0, 0.4, 1.5])
    >>> round(float(logpdf(gp.Matern32(sigma=1.0, scale=2.0), t, np.sin(t), diag=0.01)), 4)
    -2.1147
    """
    kinds, parameters = flatten(term)
    t = as_times("t", t)
    y, diag = as_values(y, t), as_per_point("diag", diag, t)
    require_one_batch(term=parameters, t=t, y=y, diag=diag)
    [density] = run("logpdf", kinds, parameters, *near_zero(t), y, diag)
    return density


def predict(term: Covariance, t: Operand, y: Operand, diag: Operand, t_new: Operand) -> Prediction:
    """The process's mean and variance at the times `t_new`, given the measurements `y`.

    `t`, `y` and `diag` are as in `logpdf`. `t_new` and both results have the shape (..., n_new).

    >>> from dualmode import gp
    >>> mean, variance = predict(gp.Exponential(sigma=1.0, scale=1.0), [0.0], [2.0], 0.0, [0.0, np.log(2)])
    >>> mean.round(6).tolist(), variance.round(6).tolist()
    ([2.0, 1.0], [0.0, 0.75])
    """
    kinds, parameters = flatten(term)
    t, t_new = as_times("t", t), as_times("t_new", t_new)
    y, diag = as_values(y, t), as_per_point("diag", diag, t)
    require_one_batch(term=parameters, t=t, y=y, diag=diag, t_new=t_new)
    t, t_new = near_zero(t, t_new)
    mean, variance = run("predict", kinds, parameters, t, y, diag, t_new)
    require_accepted(mean, _REJECTED)
    return Prediction(mean, variance)


def draw(key: Key, term: Covariance, t: Operand, diag: Operand = 0.0, shape: int | Shape = ()) -> Operand:
    """A draw of the process plus its noise at the times `t`, or `shape` of them.

    `key` is JAX's, or a NumPy generator. For `t` of the shape (..., n), the result has (*shape, ..., n).

    >>> from dualmode import gp
    >>> draw(np.random.default_rng(0), gp.Cosine(sigma=1.0, period=3.0), np.arange(5), shape=(2,)).shape
    (2, 5)
    """
    kinds, parameters = flatten(term)
    t = as_times("t", t)
    diag = as_per_point("diag", diag, t)
    require_one_batch(term=parameters, t=t, diag=diag)
    batch = np.broadcast_shapes(*(x.shape[:-1] for x in (parameters, t, diag)))
    [t] = near_zero(t)
    return draw_batch(key, (*as_shape(shape), *batch), kinds, parameters, t, diag)


def draw_batch(
    key: Key, batch: Shape, kinds: tuple[Kind, ...], parameters: Operand, t: Operand, diag: Operand
) -> Operand:
    """A draw for each element of `batch`, from arguments that are checked already."""
    [noise] = standard_normals(key, (*batch, t.shape[-1]))
    [draws] = run("colour", kinds, parameters, t, noise, diag)
    require_accepted(draws, _REJECTED)
    return draws


def require_one_batch(**vectors: Operand) -> None:
    """Raises an error unless the leading axes of these arguments broadcast.

    It also refuses data in a column, or a matrix of noise, that would pass for a batch.
    """
    batches = {name: static_shape(x)[:-1] for name, x in vectors.items()}
    require_batch(**batches)
    n = static_shape(vectors["t"])[-1]
    if n == 1 or any(batch for name, batch in batches.items() if name not in ("diag", "mean")):
        return
    for name, width in (("diag", 1), ("diag", n), ("mean", 1)):
        if isinstance(x := vectors.get(name), np.ndarray) and x.shape == (n, width):
            raise InputError(
                f"{name} has shape {x.shape}, which would make a batch of {n} processes. Give a vector, with "
                "an entry for each time; for a batch, broadcast t to it"
            )
