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
    )
    return model_class.of(binned).with_priors(fixed_of(arguments))


def settings_of(arguments: argparse.Namespace) -> Settings:
    return Settings(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Settings)})


def fixed_of(arguments: argparse.Namespace) -> dict[str, float]:
    """The values of `--fix`, by parameter."""
    values = {}
    for name, text in _assignments("--fix", arguments.fix, "lumi=1").items():
        try:
            values[name] = float(text)
        except ValueError:
            raise InputError(f"--fix {name}={text}: {text!r} is not a number") from None
    return values


def priors_of(arguments: argparse.Namespace) -> dict[str, str]:
    """The texts of `--prior`, by parameter."""
    priors = _assignments("--prior", arguments.prior, "'mu=HalfNormal(2)'")
    if both := priors.keys() & fixed_of(arguments).keys():
        raise InputError(f"{min(both)!r} has both --prior and --fix; drop one")
    return priors


def _assignments(flag: str, texts: list[str], sample_use: str) -> dict[str, str]:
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
