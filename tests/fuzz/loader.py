"""Damages workspaces and patchsets. Each must be refused with an InputError, or give a model that works.

From `tests/`: python -m fuzz.loader
"""

import copy
import gzip
import json
import random
import tempfile
import warnings
from pathlib import Path

import numpy as np

from dualmode import InputError
from dualmode.histfactory.formats.loading import read_model
from dualmode.histfactory.formats.pyhf_json.patches import digest
from dualmode.histfactory.likelihood import Likelihood
from fuzz import driver
from support.workspaces import random_workspace, signal_grid, small

NUMBERS = [
    0,
    -0.0,
    1,
    -1,
    0.5,
    1e-320,
    1e-200,
    1e-90,
    1e-9,
    1e12,
    1e99,
    -1e99,
    1e308,
    10**400,
    np.nan,
    np.inf,
    -np.inf,
]
OTHERS = [
    None,
    True,
    "",
    "mu",
    "1.5",
    "\ud800",
    "a\0b",
    "stat[0]",
    "/",
    "/channels/-",
    [],
    {},
    [[]],
    [0],
    [1.0, 2.0],
]
WORDS = [
    "normsys",
    "histosys",
    "shapesys",
    "staterror",
    "lumi",
    "shapefactor",
    "move",
    "copy",
    "remove",
    "test",
]
KEYS = ["inits", "bounds", "auxdata", "sigmas", "factors", "fixed", "from", "value", "data", "name"]


def places(node):
    for key in list(node.keys() if isinstance(node, dict) else range(len(node))):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def damage(document, rng):
    for _ in range(rng.choice([0, 1, 1, 1, 2, 3, 8])):
        if not (found := list(places(document))):
            break
        (parent, key), (donor, own) = rng.choice(found), rng.choice(found)
        if isinstance(parent[key], float | int) and rng.random() < 0.8:
            parent[key] = rng.choice(NUMBERS)
        elif (choice := rng.random()) < 0.25:
            del parent[key]
        elif choice < 0.45 and isinstance(parent, list):
            parent.append(copy.deepcopy(parent[key]))
        else:
            key = rng.choice(KEYS) if isinstance(parent, dict) and choice < 0.55 else key
            parent[key] = copy.deepcopy(rng.choice([donor[own], rng.choice(OTHERS + WORDS + NUMBERS)]))
    return document


def write(path, document, rng):
    raw = json.dumps(document).encode(rng.choice(["utf-8"] * 8 + ["utf-16", "utf-8-sig"]))
    raw = bytearray(gzip.compress(raw, mtime=0) if rng.random() < 0.1 else raw)
    for _ in range(rng.choice([0] * 12 + [1, 4])):
        start = rng.randrange(len(raw) + 1)
        raw[start : start + rng.choice([0, 1, 1, 9999])] = rng.choice(
            [b'"', b"[", b"\\", b"e9", rng.randbytes(1)]
        )
    path.write_bytes(raw)
    return path


def case(seed):
    rng, options = random.Random(seed), {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".* count as two")
        if rng.random() < 0.3:
            document, patchset = copy.deepcopy(signal_grid())
            patchset["metadata"]["digests"]["sha256"] = digest(document)
            options["patchset"] = write(Path(folder, "patchset.json"), damage(patchset, rng), rng)
            options["patch"] = rng.choice(["heavy", "200,50", "other"])
        else:
            document = copy.deepcopy(small() if rng.random() < 0.5 else random_workspace(rng.randrange(50)))
            damage(document, rng)
        options |= {
            "normsys": rng.choice(["code1", "code4"]),
            "histosys": rng.choice(["code0", "code2", "code4p"]),
        }
        try:
            model = Likelihood.of(read_model(write(Path(folder, "workspace.json"), document, rng), **options))
            assert model.binned.digest
            model.as_problem().check_bounds(model.init, model.bounds, model.fixed)
            model.check_rates()
        except InputError:
            return "refused"
        value, gradient = model.as_problem().density().value_and_grad(model.init)
        assert not np.isnan([value, *gradient]).any(), "NaN at a start that was accepted"
        return "loaded"


if __name__ == "__main__":
    driver.run(case, driver.parser(__doc__).parse_args())
