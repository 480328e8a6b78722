"""One channel's file as a `Channel`."""

from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from dualmode.arrays import Floats, Indices
from dualmode.errors import InputError
from dualmode.histfactory.formats.declarations import (
    FREE_BIN_RANGE,
    Declarations,
    Declared,
    bin_factor,
    bin_suffixes,
    relative_errors,
)
from dualmode.histfactory.formats.neighbours import find_file
from dualmode.histfactory.formats.root_files import Histogram, RootFiles
from dualmode.histfactory.formats.root_xml.elements import inside, is_poisson, is_true, number_of, text_of
from dualmode.histfactory.formats.root_xml.measurement import Measurement
from dualmode.histfactory.model.binned import Channel, Interpolation, Morph, Sample, Shift

_DEFAULT_THRESHOLD = 0.05


class _Place(NamedTuple):
    """Where histograms are. An element inherits what it doesn't state."""

    file: str = ""
    folder: str = ""

    def within(self, element: Element, file: str = "InputFile", folder: str = "HistoPath") -> "_Place":
        return _Place(
            element.get(file, "").strip() or self.file, element.get(folder, "").strip() or self.folder
        )


class ChannelReader:
    """Reads one channel into the declarations. `paths` are those of its own file and of the top one."""

    def __init__(
        self,
        element: Element,
        paths: tuple[Path, Path],
        files: RootFiles,
        measurement: Measurement,
        into: Declarations,
    ) -> None:
        self._element, self._paths, self._files = element, paths, files
        self._measurement, self._declarations = measurement, into
        self._place = _Place().within(element)
        self._found: dict[str, Path] = {}
        data = element.find("Data")  # any others are further data sets, which no fit uses
        if data is None:
            raise InputError(
                "it has no <Data>; add the observed histogram, or any other for a blind analysis"
            )
        with inside(data):
            self._data = self._read(self._place.within(data), text_of(data, "HistoName"))
        self._suffixes = bin_suffixes(self._data.shape)

    def add(self) -> None:
        samples, errors = [], {}
        for element in self._element.iterfind("Sample"):
            with inside(element):
                place = self._place.within(element)
                histogram = self._histogram(place, text_of(element, "HistoName"))
                samples.append(self._sample(element, place, histogram.contents))
                if (own := self._stat_errors(element, place, histogram)) is not None:
                    errors[len(samples) - 1] = own
        name = text_of(self._element, "Name")
        if errors:
            yields = (np.array(samples[index].nominal) for index in errors)
            factors = self._stat_factors(name, relative_errors(yields, errors.values()))
            for index in errors:
                samples[index] = samples[index]._replace(factors=[*samples[index].factors, factors])
        channel = Channel(name, len(self._suffixes), samples, edges=self._data.edges)
        self._declarations.add_channel(channel, self._data.contents)

    def _read(self, place: _Place, name: str) -> Histogram:
        if not place.file:
            raise InputError("it has no InputFile, nor has any element around it; add one")
        if place.file not in self._found:
            self._found[place.file] = find_file(place.file, *self._paths)
        return self._files.histogram(self._found[place.file], f"{place.folder}/{name}".lstrip("/"))

    def _histogram(self, place: _Place, name: str) -> Histogram:
        self._declarations.count(None, len(self._suffixes))
        return self._read(place, name).require_shape(self._data.shape)

    def _sample(self, element: Element, place: _Place, nominal: Floats) -> Sample:
        """ROOT multiplies every sample by Lumi, whatever its NormalizeByTheory says."""
        factors: list[int | Indices] = [self._measurement.lumi]
        shifts, scalings, formulas = [], [], []
        for modifier in element:
            if modifier.tag == "StatError":
                continue
            self._declarations.count(modifier.tag)
            with inside(modifier):
                name = text_of(modifier, "Name")
                if modifier.tag == "OverallSys":
                    scalings += self._measurement.scalings(modifier)
                elif modifier.tag == "HistoSys":
                    shifts.append(self._shift(modifier, place.within(modifier)))
                elif modifier.tag != "NormFactor":
                    factors.append(self._shape_factors(modifier, place.within(modifier)))
                elif name in self._measurement.functions:
                    formulas.append(self._measurement.functions[name])
                else:
                    factors.append(self._measurement.norm_factor(modifier))
        morph = Morph(floor=0.0) if shifts else None
        return Sample(text_of(element, "Name"), nominal.tolist(), shifts, scalings, factors, formulas, morph)

    def _shift(self, element: Element, place: _Place) -> Shift:
        up, down = (
            self._histogram(
                place.within(element, f"HistoFile{side}", f"HistoPath{side}"),
                text_of(element, f"HistoName{side}"),
            )
            for side in ("High", "Low")
        )
        alpha = self._measurement.alpha(text_of(element, "Name"), element.tag)
        return Shift(alpha, up.contents.tolist(), down.contents.tolist(), Interpolation.SMOOTH_LINEAR)

    def _shape_factors(self, element: Element, place: _Place) -> Indices:
        """Of a ShapeSys, whose histogram holds relative errors, or of a ShapeFactor."""
        family, kind = f"gamma_{text_of(element, 'Name')}", element.tag
        names = [family + suffix for suffix in self._suffixes]
        if kind == "ShapeFactor":
            is_fixed = is_true(element, "Const")
            own = [Declared(name, kind, 1.0, FREE_BIN_RANGE, fixed=is_fixed, family=family) for name in names]
        else:
            widths = self._histogram(place, text_of(element, "HistoName")).contents.tolist()
            poisson = is_poisson(element, default=False)
            own = [
                bin_factor(name, kind, family, x, is_poisson=poisson)
                for name, x in zip(names, widths, strict=True)
            ]
        return np.array([self._declarations.declare(each) for each in own])

    def _stat_errors(self, sample: Element, place: _Place, histogram: Histogram) -> Floats | None:
        """In events. None if the sample takes no part in the channel's StatError."""
        errors = None
        for element in sample.iterfind("StatError"):
            with inside(element):
                if not is_true(element, "Activate"):
                    continue
                self._declarations.count(element.tag)
                errors = histogram.errors
                if name := element.get("HistoName", "").strip():
                    errors = histogram.contents * self._histogram(place.within(element), name).contents
        return errors

    def _stat_factors(self, channel: str, widths: Floats) -> Indices:
        configs = self._element.findall("StatErrorConfig")
        config = configs[-1] if configs else Element("StatErrorConfig")
        family = f"gamma_stat_{channel}"
        indices = []
        with inside(config):
            threshold = number_of(config, "RelErrorThreshold", _DEFAULT_THRESHOLD)
            poisson = is_poisson(config, default=True)
            for suffix, width in zip(self._suffixes, widths.tolist(), strict=True):
                parameter = bin_factor(family + suffix, "StatError", family, width, is_poisson=poisson)
                parameter.fixed |= width < threshold
                indices.append(self._declarations.declare(parameter))
        return np.array(indices)
