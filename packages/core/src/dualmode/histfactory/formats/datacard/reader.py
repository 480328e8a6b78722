"""From a datacard to the neutral model, as Combine's `text2workspace.py` reads it by default."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats
from dualmode.errors import InputError, errors_in
from dualmode.histfactory.formats.datacard import bin_errors
from dualmode.histfactory.formats.datacard.card import DATA, Card, Column
from dualmode.histfactory.formats.datacard.columns import ColumnBuilder, Effect
from dualmode.histfactory.formats.datacard.parameters import CardParameters
from dualmode.histfactory.formats.datacard.parser import parse_card
from dualmode.histfactory.formats.datacard.templates import Templates
from dualmode.histfactory.formats.declarations import Declarations, Description
from dualmode.histfactory.formats.root_files import Histogram, RootFiles
from dualmode.histfactory.model.binned import BinnedModel, Channel, Sample

_ONE_BIN = Histogram(np.ones(1), np.zeros(1), (np.array([0.0, 1.0]),))


def read_datacard(
    text: str, path: Path, *, poi: str | None, mass: float | None, each_signal: bool
) -> BinnedModel:
    card, declarations = parse_card(text), Declarations()
    effects = _effects_by_column(card)
    parameters = CardParameters(card, declarations, mass, each_signal)
    settings = bin_errors.settings_by_channel(card)
    with RootFiles() as files:
        reader = _ChannelReader(card, effects, parameters, Templates(card, path, files, mass), declarations)
        for name in card.channels:
            with errors_in(f"channel {name!r}"):
                reader.add(name, settings.get(name))
    parameters.warn_of_idle_ones()

    of_bins = tuple(each.name for each in declarations.parameters if each.kind == bin_errors.KIND)
    groups = parameters.groups()
    if groups and of_bins:
        groups.setdefault(bin_errors.KIND, of_bins)
    strength = next(iter(parameters.strengths.values()), None)
    description = Description(
        "datacard", ("datacard",), strength, {}, tuple(groups.items()), parameters.formula_names
    )
    return declarations.model(description, poi)


class _ChannelReader(NamedTuple):
    card: Card
    effects: dict[Column, list[Effect]]
    parameters: CardParameters
    templates: Templates
    declarations: Declarations

    def add(self, name: str, mc_statistics: bin_errors.Settings | None) -> None:
        data = _observed(self.card, name, self.templates)
        is_counted = self.templates.line_for(Column(name, DATA)) is None
        if is_counted and mc_statistics:
            warnings.warn(f"channel {name!r} has no histograms, so autoMCStats adds nothing", stacklevel=1)
            mc_statistics = None
        mode = mc_statistics.mode if mc_statistics else None
        columns = [self._sample(column, data, mode) for column in self.effects if column.channel == name]
        samples, errors = [sample for sample, _ in columns], [sizes for _, sizes in columns]
        channel = Channel(name, len(data.contents), samples, edges=() if is_counted else data.edges)
        if mc_statistics:
            channel = bin_errors.with_bin_errors(
                channel, errors, self.card.signals, mc_statistics, self.declarations
            )
        self.declarations.add_channel(channel, data.contents)

    def _sample(self, column: Column, data: Histogram, mode: int | None) -> tuple[Sample, Floats]:
        """With its bins' statistical errors."""
        with errors_in(f"process {column.process!r}"):
            histogram = self.templates.read(column) if self.templates.line_for(column) else _ONE_BIN
            self.declarations.count(None, len(histogram.require_shape(data.shape).contents))
            builder = ColumnBuilder(column, histogram, mode, self.templates, self.declarations)
            factors = self.parameters.multiplying(column)
            sample = builder.sample(self.card.rates[column], self.effects[column], factors)
            return sample, builder.scale * histogram.errors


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
