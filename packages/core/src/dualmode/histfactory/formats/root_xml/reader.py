"""From a top XML file to the neutral model, as ROOT's `hist2workspace` reads it."""

from pathlib import Path

from dualmode.errors import InputError, errors_in, unknown_name
from dualmode.histfactory.formats.declarations import Declarations, Description
from dualmode.histfactory.formats.files import read_bytes
from dualmode.histfactory.formats.neighbours import find_file
from dualmode.histfactory.formats.root_files import RootFiles
from dualmode.histfactory.formats.root_xml.channels import ChannelReader
from dualmode.histfactory.formats.root_xml.elements import inside, parse_xml, text_of
from dualmode.histfactory.formats.root_xml.measurement import Measurement
from dualmode.histfactory.model.binned import BinnedModel

_INTERPOLATIONS = {"normsys": "code4", "histosys": "code4p"}


def read_xml(content: bytes, path: Path, *, measurement: str | None, poi: str | None) -> BinnedModel:
    top, declarations = parse_xml(content, "Combination"), Declarations()
    with errors_in("Measurement"):
        measurements = {text_of(each, "Name"): each for each in top.iterfind("Measurement")}
    if not measurements:
        raise InputError("it has no <Measurement>; add one, with its POI")
    name = next(iter(measurements)) if measurement is None else measurement
    if name not in measurements:
        raise unknown_name("measurement", name, measurements)
    chosen = Measurement(measurements[name], top.findall("Function"), declarations)

    channels = []
    for each in top.iterfind("Input"):
        with inside(each):
            file = find_file((each.text or "").strip(), path)
        with errors_in(file.name):
            channels.append((file, parse_xml(read_bytes(file), "Channel")))
    for file, channel in channels:  # first, since a function may use any of them
        for factor in channel.iter("NormFactor"):
            with errors_in(file.name), inside(factor):
                if text_of(factor, "Name") not in chosen.functions:
                    chosen.norm_factor(factor)
    with RootFiles() as files:
        for file, channel in channels:
            with errors_in(file.name), inside(channel):
                ChannelReader(channel, (file, path), files, chosen, declarations).add()
    chosen.apply_settings()
    formulas = tuple(chosen.functions.makers)
    return declarations.model(
        Description(name, tuple(measurements), chosen.poi, _INTERPOLATIONS, formulas=formulas), poi
    )
