"""Packs the neutral model into the table that the kernels read. `table.py` explains the words."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dualmode.arrays import Floats, Indices
from dualmode.histfactory.kernel.curves import ScalingCurves, comes_near_zero
from dualmode.histfactory.kernel.morphing import count_sums, pack_ends, pack_morphs
from dualmode.histfactory.kernel.panels import Shifts, alike_in_turn, pack_shifts
from dualmode.histfactory.kernel.rows import Row, rows_of
from dualmode.histfactory.kernel.table import LANES, SCALING_CODES, SHIFT_CODES, Sizes, groups, write_table
from dualmode.histfactory.model.binned import BinnedModel, Interpolation, Scaling
from dualmode.histfactory.model.parameters import Constraint
from dualmode.histfactory.model.poisson import peak

Sections: TypeAlias = dict[str, np.ndarray]
Block: TypeAlias = tuple[Scaling, ...]


class Packed(NamedTuple):
    sizes: Sizes
    table: NDArray[np.uint8]


def pack(model: BinnedModel, *, room: Sizes | None = None, by_sample: bool = False) -> Packed:
    """Packs a model into a table.

    `room` pads the table to larger sizes. `by_sample` gives each sample bins of its own, and no terms.
    """
    rows, sources = rows_of(model)
    n_bins, constraints, data = model.n_bins, model.parameters.constraints, model.data
    if by_sample:
        for row in rows:
            row.bins = row.bins + model.sample_names.index(row.name) * model.n_bins
        n_bins, constraints, data = n_bins * len(model.sample_names), (), None
    for row in rows:
        if row.is_variance:
            row.bins = row.bins + LANES * groups(n_bins)

    one = sources.one
    sections = sources.sections() | pack_ends(model, one, by_sample)
    n_ends = len(sections["end_pull"]) // LANES
    sections |= _norms(rows, sources.first_block, sources.scaling_code)
    sections |= _place_cells(rows, groups(n_bins) + n_ends)
    sections |= pack_morphs(rows)
    n_cells = len(sections["nominal"])
    sections |= _factors(rows, one, n_cells)
    sections |= _shifts(rows, one, spare_lane=LANES * (room.cells if room else n_cells))
    sections |= _terms(n_bins, constraints, data, one, room)
    if room:
        return Packed(room, write_table(room, sections | _spare_entries(sections, room)))
    poissons = groups(sum(constraint.kind == "poisson" for constraint in constraints))
    sizes = Sizes(
        pars=one,
        bins=n_bins,
        data=len(sections["observed"]),
        normsys_code=SCALING_CODES.index(sources.scaling_code),
        histosys_code=SHIFT_CODES.index(sources.shift_code),
        shift_columns=len(sections["shift_par"]),
        norm_columns=len(sections["norm_par"]),
        factor_layers=max((len(row.factors) for row in rows), default=0),
        cells=n_cells,
        blocks=groups(len({row.scalings for row in rows if row.scalings})),
        quads=len(sections["quad_source"]),
        panels=len(sections["panel_lane"]),
        shifts=len(sections["shift"]),
        norms=len(sections["up"]),
        factors=len(sections["factor_quad"]),
        poissons=poissons,
        normals=len(sections["scale"]) // LANES - poissons,
        morphs=len(sections["morph_cell"]),
        ends=n_ends,
        derived=len(sections["step_number"]),
        sums=count_sums(rows),
    )
    return Packed(sizes, write_table(sizes, sections))


def _spare_entries(sections: Sections, room: Sizes) -> Sections:
    """Fills the sections up with entries that change nothing."""
    fills = {
        **{name: sections[name][-1] for name in ("panel_start", "norm_start", "factor_start")},
        **dict.fromkeys(("quad_source", "shift_par"), room.pars),
        "panel_lane": LANES * room.cells,
    }
    return {
        name: np.append(sections[name], np.full(math.prod(shape) - sections[name].size, fills.get(name, 0)))
        for name, (_, shape) in room.sections().items()
        if name in sections
    }


def _join(parts: Sequence[Indices]) -> Indices:
    return np.concatenate([np.zeros(0, np.int64), *parts])


def _layers(rows: Sequence[Row]) -> list[int]:
    """A layer of cells for each row. Samples of one name share one, as they tend to share their modifiers."""
    seen: Counter[tuple[str, int]] = Counter()
    keys = []
    channels_of: dict[tuple[str, int], set[int]] = {}
    for row in rows:
        key = row.name, seen[row.name, row.channel]  # a replaced sample can have two rows in a channel
        seen[row.name, row.channel] += 1
        keys.append(key)
        channels_of.setdefault(key, set()).add(row.channel)
    taken: list[set[int]] = []  # the channels in each layer
    layer_of = {}
    for key in sorted(channels_of, key=lambda key: -len(channels_of[key])):
        free = (layer for layer, channels in enumerate(taken) if channels.isdisjoint(channels_of[key]))
        layer_of[key] = next(free, len(taken))
        if layer_of[key] == len(taken):
            taken.append(set())
        taken[layer_of[key]] |= channels_of[key]
    return [layer_of[key] for key in keys]


def _place_cells(rows: Sequence[Row], n_rates: int) -> Sections:
    """The sections of the cells. It also tells each row its lanes."""
    spots = [layer * n_rates + row.bins // LANES for layer, row in zip(_layers(rows), rows, strict=True)]
    cells = np.unique(_join(spots))
    own_cells = [np.searchsorted(cells, spot) for spot in spots]
    depth = np.zeros(len(cells), int)
    for row, own in zip(rows, own_cells, strict=True):
        depth[own] = np.maximum(depth[own], len(row.factors))
    order = np.argsort(depth, kind="stable")  # so that the processor can predict each loop's end
    position = np.argsort(order)
    nominal = np.zeros((len(cells), LANES))
    for row, own in zip(rows, own_cells, strict=True):
        row.lanes = position[own] * LANES + row.bins % LANES
        nominal.flat[row.lanes] = row.nominal
    return {"nominal": nominal, "cell_rate": cells[order] % n_rates}


class _Vectors(NamedTuple):
    """Single lanes gathered into vectors, sorted by column."""

    columns: Indices
    groups: Indices
    values: np.ndarray

    @classmethod
    def gather(cls, columns: Indices, lanes: Indices, values: np.ndarray, fill: float) -> "_Vectors":
        keys, entry = np.unique(columns << 32 | lanes // LANES, return_inverse=True)
        packed = np.full((len(keys), *values.shape[1:], LANES), fill, values.dtype)
        packed[entry, ..., lanes % LANES] = values
        return cls(keys >> 32, keys & 0xFFFFFFFF, packed)


def _shifts(rows: Sequence[Row], one: int, spare_lane: int) -> Sections:
    samples = [
        Shifts(
            lanes=row.lanes,
            pars=np.array([shift.parameter for shift in row.shifts]),
            nominal=np.array(row.nominal),
            templates=np.array([(shift.up, shift.down) for shift in row.shifts]),
        )
        for row in sorted(rows, key=lambda row: row.name)
        if row.shifts
    ]
    return pack_shifts(samples, one, spare_lane)


def _norms(rows: Sequence[Row], first_source: int, code: Interpolation) -> Sections:
    """The sections of the scalings. It also gives each row its block as a factor; equal rows share one."""
    rows = [row for row in rows if row.scalings]
    numbers: dict[Block, int] = {}
    block_of = [numbers.setdefault(row.scalings, len(numbers)) for row in rows]
    blocks = list(numbers)
    scalings = [scaling for block in blocks for scaling in block]
    pars = np.array([scaling.parameter for scaling in scalings], np.int64)
    variations = np.array([(scaling.up, scaling.down) for scaling in scalings]).reshape(-1, 2)
    owner = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])

    def count_vectors(lanes: Indices) -> int:
        return len(np.unique(pars << 32 | lanes[owner] // LANES))

    lane_of = min(_block_layouts(blocks, block_of, [row.name for row in rows]), key=count_vectors)
    for row, block in zip(rows, block_of, strict=True):
        row.factors += [first_source + int(lane_of[block])] * (2 if row.is_variance else 1)

    norms = _Vectors.gather(pars, lane_of[owner], variations, 1.0)
    # Columns of one length stand together, so that the processor can predict where each loop ends.
    column_pars, column, lengths = np.unique(norms.columns, return_inverse=True, return_counts=True)
    by_length = np.argsort(lengths, kind="stable")
    order = np.argsort(lengths[column], kind="stable")
    starts = np.append(0, np.cumsum(lengths[by_length]))
    curves = ScalingCurves.through(norms.values[order])
    polynomial = curves.sextic
    if code is Interpolation.EXPONENTIAL:  # it has no sextic, so that section holds its slopes at the kink
        polynomial = np.zeros_like(polynomial)
        polynomial.reshape(-1, LANES)[: len(order)] = curves.at_kink
    near_zero_so_far = np.append(0, np.cumsum(comes_near_zero(polynomial)))
    return {
        "norm_block": norms.groups[order],
        "norm_par": column_pars[by_length],
        "norm_start": starts,
        "norm_delicate": np.diff(near_zero_so_far[starts]) > 0,
        "up": curves.up,
        "down": curves.down,
        "polynomial": polynomial,
    }


def _block_layouts(blocks: Sequence[Block], block_of: Sequence[int], names: Sequence[str]) -> list[Indices]:
    """Some ways to give each block a lane, of which one may leave few lanes unused."""
    parameters = [[scaling.parameter for scaling in block] for block in blocks]
    patterns = [sum(1 << parameter for parameter in each) for each in parameters]
    orders = (
        block_of,
        [block for _, block in sorted(zip(names, block_of, strict=True))],
        sorted(range(len(blocks)), key=parameters.__getitem__),
        alike_in_turn(patterns, [1] * len(patterns), LANES),
    )
    return [np.argsort(list(dict.fromkeys(order))).astype(np.int64) for order in orders]


def _factors(rows: Sequence[Row], one: int, n_cells: int) -> Sections:
    uses = [(row, layer, source) for row in rows for layer, source in enumerate(row.factors)]
    layers = _join([np.full(len(row.bins), layer) for row, layer, _ in uses])
    lanes = _join([row.lanes for row, _, _ in uses])
    sources = _join([np.full(len(row.bins), source) for row, _, source in uses])
    layer, cell, gathered = _Vectors.gather(layers, lanes, sources, one)
    quads, quad = np.unique(gathered, axis=0, return_inverse=True)
    return {
        "quad_source": quads,
        "factor_start": np.append(0, np.cumsum(np.bincount(cell, minlength=n_cells))),
        "factor_quad": quad.ravel()[np.lexsort((layer, cell))],
    }


def _terms(
    n_bins: int, constraints: Sequence[Constraint], data: Floats | None, one: int, room: Sizes | None
) -> Sections:
    """The sections of the likelihood's terms: the data, the constraints and their normalisation."""
    n_data = n_bins + len(constraints)
    # NaN equals no data, so the kernel never takes a model without observations to have them.
    observed = np.full(n_data, np.nan) if data is None else data
    by_datum = dict(enumerate(constraints, n_bins))
    poisson = {datum: term for datum, term in by_datum.items() if term.kind == "poisson"}
    normal = {datum: term for datum, term in by_datum.items() if term.kind == "normal"}
    n_poissons = room.poissons if room else groups(len(poisson))
    n_normals = room.normals if room else groups(len(normal))

    def padded(values: Sequence[float], n_groups: int, fill: float) -> list[float]:
        return [*values, *[fill] * (LANES * n_groups - len(values))]

    def by_constraint(of_poisson: Sequence[float], of_normal: Sequence[float], fill: float) -> list[float]:
        return padded(of_poisson, n_poissons, fill) + padded(of_normal, n_normals, fill)

    term_datum = padded(range(n_bins), groups(n_bins), n_data)
    term_datum += by_constraint(list(poisson), list(normal), n_data)
    scale = by_constraint(
        [term.factor for term in poisson.values()], [term.width**-2 for term in normal.values()], 0
    )
    pars = by_constraint(
        [term.index for term in poisson.values()], [term.index for term in normal.values()], one
    )
    of_counts = peak(observed[:n_bins]).sum()
    of_constraints = peak(observed[list(poisson)]).sum()
    of_constraints -= sum(math.log(term.width * math.sqrt(2 * math.pi)) for term in normal.values())
    return {
        "scale": np.array(scale),
        "constraint_par": np.array(pars),
        "term_datum": np.array(term_datum),
        "observed": observed,
        "arranged": np.append(observed, 0.0)[np.array(term_datum)],
        "constant": np.array([of_counts, of_counts + of_constraints]),
    }
