"""From an HS3 document to the neutral model, as ROOT imports it."""

import re
import warnings
from collections.abc import Mapping

import numpy as np

from dualmode.arrays import Floats
from dualmode.errors import InputError, errors_in
from dualmode.histfactory.formats.declarations import Declarations, Description, as_numbers
from dualmode.histfactory.formats.files import Json
from dualmode.histfactory.formats.hs3 import schema
from dualmode.histfactory.formats.hs3.channels import ChannelReader
from dualmode.histfactory.formats.hs3.parameters import Hs3Parameters
from dualmode.histfactory.formats.hs3.schema import as_node, by_name, named
from dualmode.histfactory.model.binned import BinnedModel, Channel

_BINNED = "histfactory_dist"


def read_hs3(given: Json, *, measurement: str | None, poi: str | None) -> BinnedModel:
    """Reads one analysis of an HS3 document: that named `measurement`, or else that of the observed data."""
    _refuse_others(given["distributions"])
    document, declarations = as_node(given, schema.Document), Declarations()
    likelihoods = {each.name: each for each in document.likelihoods}
    listed = document.analyses or [schema.Analysis(name, likelihood=name) for name in likelihoods]
    analyses = {each.name: each for each in listed}
    if measurement is None:
        analysis = _observed(analyses, likelihoods)
    else:
        analysis = named("analysis", measurement, analyses)
    with errors_in(f"analysis {analysis.name!r}"):
        likelihood = named("likelihood", analysis.likelihood, likelihoods)
        if analysis.prior:
            raise InputError("dualmode doesn't read its prior; remove it, and give priors with --prior")
        if len(likelihood.data) != len(likelihood.distributions):
            raise InputError("its likelihood needs one data set for each distribution")
        parameters = Hs3Parameters(document, analysis, declarations)
    version = tuple(map(int, re.findall(r"[0-9]{1,4}", str(document.metadata.hs3_version))[:2]))
    data = by_name(document.data)

    for name, data_name in zip(likelihood.distributions, likelihood.data, strict=True):
        with errors_in(f"distribution {name!r}"):
            found = named("distribution", name, parameters.distributions)
            if found.get("type") != _BINNED:
                raise InputError(f"it is a {found.get('type')}, and dualmode reads only {_BINNED}")
            node = as_node(found, schema.HistFactory)
            channel = ChannelReader(node, parameters, version).channel()
            with errors_in(f"data {data_name!r}"):
                counts = _counts(as_node(named("data set", data_name, data), schema.Data), node, channel)
            declarations.add_channel(channel, counts)
    for name in likelihood.aux_distributions:
        parameters.add_auxiliary(name)
    parameters.require_all_known()
    parameters.warn_of_missed_values()
    first_poi = next(iter(analysis.parameters_of_interest), None)
    formulas = tuple(parameters.functions.makers)
    return declarations.model(
        Description(analysis.name, tuple(analyses), first_poi, {}, formulas=formulas), poi
    )


def _refuse_others(distributions: Json) -> None:
    if isinstance(distributions, Mapping):
        raise InputError(
            "this is an early draft of HS3, whose sections are objects and not lists; export it again with "
            "ROOT 6.30 or later"
        )
    if isinstance(distributions, list):
        kinds = sorted({str(each.get("type")) for each in distributions if isinstance(each, Mapping)})
        if _BINNED not in kinds:
            raise InputError(
                f"this HS3 file has no {_BINNED}, only {', '.join(kinds) or 'nothing'}. dualmode reads no "
                "unbinned model; for one that Combine exported, give its datacard"
            )


def _observed(
    analyses: dict[str, schema.Analysis], likelihoods: dict[str, schema.Likelihood]
) -> schema.Analysis:
    """The analysis of the observed data, which ROOT writes after that of the Asimov data."""
    if not analyses:
        raise InputError("it has no analysis or likelihood, so nothing says which data to fit; add one")

    def merit(analysis: schema.Analysis) -> tuple[bool, bool]:
        data = "".join(named("likelihood", analysis.likelihood, likelihoods).data)
        return "asimov" not in data.lower(), "obsData" in data

    best = max(analyses.values(), key=merit)
    is_not_asimov, _ = merit(best)
    if not is_not_asimov:
        warnings.warn(f"the file has only Asimov data, and those of {best.name!r} are used", stacklevel=1)
    return best


def _counts(data: schema.Data, node: schema.HistFactory, channel: Channel) -> Floats:
    """A channel's observed counts. ROOT writes some binned data as a weighted entry in each bin."""
    if data.type == "binned":
        if len(data.contents) != channel.n_bins:
            raise InputError(
                f"it has {len(data.contents)} contents, and the channel has {channel.n_bins} bins"
            )
        for axis, theirs in zip(data.axes, channel.edges, strict=False):
            edges = axis.bin_edges()
            if edges is not None and (
                len(edges) != len(theirs) or not np.allclose(edges, theirs, 1e-6, 1e-12)
            ):
                raise InputError(
                    f"its axis {axis.name!r} has other bins than the distribution's; make them agree"
                )
        return as_numbers(data.contents)
    names, own = [axis.name for axis in node.axes], [axis.name for axis in data.axes]
    if data.type != "unbinned" or not channel.edges or sorted(names) != sorted(own):
        raise InputError(f"this {data.type} data set doesn't fit the distribution's axes; give binned data")
    weights = as_numbers([1] * len(data.entries) if data.weights is None else data.weights)
    if len(weights) != len(data.entries) or any(len(entry) != len(own) for entry in data.entries):
        raise InputError("each entry needs a number for each axis, and one weight if any has")
    points = as_numbers(data.entries).reshape(-1, len(own))[:, [own.index(name) for name in names]]
    lowest, highest = np.array([axis[[0, -1]] for axis in channel.edges]).T
    if ((points < lowest) | (points > highest)).any():
        raise InputError("some entries lie outside the distribution's axes; remove them, or widen those")
    return np.histogramdd(points, channel.edges, weights=weights)[0].ravel()
