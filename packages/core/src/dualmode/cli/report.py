"""`dualmode report`: the fit, the limits, the ranking and the posterior, as one page."""

import argparse
import contextlib
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from dualmode.cli.inputs import fitted_model, priors_of, settings_of, style_of
from dualmode.cli.output import noting_warnings, print_json, print_remark, print_table
from dualmode.cli.signals import stop_if_signalled
from dualmode.errors import ConvergenceWarning, FitWarning, InputError
from dualmode.figures.style import Style
from dualmode.histfactory.analysis.samplers import Draw, quietly, ready_sampler
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.plots.sets import free_poi_name
from dualmode.histfactory.report import sections
from dualmode.histfactory.report.page import report_folder, write_report
from dualmode.histfactory.report.sections import Section
from dualmode.optimize.fitting import caveats, fit_problem
from dualmode.sampling.registry import default_sampler
from dualmode.sampling.settings import Settings

_MOST_RANKED = 1_000  # parameters, each of which takes four fits


@dataclass
class _Attempts:
    """Runs the report's steps. A failure becomes a warning, so that the other results aren't lost."""

    shows_progress: bool
    failed: list[str] = field(default_factory=list)

    def run(self, what: str, step: Callable[[], None]) -> None:
        stop_if_signalled()
        if self.shows_progress:
            print_remark(f"Working out the {what}")
        try:
            step()
        except InputError as error:
            self.failed.append(what)
            warnings.warn(f"No {what}: {error}.", stacklevel=1)


def run(arguments: argparse.Namespace) -> int:
    settings = settings_of(arguments)
    sampler_name = arguments.sampler or default_sampler(arguments.chain_method)
    with contextlib.redirect_stdout(sys.stderr):  # whatever a sampler prints must stay out of the results
        sampler, model_class = ready_sampler(sampler_name)
    attempts = _Attempts(settings.progress)

    with noting_warnings() as notes:
        whole = fitted_model(arguments, model_class)
        model = whole.without(arguments.mask) if arguments.mask else whole
        with_priors = model.with_priors(priors_of(arguments))
        style = style_of(arguments, whole)
        folder = report_folder(arguments.out)

        fitting, is_poi_measured = _fit(attempts, model, style)
        parts = [fitting]
        if is_poi_measured:
            parts.append(_tests(attempts, model, style, with_limits="limits" not in arguments.skip))
        if is_poi_measured and "ranking" not in arguments.skip:
            parts.append(_ranking(attempts, model, style))
        if "posterior" not in arguments.skip:
            parts.append(_posterior(attempts, with_priors, sampler, settings, style))
        if any("--toys" in note for note in notes):
            warnings.warn("A report has no toys; `dualmode fit` takes --toys.", stacklevel=1)
        if settings.progress:
            print_remark("Drawing the figures")
        title = Path(arguments.workspace).name if arguments.workspace else "The example workspace"
        page = write_report(folder, title, _facts(arguments, model, sampler_name), parts, notes)

    findings = {name: finding for part in parts for name, finding in part.findings.items()}
    if arguments.json:
        print_json({"page": str(page), "findings": findings, "missing": attempts.failed, "warnings": notes})
    else:
        print_table(["result", ""], list(findings.items()), text_columns=2)
    print_remark(f"Wrote {page}")
    return 1 if attempts.failed else 0


def _fit(attempts: _Attempts, model: Likelihood, style: Style) -> tuple[Section, bool]:
    """The section, and whether the fit measured a POI."""
    section, poi, is_poi_measured = Section("Fit"), free_poi_name(model), False

    def step() -> None:
        nonlocal is_poi_measured
        fit = fit_problem(model.as_problem())
        for caveat in caveats(model.as_problem(), fit):
            warnings.warn(caveat, FitWarning, stacklevel=1)
        sections.add_fit(section, model, fit, style)
        if not fit.converged:
            raise InputError("it did not converge, so nothing that depends on it follows")
        sections.add_goodness(section, model)
        if poi in fit.open:
            section.findings[str(poi)] = "not measured, since the data leave it open"
        else:
            is_poi_measured = poi is not None

    attempts.run("fit", step)
    return section, is_poi_measured


def _tests(attempts: _Attempts, model: Likelihood, style: Style, *, with_limits: bool) -> Section:
    section = Section("Parameter of interest")
    attempts.run("profile", lambda: sections.add_profile(section, model, style))
    if with_limits:
        attempts.run("significance", lambda: sections.add_significance(section, model))
        attempts.run("CLs limit", lambda: sections.add_limit(section, model, style))
    return section


def _ranking(attempts: _Attempts, model: Likelihood, style: Style) -> Section:
    section, count = Section("Ranking"), int((~model.held).sum())
    if count > _MOST_RANKED:
        message = f"{count:,} parameters take long to rank, so they are not; use `dualmode fit --ranking`."
        warnings.warn(message, stacklevel=1)
    else:
        attempts.run("ranking", lambda: sections.add_ranking(section, model, style))
    attempts.run("breakdown", lambda: sections.add_breakdown(section, model))
    return section


def _posterior(
    attempts: _Attempts, model: Likelihood, sampler: Draw, settings: Settings, style: Style
) -> Section:
    section = Section("Posterior")

    def step() -> None:
        with contextlib.redirect_stdout(sys.stderr):
            sampled = quietly(sampler, model, settings)
        for concern in sampled.concerns:
            warnings.warn(concern, ConvergenceWarning, stacklevel=1)
        sections.add_posterior(section, model, sampled, style)

    attempts.run("posterior", step)
    return section


def _facts(arguments: argparse.Namespace, model: Likelihood, sampler: str) -> dict[str, str]:
    """All that a reader must know of how the model differs from its file."""
    data = "Asimov" if arguments.asimov else "observed"
    if arguments.inject:
        data = f"Asimov at {', '.join(arguments.inject)}"
    no_poi = "None is free, so there are no limits and no ranking. Name one with --poi."
    facts = {
        "Size": model.binned.describe(),
        "Parameter of interest": free_poi_name(model) or no_poi,
        "Data": data,
        "Measurement": model.binned.source.measurement,
        "Patch": ", ".join(arguments.patch),
        "Mass": "" if arguments.mass is None else f"{arguments.mass:g}",
        "Combined with": ", ".join(Path(path).name for path in arguments.combine),
        "Masked channels": ", ".join(arguments.mask),
        "Fixed": ", ".join(arguments.fix),
        "Bounds": "; ".join(arguments.bounds),
        "Priors": "; ".join(arguments.prior),
        "Sampler": "" if "posterior" in arguments.skip else f"{sampler}, with the seed {arguments.seed}",
        "Left out": ", ".join(arguments.skip),
    }
    return {name: fact for name, fact in facts.items() if fact}
