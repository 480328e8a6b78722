"""From parsed arguments to a model and settings."""

import argparse
import dataclasses
from typing import Any, TypeVar

from dualmode.errors import InputError
from dualmode.histfactory import example
from dualmode.histfactory.formats.loading import read_model
from dualmode.histfactory.likelihood import Likelihood
from dualmode.sampling.settings import Settings

AnyModel = TypeVar("AnyModel", bound=Likelihood)


def source_of(arguments: argparse.Namespace) -> Any:
    return example() if arguments.example else arguments.workspace


def load_model(arguments: argparse.Namespace, kind: type[AnyModel]) -> AnyModel:
    """With the values of `--fix`, and without priors."""
    patch = arguments.patch or None
    if arguments.patchset and patch:
        if len(patch) > 1:
            raise InputError("give one --patch of a patchset; `dualmode scan` takes several")
        [patch] = patch
    choices = {name: getattr(arguments, name) for name in ("measurement", "poi", "patchset")}
    binned = read_model(source_of(arguments), patch=patch, **choices)
    return kind.of(binned).with_priors(fixed_of(arguments))


def settings_of(arguments: argparse.Namespace) -> Settings:
    return Settings(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(Settings)})


def fixed_of(arguments: argparse.Namespace) -> dict[str, float]:
    values = {}
    for name, text in _assignments("--fix", arguments.fix, "lumi=1").items():
        try:
            values[name] = float(text)
        except ValueError:
            raise InputError(f"--fix {name}={text}: {text!r} is not a number") from None
    return values


def priors_of(arguments: argparse.Namespace) -> dict[str, str]:
    priors = _assignments("--prior", arguments.prior, "'mu=HalfNormal(2)'")
    if both := priors.keys() & fixed_of(arguments).keys():
        raise InputError(f"{min(both)!r} has both --prior and --fix; drop one")
    return priors


def _assignments(flag: str, texts: list[str], instance: str) -> dict[str, str]:
    found = {}
    for text in texts:
        # Both a parameter's name and a prior's arguments can hold "=".
        split = text.rfind("=", 0, text.rindex("(") if text.rstrip().endswith(")") and "(" in text else None)
        if split < 1:
            raise InputError(f"{flag} {text}: give a name and a value, as in {flag} {instance}")
        if (name := text[:split].strip()) in found:
            raise InputError(f"{flag} is given twice for {name!r}; drop one")
        found[name] = text[split + 1 :].strip()
    return found
