"""Times a ranking beside cabinetry's, which is projected from the refits for our largest impact."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import cabinetry
import numpy as np

import dualmode as dm
import harness


def rankings(paths: Sequence[Path]) -> harness.Table:
    table = harness.Table("A ranking, s", ["workspace", "refits", "dualmode", "cabinetry", "× cabinetry"])
    for path, bounded in harness.with_free_poi(paths):
        upper = bounded.bounds[bounded.poi_index, 1]
        model = bounded.with_bounds({bounded.par_names[bounded.poi_index]: (-upper, upper)})
        ranked = dm.ranking(model)
        ours = min(harness.seconds(lambda: dm.ranking(model)) for _ in range(3))  # noqa: B023
        constrained = {term.name for term in model.constraints}
        refits = sum(4 if name in constrained else 2 for name in ranked)
        if each := _seconds_a_refit(path, model, ranked):
            table.add(path.stem, [refits, ours, (1 + refits) * each, (1 + refits) * each / ours])
        else:
            print(f"({path.stem}: a refit of cabinetry's fails; our ranking takes {ours:.2g} s)")
    table.add_geometric_mean()
    return table


def _seconds_a_refit(path: Path, model: dm.histfactory.Model, ranked: dm.Ranking) -> float | None:
    """As `cabinetry.fit.ranking` makes them, on pyhf's JAX back end, once compiled. None if one fails."""
    workspace, peer = harness.load_pyhf(path)
    name, impact = next(iter(ranked.items()))
    index, best = model.par_names.index(name), dm.fit(model)
    start, held = model.init, model.fixed
    held[index] = True

    def refitted_poi(value: float) -> float:
        start[index] = value
        options = {
            "init_pars": start.tolist(),
            "fix_pars": held.tolist(),
            "par_bounds": model.bounds.tolist(),
        }
        try:
            return float(cabinetry.fit.fit(peer, workspace.data(peer), **options).bestfit[model.poi_index])
        except Exception:  # pyhf and cabinetry each have their own for a failed fit
            return np.nan

    refitted_poi(impact.value)
    pois: list[float] = []
    taken = harness.seconds(
        lambda: pois.extend(refitted_poi(impact.value + side * impact.error) for side in (-1, 1))
    )
    if np.isnan(pois).any():
        return None
    gaps = np.abs(np.subtract(pois, best[ranked.poi]) - impact[-2:]) / best.error(ranked.poi)
    print(f"({path.stem}: cabinetry's shifts by {name} are within {gaps.max():.1%} of the POI's error)")
    if gaps.max() > 0.1:
        raise SystemExit("the shifts differ, so their time would mean nothing")
    return taken / len(pois)


if __name__ == "__main__":
    logging.disable()  # pyhf would spend its time formatting matrices
    warnings.simplefilter("ignore", dm.FitWarning)
    harness.main(__doc__, rankings)
