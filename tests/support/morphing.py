"""Random models with all that only datacards, XML and HS3 have, and with every interpolation at once."""

import numpy as np

from dualmode.histfactory.formats.declarations import Declarations, Declared, Description, Term
from dualmode.histfactory.formats.expressions import parse
from dualmode.histfactory.model.binned import (
    BENDS,
    NONE,
    BinErrors,
    Channel,
    Interpolation,
    Morph,
    Sample,
    Scaling,
    Shift,
)
from dualmode.histfactory.model.formulas import Formula

SCALINGS = [each for each in Interpolation if each not in BENDS]
MORPHS = [
    None,
    Morph(floor=0.0),
    Morph(floor=0.5, keeps_total=True),
    Morph(is_logarithmic=True, keeps_total=True),
]
FORMULAS = [
    "sqrt(mu) * k / (1 + k^2)",
    "exp(a / 5) + log(1 + mu) + abs(b) / 9",
    "2 + sin(a) * cos(b) + atan(c) / 3 + asin(k / 3)",
    "a > b ? max(mu, k) : k^mu",
]


def morphing_model(seed):
    """The neutral model."""
    rng, made = np.random.default_rng(seed), Declarations()
    for name in ("mu", "k"):
        made.declare(Declared(name, "free", 1.0, (0.01, 2.9)))
    alphas = [made.declare(Declared(name, "alpha", 0.0, (-5.0, 5.0), Term.normal())) for name in "abcd"]

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def some_alphas():
        for index in rng.choice(alphas, rng.integers(4)).tolist():
            yield index, pick([None, None, Formula.parameter(index) * 1.7])

    def per_bin(is_there, init, term):
        new = (Declared(f"p{len(made.parameters)}", "bin", init, (init - 4, 40.0), term) for _ in is_there)
        return np.array([made.declare(next(new)) if flag else NONE for flag in is_there])

    def sample(name, n_bins, pooled):
        nominal, morph = rng.uniform(1, 30, n_bins), pick(MORPHS)
        spread = 0.8 if morph else 0.05  # so that some floors hold
        shifts = [
            Shift(
                index,
                *(nominal * rng.uniform(1 - spread, 1 + spread, (2, n_bins))).tolist(),
                pick(list(BENDS)),
                through,
            )
            for index, through in some_alphas()
        ]
        codes = SCALINGS if seed % 2 else [Interpolation.SMOOTH_EXPONENTIAL]
        scalings = [
            Scaling(i, *rng.uniform(0.7, 1.4, 2).tolist(), pick(codes), through)
            for i, through in some_alphas()
        ]
        formula = parse(pick(FORMULAS), lambda name: Formula.parameter(made.index(name)))
        errors = None
        if pooled is not None:
            is_counted = rng.random(n_bins) < 0.5
            counted = per_bin((pooled == NONE) & is_counted, 5.0, Term.poisson(5.0, 1.0))
            added = per_bin((pooled == NONE) & ~is_counted, 0.0, Term.normal())
            errors = BinErrors(rng.uniform(0.1, 2, n_bins), added, counted, np.where(counted == NONE, 1, 5.0))
        return Sample(
            name,
            nominal.tolist(),
            shifts,
            scalings,
            pick([[], [0], [0, 1]]),
            pick([[], [formula]]),
            morph,
            errors,
        )

    for number in range(3):
        n_bins = int(rng.integers(1, 8))
        pooled = per_bin(rng.random(n_bins) < 0.6, 0.0, Term.normal()) if rng.random() < 0.6 else None
        samples = [sample(f"s{i}", n_bins, pooled) for i in range(rng.integers(1, 4))]
        channel = Channel(f"c{number}", n_bins, samples, pooled, floor=pick([0.5, 8.0]))
        made.add_channel(channel, rng.poisson(30, n_bins).astype(float))
    return made.model(Description("random", ("random",), "mu", {}), None)


def morphing_point(model, rng):
    return np.where(
        model.init == 0,
        rng.normal(0, 1.1, len(model.init)),
        model.init * rng.uniform(0.8, 1.2, len(model.init)),
    )
