"""Systems for the usual parts of one series, which add together. Axes of their parameters are a batch.

A part that isn't stationary has no natural start, so `initial_sd` must say how little is known of its first
state, in the units of the series.
"""

import math
from dataclasses import replace

import numpy as np
import scipy.linalg

from dualmode.contract import Operand
from dualmode.density.operands import as_real, require_accepted, require_batch, static_shape
from dualmode.errors import InputError
from dualmode.statespace.kernels import stationary_moments
from dualmode.statespace.system import System, arrays_of, padded


def noise(sd: Operand) -> System:
    """Independent noise on each observation, with the standard deviation `sd`. It has no state."""
    none = np.zeros((0, 0))
    return System(
        transition=none,
        transition_cov=none,
        observation=np.zeros((1, 0)),
        observation_cov=_constant_cov("sd", sd, np.eye(1)),
        initial_mean=np.zeros(0),
        initial_cov=none,
    )


def local_level(sd: Operand, *, initial_sd: Operand, initial_level: Operand = 0.0) -> System:
    """A random walk, with steps of the size `sd`. Its state is the level.

    That starts at `initial_level`, give or take `initial_sd`, in the units of the series.
    """
    return _structural(np.eye(1), _constant_cov("sd", sd, np.eye(1)), np.ones(1), initial_sd, initial_level)


def local_trend(
    level_sd: Operand, slope_sd: Operand, *, initial_sd: Operand, initial_level: Operand = 0.0
) -> System:
    """A level that walks, and moves by a slope that walks too. Its states are those two.

    They start at `initial_level` and 0, each give or take `initial_sd`.

    >>> local_trend(1.0, 0.1, initial_sd=10.0).transition.tolist()
    [[1.0, 1.0], [0.0, 1.0]]
    """
    of_level = _constant_cov("level_sd", level_sd, np.diag([1.0, 0.0]))
    of_slope = _constant_cov("slope_sd", slope_sd, np.diag([0.0, 1.0]))
    transition = np.array([[1.0, 1.0], [0.0, 1.0]])
    return _structural(transition, of_level + of_slope, np.array([1.0, 0.0]), initial_sd, initial_level)


