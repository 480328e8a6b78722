"""Hands a scan's points to the workers, and stores each as it comes back."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import msgspec

from dualmode.errors import InputError, WriteError, errors_in, printable
from dualmode.histfactory.analysis.cluster import connected, require_dask
from dualmode.histfactory.analysis.padding import ModelShape, common_shapes
from dualmode.histfactory.analysis.tasks import run_tasks
from dualmode.histfactory.formats.files import Json, is_path, name_of, parse_json, read_bytes, read_document
from dualmode.histfactory.formats.loading import format_of
from dualmode.histfactory.formats.pyhf_json.patches import Patch, PatchKey, Patchset, digest, read_patchset
from dualmode.histfactory.formats.pyhf_json.schema import parse
from dualmode.histfactory.likelihood import Likelihood
from dualmode.histfactory.scan.folder import Folder, Inputs, as_stored, opened
from dualmode.histfactory.scan.point import Job, compute, survey
from dualmode.histfactory.scan.records import Limits, Point, Results, Values
from dualmode.sampling.attributes import recorded_settings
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
    workspace: object,
    patchset: object,
    out: str | os.PathLike[str],
    *,
    patches: Sequence[PatchKey] | None = None,
    measurement: str | None = None,
    poi: str | None = None,
    priors: Mapping[str, str | float] | None = None,
    sampler: str = "native",
    scheduler: str | None = None,
    workers: int | None = None,
    limits: Limits = "both",
    **settings: Any,
) -> dict[str, Point]:
    """Fits every patch of a patchset and finds its limits, on a Dask cluster, into the folder `out`.

    It computes only the points that `out` lacks, so a second call resumes a scan. It returns the points of
    `patches`, by default all, as a dict for each patch's name.

    `priors` is as for `Model.with_priors`, and `settings` are the options of `sample`. `limits` is "cls",
    which samples nothing, "credible" or "both". Without a `scheduler` it starts processes, so a script must
    call it under `if __name__ == "__main__":`. If a file can't be written, the `OSError` has the results so
    far as its `points`.
    """
    require_dask()
    find_sampler(sampler)
    if limits not in get_args(Limits):
        raise InputError(f"limits must be 'cls', 'credible' or 'both', not {limits!r}")
    if limits == "cls" and any(isinstance(prior, str) for prior in (priors or {}).values()):
        raise InputError("a prior has no effect on a CLs limit; drop it, or ask for both limits")
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")
    with errors_in(name_of(workspace)):
        document = _read_workspace(workspace)
        parse(document)  # a broken workspace is reported once, and not by every patch
    grid = read_patchset(patchset)
    grid.verify(document)
    chosen = _choose(grid, patches)
    job = Job(document, measurement, poi, dict(priors or {}), sampler, Settings(**settings), limits)
    _refuse_if_all_fail(job, chosen, local=scheduler is None)

    with opened(out, _inputs(job, grid)) as folder:
        stored = {patch.name: folder.read(patch.name, _values(grid, patch)) for patch in grid.patches}
        missing = [patch for patch in chosen if not _is_computed(stored[patch.name])]
        done = len(chosen) - len(missing)
        try:
            if missing:
                with connected(scheduler, workers or min(len(missing), usable_cores())) as client:
                    if not client.nthreads():
                        _report(job, f"Waiting for a worker to join {scheduler}")
                    for patch, outcome in _compute_missing(client, job, grid, missing):
                        point = _as_point(_values(grid, patch), outcome)
                        stored[patch.name] = point
                        folder.write(patch.name, point)
                        done += 1
                        _report(job, f"{done}/{len(chosen)} {patch.name}: {point['status']}")
            _write_table_and_map(folder, grid.labels, _points_of(grid.patches, stored))
        except WriteError as error:
            raise UnsavedScanError(f"{error}. A rerun resumes the scan", _points_of(chosen, stored)) from None
    return _points_of(chosen, stored)


def _choose(patchset: Patchset, keys: Sequence[PatchKey] | None) -> list[Patch]:
    """The patches that the keys stand for, each once. None stands for all."""
    if keys is None:
        return patchset.patches
    by_name = {patch.name: patch for patch in map(patchset.find, keys)}
    return list(by_name.values())


def _values(patchset: Patchset, patch: Patch) -> Values:
    return dict(zip(patchset.labels, patch.values, strict=True))


def _is_computed(point: Point | None) -> bool:
    return point is not None and point["status"] == "ok"


def _as_point(values: Values, outcome: Results | str) -> Point:
    """The point for a patch's results, or for the reason that it has none, just as a rerun would read it."""
    if isinstance(outcome, str):
        return as_stored({"values": values, "status": "failed", "error": outcome})
    return as_stored({"values": values, "status": "ok", **outcome})


