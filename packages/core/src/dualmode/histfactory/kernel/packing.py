"""Packs a spec into the table that the kernels read. Modifiers that change nothing are dropped."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dualmode.histfactory.formats.pyhf_json.checks import LARGEST
from dualmode.histfactory.formats.pyhf_json.parameters import Constraint
from dualmode.histfactory.formats.pyhf_json.schema import PER_BIN, Histosys, Normsys
from dualmode.histfactory.kernel.curves import coefficients, comes_near_zero
from dualmode.histfactory.kernel.panels import Shifts, alike_in_turn, pack_shifts
from dualmode.histfactory.kernel.table import LANES, Sizes, groups, write_table
from dualmode.histfactory.model.binned import HISTOSYS_CODES, NORMSYS_CODES, Spec
from dualmode.histfactory.model.poisson import peak

Sections = dict[str, np.ndarray]
Norms = tuple[tuple[int, float, float], ...]  # parameter, hi, lo


@dataclass
class _Row:
    """One sample of one channel."""

    name: str
    channel: int
    bins: np.ndarray
    nominal: list[float]
    shift_pars: list[int]
    templates: list[tuple[list[float], list[float]]]
    norms: Norms
    factors: list[np.ndarray | int]  # the source of each, per bin or for all
    lanes: np.ndarray  # where its bins lie among all cells' lanes; set by _place_cells


def pack(spec: Spec, *, room: Sizes | None = None, by_sample: bool = False) -> tuple[Sizes, np.ndarray]:
    """`room` pads the table to larger sizes. `by_sample` gives each sample bins of its own, and no terms."""
    rows, n_pars = _with_replaced(spec, _rows(spec))
    n_bins = spec.n_bins * (len(spec.sample_names) if by_sample else 1)
    if by_sample:
        for row in rows:
            row.bins = row.bins + spec.sample_names.index(row.name) * spec.n_bins
    sections = _norms(rows, n_pars + 1, spec.normsys)
    sections |= _place_cells(rows, groups(n_bins))
    sections |= _factors(rows, n_pars, len(sections["nominal"]))
    sections |= _shifts(rows, n_pars, LANES * (room.cells if room else len(sections["nominal"])))
    constraints = () if by_sample else spec.parameters.constraints
    sections |= _terms(n_bins, constraints, None if by_sample else spec.data, n_pars, room)
    poissons = groups(sum(constraint.kind == "poisson" for constraint in constraints))
    sizes = Sizes(
        pars=n_pars,
        bins=n_bins,
        data=len(sections["observed"]),
        normsys_code=NORMSYS_CODES.index(spec.normsys),
        histosys_code=HISTOSYS_CODES.index(spec.histosys),
        shift_columns=len(sections["shift_par"]),
        norm_columns=len(sections["norm_par"]),
        factor_layers=max((len(row.factors) for row in rows), default=0),
        cells=len(sections["nominal"]),
        blocks=groups(len({row.norms for row in rows if row.norms})),
        quads=len(sections["quad_source"]),
        panels=len(sections["panel_lane"]),
        shifts=len(sections["shift"]),
        norms=len(sections["up"]),
        factors=len(sections["factor_quad"]),
        poissons=poissons,
        normals=len(sections["scale"]) // LANES - poissons,
    )
    if room:
        sizes, sections = room, sections | _spare_entries(sections, room)
    return sizes, write_table(sizes, sections)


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


def _rows(spec: Spec) -> list[_Row]:
    rows, slices = [], spec.parameters.slices
    for index, channel in enumerate(spec.channels):
        within = np.arange(channel.n_bins)
        bins = spec.channel_slices[channel.name].start + within
        for sample in channel.samples:
            row = _Row(sample.name, index, bins, sample.data, [], [], (), [], bins)
            norms, factors = [], []
            for modifier in sample.modifiers:
                start = slices[modifier.name].start
                if isinstance(modifier, Normsys):
                    if modifier.data.hi != 1 or modifier.data.lo != 1:
                        norms.append((start, modifier.data.hi, modifier.data.lo))
                elif isinstance(modifier, Histosys):
                    if modifier.data.hi_data != sample.data or modifier.data.lo_data != sample.data:
                        row.shift_pars.append(start)
                        row.templates.append((modifier.data.hi_data, modifier.data.lo_data))
                else:
                    start = spec.parameters.staterror_starts.get((modifier.name, channel.name), start)
                    factors.append((start, modifier.kind in PER_BIN))
            # Staterrors have the highest indices. Putting them first lets samples share their quads.
            row.factors = [start + within if per_bin else start for start, per_bin in sorted(factors)[::-1]]
            row.norms = tuple(sorted(norms))
            rows.append(row)
    return rows


def _with_replaced(spec: Spec, rows: Sequence[_Row]) -> tuple[list[_Row], int]:
    """The rows that aren't empty, and how many inputs they have: the parameters, then the replaced yields."""
    n_inputs, inputs = len(spec.parameters.names), {}
    for sample, channels in spec.replaced:
        for name in channels:
            bins = spec.channel_slices[name]
            inputs[sample, name] = np.arange(n_inputs, n_inputs := n_inputs + bins.stop - bins.start)
    split = []
    for row in rows:
        sources = inputs.get((row.name, spec.channels[row.channel].name))
        split += [row] if sources is None else _relative(row, sources)
    return [row for row in split if row.shift_pars or any(row.nominal)], n_inputs


