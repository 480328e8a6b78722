"""Damages datacards, XML, HS3 and their ROOT files. Each must be refused, or give a model that works.

From `tests/`: python -m fuzz.readers
"""

import copy
import functools
import json
import random
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np

from dualmode import InputError
from dualmode.histfactory.formats.loading import read_model
from dualmode.histfactory.likelihood import Likelihood
from fuzz import driver, loader
from support import formats

NUISANCES = """a lnN 1.1 0.8/1.3 -
u unif -1 2 - 0.1 -
t trG 0.2 - -
m gmM - 0.3 -
p param 1 -0.1/+0.2 [0,2]
e extArg 2 [0,4]
k rateParam * bkg (@0>1?sqrt(@0):1)*@1^2 e,p
j rateParam SR s* 1 [0,5]
g group = a t
nuisance edit add bkg * a lnN 1.2 addq
nuisance edit rename sig SR a b
nuisance edit split sig * b c d 1.1 1.2
nuisance edit merge * * c d
nuisance edit flip * * c p2n
nuisance edit changepdf c trG
nuisance edit freeze t
"""
CARDS = [
    formats.COUNTING_CARD + "n gmN 20 - 0.5 -\n" + NUISANCES,
    formats.SHAPES_CARD + "jes shape - 1 -\nres shape? 1.1 0.5 -\nSR autoMCStats 10 0 1\n" + NUISANCES,
    formats.SHAPES_CARD + "jes shapeN - 1 -\nres shapeN - 0.5 -\n",
]
TOP_XML = formats.TOP_XML.replace(
    "</POI>",
    '</POI><ParamSetting Val="1" Const="True">Lumi</ParamSetting>'
    '<ConstraintTerm Type="Gamma" RelativeUncertainty="0.3">xs</ConstraintTerm>',
).replace("<Input>", '<Function Name="mu" Expression="pow(g,2)/c" Dependents="g[1,0,3],c[2]"/><Input>')
HS3 = formats.hs3(
    {
        "type": "normsys",
        "name": "a",
        "data": {"hi": 1.1, "lo": 0.9},
        "constraint_name": "on_a",
        "interpolation": 2,
    },
    {"type": "histosys", "name": "b", "data": {"hi": {"contents": [22, 9]}, "lo": {"contents": [19, 11]}}},
    {"type": "staterror", "name": "stat", "constraint": "Poisson"},
    {"type": "shapesys", "name": "g", "parameters": ["g0", "g1"], "data": {"vals": [0.1, 0.2]}},
    {"type": "custom", "name": "f"},
    distributions=[{"name": "on_a", "type": "gaussian_dist", "x": "alpha_a", "mean": "nom_a", "sigma": 1}],
    functions=[{"name": "f", "type": "generic_function", "expression": "1 + mu^2"}],
    domains=[{"name": "default_domain", "axes": [{"name": "mu", "min": 0, "max": 5}]}],
    parameter_points=[
        {"name": "default_values", "parameters": [{"name": "nom_a", "value": 0, "const": True}]}
    ],
)
WORDS = [
    *map(str, loader.NUMBERS),
    *(
        "",
        " ",
        "\n",
        "-",
        "*",
        "/",
        "(",
        "[",
        "]",
        ",",
        "#",
        "\\1",
        "@9",
        "$MASS",
        "²",
        "\0",
        "r",
        "FAKE",
        "2",
    ),
    *("lnU", "shapeU", "gmN", "LogNormal", "Uniform", "ShapeFactor", "NormFactor", "log(0)", "[const]"),
]


@functools.cache
def root_file():
    with tempfile.TemporaryDirectory() as folder:
        formats.write_root(file := Path(folder, "shapes.root"), formats.HISTOGRAMS)
        return file.read_bytes()


def damaged(text, rng):
    pieces = re.findall(r"[\w.]+|\s+|.", text)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        numbers = [i for i, piece in enumerate(pieces) if piece[:1].isdigit()]
        place = rng.choice(numbers if numbers and rng.random() < 0.4 else range(len(pieces)))
        pieces[place] = rng.choice([rng.choice(WORDS), rng.choice(WORDS), rng.choice(pieces)])
    return "".join(pieces)


def case(seed):
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", UserWarning)
        folder, histograms = Path(name), bytearray(root_file())
        for _ in range(rng.choice([0] * 9 + [20])):
            histograms[rng.randrange(len(histograms))] = rng.randrange(256)
        (folder / "shapes.root").write_bytes(histograms)
        (folder / "channel.xml").write_text(
            damaged(formats.CHANNEL_XML, rng) if seed % 2 else formats.CHANNEL_XML
        )
        texts = [damaged(text, rng) for text in (*CARDS, TOP_XML)]
        (folder / "model").write_text(
            rng.choice([*texts, json.dumps(loader.damage(copy.deepcopy(HS3), rng))])
        )
        try:
            model = Likelihood.of(read_model(folder / "model"))
            model.as_problem().check_bounds(model.init, model.bounds, model.fixed)
            model.check_rates()
        except InputError:
            return "refused"
        value, _ = model.as_problem().density().value_and_grad(model.init)
        assert not np.isnan(value), "NaN at a start that was accepted"
        return "loaded"


if __name__ == "__main__":
    driver.run(case, driver.parser(__doc__).parse_args())
