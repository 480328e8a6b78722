"""One point of a scan, as a worker computes it."""

import hashlib
import socket
import warnings
from dataclasses import dataclass, replace
from typing import Any

from dualmode.errors import InputError, errors_in
from dualmode.histfactory.analysis.asymptotics import cls_limit
from dualmode.histfactory.analysis.credible import credible_limit
from dualmode.histfactory.analysis.padding import AnyModel, Shape, padded, shape_of
from dualmode.histfactory.analysis.samplers import ready_sampler
from dualmode.histfactory.formats.loading import read_model
from dualmode.histfactory.formats.pyhf_json.patches import Patch, apply
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.prior import partition
from dualmode.optimize.fitting import numpy_fit
from dualmode.sampling.settings import Settings
from dualmode.sampling.summary import concerns, summarise
from dualmode.version import __version__

EXPECTED = tuple(f"cls_expected{band}" for band in ("_minus2", "_minus1", "", "_plus1", "_plus2"))


@dataclass(frozen=True)
class Job:
    """All that the points share. It travels whole, so workers need no access to the files."""

    workspace: Any
    measurement: str | None
    poi: str | None
    priors: dict[str, str | float]
    sampler: str
    settings: Settings
    version: str = __version__

    def models(self, patch: Patch, kind: type[AnyModel]) -> tuple[AnyModel, AnyModel]:
        """The likelihood, with its fixed values; and the same with the priors too."""
        workspace = apply(self.workspace, patch.patch, self.measurement)
        binned = read_model(workspace, measurement=self.measurement, poi=self.poi)
        texts = {name: prior for name, prior in self.priors.items() if isinstance(prior, str)}
        fixed = {name: value for name, value in self.priors.items() if name not in texts}
        likelihood = kind.of(binned).with_priors(fixed)
        (model := likelihood.with_priors(texts)).free_poi()
        return likelihood, model

    def seed(self, patch: Patch) -> int:
        text = f"{self.settings.seed}:{patch.name}".encode(errors="surrogatepass")
        return int.from_bytes(hashlib.sha256(text).digest()[:6])


def survey(job: Job, patch: Patch) -> Shape | str:
    """The patched model's shape, or what is wrong with it."""
    if job.version != __version__:
        return (
            f"the worker on {socket.gethostname()} has dualmode {__version__}; "
            f"install {job.version} on every worker"
        )
    try:
        return shape_of(job.models(patch, Likelihood)[1])
    except InputError as error:
        return str(error)


def compute(job: Job, patch: Patch, shape: Shape) -> dict[str, Any]:
    with errors_in(f"the worker on {socket.gethostname()}"):
        sampler, kind = ready_sampler(job.sampler)
    likelihood, model = job.models(patch, kind)
    settings = replace(job.settings, seed=job.seed(patch), progress=False)
    posterior = sampler(padded(model, shape), **settings.keywords())
    summaries = summarise(posterior, [model.par_names[i] for i in partition(model).default])
    divergences = int(posterior["sample_stats"]["diverging"].sum())
    remarks = concerns(summaries, divergences, settings.chains)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The limit on")
        credible = credible_limit(model, posterior)
    if credible.set_by_bound:
        remarks.append("The prior's upper bound sets the credible limit. Widen it with --prior.")
    name = model.par_names[model.free_poi()]
    return {
        "poi": name,
        **_frequentist(likelihood, remarks),
        "poi_mean": summaries[name].mean,
        "poi_sd": summaries[name].sd,
        "credible_limit": credible.value,
        "credible_error": credible.error,
        "set_by_bound": credible.set_by_bound,
        "ess_bulk": summaries[name].ess_bulk,
        "r_hat": summaries[name].r_hat,
        "divergences": divergences,
        "seed": settings.seed,
        "warnings": remarks,
    }


def _frequentist(model: Likelihood, remarks: list[str]) -> dict[str, Any]:
    fit, poi = numpy_fit(model.as_problem()), model.poi_index
    if not fit.converged:
        remarks.append("The fit did not converge.")
    try:
        observed, expected = cls_limit(model)
        limits: tuple[float | None, ...] = observed, *expected
    except InputError as error:
        remarks.append(f"No CLs limit: {error}.")
        limits = (None,) * 6
    return {
        "poi_fit": float(fit.pars[poi]),
        "poi_error": float(fit.errors[poi]),
        "logpdf": float(fit.logpdf),
        "converged": bool(fit.converged),
        **dict(zip(("cls_observed", *EXPECTED), limits, strict=True)),
    }
