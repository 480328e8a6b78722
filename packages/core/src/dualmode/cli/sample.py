"""`dualmode sample`"""

import argparse
import contextlib
import os
import sys
from typing import Any

from dualmode import histfactory, simd
from dualmode.cli.inputs import load_model, priors_of, settings_of
from dualmode.cli.limits import describe_cls, describe_credible, find_cls
from dualmode.cli.output import print_json, print_table, to_precision
from dualmode.errors import InputError
from dualmode.histfactory.likelihood import Likelihood
from dualmode.inference.credible import credible_limit
from dualmode.inference.samplers import default_sampler, ready_sampler
from dualmode.inference.settings import Settings
from dualmode.inference.summary import Summary, concerns, summarise
from dualmode.storage import replacing, writable_folder


def run(arguments: argparse.Namespace) -> int:
    arguments.sampler = arguments.sampler or default_sampler()
    with contextlib.redirect_stdout(sys.stderr):
        settings, (sampler, kind) = settings_of(arguments), ready_sampler(arguments.sampler)
    likelihood = load_model(arguments, kind)
    model, out = likelihood.with_priors(priors_of(arguments)), arguments.out
    if arguments.limit:
        model.free_poi()
    for given in (arguments.workspace, arguments.patchset, *arguments.patch):
        if out and given and os.path.exists(out) and os.path.exists(given) and os.path.samefile(out, given):
            raise InputError(f"--out {out} is one of the inputs; give another name")
    names = [model.par_names[index] for index in histfactory.partition(model).default]

    if arguments.plots:
        writable_folder(arguments.plots)
    # Whatever a sampler prints must stay out of the results.
    with replacing(out) if out else contextlib.nullcontext() as file, contextlib.redirect_stdout(sys.stderr):
        print(f"Sampling {len(names)} parameters with {arguments.sampler}, on the {simd.current()} build")
        posterior = sampler(model, **settings.keywords())
        if file:
            posterior.to_netcdf(str(file), engine="h5netcdf")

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
            print(describe_credible(model, credible), describe_cls(model, limits["limits"]), sep="\n")
    sys.stdout.flush()
    for concern in concerns(summaries, report["divergences"], settings.chains):
        print(f"Warning: {concern}", file=sys.stderr)
    if out:
        print(f"Wrote {out}", file=sys.stderr)
    if arguments.plots:
        from dualmode.plots import save_plots

        paths = save_plots(model, posterior, arguments.plots, limit=credible.value if credible else None)
        print(f"Wrote {', '.join(path.name for path in paths)} in {arguments.plots}", file=sys.stderr)
    return 0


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
    print(
        f"\n{settings.chains} × {settings.draws} draws in {report['seconds']:.1f} s with {report['sampler']} "
        f"on the {report['simd']} build; {report['divergences']} divergent"
    )
    for name, mean, sd, lower, upper, *_ in rows:
        if model.poi_index is not None and name == model.par_names[model.poi_index]:
            print(f"POI: {name} = {mean} ± {sd}, 95% interval [{lower}, {upper}]")