def seasonal(period: float, sd: Operand, *, initial_sd: Operand, harmonics: int | None = None) -> System:
    """A pattern that repeats after `period` steps, adds up to zero, and drifts at a rate set by `sd`.

    By default its states are the last period - 1 effects, the present one first. With `harmonics` they are
    pairs, one for each of so many sine waves, and the period needn't be whole.

    >>> seasonal(4, 0.1, initial_sd=10.0).transition.tolist()
    [[-1.0, -1.0, -1.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    if not (isinstance(period, int | float | np.number) and 2 <= period < math.inf):
        raise InputError(f"period must be a fixed number of steps, at least 2, not {period!r:.60}")
    if harmonics is None:
        if period != int(period):
            raise InputError(f"a period of {period} steps isn't whole; give a number of harmonics too")
        transition = np.eye(int(period) - 1, k=-1)
        transition[0] = -1
        observation = np.eye(len(transition))[0]
        return _structural(transition, _constant_cov("sd", sd, np.diag(observation)), observation, initial_sd)
    if harmonics not in range(1, int(period / 2) + 1):
        raise InputError(f"harmonics is {harmonics!r}; a period of {period} has from 1 to {int(period / 2)}")
    rotations = [_rotation(harmonic / period) for harmonic in range(1, int(harmonics) + 1)]
    observation = np.concatenate([np.eye(len(rotation))[0] for rotation in rotations])
    cov = _constant_cov("sd", sd, np.eye(len(observation)))
    return _structural(scipy.linalg.block_diag(*rotations), cov, observation, initial_sd)


def arma(ar: Operand = (), ma: Operand = (), *, sd: Operand) -> System:
    """A stationary process with y[t] = Σ ar[i] y[t - 1 - i] + e[t] + Σ ma[i] e[t - 1 - i], and e ~ N(0, sd²).

    The lags are the entries of a list, or lie along the last axis of an array. It has max(p, q + 1) states,
    and the first is its value. `stationary` says what becomes of coefficients that aren't stationary.

    >>> arma(ar=[0.6], sd=0.8).initial_cov.round(6).item()  # sd² / (1 - 0.6²)
    1.0
    """
    ar, p = _coefficients("ar", ar)
    ma, q = _coefficients("ma", ma)
    n = max(p, q + 1)
    first = np.eye(n)[0]
    # The transition has ar in its first column, and ones above its diagonal. A shock adds (1, ma) times e.
    first_column = padded(ar, axis=-1, before=0, after=n - p)
    transition = first_column[..., None, :, None] * first + np.eye(n, k=1)
    response = padded(ma, axis=-1, before=1, after=n - 1 - q) + first
    cov = _constant_cov("sd", sd, response[..., None, :, None] * response[..., None, None, :])
    return stationary(transition, cov, first, 0.0)


def stationary(
    transition: Operand,
    transition_cov: Operand,
    observation: Operand,
    observation_cov: Operand,
    *,
    state_intercept: Operand = 0.0,
    observation_intercept: Operand = 0.0,
) -> System:
    """The system whose initial state has the distribution that a transition leaves unchanged.

    There is none unless the eigenvalues of `transition` are all inside the unit circle. Then NumPy's arrays
    get an error, and a framework's a system whose density is -inf.

    The arguments are those of `System`.

    >>> stationary(0.5, 3.0, 1.0, 0.0).initial_cov.round(6).item()  # 3 / (1 - 0.5²)
    4.0
    """
    system = System(
        transition,
        transition_cov,
        observation,
        observation_cov,
        initial_mean=0.0,
        initial_cov=transition_cov,  # until the start is known, a covariance of the right shape stands in
        state_intercept=state_intercept,
        observation_intercept=observation_intercept,
    )
    arrays = arrays_of(system)
    as_matrices = {
        "transition": arrays.transition,
        "transition_cov": arrays.transition_cov,
        "state_intercept": arrays.state_intercept[..., None],
    }
    for name, x in as_matrices.items():
        if static_shape(x)[-3] != 1:
            raise InputError(
                f"{name} varies with time, so there is no stationary start. If that axis is a batch, put an "
                "axis of length 1 after it"
            )
    mean, cov = stationary_moments(
        arrays.transition[..., 0, :, :],
        arrays.transition_cov[..., 0, :, :],
        arrays.state_intercept[..., 0, :],
    )
    require_accepted(mean, "there is no stationary start: transition has an eigenvalue of modulus 1 or more")
    return replace(system, initial_mean=mean, initial_cov=cov)


def _constant_cov(name: str, sd: Operand, pattern: Operand) -> Operand:
    """sd² times a matrix, with a time axis of length 1 after the batch."""
    return as_real(name, sd)[..., None, None, None] ** 2 * pattern


def _structural(
    transition: np.ndarray, cov: Operand, observation: np.ndarray, initial_sd: Operand, level: Operand = 0.0
) -> System:
    """A part with no noise on its observation, whose first state starts at `level` and the others at 0."""
    identity = np.eye(len(transition))
    initial_mean = as_real("initial_level", level)[..., None] * identity[0]
    initial_cov = as_real("initial_sd", initial_sd)[..., None, None] ** 2 * identity
    return System(transition, cov, observation, 0.0, initial_mean, initial_cov)


def _rotation(turns: float) -> np.ndarray:
    """The transition of a sine wave that makes so many turns a step. Half a turn needs only one state."""
    cos, sin = math.cos(2 * math.pi * turns), math.sin(2 * math.pi * turns)
    return -np.eye(1) if turns == 0.5 else np.array([[cos, sin], [-sin, cos]])


def _coefficients(name: str, given: Operand) -> tuple[Operand, int]:
    """The lags' coefficients along a last axis, and how many they are."""
    if isinstance(given, list | tuple) and given:  # the entries are the lags, and each may be a batch
        entries = {f"{name}[{lag}]": as_real(f"{name}[{lag}]", x) for lag, x in enumerate(given)}
        require_batch(**{place: static_shape(x) for place, x in entries.items()})
        units = np.eye(len(given))
        return sum(x[..., None] * unit for x, unit in zip(entries.values(), units, strict=True)), len(given)
    array = as_real(name, given)
    array = array if array.ndim else array[None]
    if (count := static_shape(array)[-1]) is None:
        raise InputError(f"{name} needs a fixed length; state it with pytensor.tensor.specify_shape")
    return array, count