def _points_of(patches: Sequence[Patch], stored: Mapping[str, Point | None]) -> dict[str, Point]:
    """By name, the point of each of these patches that has one."""
    return {patch.name: point for patch in patches if (point := stored[patch.name])}


def _report(job: Job, text: str) -> None:
    if job.settings.progress:
        print(printable(text), file=sys.stderr, flush=True)


def _refuse_if_all_fail(job: Job, patches: Sequence[Patch], local: bool) -> None:
    """Raises an error if no patch can be scanned, or if the draws wouldn't fit in memory.

    Then the fault is in the options, and should leave no folder behind that is tied to them.
    """
    if not patches:
        raise InputError("no patch is chosen")
    usable = next((patch for patch in patches if isinstance(survey(job, patch), ModelShape)), None)
    if usable is None:
        raise InputError(f"no patch can be scanned; for {patches[0].name!r}: {survey(job, patches[0])}")
    if local and job.limits != "cls":  # otherwise the memory that counts is the workers'
        _, model = job.models(usable, Likelihood)
        require_room(job.settings, len(model.par_names))


def _inputs(job: Job, patchset: Patchset) -> Inputs:
    """All that the results depend on."""
    inputs: dict[str, object] = {
        "workspace": digest(job.workspace),
        "patchset": digest([patchset.labels, msgspec.to_builtins(patchset.patches)]),
        "measurement": job.measurement,
        "poi": job.poi,
        "priors": {name: "".join(str(prior).split()) for name, prior in job.priors.items()},
    }
    if job.limits != "cls":
        inputs["sampler"] = job.sampler
        inputs |= recorded_settings(job.settings)
    if job.limits != "both":  # a folder that doesn't say has both
        inputs["limits"] = job.limits
    return inputs


def _compute_missing(
    client: "Client", job: Job, patchset: Patchset, missing: Sequence[Patch]
) -> Iterator[tuple[Patch, Results | str]]:
    """Yields each missing patch as soon as it is done, with its results or else why it failed."""
    shapes = _shapes_to_pad_to(client, job, patchset) if job.compiles else {}
    tasks = {}
    for patch in missing:
        shape_or_fault = shapes.get(patch.name)
        if isinstance(shape_or_fault, str):
            yield patch, shape_or_fault
        else:
            tasks[patch.name] = partial(compute, patch=patch, shape=shape_or_fault)
    by_name = {patch.name: patch for patch in missing}
    for name, outcome in run_tasks(client, job, tasks):
        yield by_name[name], outcome


def _shapes_to_pad_to(client: "Client", job: Job, patchset: Patchset) -> dict[str, ModelShape | str]:
    """By patch, its shape or what is wrong with it. All count, so draws don't depend on which are chosen."""
    surveys = {patch.name: partial(survey, patch=patch) for patch in patchset.patches}
    surveyed = dict(run_tasks(client, job, surveys))
    common = common_shapes(each for each in surveyed.values() if isinstance(each, ModelShape))
    return {
        name: common[each.sizes.bins] if isinstance(each, ModelShape) else each
        for name, each in surveyed.items()
    }


def _write_table_and_map(folder: Folder, labels: Sequence[str], points: Mapping[str, Point]) -> None:
    from dualmode.figures.canvas import save
    from dualmode.histfactory.plots.grid import exclusion

    folder.write_table(labels, points)
    save(exclusion(points), folder.path / "map.png")


def _read_workspace(source: object) -> Json:
    if not is_path(source):
        return read_document(source)
    content = read_bytes(Path(source))
    if format_of(content) != "json":
        raise InputError("a patchset applies to pyhf's JSON only; for a datacard or XML, fit each file")
    return parse_json(content)
