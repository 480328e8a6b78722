"""Posteriors known without NUTS."""

import functools

import numpy as np

from support.kernels import small_model


@functools.cache
def small_posterior_moments():
    """The mean and sd of each parameter of the small workspace, by importance sampling."""
    model, rng = small_model(), np.random.default_rng(0)
    centre = np.array([0, 1.02, 1.2, 0, 1, 1, 1])
    width = np.array([1.2, 0.035, 1.0, 1.0, 0.13, 0.07, 0.09])
    steps = rng.normal(size=(400_000, 7))
    points = centre + width * steps
    inside = ((model.bounds[:, 0] < points) & (points < model.bounds[:, 1])).all(1)
    logs = np.asarray(model.logpdf(points)) + (steps**2).sum(1) / 2
    weights = inside * np.exp(logs - logs.max())
    mean = np.average(points, 0, weights)
    return mean, np.sqrt(np.average((points - mean) ** 2, 0, weights))


def assert_is_small_posterior(result):
    mean, sd = small_posterior_moments()
    draws = result["posterior"]["pars"].values.reshape(-1, 7)
    assert np.abs((draws.mean(0) - mean) / sd).max() < 0.15
    np.testing.assert_allclose(draws.std(0), sd, rtol=0.12)
