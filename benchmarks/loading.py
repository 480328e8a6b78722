"""Times loading beside NextStat and pyhf, and how the gradient and the table grow with the workspace."""

import functools
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

import floor
import harness
import nextstat_peer
from dualmode import histfactory
from dualmode.histfactory.formats.pyhf_json.schema import PER_BIN


def loads(paths: Sequence[Path]) -> harness.Table:
    """pyhf takes seconds, so it is timed once."""
    harness.load_pyhf(paths[0])  # imports and first-call costs aren't loading
    columns = ["workspace", "dualmode", "NextStat", "pyhf", "× NextStat", "× pyhf"]
    table = harness.Table("Loading, ms", columns)
    for path in paths:
        readers = {"ours": histfactory.load, "NextStat": nextstat_peer.load}
        loops = {name: harness.repeated(functools.partial(read, path)) for name, read in readers.items()}
        ours, rust = harness.time_per_call(loops).values()
        pyhf = harness.seconds(functools.partial(harness.load_pyhf, path, validate=True))
        table.add(path.stem, [1e3 * ours, 1e3 * rust, 1e3 * pyhf, rust / ours, pyhf / ours])
    table.add_geometric_mean()
    return table


def multiplied(document: dict[str, Any], times: int) -> dict[str, Any]:
    """With copies of every channel, which have their own per-bin parameters and share the others."""

    def renamed(modifier: dict[str, Any], copy: int) -> dict[str, Any]:
        if modifier["type"] == "normsys":  # equal ones would be computed once for all copies
            return {
                **modifier,
                "data": {side: x ** (1 + copy / 1000) for side, x in modifier["data"].items()},
            }
        return {**modifier, "name": f"{copy}_{modifier['name']}"} if modifier["type"] in PER_BIN else modifier

    channels, observations = [], []
    for copy in range(times):
        for channel in document["channels"]:
            samples = [
                {**s, "modifiers": [renamed(m, copy) for m in s["modifiers"]]} for s in channel["samples"]
            ]
            channels.append({"name": f"{copy}_{channel['name']}", "samples": samples})
        observations += [{**each, "name": f"{copy}_{each['name']}"} for each in document["observations"]]
    return {**document, "channels": channels, "observations": observations}


def growth(paths: Sequence[Path]) -> harness.Table:
    """Of the workspace with the most bins, and the one with the most modifiers."""
    models = {path: histfactory.load(path) for path in paths}
    largest = (
        max(paths, key=lambda path: models[path].n_bins),
        max(
            paths,
            key=lambda path: sum(models[path].binned.source.modifiers.values()),
        ),
    )
    columns = [
        "workspace",
        "bins",
        "entries",
        "loading, s",
        "gradient, µs",
        "ns an entry",
        "table, MB",
        "B an entry",
    ]
    table = harness.Table("Growth", columns)
    for path in dict.fromkeys(largest):
        for times in (1, 10, 100):
            document, began = multiplied(json.loads(path.read_text()), times), time.perf_counter()
            model = histfactory.load(document)
            loading, entries, size = time.perf_counter() - began, sum(floor.entries(model)), model.table.size
            loop = harness.compiled_loop(jax.value_and_grad(model.logpdf), harness.typical_points(model, 8))
            [taken] = harness.time_per_call({"ours": loop}).values()
            figures = [loading, 1e6 * taken, 1e9 * taken / entries, size / 1e6, size / entries]
            table.add(f"{path.stem} × {times}", [model.n_bins, entries, *figures])
    return table


if __name__ == "__main__":
    harness.main(__doc__, growth, loads)
