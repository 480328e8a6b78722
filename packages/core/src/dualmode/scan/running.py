"""Hands a scan's points to the workers, and stores each as it comes back."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec

from dualmode.errors import InputError
from dualmode.histfactory.files import naming, read_document
from dualmode.histfactory.padding import common_shapes
from dualmode.histfactory.patches import Patch, Patchset, digest, read_patchset
from dualmode.histfactory.schema import parse
from dualmode.inference.samplers import find_sampler
from dualmode.inference.settings import Settings
from dualmode.inference.threads import usable_cores
from dualmode.scan.cluster import connected, require_dask
from dualmode.scan.folder import Folder, Point, opened
from dualmode.scan.point import Job, compute, survey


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
    """
    require_dask()
    find_sampler(sampler)
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")
    with naming(workspace):
        parse(document := read_document(workspace))
    patchset = read_patchset(patchset)
    patchset.verify(document)
    chosen = (
        patchset.patches
        if patches is None
        else list({p.name: p for p in map(patchset.find, patches)}.values())
    )
    job = Job(document, measurement, poi, dict(priors or {}), sampler, Settings(**settings))
    _refuse_if_all_fail(job, chosen)

    with opened(out, _inputs(job, patchset)) as folder:
        stored = {patch.name: folder.read(patch.name) for patch in patchset.patches}
        missing = [patch for patch in chosen if (stored[patch.name] or {}).get("status") != "ok"]
        done = len(chosen) - len(missing)

        def store(patch: Patch, result: Point) -> None:
            nonlocal done
            values, status = (
                dict(zip(patchset.labels, patch.values, strict=True)),
                "failed" if "error" in result else "ok",
            )
            folder.write(patch.name, {"values": values, "status": status, **result})
            stored[patch.name], done = folder.read(patch.name), done + 1
            if job.settings.progress:
                print(f"{done}/{len(chosen)} {patch.name}: {status}", file=sys.stderr, flush=True)

        if missing:
            with connected(scheduler, workers or min(len(missing), usable_cores())) as client:
                if job.settings.progress and not client.nthreads():
                    print(f"Waiting for a worker to join {scheduler}", file=sys.stderr, flush=True)
                _compute(client, job, patchset.patches, missing, store)
        points = {name: point for name, point in stored.items() if point}
        _summarise(folder, patchset, points)
    return {patch.name: points[patch.name] for patch in chosen}


def _refuse_if_all_fail(job: Job, patches: Sequence[Patch]) -> None:
    """Then the fault is in the options, and should leave no folder behind that is tied to them."""
    if not patches:
        raise InputError("no patch is chosen")
    if all(isinstance(survey(job, patch), str) for patch in patches):
        raise InputError(f"no patch can be scanned; for {patches[0].name!r}: {survey(job, patches[0])}")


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
    client: Any,
    job: Job,
    patches: Sequence[Patch],
    missing: Sequence[Patch],
    store: Callable[[Patch, Point], None],
) -> None:
    # A task rather than scattered data, so that the scheduler can make it again if its worker dies.
    shared = client.submit(_itself, job, pure=False)
    # Every patch is surveyed, so that a point's padding, and so its draws, don't depend on which are chosen.
    try:
        found = client.gather([client.submit(survey, shared, patch, pure=False) for patch in patches])
    except Exception as failure:
        raise InputError(
            f"the workers can't load the patches ({failure!r}); install this dualmode on each"
        ) from None
    surveyed = {patch.name: each for patch, each in zip(patches, found, strict=True)}
    shapes = common_shapes(each for each in found if not isinstance(each, str))
    running = {}
    for patch in missing:
        if isinstance(own := surveyed[patch.name], str):
            store(patch, {"error": own})
        else:
            running[client.submit(compute, shared, patch, shapes[own.sizes.bins], pure=False)] = patch
    for future in require_dask().as_completed(running, loop=client.loop):
        if future.cancelled():
            raise InputError("the scheduler is gone; run the scan again to resume it")
        error = future.exception()
        reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        store(running[future], future.result() if error is None else {"error": reason})
        future.release()


def _itself(job: Job) -> Job:
    return job


def _summarise(folder: Folder, patchset: Patchset, points: Mapping[str, Point]) -> None:
    from dualmode.plots.figures import drawing, save
    from dualmode.plots.grid import limit_map

    folder.write_table(patchset.labels, points)
    with drawing():
        save(limit_map(patchset.labels, points), folder.path / "map.png")
