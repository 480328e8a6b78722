"""One point of a scan, as a worker computes it."""

import hashlib
import socket
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple, cast, get_type_hints

from dualmode.errors import InputError, errors_in
from dualmode.histfactory.analysis.asymptotics import AsymptoticTest, doubt_about
from dualmode.histfactory.analysis.credible import CredibleLimit, limit_from
from dualmode.histfactory.analysis.padding import AnyModel, ModelShape, padded, shape_of
from dualmode.histfactory.analysis.samplers import Draw, quietly, ready_sampler
from dualmode.histfactory.formats.files import Json
from dualmode.histfactory.formats.loading import read_model
from dualmode.histfactory.formats.pyhf_json.json_patch import apply
from dualmode.histfactory.formats.pyhf_json.patches import Patch
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.scan.records import CLS_COLUMNS, Limits, Results
from dualmode.optimize.fitting import fit_problem
from dualmode.sampling.diagnostics import GOOD_ESS_PER_CHAIN, GOOD_R_HAT, SECOND_MODE
from dualmode.sampling.sampled import Summary
from dualmode.sampling.settings import Settings
from dualmode.version import __version__

_MORE_DRAWS = (1, 4, 16)  # times those of the settings
_GOOD_ERROR = 0.03  # of the credible limit, relative to its distance from the POI's lower 2.5% quantile
_FEW_DIVERGENCES = 0.001
_LEVEL = 0.95


@dataclass(frozen=True)
class Job:
    """All that the points share. It travels whole, so workers need no access to the files."""

    workspace: Json
    measurement: str | None
    poi: str | None
    priors: dict[str, str | float]
    sampler: str
    settings: Settings
    limits: Limits = "both"
    version: str = __version__

    @property
    def compiles(self) -> bool:
        """If not, nothing is padded, and `dualmode sample` repeats a point's draws from their seed."""
        return self.limits != "cls" and self.sampler != "native"

    def models(self, patch: Patch, model_class: type[AnyModel]) -> tuple[AnyModel, AnyModel]:
        """The patched likelihood, with its fixed values; and the same with the priors too."""
        if self.version != __version__:
            raise InputError(
                f"the worker on {socket.gethostname()} has dualmode {__version__}; "
                f"install {self.version} on every worker"
            )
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
    try:
        _, model = job.models(patch, Likelihood)
    except InputError as error:
        return str(error)
    return shape_of(model)


def compute(job: Job, patch: Patch, shape: ModelShape | None = None) -> Results:
    """Fits the patched model, and finds the job's limits. If the job compiles, it is padded to `shape`."""
    sampler, model_class = None, Likelihood
    if job.limits != "cls":
        with errors_in(f"the worker on {socket.gethostname()}"):
            sampler, model_class = ready_sampler(job.sampler)
    likelihood, model = job.models(patch, model_class)
    poi = model.free_poi()
    fit = fit_problem(likelihood.as_problem())
    results: dict[str, object] = dict.fromkeys(get_type_hints(Results)) | {
        "set_by_bound": False,
        "trusted": True,
        "poi": model.par_names[poi],
        "poi_fit": float(fit.pars[poi]),
        "poi_error": float(fit.errors[poi]),
        "logpdf": float(fit.logpdf),
        "converged": bool(fit.converged),
    }
    remarks: list[str] = []
    if sampler:
        settings = replace(job.settings, seed=job.seed(patch), progress=False)
        sampled = padded(model, shape) if shape and job.compiles else model
        results |= _credible_results(sampler, sampled, settings, remarks)
    if not fit.converged:
        remarks.append("The fit did not converge.")
    if job.limits != "credible":
        results |= _cls_results(likelihood, remarks)
    return cast(Results, results | {"warnings": remarks})


def _credible_results(
    sampler: Draw, model: Likelihood, settings: Settings, remarks: list[str]
) -> dict[str, object]:
    run = _sample_until_trusted(sampler, model, settings)
    if not run.is_trusted:
        remarks.append(f"The credible limit is not trusted, even after {run.draws} draws a chain.")
    remarks += run.concerns
    if run.credible.set_by_bound:
        remarks.append("The prior's upper bound sets the credible limit. Widen it with --prior.")
    return {
        "poi_mean": run.poi.mean,
        "poi_sd": run.poi.sd,
        "credible_limit": run.credible.value,
        "credible_error": run.credible.error,
        "set_by_bound": run.credible.set_by_bound,
        "ess_bulk": run.poi.ess_bulk,
        "r_hat": run.poi.r_hat,
        "divergences": run.divergences,
        "seed": settings.seed,
        "draws": run.draws,
        "trusted": run.is_trusted,
    }


def _cls_results(likelihood: Likelihood, remarks: list[str]) -> dict[str, object]:
    try:
        test = AsymptoticTest(likelihood)
        limits = test.limits(_LEVEL)
    except InputError as error:
        remarks.append(f"No CLs limit: {error}.")
        return {}
    if doubt := doubt_about(likelihood, test.background, limits[0]):
        remarks.append(f"For CLs, {doubt}.")
    return dict(zip(CLS_COLUMNS, limits, strict=True))


class _Run(NamedTuple):
    """What one posterior says of the POI."""

    draws: int
    poi: Summary
    credible: CredibleLimit
    divergences: int
    concerns: list[str]
    is_trusted: bool


def _sample_until_trusted(sampler: Draw, model: Likelihood, settings: Settings) -> _Run:
    """Each run starts afresh, so that the last one's settings are all that it takes to repeat it."""
    for factor in _MORE_DRAWS:
        run = _sample(sampler, model, replace(settings, draws=factor * settings.draws))
        if run.is_trusted:
            break
    return run


def _sample(sampler: Draw, model: Likelihood, settings: Settings) -> _Run:
    sampled = quietly(sampler, model, settings)
    name = model.par_names[model.free_poi()]
    poi = sampled.summaries([name])[name]
    diverging, concerns = sampled.diverging, sampled.concerns
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The limit on")  # it becomes one of the point's own warnings
        credible = limit_from(model, sampled.draws_of(name))
    is_trusted = (
        credible.error <= _GOOD_ERROR * (credible.value - poi.lower)
        and poi.ess_bulk >= GOOD_ESS_PER_CHAIN * settings.chains
        and not poi.r_hat > GOOD_R_HAT  # one chain has none
        and float(diverging.mean()) <= _FEW_DIVERGENCES
        and not any(text.startswith(SECOND_MODE) for text in concerns)
    )
    return _Run(settings.draws, poi, credible, int(diverging.sum()), concerns, is_trusted)
