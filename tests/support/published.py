"""Real workspaces and pyhf's answers for them, from `../shared/workspaces`."""

import functools
import json
from pathlib import Path

import jax
import numpy as np
import pytest

from dualmode import histfactory
from support.agreement import assert_agree, assert_each_agrees, hvp

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "workspaces"

NAMES = [
    "ttbar_ljets_pruned",
    "1Lbb_700_250",
    "sbottom_C_signal",
    "agc_ttbar_ml",
    "cms_ttgamma_2L",
    "3L_offshell_bkg",
    "agc_ttbar",
    "1Lbb_CRs_tutorial",
    "sbottom_A_bkg",
    "staus_bkg",
    "compressed_ewkinos_bkg",
    "displaced_leptons_bkg",
    "belle2_tutorial_b2kpi",
    "3L_RJR_bkg",
]


def path(name):
    file = FOLDER / f"{name}.json"
    if not file.exists():
        pytest.skip("the published workspaces are not in ../shared/workspaces")
    return file


@functools.cache
def model(name):
    return histfactory.load(path(name))


def answers(name):
    return json.loads(path(f"reference/{name}").read_text())


def check_points(logpdf, yields, name, gradient_tolerance=None):
    everything = jax.jit(lambda x, t: (logpdf(x), yields(x), jax.grad(logpdf)(x), hvp(logpdf, x, t)))
    for point in answers(name)["points"]:
        value, rates, gradient, product = everything(np.array(point["pars"]), np.array(point["direction"]))
        assert_agree(value, point["logpdf"])
        assert_each_agrees(rates, point["yields"])
        assert_agree(gradient, point["grad"], gradient_tolerance)
        assert_agree(product, point["hvp"])
