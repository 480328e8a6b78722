"""Each channel's yields by sample, in memory that grows only as the model does."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats
from dualmode.histfactory.analysis.yield_tables import yield_table
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.model.binned import POOLED_ERRORS, Replaced
from dualmode.optimize.result import Fit

MOST_WITH_ERRORS = 6_000
"""Parameters of a fit. The errors of its yields need its covariance, which grows with their square."""

_MOST_DRAWS, _MOST_RATES = 1000, 20_000_000
_NUMBERS_AT_ONCE = 2_000_000


class Stack(NamedTuple):
    """A model's yields in every bin."""

    samples: dict[str, dict[str, Floats]]
    """By channel, and then by sample."""
    band: Floats | None
    """(2, bins): the total, one standard deviation down and up."""


def by_position(model: Likelihood) -> tuple[Likelihood, dict[str, dict[str, str]]]:
    """The model with each channel's samples numbered; and by channel, each one's number by its name.

    Yields by sample have every bin for every name, which is quadratic if channels have names of their own.
    """
    binned = model.binned
    numbers = {
        channel.name: {sample.name: f"{place:04}" for place, sample in enumerate(channel.samples)}
        for channel in binned.channels
    }
    channels = [
        channel._replace(
            samples=[each._replace(name=numbers[channel.name][each.name]) for each in channel.samples]
        )
        for channel in binned.channels
    ]
    replaced = [
        Replaced(numbers[channel][sample], (channel,))
        for sample, names in binned.replaced
        for channel in names
    ]
    source = binned.source.changed("samples by position")
    for channel in binned.channels:
        if channel.pooled_errors is not None:
            numbers[channel.name][POOLED_ERRORS] = POOLED_ERRORS
    numbered = replace(binned, channels=channels, replaced=tuple(replaced), source=source)
    return replace(model, binned=numbered), numbers


def stack_at(model: Likelihood, pars: Floats) -> Stack:
    """Without a band."""
    numbered, numbers = by_position(model)
    return Stack(_by_channel(model, numbers, numbered.numpy_yields_by_sample(pars)), None)


def fitted_stack(model: Likelihood, fit: Fit | None) -> Stack:
    """After a fit, or before any, with errors as `yield_table` propagates them."""
    if fit is not None and len(model.init) > MOST_WITH_ERRORS:
        return stack_at(model, np.asarray(fit.pars))
    numbered, numbers = by_position(model)
    table = yield_table(numbered, fit, by_bin=True)
    samples = _by_channel(model, numbers, dict(zip(table.samples, table.yields.T, strict=True)))
    return Stack(samples, table.total + np.outer([-1, 1], table.total_errors))


def posterior_stack(model: Likelihood, draws: Floats) -> Stack:
    """The mean yields, and the total's central 68% interval. `draws` has a row for each."""
    numbered, numbers = by_position(model)
    sums = dict.fromkeys(numbered.binned.sample_names, np.zeros(model.n_bins))
    count = 0
    for part, rows in _in_parts(numbered, draws, len(sums) * model.n_bins):
        sums = {name: sums[name] + rates.sum(0) for name, rates in part.numpy_yields_by_sample(rows).items()}
        count += len(rows)
    means = _by_channel(model, numbers, {name: total / count for name, total in sums.items()})
    return Stack(means, np.quantile(posterior_rates(model, draws), [0.1587, 0.8413], axis=0))


def posterior_rates(model: Likelihood, draws: Floats) -> Floats:
    """(draw, bin), for up to a thousand draws that are evenly spaced."""
    return np.concatenate([part.numpy_yields(rows) for part, rows in _in_parts(model, draws, model.n_bins)])


def _in_parts(model: Likelihood, draws: Floats, width: int) -> Iterator[tuple[Likelihood, Floats]]:
    """Some of the draws at a time, each with the model that has their replaced yields."""
    wanted = np.clip(_MOST_RATES // model.n_bins, 100, _MOST_DRAWS)
    kept = np.arange(0, len(draws), -(-len(draws) // wanted))
    at_once = max(1, _NUMBERS_AT_ONCE // max(width, draws.shape[1]))
    for first in range(0, len(kept), at_once):
        some = kept[first : first + at_once]
        yields = tuple(rows[some] if rows.ndim > 1 else rows for rows in model.yields)
        yield replace(model, yields=yields), draws[some]


def _by_channel(
    model: Likelihood, numbers: dict[str, dict[str, str]], rates: dict[str, Floats]
) -> dict[str, dict[str, Floats]]:
    return {
        channel: {name: rates[number][bins] for name, number in numbers[channel].items()}
        for channel, bins in model.channel_slices.items()
    }
