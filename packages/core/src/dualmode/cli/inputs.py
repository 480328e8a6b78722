"""From parsed arguments to a model and settings."""

import argparse
import dataclasses
from typing import TypeVar

from dualmode.errors import InputError
from dualmode.histfactory import example
from dualmode.histfactory.formats.files import Json
from dualmode.histfactory.formats.loading import read_model
from dualmode.histfactory.likelihood import Likelihood
from dualmode.sampling.settings import Settings

AnyModel = TypeVar("AnyModel", bound=Likelihood)


def source_of(arguments: argparse.Namespace) -> str | dict[str, Json]:
    """The workspace's path, or the example workspace itself."""
    return example() if arguments.example else arguments.workspace


def load_model(arguments: argparse.Namespace, model_class: type[AnyModel]) -> AnyModel:
    """The workspace's likelihood: patched, with the values of `--fix`, and without priors."""
    return load_workspace(arguments, model_class).with_priors(fixed_of(arguments))


def load_workspace(arguments: argparse.Namespace, model_class: type[AnyModel]) -> AnyModel:
    """The workspace's likelihood, patched."""
    patch = arguments.patch or None
    if arguments.patchset and patch:
        if len(patch) > 1:
            raise InputError("give one --patch of a patchset; `dualmode scan` takes several")
        [patch] = patch
    binned = read_model(
        source_of(arguments),
        measurement=arguments.measurement,
        poi=arguments.poi,
        patchset=arguments.patchset,
        patch=patch,
        mass=arguments.mass,
        signals=arguments.signals,
    )
    return model_class.of(binned)


def settings_of(arguments: argparse.Namespace) -> Settings:
    return Settings(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Settings)})


def fixed_of(arguments: argparse.Namespace) -> dict[str, float]:
    """The values of `--fix`, by parameter."""
    return {name: value for name, [value] in numbers_of("--fix", arguments.fix, "lumi=1").items()}


def numbers_of(flag: str, texts: list[str], sample_use: str) -> dict[str, list[float]]:
    """Reads a flag's `NAME=NUMBERS` texts, each of which must have as many numbers as `sample_use`."""
    numbers, count = {}, sample_use.count(",") + 1
    for name, text in assignments(flag, texts, sample_use).items():
        try:
            numbers[name] = [float(part) for part in text.split(",")]
        except ValueError:
            numbers[name] = []
        if len(numbers[name]) != count:
            what = "a number" if count == 1 else f"{count} numbers, as in {flag} {sample_use}"
            raise InputError(f"{flag} {name}={text}: {text!r} is not {what}")
    return numbers


def priors_of(arguments: argparse.Namespace) -> dict[str, str]:
    """The texts of `--prior`, by parameter."""
    priors = assignments("--prior", arguments.prior, "'mu=HalfNormal(2)'")
    if both := priors.keys() & fixed_of(arguments).keys():
        raise InputError(f"{min(both)!r} has both --prior and --fix; drop one")
    return priors


def assignments(flag: str, texts: list[str], sample_use: str) -> dict[str, str]:
    """Reads a flag's `NAME=VALUE` texts. An error shows `sample_use`."""
    values = {}
    for text in texts:
        equals = _find_equals(text)
        if equals < 1:
            raise InputError(f"{flag} {text}: give a name and a value, as in {flag} {sample_use}")
        name = text[:equals].strip()
        if name in values:
            raise InputError(f"{flag} is given twice for {name!r}; drop one")
        values[name] = text[equals + 1 :].strip()
    return values


def _find_equals(text: str) -> int:
    """Where the "=" between the name and the value stands, or -1.

    Both a parameter's name and a prior's arguments can hold "=", so it is the last one before the arguments.
    """
    has_arguments = "(" in text and text.rstrip().endswith(")")
    end = text.rindex("(") if has_arguments else len(text)
    return text.rfind("=", 0, end)
