"""The parts of an HS3 file that a binned model uses, in every writer's spelling.

An unknown field is an error wherever it could be a part of the likelihood.
"""

import math
from collections.abc import Mapping
from typing import TypeAlias, TypeVar

import msgspec
import numpy as np
from msgspec import UNSET, Struct, UnsetType

from dualmode.arrays import Floats
from dualmode.errors import InputError, unknown_name
from dualmode.histfactory.formats import ceilings
from dualmode.histfactory.formats.declarations import as_numbers
from dualmode.histfactory.formats.files import Json

Node = TypeVar("Node")
Interpolation: TypeAlias = int | str | dict[str, str | None] | None


def as_node(node: Json, kind: type[Node]) -> Node:
    try:
        return msgspec.convert(node, kind)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InputError(f"{error}; correct it there") from None


class Axis(Struct):
    name: str
    min: float = -math.inf
    max: float = math.inf
    nbins: int | None = None
    edges: list[float] | None = None

    def bin_edges(self) -> Floats | None:
        """None if it doesn't say."""
        if self.edges is None and (self.nbins is None or not math.isfinite(self.max - self.min)):
            return None
        if self.edges is None:
            ceilings.require_at_most(self.nbins or 0, ceilings.BINS, "bins")
        edges = as_numbers(self.edges or np.linspace(self.min, self.max, max(self.nbins or 0, 0) + 1))
        if len(edges) < 2 or not (np.diff(edges) > 0).all():
            raise InputError(f"the edges of axis {self.name!r} must rise")
        return edges


class Contents(Struct):
    contents: list[float]
    errors: list[float] | None = None


class Variations(Struct, forbid_unknown_fields=True):
    hi: float | Contents | None = None
    lo: float | Contents | None = None
    vals: list[float] | None = None


class Modifier(Struct, forbid_unknown_fields=True):
    type: str
    name: str = ""
    parameter: str | None = None
    parameters: list[str] | None = None
    data: Variations = msgspec.field(default_factory=Variations)
    constraint: str | UnsetType | None = UNSET
    constraint_name: str | None = None
    constraint_type: str | None = None
    constraints: list[str | None] | None = None
    interpolation: Interpolation = None


class Sample(Struct, forbid_unknown_fields=True):
    name: str
    data: Contents
    modifiers: list[Modifier] = []


class HistFactory(Struct, forbid_unknown_fields=True):
    type: str
    name: str
    samples: list[Sample]
    axes: list[Axis] = []
    default_interpolation: Interpolation = None


class Data(Struct):
    type: str
    axes: list[Axis] = []
    contents: list[float] = []
    entries: list[list[float]] = []
    weights: list[float] | None = None


class Gaussian(Struct):
    x: str | float
    mean: str | float
    sigma: str | float


class Poisson(Struct):
    x: str | float
    mean: str | float


class Function(Struct):
    type: str
    expression: str = ""
    factors: list[str | float] = []
    summands: list[str | float] = []


class Likelihood(Struct, forbid_unknown_fields=True):
    name: str
    distributions: list[str]
    data: list[str]
    aux_distributions: list[str] = []


class Analysis(Struct):
    name: str
    likelihood: str
    parameters_of_interest: list[str] = []
    domains: list[str] = []
    domain: str | None = None
    parameter_domain: str | None = None
    init: str | None = None
    parameter_init: str | None = None
    prior: str | None = None


class Domain(Struct):
    name: str
    axes: list[Axis] = []


class Value(Struct):
    name: str
    value: float
    const: bool | int = False
    constant: bool | int = False


class Point(Struct):
    name: str
    parameters: list[Value] = []


class Metadata(Struct):
    hs3_version: str | float = "0.1"


class Attributes(Struct):
    tags: list[str] = []


class RootInternal(Struct):
    attributes: dict[str, Attributes] = {}


class Misc(Struct):
    root: RootInternal = msgspec.field(default_factory=RootInternal, name="ROOT_internal")


class Document(Struct):
    """Distributions, functions and data are checked only if they are used."""

    distributions: list[dict[str, Json]]
    functions: list[dict[str, Json]] = []
    data: list[dict[str, Json]] = []
    likelihoods: list[Likelihood] = []
    analyses: list[Analysis] = []
    domains: list[Domain] = []
    parameter_points: list[Point] = []
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    misc: Misc = msgspec.field(default_factory=Misc)


def by_name(nodes: list[dict[str, Json]]) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for node in nodes:
        if found.setdefault(name := str(node.get("name")), node) != node:
            raise InputError(f"two different entries are named {name!r}; rename or remove one")
    return found


def named(kind: str, name: str, nodes: Mapping[str, Node]) -> Node:
    if name not in nodes:
        raise unknown_name(kind, name, nodes)
    return nodes[name]
