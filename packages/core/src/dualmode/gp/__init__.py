"""Gaussian processes on a line, in linear time, with derivatives to second order."""

from dualmode.gp.process import Prediction, draw, logpdf, predict
from dualmode.gp.terms import SHO, Cosine, Covariance, Exponential, Matern32, Matern52, Rotation

__all__ = [
    "SHO",
    "Cosine",
    "Covariance",
    "Exponential",
    "Matern32",
    "Matern52",
    "Prediction",
    "Rotation",
    "draw",
    "logpdf",
    "predict",
]
