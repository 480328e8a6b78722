import math

import numpy as np
import pytest

import dualmode as dm
from dualmode.histfactory.formats.expressions import listed, parse
from dualmode.histfactory.model.formulas import Formula

X, Y = 0.7, -2.0


def value_of(text):
    return parse(text, lambda name: Formula.parameter("xy".index(listed(name, ["x", "y"])))).at(
        np.array([X, Y])
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 - x - y", 1 - X - Y),
        ("@0/@1/4*2", X / Y / 4 * 2),
        ("-y^2 + 2**-x + 2^3^2", -4 + 2**-X + 512),
        ("x*1/2 + 4/2 + 1./4 + 1e-1", X / 2 + 2.35),
        ("TMath::Power(y, 3) + pow(x, x)", -8 + X**X),
        ("exp(x) * log(x) + log10(x) + std::sqrt(x)", math.exp(X) * math.log(X) + math.log10(X) + X**0.5),
        ("sin(x) + cos(y) * tan(x)", math.sin(X) + math.cos(Y) * math.tan(X)),
        ("asin(x) + 2 * acos(x) + atan(y)", math.asin(X) + 2 * math.acos(X) + math.atan(Y)),
        ("abs(y) + min(x, y) * max(x, y)", 2 + X * Y),
        ("PI * EULER + TMath::Pi()", math.pi * math.e + math.pi),
        ("(x > y) + 2*(x < y) + 4*(y <= -2) + 8*(y >= x) + 16*(y == -2) + 32*(y != -2)", 21),
        ("(x && 0) + 2*(0 || y) + 4*!x + 8*!!y", 10),
        ("y > 0 ? sqrt(y) : x > 1 ? 5 : x", X),
    ],
)
def test_values(text, expected):
    assert value_of(text) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(x + 1", "its end where '\\)' should be"),
        ("x y", "'y' where its end should be"),
        ("x +", "a number or name"),
        ("@2", "@2 has no argument"),
        ("1/2*x", "may mean 0 or 0.5; write 1./2"),
        ("__import__('os')", "no function is named '__import__'"),
        ("(" * 99 + "x" + ")" * 99, "levels in it"),
        ("+".join(["x"] * 5000), "symbols in it"),
    ],
    ids=lambda text: text[:12],
)
def test_refusals(text, message):
    with pytest.raises(dm.InputError, match=message):
        value_of(text)
