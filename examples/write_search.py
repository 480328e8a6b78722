"""Writes the example workspace as a published search: a background-only file, and a patchset of signals."""

import copy
import json
import sys
from pathlib import Path

from dualmode import histfactory
from dualmode.histfactory.patches import digest

MASSES = [(heavy, light) for heavy in range(200, 601, 100) for light in range(0, heavy, 100)]


def scaled(sample: dict, factor: float) -> dict:
    sample = copy.deepcopy(sample)
    rows = [sample["data"]]
    for modifier in sample["modifiers"]:
        if modifier["type"] == "histosys":
            rows += modifier["data"].values()
        elif modifier["type"] in ("staterror", "shapesys"):
            rows.append(modifier["data"])
    for row in rows:
        row[:] = [factor * value for value in row]
    return sample


def main(folder: Path) -> None:
    background, signals = histfactory.example(), {}
    for i, channel in enumerate(background["channels"]):
        names = [sample["name"] for sample in channel["samples"]]
        if "signal" in names:
            signals[i] = channel["samples"].pop(names.index("signal"))
    patches = []
    for heavy, light in MASSES:
        strength = 2.5 * (300 / heavy) ** 4 * (1 - (light / heavy) ** 2)
        operations = [
            {"op": "add", "path": f"/channels/{i}/samples/-", "value": scaled(signal, strength)}
            for i, signal in signals.items()
        ]
        patches.append(
            {"metadata": {"name": f"X{heavy}_Y{light}", "values": [heavy, light]}, "patch": operations}
        )
    metadata = {
        "description": "Invented signals",
        "digests": {"sha256": digest(background)},
        "labels": ["m_X", "m_Y"],
        "references": {"hepdata": "ins0000000"},
    }
    folder.mkdir(exist_ok=True)
    (folder / "background.json").write_text(json.dumps(background))
    (folder / "patchset.json").write_text(
        json.dumps({"metadata": metadata, "patches": patches, "version": "1.0.0"})
    )


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "search"))
