"""One point of a scan, as a worker computes it."""

import hashlib
import socket
import warnings
from dataclasses import dataclass, replace

from dualmode.errors import InputError, errors_in
from dualmode.histfactory.analysis.asymptotics import cls_limit
from dualmode.histfactory.analysis.credible import credible_limit
from dualmode.histfactory.analysis.padding import AnyModel, ModelShape, padded, shape_of
from dualmode.histfactory.analysis.samplers import ready_sampler
from dualmode.histfactory.analysis.scan.records import Results
from dualmode.histfactory.formats.files import Json
from dualmode.histfactory.formats.loading import read_model
from dualmode.histfactory.formats.pyhf_json.json_patch import apply
from dualmode.histfactory.formats.pyhf_json.patches import Patch
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.prior import partition
from dualmode.optimize.fitting import numpy_fit
from dualmode.sampling.settings import Settings
from dualmode.sampling.summary import concerns, summarise
from dualmode.version import __version__


@dataclass(frozen=True)
class Job:
    """All that the points share. It travels whole, so workers need no access to the files."""

    workspace: Json
    measurement: str | None
    poi: str | None
    priors: dict[str, str | float]
    sampler: str
    settings: Settings
    version: str = __version__

    def models(self, patch: Patch, model_class: type[AnyModel]) -> tuple[AnyModel, AnyModel]:
        """The patched likelihood, with its fixed values; and the same with the priors too."""
        workspace = apply(self.workspace, patch.patch, self.measurement)
        binned = read_model(workspace, measurement=self.measurement, poi=self.poi)
        priors = {name: prior for name, prior in self.priors.items() if isinstance(prior, str)}
        fixed = {name: value for name, value in self.priors.items() if name not in priors}
        likelihood = model_class.of(binned).with_priors(fixed)
        model = likelihood.with_priors(priors)
        model.free_poi()  # refuses a model without one
        return likelihood, model

    def seed(self, patch: Patch) -> int:
        """The patch's own seed, which doesn't depend on what else is scanned, or in which order."""
        text = f"{self.settings.seed}:{patch.name}".encode(errors="surrogatepass")
        return int.from_bytes(hashlib.sha256(text).digest()[:6])


def survey(job: Job, patch: Patch) -> ModelShape | str:
    """The patched model's shape, or what is wrong with it."""
    if job.version != __version__:
        return (
            f"the worker on {socket.gethostname()} has dualmode {__version__}; "
            f"install {job.version} on every worker"
        )
    try:
        _, model = job.models(patch, Likelihood)
    except InputError as error:
        return str(error)
    return shape_of(model)


def compute(job: Job, patch: Patch, shape: ModelShape) -> Results:
    """Samples the patched model, padded to `shape`, fits it, and finds both limits."""
    with errors_in(f"the worker on {socket.gethostname()}"):
        sampler, model_class = ready_sampler(job.sampler)
    likelihood, model = job.models(patch, model_class)
    poi = model.free_poi()
    poi_name = model.par_names[poi]

    settings = replace(job.settings, seed=job.seed(patch), progress=False)
    posterior = sampler(padded(model, shape), **settings.keywords())
    summaries = summarise(posterior, [model.par_names[index] for index in partition(model).default])
    divergences = int(posterior["sample_stats"]["diverging"].sum())
    remarks = concerns(summaries, divergences, settings.chains)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The limit on")  # it becomes one of the point's own warnings
        credible = credible_limit(model, posterior)
    if credible.set_by_bound:
        remarks.append("The prior's upper bound sets the credible limit. Widen it with --prior.")

    fit = numpy_fit(likelihood.as_problem())
    if not fit.converged:
        remarks.append("The fit did not converge.")

    observed = minus2 = minus1 = median = plus1 = plus2 = None
    try:
        observed, (minus2, minus1, median, plus1, plus2) = cls_limit(likelihood)
    except InputError as error:
        remarks.append(f"No CLs limit: {error}.")

    return Results(
        poi=poi_name,
        poi_fit=float(fit.pars[poi]),
        poi_error=float(fit.errors[poi]),
        logpdf=float(fit.logpdf),
        converged=bool(fit.converged),
        cls_observed=observed,
        cls_expected_minus2=minus2,
        cls_expected_minus1=minus1,
        cls_expected=median,
        cls_expected_plus1=plus1,
        cls_expected_plus2=plus2,
        poi_mean=summaries[poi_name].mean,
        poi_sd=summaries[poi_name].sd,
        credible_limit=credible.value,
        credible_error=credible.error,
        set_by_bound=credible.set_by_bound,
        ess_bulk=summaries[poi_name].ess_bulk,
        r_hat=summaries[poi_name].r_hat,
        divergences=divergences,
        seed=settings.seed,
        warnings=remarks,
    )
