"""`dualmode sample`: draws from the posterior, summarises it, and writes its file and plots."""

import argparse
import contextlib
import os
import sys
from typing import TYPE_CHECKING, NamedTuple

from dualmode import simd
from dualmode.cli.inputs import load_model, plotting_of, priors_of, settings_of
from dualmode.cli.limits import describe_cls, describe_credible, find_cls
from dualmode.cli.output import print_error, print_json, print_line, print_remark, print_table, to_precision
from dualmode.cli.signals import stop_if_signalled
from dualmode.errors import InputError, WriteError
from dualmode.histfactory.analysis.credible import CredibleLimit, limit_from
from dualmode.histfactory.analysis.results import CLs
from dualmode.histfactory.analysis.samplers import quietly, ready_sampler
from dualmode.histfactory.likelihood import Likelihood
from dualmode.sampling.registry import default_sampler
from dualmode.sampling.sampled import Sampled, Summary
from dualmode.sampling.settings import Settings
from dualmode.storage import require_writable, write_posterior

if TYPE_CHECKING:
    from dualmode.figures.style import Style
    from dualmode.sampling.posterior import Posterior


class _Limits(NamedTuple):
    credible: CredibleLimit
    cls: CLs | None


class _Report(NamedTuple):
    """What the command prints, as text or as JSON."""

    sampler: str
    simd: str
    divergences: int
    seconds: float
    summaries: dict[str, Summary]
    limits: _Limits | None


def run(arguments: argparse.Namespace) -> int:
    sampler_name = arguments.sampler or default_sampler(arguments.chain_method)
    settings = settings_of(arguments)
    with contextlib.redirect_stdout(sys.stderr):  # whatever a sampler prints must stay out of the results
        sampler, model_class = ready_sampler(sampler_name)
    likelihood = load_model(arguments, model_class)
    model = likelihood.with_priors(priors_of(arguments))
    if arguments.limit:
        model.free_poi()  # refuses a model without one before the work is done
    if arguments.out:
        _check_out(arguments, model)
    style = plotting_of(arguments, model)

    with contextlib.redirect_stdout(sys.stderr):
        print_remark(
            f"Sampling {(~model.held).sum()} parameters with {sampler_name}, on the {simd.current()} build"
        )
        sampled = quietly(sampler, model, settings)
    stop_if_signalled()
    saved = _save(arguments.out, sampled.posterior()) if arguments.out else False

    report = _Report(
        sampler=sampler_name,
        simd=simd.current(),
        divergences=int(sampled.diverging.sum()),
        seconds=sampled.seconds,
        summaries=sampled.summaries(),
        limits=_find_limits(model, likelihood, sampled) if arguments.limit else None,
    )
    if arguments.json:
        print_json(_as_json(report))
    else:
        _print_text(model, settings, report)
    for concern in sampled.concerns:
        print_remark(f"Warning: {concern}")
    if saved:
        print_remark(f"Wrote {arguments.out}")
    if style:
        _plot(model, sampled.posterior(), report.limits, style, arguments)
    return 1 if arguments.out and not saved else 0


def _find_limits(model: Likelihood, likelihood: Likelihood, sampled: Sampled) -> _Limits:
    """`model` has the priors, and `likelihood` doesn't."""
    poi = sampled.draws_of(model.par_names[model.free_poi()])
    return _Limits(limit_from(model, poi), find_cls(likelihood))


def _check_out(arguments: argparse.Namespace, model: Likelihood) -> None:
    """Refuses before the run what would go wrong with the `--out` file after it."""
    out = arguments.out
    for given in (arguments.workspace, arguments.patchset, *arguments.patch):
        if given and os.path.exists(out) and os.path.exists(given) and os.path.samefile(out, given):
            raise InputError(f"--out {out} is one of the inputs; give another name")
    for name in (*model.par_names, *model.channel_slices):
        if "\0" in name:
            raise InputError(f"netCDF can't store the null character in {name!r}; rename it, or drop --out")
    require_writable(out)


def _save(out: str, posterior: "Posterior") -> bool:
    """Writes the posterior, and says whether it could. A failure must not cost the summary or the plots."""
    try:
        write_posterior(out, posterior)
    except (WriteError, InputError) as error:
        print_error(f"{error}. The same seed gives these draws again")
        return False
    return True


def _plot(
    model: Likelihood,
    posterior: "Posterior",
    limits: _Limits | None,
    style: "Style",
    arguments: argparse.Namespace,
) -> None:
    from dualmode.histfactory.plots.sets import save_plots

    limit = limits.credible if limits else None
    paths = save_plots(model, posterior, arguments.plots, limit=limit, style=style, image=arguments.image)
    print_remark(f"Wrote {', '.join(path.name for path in paths)} in {arguments.plots}")


def _as_json(report: _Report) -> dict[str, object]:
    document: dict[str, object] = {
        "sampler": report.sampler,
        "simd": report.simd,
        "divergences": report.divergences,
        "seconds": report.seconds,
        "parameters": {
            name: {"mean": each.mean, "sd": each.sd, "ess_bulk": each.ess_bulk, "r_hat": each.r_hat}
            for name, each in report.summaries.items()
        },
    }
    if report.limits:
        credible, cls = report.limits
        document["limits"] = {"credible": credible._asdict(), "cls": cls._asdict() if cls else None}
    return document


def _print_text(model: Likelihood, settings: Settings, report: _Report) -> None:
    rows = [
        [name, *_estimates(summary), to_precision(summary.ess_bulk, 10), to_precision(summary.r_hat, 0.01)]
        for name, summary in report.summaries.items()
    ]
    print_table(["parameter", "mean", "sd", "2.5%", "97.5%", "ESS", "R-hat"], rows)
    print_line()
    print_line(
        f"{settings.chains} × {settings.draws} draws in {report.seconds:.1f} s with {report.sampler} "
        f"on the {report.simd} build; {report.divergences} divergent"
    )
    poi = None if model.poi_index is None else model.par_names[model.poi_index]
    if poi in report.summaries:
        mean, sd, lower, upper = _estimates(report.summaries[poi])
        print_line(f"POI: {poi} = {mean} ± {sd}, 95% interval [{lower}, {upper}]")
    if report.limits:
        print_line(describe_credible(model, report.limits.credible))
        print_line(describe_cls(model, report.limits.cls))


def _estimates(summary: Summary) -> list[str]:
    """The mean, the standard deviation and the interval's ends, all to the same precision."""
    values = summary.mean, summary.sd, summary.lower, summary.upper
    return [to_precision(value, summary.sd) for value in values]
