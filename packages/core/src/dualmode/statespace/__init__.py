"""Linear Gaussian state-space models, with a native Kalman filter and derivatives to second order."""

from dualmode.statespace.inference import (
    Moments,
    Path,
    draw_states,
    filter,
    forecast,
    logpdf,
    one_step_ahead,
    simulate,
    smooth,
)
from dualmode.statespace.parts import arma, local_level, local_trend, noise, seasonal, stationary
from dualmode.statespace.system import System

__all__ = [
    "Moments",
    "Path",
    "System",
    "arma",
    "draw_states",
    "filter",
    "forecast",
    "local_level",
    "local_trend",
    "logpdf",
    "noise",
    "one_step_ahead",
    "seasonal",
    "simulate",
    "smooth",
    "stationary",
]
