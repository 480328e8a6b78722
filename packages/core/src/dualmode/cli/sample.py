"""`dualmode sample`"""

import argparse
import contextlib
import os
import sys
from typing import Any

from dualmode import histfactory, simd
from dualmode.cli.inputs import load_model, priors_of, settings_of
from dualmode.cli.limits import describe_cls, describe_credible, find_cls
from dualmode.cli.output import print_error, print_json, print_line, print_remark, print_table, to_precision
from dualmode.cli.signals import stop_if_signalled
from dualmode.errors import InputError, WriteError
from dualmode.histfactory.analysis.credible import credible_limit
from dualmode.histfactory.analysis.samplers import ready_sampler
from dualmode.histfactory.likelihood import Likelihood
from dualmode.sampling.registry import default_sampler
from dualmode.sampling.settings import Settings
from dualmode.sampling.summary import Summary, concerns, summarise
from dualmode.storage import require_writable, writable_folder, write_posterior


def run(arguments: argparse.Namespace) -> int:
    arguments.sampler = arguments.sampler or default_sampler()
    with contextlib.redirect_stdout(sys.stderr):
        settings, (sampler, kind) = settings_of(arguments), ready_sampler(arguments.sampler)
    likelihood = load_model(arguments, kind)
    model, out = likelihood.with_priors(priors_of(arguments)), arguments.out
    if arguments.limit:
        model.free_poi()
    names = [model.par_names[index] for index in histfactory.partition(model).default]

    if out:
        _check_out(arguments, model)
    if arguments.plots:
        writable_folder(arguments.plots)
    with contextlib.redirect_stdout(sys.stderr):  # whatever a sampler prints must stay out of the results
        print_remark(
            f"Sampling {len(names)} parameters with {arguments.sampler}, on the {simd.current()} build"
        )
        posterior = sampler(model, **settings.keywords())
    stop_if_signalled()

    # A file that can't be written must not cost the summary or the plots.
    saved = False
    if out:
        try:
            write_posterior(out, posterior)
            saved = True
        except (WriteError, InputError) as error:
            print_error(f"{error}. The same seed gives these draws again")

    summaries = summarise(posterior, names)
    report = {
        "sampler": arguments.sampler,
        "simd": simd.current(),
        "divergences": int(posterior["sample_stats"]["diverging"].sum()),
        "seconds": float(posterior["posterior"].attrs["seconds"]),
    }
    credible = credible_limit(model, posterior) if arguments.limit else None
    limits = {"limits": {"credible": credible._asdict(), **find_cls(likelihood)}} if credible else {}
    if arguments.json:
        keys = "mean", "sd", "ess_bulk", "r_hat"
        rows = {name: {key: getattr(summary, key) for key in keys} for name, summary in summaries.items()}
        print_json({**report, "parameters": rows, **limits})
    else:
        _print(model, settings, summaries, report)
        if credible:
            print_line(describe_credible(model, credible))
            print_line(describe_cls(model, limits["limits"]))
    for concern in concerns(summaries, report["divergences"], settings.chains):
        print_remark(f"Warning: {concern}")
    if saved:
        print_remark(f"Wrote {out}")
    if arguments.plots:
        from dualmode.histfactory.plots import save_plots

        paths = save_plots(model, posterior, arguments.plots, limit=credible.value if credible else None)
        print_remark(f"Wrote {', '.join(path.name for path in paths)} in {arguments.plots}")
    return 1 if out and not saved else 0


def _check_out(arguments: argparse.Namespace, model: Likelihood) -> None:
    """Refuses before the run what would go wrong with the file after it."""
    out = arguments.out
    for given in (arguments.workspace, arguments.patchset, *arguments.patch):
        if given and os.path.exists(out) and os.path.exists(given) and os.path.samefile(out, given):
            raise InputError(f"--out {out} is one of the inputs; give another name")
    for name in (*model.par_names, *model.channel_slices):
        if "\0" in name:
            raise InputError(f"netCDF can't store the null character in {name!r}; rename it, or drop --out")
    require_writable(out)


def _print(
    model: Likelihood, settings: Settings, summaries: dict[str, Summary], report: dict[str, Any]
) -> None:
    rows = [
        [
            name,
            *(to_precision(value, s.sd) for value in (s.mean, s.sd, s.lower, s.upper)),
            to_precision(s.ess_bulk, 10),
            to_precision(s.r_hat, 0.01),
        ]
        for name, s in summaries.items()
    ]
    print_table(["parameter", "mean", "sd", "2.5%", "97.5%", "ESS", "R-hat"], rows)
    print_line()
    print_line(
        f"{settings.chains} × {settings.draws} draws in {report['seconds']:.1f} s with {report['sampler']} "
        f"on the {report['simd']} build; {report['divergences']} divergent"
    )
    for name, mean, sd, lower, upper, *_ in rows:
        if model.poi_index is not None and name == model.par_names[model.poi_index]:
            print_line(f"POI: {name} = {mean} ± {sd}, 95% interval [{lower}, {upper}]")
