"""Hands a scan's points to the workers, and stores each as it comes back."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from dualmode.errors import InputError, WriteError, errors_in, printable
from dualmode.histfactory.analysis.padding import Shape, common_shapes
from dualmode.histfactory.analysis.scan.cluster import connected, require_dask
from dualmode.histfactory.analysis.scan.folder import Folder, Point, as_stored, opened
from dualmode.histfactory.analysis.scan.point import Job, compute, survey
from dualmode.histfactory.analysis.scan.tasks import run_tasks
from dualmode.histfactory.formats.files import name_of, read_document
from dualmode.histfactory.formats.pyhf_json.patches import Patch, Patchset, digest, read_patchset
from dualmode.histfactory.formats.pyhf_json.schema import parse
from dualmode.histfactory.likelihood import Likelihood
from dualmode.sampling.memory import require_room
from dualmode.sampling.registry import find_sampler
from dualmode.sampling.settings import Settings
from dualmode.threads import usable_cores

if TYPE_CHECKING:
    from distributed import Client


class UnsavedScanError(WriteError):
    """A file of the scan could not be written. `points` has the results so far, saved or not."""

    def __init__(self, message: str, points: dict[str, Point] | None = None) -> None:
        super().__init__(message)
        self.points = points or {}


def scan(
    workspace: Any,
    patchset: Any,
    out: str | os.PathLike[str],
    *,
    patches: Sequence[Any] | None = None,
    measurement: str | None = None,
    poi: str | None = None,
    priors: Mapping[str, str | float] | None = None,
    sampler: str = "native",
    scheduler: str | None = None,
    workers: int | None = None,
    **settings: Any,
) -> dict[str, Point]:
    """Computes the points that `out` lacks, and returns those of `patches`, by default all, by name.

    `priors` is as for `Model.with_priors`, and `settings` are the options of `sample`. Without a
    `scheduler` it starts processes, so a script must call it under `if __name__ == "__main__":`.
    If a file can't be written, the `OSError` has the results so far as its `points`.
    """
    require_dask()
    find_sampler(sampler)
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")
    with errors_in(name_of(workspace)):
        parse(document := read_document(workspace))
    patchset = read_patchset(patchset)
    patchset.verify(document)
    chosen = (
        patchset.patches
        if patches is None
        else list({p.name: p for p in map(patchset.find, patches)}.values())
    )
    job = Job(document, measurement, poi, dict(priors or {}), sampler, Settings(**settings))
    _refuse_if_all_fail(job, chosen, local=scheduler is None)

    with opened(out, _inputs(job, patchset)) as folder:
        values = {p.name: dict(zip(patchset.labels, p.values, strict=True)) for p in patchset.patches}
        stored = {name: folder.read(name, values[name]) for name in values}
        missing = [patch for patch in chosen if (stored[patch.name] or {}).get("status") != "ok"]
        done = len(chosen) - len(missing)

        def store(patch: Patch, result: Point) -> None:
            nonlocal done
            status = "failed" if "error" in result else "ok"
            point = as_stored({"values": values[patch.name], "status": status, **result})
            stored[patch.name] = point
            folder.write(patch.name, point)
            done += 1
            _report(job, f"{done}/{len(chosen)} {patch.name}: {status}")

        def chosen_points() -> dict[str, Point]:
            return {patch.name: point for patch in chosen if (point := stored[patch.name])}

        try:
            if missing:
                with connected(scheduler, workers or min(len(missing), usable_cores())) as client:
                    if not client.nthreads():
                        _report(job, f"Waiting for a worker to join {scheduler}")
                    _compute(client, job, patchset.patches, missing, store)
            _summarise(folder, patchset, {name: point for name, point in stored.items() if point})
        except WriteError as error:
            raise UnsavedScanError(f"{error}. A rerun resumes the scan", chosen_points()) from None
    return chosen_points()


def _report(job: Job, text: str) -> None:
    if job.settings.progress:
        print(printable(text), file=sys.stderr, flush=True)


def _refuse_if_all_fail(job: Job, patches: Sequence[Patch], local: bool) -> None:
    """Then the fault is in the options, and should leave no folder behind that is tied to them."""
    if not patches:
        raise InputError("no patch is chosen")
    usable = next((patch for patch in patches if not isinstance(survey(job, patch), str)), None)
    if usable is None:
        raise InputError(f"no patch can be scanned; for {patches[0].name!r}: {survey(job, patches[0])}")
    if local:  # otherwise the memory that counts is the workers'
        _, model = job.models(usable, Likelihood)
        require_room(job.settings, len(model.par_names))


def _inputs(job: Job, patchset: Patchset) -> dict[str, Any]:
    """All that the results depend on."""
    return {
        "workspace": digest(job.workspace),
        "patchset": digest([patchset.labels, msgspec.to_builtins(patchset.patches)]),
        "measurement": job.measurement,
        "poi": job.poi,
        "priors": {name: "".join(str(prior).split()) for name, prior in job.priors.items()},
        "sampler": job.sampler,
        **{name: value for name, value in job.settings.keywords().items() if name != "progress"},
    }


def _compute(
    client: "Client",
    job: Job,
    patches: Sequence[Patch],
    missing: Sequence[Patch],
    store: Callable[[Patch, Point], None],
) -> None:
    # Every patch is surveyed, so that a point's padding, and so its draws, don't depend on which are chosen.
    surveys = {patch.name: partial(survey, patch=patch) for patch in patches}
    surveyed = dict(run_tasks(client, job, surveys))
    shapes = common_shapes(each for each in surveyed.values() if isinstance(each, Shape))
    by_name, tasks = {patch.name: patch for patch in missing}, {}
    for patch in missing:
        own = surveyed[patch.name]
        if isinstance(own, Shape):
            tasks[patch.name] = partial(compute, patch=patch, shape=shapes[own.sizes.bins])
        else:
            store(patch, {"error": own})
    for name, outcome in run_tasks(client, job, tasks):
        store(by_name[name], {"error": outcome} if isinstance(outcome, str) else outcome)


def _summarise(folder: Folder, patchset: Patchset, points: Mapping[str, Point]) -> None:
    from dualmode.histfactory.plots.figures import drawing, save
    from dualmode.histfactory.plots.grid import limit_map

    folder.write_table(patchset.labels, points)
    with drawing():
        save(limit_map(patchset.labels, points), folder.path / "map.png")
