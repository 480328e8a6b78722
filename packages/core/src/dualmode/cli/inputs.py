"""From parsed arguments to a model and settings."""

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from dualmode.cli.output import print_remark
from dualmode.errors import InputError, errors_in
from dualmode.histfactory import example
from dualmode.histfactory.formats.files import Json, read_bytes
from dualmode.histfactory.formats.loading import format_of, read_model
from dualmode.histfactory.likelihood import Likelihood, combined
from dualmode.sampling.settings import Settings
from dualmode.storage import writable_folder

if TYPE_CHECKING:
    from dualmode.figures.style import Style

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


def fitted_model(arguments: argparse.Namespace, model_class: type[AnyModel]) -> AnyModel:
    """The likelihood with all that the flags change of it, except the mask."""
    if arguments.apart and not arguments.combine:
        raise InputError("--apart says what --combine doesn't share; give that too")
    model = (_combination if arguments.combine else load_workspace)(arguments, model_class)
    model = model.with_priors(fixed_of(arguments))
    if bounds := numbers_of("--bounds", arguments.bounds, "mu=-10,10"):
        model = model.with_bounds(bounds)
    injected = {name: value for name, [value] in numbers_of("--inject", arguments.inject, "mu=0").items()}
    return model.asimov(injected) if arguments.asimov or injected else model


def _combination(arguments: argparse.Namespace, model_class: type[AnyModel]) -> AnyModel:
    """If two files have a channel of one name, every channel's name starts with its file's."""
    for_cards = {"mass": arguments.mass, "signals": arguments.signals}
    unset = dict.fromkeys(for_cards)
    cards = [path for path in (arguments.workspace, *arguments.combine) if path and _is_datacard(path)]
    own = unset if cards and arguments.workspace not in cards else for_cards  # with no card, it refuses them
    first = load_workspace(argparse.Namespace(**vars(arguments) | own | {"poi": None}), Likelihood)
    others = (read_model(path, **(for_cards if path in cards else unset)) for path in arguments.combine)
    models = [first, *map(Likelihood.of, others)]
    paths = [arguments.workspace or "example", *arguments.combine]
    if len({Path(path).resolve() for path in paths}) < len(paths):
        raise InputError("a workspace is given twice, which would count its data twice; drop one")
    channels = [name for model in models for name in model.channel_slices]
    if len(set(channels)) == len(channels):
        return combined(model_class, models, arguments.apart, arguments.poi)
    stems = [Path(path).name.partition(".")[0] for path in paths]
    labels = stems if len(set(stems)) == len(stems) else paths
    print_remark("The files share names of channels, which are taken to hold different events.")
    return combined(model_class, dict(zip(labels, models, strict=True)), arguments.apart, arguments.poi)


def _is_datacard(path: str) -> bool:
    """A pipe can be read only once, so it counts as none."""
    with errors_in(path):
        return Path(path).is_file() and format_of(read_bytes(Path(path))) == "datacard"


def style_of(arguments: argparse.Namespace, model: Likelihood) -> "Style":
    """That of `--style`. What doesn't fit the model is refused now, and not once the work is done."""
    from dualmode.figures.style import PLAIN, read_style
    from dualmode.histfactory.plots.panels import check_style

    style = read_style(arguments.style) if arguments.style else PLAIN
    with errors_in(arguments.style):
        check_style(style, model)
    if model.is_asimov:  # a figure is passed on without its command
        return dataclasses.replace(style, status=f"{style.status} (Asimov data)".strip())
    return style


def plotting_of(arguments: argparse.Namespace, model: Likelihood) -> "Style | None":
    """The style, if `--plots` asks for figures and its folder takes them."""
    if arguments.plots:
        style = style_of(arguments, model)
        writable_folder(arguments.plots)
        return style
    if arguments.style or arguments.image != "png":
        raise InputError("--style and --image are for the figures of --plots DIR; give that too")
    return None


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
