"""From a datacard to the neutral model, as Combine's `text2workspace.py` reads it by default."""

from pathlib import Path

import numpy as np

from dualmode.errors import InputError, errors_in
from dualmode.histfactory.formats.datacard import bin_errors
from dualmode.histfactory.formats.datacard.card import Card, Column
from dualmode.histfactory.formats.datacard.columns import ColumnBuilder, Effect
from dualmode.histfactory.formats.datacard.parameters import CardParameters
from dualmode.histfactory.formats.datacard.parser import parse_card
from dualmode.histfactory.formats.datacard.templates import DATA, Templates
from dualmode.histfactory.formats.declarations import Declarations, Description
from dualmode.histfactory.formats.root_files import Histogram, RootFiles
from dualmode.histfactory.model.binned import BinnedModel, Channel

_ONE_BIN = Histogram(np.ones(1), np.zeros(1), (np.array([0.0, 1.0]),))


def read_datacard(
    text: str, path: Path, *, poi: str | None, mass: float | None, each_signal: bool
) -> BinnedModel:
    card, declarations = parse_card(text), Declarations()
    effects = _effects_by_column(card)
    parameters = CardParameters(card, declarations, mass, each_signal)
    settings = bin_errors.settings_by_channel(card)
    with RootFiles() as files:
        templates = Templates(card, path, files, mass)
        for name in card.channels:
            with errors_in(f"channel {name!r}"):
                data = _observed(card, name, templates)
                own = {column: found for column, found in effects.items() if column.channel == name}
                is_counted = templates.line_for(Column(name, DATA)) is None
                mc_statistics = None if is_counted else settings.get(name)
                mode = mc_statistics.mode if mc_statistics else None
                samples, errors = [], []
                for column, found in own.items():
                    with errors_in(f"process {column.process!r}"):
                        histogram = templates.read(column) if templates.line_for(column) else _ONE_BIN
                        declarations.count(None, len(histogram.require_shape(data.shape).contents))
                        builder = ColumnBuilder(column, histogram, mode, templates, declarations)
                        samples.append(
                            builder.sample(card.rates[column], found, parameters.multiplying(column))
                        )
                        errors.append(builder.scale * histogram.errors)
                channel = Channel(name, len(data.contents), samples, edges=() if is_counted else data.edges)
                if mc_statistics:
                    channel = bin_errors.with_bin_errors(
                        channel, errors, card.signals, mc_statistics, declarations
                    )
                declarations.add_channel(channel, data.contents)

    of_bins = tuple(each.name for each in declarations.parameters if each.kind == bin_errors.KIND)
    groups = parameters.groups()
    if groups and of_bins:
        groups.setdefault(bin_errors.KIND, of_bins)
    strength = next(iter(parameters.strengths.values()), None)
    description = Description("datacard", ("datacard",), strength, {}, tuple(groups.items()))
    return declarations.model(description, poi)


def _effects_by_column(card: Card) -> dict[Column, list[Effect]]:
    """Of the columns that are in the model. Those with no rate and no gmN leave the nuisances too."""
    from_sidebands = {column for each in card.nuisances if each.kind == "gmN" for column in each.entries}
    effects: dict[Column, list[Effect]] = {
        column: [] for column, rate in card.rates.items() if rate or column in from_sidebands
    }
    for nuisance in card.nuisances:
        nuisance.entries = {column: entry for column, entry in nuisance.entries.items() if column in effects}
        for column, entry in nuisance.entries.items():
            effects[column].append(Effect(nuisance, entry))
    return effects


def _observed(card: Card, channel: str, templates: Templates) -> Histogram:
    stated = card.observations.get(channel, -1)
    if templates.line_for(Column(channel, DATA)) is None:
        if stated == -1:
            raise InputError("it has no observed count; give one in the observation line")
        return _ONE_BIN._replace(contents=np.array([stated], float))
    data = templates.read(Column(channel, DATA))
    total = data.contents.sum()
    if stated != -1 and abs(stated - total) > 0.005 * abs(stated):
        raise InputError(
            f"{stated:g} events are observed, and {DATA} sums to {total:g}; correct it, or write -1"
        )
    return data
