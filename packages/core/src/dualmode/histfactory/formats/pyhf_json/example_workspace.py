"""The workspace behind `--example`: an invented search for a resonance on a falling spectrum."""

import numpy as np

from dualmode.arrays import Floats
from dualmode.histfactory.formats.files import Json

# Per channel: the yield of each sample, and the observed counts, which are one toy drawn at mu = 1.
_CHANNELS: dict[str, tuple[dict[str, float], list[int]]] = {
    "CR_top": ({"top": 5200, "w_jets": 420, "diboson": 60}, [1534, 1133, 850, 695, 528, 409, 310, 247]),
    "CR_w": ({"top": 640, "w_jets": 7400, "diboson": 210}, [2637, 1775, 1285, 916, 671, 448, 330, 264]),
    "CR_fakes": ({"top": 90, "w_jets": 140, "fakes": 1500}, [1042, 456, 221, 109]),
    "SR_loose": (
        {"signal": 85, "top": 900, "w_jets": 700, "diboson": 120, "fakes": 160},
        [385, 333, 265, 199, 170, 166, 126, 101, 87, 81, 50, 32],
    ),
    "SR_tight": ({"signal": 40, "top": 110, "w_jets": 60, "diboson": 25, "fakes": 30}, [110, 52, 64, 21]),
}

# Each detector effect tilts and scales every simulated sample: (tilt, scale) at +1σ.
_DETECTOR = {
    "jet_scale_1": (0.06, 0.030),
    "jet_scale_2": (-0.03, 0.015),
    "jet_scale_3": (0.02, -0.010),
    "jet_resolution": (0.04, 0.008),
    "b_tagging": (0.01, 0.040),
    "light_tagging": (-0.02, 0.020),
    "missing_energy": (0.03, 0.005),
    "pileup": (-0.01, 0.012),
}
_RESPONSE = {"signal": 0.6, "top": 1.0, "w_jets": 1.3, "diboson": 0.8}  # to the detector effects
_EFFICIENCIES = {"electron_id": 0.015, "muon_id": 0.010, "trigger": 0.020}
_THEORY = {"signal": 0.08, "top": 0.05, "w_jets": 0.07, "diboson": 0.15}
_SLOPES = {"top": 2.0, "w_jets": 2.8, "diboson": 1.4, "fakes": 3.2}


def example() -> dict[str, Json]:
    """Returns an invented workspace with five channels and every type of modifier, as pyhf's dict.

    >>> [channel["name"] for channel in example()["channels"]]
    ['CR_top', 'CR_w', 'CR_fakes', 'SR_loose', 'SR_tight']
    """
    channels = [
        {
            "name": name,
            "samples": [_sample(name, sample, total, len(counts)) for sample, total in totals.items()],
        }
        for name, (totals, counts) in _CHANNELS.items()
    ]
    settings = [
        {"name": "mu", "inits": [1.0], "bounds": [[0.0, 5.0]]},
        {"name": "lumi", "inits": [1.0], "bounds": [[0.9, 1.1]], "auxdata": [1.0], "sigmas": [0.017]},
    ]
    return {
        "channels": channels,
        "observations": [{"name": name, "data": list(counts)} for name, (_, counts) in _CHANNELS.items()],
        "measurements": [{"name": "search", "config": {"poi": "mu", "parameters": settings}}],
        "version": "1.0.0",
    }


def _sample(channel: str, name: str, total: float, n_bins: int) -> dict[str, Json]:
    x = (np.arange(n_bins) + 0.5) / n_bins  # the bins' centres, on a spectrum from 0 to 1
    shape = _spectrum(name, x)
    nominal = total * shape / shape.sum()
    modifiers: list[dict[str, Json]] = []

    def add(kind: str, label: str, data: Json = None) -> None:
        modifiers.append({"name": label, "type": kind, "data": data})

    def vary(label: str, tilt: float, scale: float) -> None:
        change = tilt * (2 * x - 1)
        if tilt:
            hi, lo = nominal * (1 + change), nominal * (1 - 0.85 * change)
            add("histosys", label, {"hi_data": _rounded(hi), "lo_data": _rounded(lo)})
        add("normsys", label, {"hi": round(1 + scale, 4), "lo": round(1 - 0.9 * scale, 4)})

    if name == "fakes" and channel == "SR_loose":
        add("shapesys", "fakes_loose", _rounded(0.2 * nominal))
    elif name == "fakes":  # measured bin by bin in CR_fakes, and carried over to SR_tight
        add("shapefactor", "fakes_shape")
        if channel == "SR_tight":
            vary("fakes_transfer", tilt=0, scale=0.25)
    else:
        add("lumi", "lumi")
        add("staterror", f"stat_{channel}", _rounded(0.25 * np.sqrt(nominal)))
        if name != "diboson":
            add("normfactor", "mu" if name == "signal" else f"norm_{name}")
        response = _RESPONSE[name]
        for label, (tilt, scale) in _DETECTOR.items():
            vary(label, response * tilt, response * scale)
        for label, scale in _EFFICIENCIES.items():
            vary(label, tilt=0, scale=scale)
        vary(f"theory_{name}", tilt=_THEORY[name], scale=_THEORY[name] if channel.startswith("SR") else 0.01)
    return {"name": name, "data": _rounded(nominal), "modifiers": modifiers}


def _spectrum(sample: str, x: Floats) -> Floats:
    """A Gaussian peak for the signal, and a falling exponential for each background."""
    if sample == "signal":
        mass, width = 0.62, 0.12
        return np.exp(-(((x - mass) / width) ** 2) / 2)
    return np.exp(-_SLOPES[sample] * x)


def _rounded(values: Floats) -> list[float]:
    return [float(f"{value:.5g}") for value in values]
