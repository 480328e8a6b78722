"""Small workspaces, written out or drawn at random."""

import hashlib
import json

import numpy as np


def modifier(kind, name, data=None):
    return {"type": kind, "name": name, "data": data}


def sample(name, data, *modifiers):
    return {"name": name, "data": list(data), "modifiers": list(modifiers)}


def workspace(channels, poi="mu", settings=()):
    """`channels` maps a name to its counts and its samples."""
    return {
        "channels": [{"name": name, "samples": list(samples)} for name, (_, *samples) in channels.items()],
        "observations": [{"name": name, "data": list(counts)} for name, (counts, *_) in channels.items()],
        "measurements": [{"name": "first", "config": {"poi": poi, "parameters": list(settings)}}],
        "version": "1.0.0",
    }


MU = modifier("normfactor", "mu")
LUMI = {"name": "lumi", "inits": [1.0], "bounds": [[0.5, 1.5]], "auxdata": [1.02], "sigmas": [0.03]}


def counting(count, signal, background, **options):
    """One bin, whose rate is mu × signal + background."""
    return workspace(
        {"SR": ([count], sample("signal", [signal], MU), sample("bkg", [background]))}, **options
    )


def small():
    """Two channels and a constraint of each kind."""
    jes = modifier("histosys", "jes", {"hi_data": [55.0, 33.0], "lo_data": [46.0, 28.5]})
    rate = modifier("normsys", "rate", {"hi": 1.1, "lo": 0.85})
    signal = sample("signal", [6.0, 11.0], MU, modifier("lumi", "lumi"))
    background = sample("bkg", [50.0, 30.0], jes, rate, modifier("staterror", "stat", [3.0, 2.5]))
    control = sample("bkg", [200.0], rate, modifier("shapesys", "shape", [25.0]))
    return workspace({"SR": ([58, 44.5], signal, background), "CR": ([190], control)}, settings=[LUMI])


def random_workspace(seed):
    """Every modifier type, with shared names, in no sorted order."""
    rng = np.random.default_rng(seed)
    channels = {}
    for c in rng.permutation(rng.integers(1, 5)):
        n, samples, total = int(rng.choice([1, 1, 2, 3, 5, 9])), [], 0
        for s in rng.permutation(5)[: rng.integers(1, 6)]:
            nominal = rng.uniform(5, 80, n)
            found = [MU] if not samples else []
            for name in rng.permutation(list("abcdef")):
                if rng.random() < 0.4:
                    hi, lo = (nominal * rng.uniform(0.95, 1.05, (2, n))).tolist()
                    found.append(modifier("histosys", str(name), {"hi_data": hi, "lo_data": lo}))
                if rng.random() < 0.4:
                    hi, lo = rng.choice([1.0, *rng.uniform(0.7, 1.3, 3)], 2).tolist()
                    found.append(modifier("normsys", str(name), {"hi": hi, "lo": lo}))
            errors = (nominal * rng.uniform(0.02, 0.3, n) * (rng.random(n) > 0.15)).tolist()
            optional = [
                modifier("lumi", "lumi"),
                modifier("normfactor", f"k{rng.integers(3)}"),
                modifier("staterror", f"stat{c}", errors),
                modifier("shapesys", f"shape{c}{s}", errors),
                modifier("shapefactor", f"free{n}"),
            ]
            samples.append(
                sample(f"s{s}", nominal.tolist(), *found, *(m for m in optional if rng.random() < 0.4))
            )
            total += nominal
        channels[f"c{c}"] = (rng.poisson(total * (rng.random(n) > 0.1)).tolist(), *samples)
    return workspace(channels, settings=[LUMI, {"name": "a", "inits": [0.3], "auxdata": [0.2]}])


def random_point(model, rng):
    """With alphas on both sides of ±1."""
    alpha = model.bounds[:, 0] < 0
    return np.where(alpha, rng.normal(0, 1.1, alpha.shape), rng.uniform(0.8, 1.2, alpha.shape))


def signal_grid(names=("light", "middle", "heavy")):
    """A background-only workspace and its patchset. The signals differ in how many parameters they bring."""
    background = small()
    del background["channels"][0]["samples"][0]
    extras = [
        modifier("normsys", "acceptance", {"hi": 1.1, "lo": 0.9}),
        modifier("shapesys", "signal_stat", [1.0, 0.0]),
        modifier("histosys", "isr", {"hi_data": [7.0, 12.0], "lo_data": [5.5, 10.0]}),
    ]
    patches = [
        {
            "metadata": {"name": name, "values": [100 * (i + 1), 50 * (i % 2)]},
            "patch": [
                {
                    "op": "add",
                    "path": "/channels/0/samples/0",
                    "value": sample("signal", [6.0, 11.0 + i], MU, *extras[: i % 4]),
                }
            ],
        }
        for i, name in enumerate(names)
    ]
    digest = hashlib.sha256(json.dumps(background, sort_keys=True).encode()).hexdigest()
    metadata = {
        "digests": {"sha256": digest},
        "labels": ["m1", "m2"],
        "description": "",
        "references": {"hepdata": "ins0000000"},
    }
    return background, {"metadata": metadata, "patches": patches, "version": "1.0.0"}


def saved(folder, **documents):
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    return [folder / f"{name}.json" for name in documents]