def _relative(row: _Row, sources: np.ndarray) -> list[_Row]:
    """The row per unit of yield, times `sources`. Shifts in a bin with no yield can't scale, and stay."""
    nominal, templates = np.array(row.nominal), np.reshape(row.templates, (-1, 2, len(row.nominal)))
    empty = np.abs(nominal) < 1 / LARGEST
    ratios = np.where(empty, 1, templates / np.where(empty, 1, nominal))
    scaled = replace(
        row, nominal=[1.0] * len(nominal), templates=ratios.tolist(), factors=[sources, *row.factors]
    )
    if not templates[..., empty].any():
        return [scaled]
    return [scaled, replace(row, nominal=[0.0] * len(nominal), templates=(templates * empty).tolist())]


def _join(parts: Sequence[np.ndarray], dtype: type = np.int64) -> np.ndarray:
    return np.concatenate([np.zeros(0, dtype), *(np.ravel(part) for part in parts)])


def _place_cells(rows: Sequence[_Row], n_rates: int) -> Sections:
    """Samples of one name share a layer of cells, because they tend to share their modifiers."""
    seen: Counter[tuple[str, int]] = Counter()
    keys, channels_of = [], dict[tuple[str, int], set[int]]()
    for row in rows:
        keys.append((row.name, seen[row.name, row.channel]))  # a replaced sample can have two rows
        seen[row.name, row.channel] += 1
        channels_of.setdefault(keys[-1], set()).add(row.channel)
    layers: list[set[int]] = []
    layer_of = {}
    for key, channels in sorted(channels_of.items(), key=lambda item: -len(item[1])):
        layer_of[key] = next((i for i, used in enumerate(layers) if used.isdisjoint(channels)), len(layers))
        if layer_of[key] == len(layers):
            layers.append(set())
        layers[layer_of[key]] |= channels

    spots = [layer_of[key] * n_rates + row.bins // LANES for key, row in zip(keys, rows, strict=True)]
    cells = np.unique(_join(spots))
    spots, depth = [np.searchsorted(cells, spot) for spot in spots], np.zeros(len(cells), int)
    for row, spot in zip(rows, spots, strict=True):
        depth[spot] = np.maximum(depth[spot], len(row.factors))
    order = np.argsort(depth, kind="stable")  # so that the processor can predict each loop's end
    cells, position, nominal = cells[order], np.argsort(order), np.zeros((len(cells), LANES))
    for row, spot in zip(rows, spots, strict=True):
        row.lanes = position[spot] * LANES + row.bins % LANES
        nominal.flat[row.lanes] = row.nominal
    return {"nominal": nominal, "cell_rate": cells % n_rates}


def _by_column(
    columns: np.ndarray, lanes: np.ndarray, values: np.ndarray, fill: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gathers single lanes into vectors, sorted by column: their columns, groups and values."""
    keys, entry = np.unique(columns << 32 | lanes // LANES, return_inverse=True)
    packed = np.full((len(keys), *values.shape[1:], LANES), fill, values.dtype)
    packed[entry, ..., lanes % LANES] = values
    return keys >> 32, keys & 0xFFFFFFFF, packed


def _by_length(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order of the entries, the columns' parameters and their starts.

    Columns of one length stand together, so that the processor can predict where each loop ends.
    """
    pars, column, lengths = np.unique(columns, return_inverse=True, return_counts=True)
    order = np.argsort(lengths, kind="stable")
    return np.argsort(lengths[column], kind="stable"), pars[order], np.append(0, np.cumsum(lengths[order]))


def _shifts(rows: Sequence[_Row], one: int, spare_lane: int) -> Sections:
    shifted = sorted((row for row in rows if row.shift_pars), key=lambda row: row.name)
    samples = [Shifts(r.lanes, *map(np.array, (r.shift_pars, r.nominal, r.templates))) for r in shifted]
    return pack_shifts(samples, one, spare_lane)


def _norms(rows: Sequence[_Row], first_source: int, code: str) -> Sections:
    """Also gives each row its block as a factor. Rows with equal normsys share one block."""
    rows = [row for row in rows if row.norms]
    blocks = {norms: block for block, norms in enumerate(dict.fromkeys(row.norms for row in rows))}
    block_of = [blocks[row.norms] for row in rows]
    entries = np.array([norm for norms in blocks for norm in norms]).reshape(-1, 3)
    pars, owner = entries[:, 0].astype(np.int64), np.repeat(range(len(blocks)), [len(b) for b in blocks])

    def layout(order: Sequence[int]) -> np.ndarray:
        return np.argsort(list(dict.fromkeys(order))).astype(np.int64)

    by_sample = [block for _, block in sorted(zip((row.name for row in rows), block_of, strict=True))]
    by_parameters = [blocks[norms] for norms in sorted(blocks, key=lambda b: [par for par, _, _ in b])]
    patterns = [sum(1 << par for par, _, _ in norms) for norms in blocks]
    # Whichever order leaves the fewest unused lanes.
    lane_of = min(
        map(
            layout, (block_of, by_sample, by_parameters, alike_in_turn(patterns, [1] * len(patterns), LANES))
        ),
        key=lambda lanes: len(np.unique(pars << 32 | lanes[owner.astype(int)] // LANES)),
    )
    for row, block in zip(rows, block_of, strict=True):
        row.factors.append(first_source + int(lane_of[block]))

    columns, group, factors = _by_column(pars, lane_of[owner.astype(int)], entries[:, 1:], 1.0)
    order, par, start = _by_length(columns)
    curves = coefficients(factors[order], code)
    near_zero = comes_near_zero(curves["polynomial"])
    delicate = np.diff(np.append(0, np.cumsum(near_zero))[start]) > 0
    return {
        "norm_block": group[order],
        "norm_par": par,
        "norm_start": start,
        "norm_delicate": delicate,
        **curves,
    }


def _factors(rows: Sequence[_Row], one: int, n_cells: int) -> Sections:
    uses = [(row, layer, source) for row in rows for layer, source in enumerate(row.factors)]
    layers = _join([np.full(len(row.bins), layer) for row, layer, _ in uses])
    lanes = _join([row.lanes for row, _, _ in uses])
    sources = _join([np.full(len(row.bins), source) for row, _, source in uses])
    layer, cell, gathered = _by_column(layers, lanes, sources, one)
    quads, quad = np.unique(gathered, axis=0, return_inverse=True)
    start = np.append(0, np.cumsum(np.bincount(cell, minlength=n_cells)))
    return {
        "quad_source": quads,
        "factor_start": start,
        "factor_quad": quad.ravel()[np.lexsort((layer, cell))],
    }


def _terms(
    n_bins: int, constraints: Sequence[Constraint], data: np.ndarray | None, one: int, room: Sizes | None
) -> Sections:
    n_data = n_bins + len(constraints)
    # NaN equals no data, so the kernel never takes a model without observations to have them.
    observed = np.full(n_data, np.nan) if data is None else data
    poisson = [(i, c) for i, c in enumerate(constraints, n_bins) if c.kind == "poisson"]
    normal = [(i, c) for i, c in enumerate(constraints, n_bins) if c.kind == "normal"]
    lengths = (room.poissons, room.normals) if room else (groups(len(poisson)), groups(len(normal)))

    def padded(fill: float, *parts: Sequence[float]) -> np.ndarray:
        pairs = zip(parts, (groups(n_bins), *lengths)[-len(parts) :], strict=True)
        return np.array([x for part, n in pairs for x in (*part, *[fill] * (LANES * n - len(part)))])

    datum = padded(n_data, range(n_bins), [i for i, _ in poisson], [i for i, _ in normal])
    counts = peak(observed[:n_bins]).sum()
    auxiliary = peak(observed[[i for i, _ in poisson]]).sum()
    auxiliary -= sum(math.log(c.width * math.sqrt(2 * math.pi)) for _, c in normal)
    return {
        "scale": padded(0, [c.factor for _, c in poisson], [c.width**-2 for _, c in normal]),
        "constraint_par": padded(one, [c.index for _, c in poisson], [c.index for _, c in normal]),
        "term_datum": datum,
        "observed": observed,
        "arranged": np.append(observed, 0.0)[datum],
        "constant": np.array([counts, counts + auxiliary]),
    }
