"""Reasons to distrust a run, in words that say where the trouble is and what may help."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dualmode.arrays import Floats, Indices, Mask
from dualmode.errors import ConvergenceWarning, printable
from dualmode.optimize.search import FEW_PEAKS, MOST_PEAKS
from dualmode.sampling.convergence import Convergence, convergence
from dualmode.sampling.settings import Settings

GOOD_R_HAT, GOOD_ESS_PER_CHAIN = 1.01, 100
SECOND_MODE = "The posterior has a second mode"
"""How that concern begins."""

_MOST_NAMED = 3
_TOLERATED_EXHAUSTION = 0.01  # of the transitions
_AT_AN_EDGE = 0.3  # of the transitions, that diverge
_HOPELESS = 10  # times too few effective draws
_SLIGHTEST_MODE = 0.005  # of the mass
_ENOUGH_ENTRIES = 30


class Evidence(NamedTuple):
    """What a run is judged by. The leading axes of its arrays are (chain, draw)."""

    names: Sequence[str]
    draws: Floats
    """With a column for each name."""
    diverging: Mask
    exhausted: Mask
    """The tree reached its greatest depth before it turned."""
    settings: Settings
    target_accept: float
    """That of the kept draws, which warm-up may have raised."""
    could_be_native: bool = False
    """Whether the native sampler takes this model, and wasn't used."""
    is_unconstrained: bool = False
    """Whether the draws are in a framework's unconstrained coordinates."""
    locate: Callable[[Mask], str | None] = lambda marked: None
    """What the model's family can say of where the marked draws lie, such as "in bin 3"."""
    mixing: Convergence | None = None
    """That of the draws, if it is known already."""


class Visits(NamedTuple):
    """The modes that were found before a run, and how its chains went between them."""

    centres: Floats
    """A row for each mode, with a column for each name."""
    weights: Floats
    """Each one's share of the mass, by its Laplace approximation."""
    nearest: Indices
    """The mode of each draw."""


def concerns(evidence: Evidence, visits: Visits | None = None) -> list[str]:
    """Returns a sentence or two for each reason to distrust a run, and nothing if it looks right.

    It checks for divergences, trees that reached their greatest depth, R-hat and the effective sample size;
    and, given `visits`, for modes that the chains seldom entered.
    """
    of_modes = visits and _unvisited_modes(evidence, visits)
    found = [of_modes, _divergences(evidence), _exhausted_trees(evidence)]
    if not of_modes:  # which explains a poor R-hat, and which more draws wouldn't mend
        found += _poor_mixing(evidence)
    return [printable(text) for text in found if text]


def warn_of(found: Sequence[str], stacklevel: int) -> None:
    """Issues a `ConvergenceWarning` for each of these concerns. `stacklevel` counts from the caller."""
    for text in found:
        warnings.warn(text, ConvergenceWarning, stacklevel=stacklevel + 1)


def _unvisited_modes(evidence: Evidence, visits: Visits) -> str | None:
    """The concern, if any, that the chains entered a mode too seldom to give it its right weight."""
    if len(visits.weights) >= MOST_PEAKS:
        return (
            f"{SECOND_MODE}, and at least {MOST_PEAKS} in all, which are too many to weigh. Remove a "
            "symmetry of the model, with a bound or an ordering."
        )
    after, before = visits.nearest[:, 1:], visits.nearest[:, :-1]
    entries = np.bincount(after[after != before], minlength=len(visits.weights))
    needed = np.minimum(_ENOUGH_ENTRIES, visits.weights * visits.nearest.size / 10)
    if len(visits.weights) > FEW_PEAKS:  # unlisted modes may hold most of the mass, and of the entries
        needed = np.minimum(needed, _ENOUGH_ENTRIES / len(visits.weights))
    is_missed = (visits.weights > _SLIGHTEST_MODE) & (entries < needed)
    heaviest = visits.weights.argmax()
    is_missed[heaviest] = False
    if not is_missed.any():
        return None
    other = np.where(is_missed, visits.weights, 0).argmax()
    here, there = visits.centres[heaviest], visits.centres[other]
    commonest = np.bincount(visits.nearest.ravel()).argmax()
    spread = evidence.draws[visits.nearest == commonest].std(0)
    gaps = np.abs(here - there) / np.maximum(spread, np.finfo(float).tiny ** 0.5)
    differing = [
        f"{evidence.names[index]} ({here[index]:.3g} and {there[index]:.3g})"
        for index in _greatest(gaps, at_least=min(1, gaps.max()))
    ]
    units = ", in unconstrained coordinates" if evidence.is_unconstrained else ""
    advice = "Sample each by itself, from its own init, or change the model so that it has one."
    if evidence.could_be_native:
        advice = "Use the sampler native, which jumps between modes."
    return (
        f"{SECOND_MODE}, with about {visits.weights[other]:.0%} of the mass. They differ "
        f"in {', '.join(differing)}{units}. The chains crossed to it {_times(entries[other])}, so the "
        f"draws don't give the modes their right weights. {advice}"
    )


def _divergences(evidence: Evidence) -> str | None:
    count = int(evidence.diverging.sum())
    if not count:
        return None
    place = evidence.locate(evidence.diverging) or _unusual_parameters(evidence, evidence.diverging)
    higher = next((accept for accept in (0.95, 0.99) if accept > evidence.target_accept), None)
    advice = "Look there for a funnel or a hard edge, and give the model other parameters or a bound."
    if not evidence.settings.precondition:
        advice = "Leave preconditioning on."
    elif evidence.diverging.mean() > _AT_AN_EDGE:
        advice = (
            "So many mean a hard edge, where the density drops to 0, as it does at a Poisson rate of 0. "
            "Shorter steps won't help: make the edge a bound of one parameter."
        )
    elif evidence.could_be_native:
        advice = "Use the sampler native, which shortens its steps where it must."
    elif higher:
        advice = f"Try shorter steps, with --target-accept {higher} (target_accept= in Python)."
    where = f", {place}" if place else ""
    noun = "transition" if count == 1 else "transitions"
    return f"{count} {noun} diverged{where}, so the posterior may be biased. {advice}"


def _unusual_parameters(evidence: Evidence, marked: Mask) -> str | None:
    """Names the parameters whose marked draws lie furthest to one side of the rest."""
    pooled = evidence.draws.reshape(-1, len(evidence.names))
    typical = np.median(evidence.draws[marked], axis=0)
    offsets = (pooled < typical).mean(0) + (pooled == typical).mean(0) / 2 - 0.5
    chosen = _greatest(np.abs(offsets), at_least=max(0.25, 0.9 * np.abs(offsets).max()))
    sides = [f"{evidence.names[index]} is {'high' if offsets[index] > 0 else 'low'}" for index in chosen]
    return f"where {' and '.join(sides)}" if sides else None


def _exhausted_trees(evidence: Evidence) -> str | None:
    share, settings = evidence.exhausted.mean(), evidence.settings
    if share <= _TOLERATED_EXHAUSTION:
        return None
    moves = np.diff(evidence.draws, axis=1, prepend=evidence.draws[:, :1]).std((0, 1))
    with np.errstate(invalid="ignore"):
        slowest = evidence.names[int(np.nan_to_num(moves / evidence.draws.std((0, 1))).argmin())]
    advice = f"Try --max-tree-depth {settings.max_tree_depth + 2} (max_tree_depth= in Python)."
    if not settings.precondition:
        advice = "Leave preconditioning on."
    return (
        f"{share:.0%} of the trees reached their greatest depth, {settings.max_tree_depth}, so the chains "
        f"move slowly, most of all in {slowest}. {advice}"
    )


def _poor_mixing(evidence: Evidence) -> list[str]:
    names, draws = evidence.names, evidence.draws
    r_hat, ess = evidence.mixing or convergence(draws)
    chains, length, _ = draws.shape
    is_stuck = np.ptp(draws, axis=(0, 1)) == 0
    if np.isnan(ess[~is_stuck]).any() or chains * length == 1:
        return ["There are too few draws to check the run. Try more --draws (draws= in Python)."]
    found = []
    if is_stuck.any():
        found.append(f"{names[is_stuck.argmax()]} never moved. Try a longer --warmup (warmup= in Python).")
    ess = np.where(is_stuck, np.inf, ess)
    shortfall = GOOD_ESS_PER_CHAIN * chains / ess.min()
    more = f"Try --draws {_round_up(max(2, 1.5 * shortfall) * length)} (draws= in Python)."
    if not evidence.settings.precondition:
        more = "Leave preconditioning on, which also searches for modes."
    elif shortfall > _HOPELESS and length >= Settings().draws:
        more = "Start a chain in each mode that you know of, with init=, or give a funnel a non-centred form."
    if (is_unmixed := r_hat > GOOD_R_HAT).any():
        worst = [f"{r_hat[index]:.3f} for {names[index]}" for index in _greatest(r_hat, GOOD_R_HAT)]
        found.append(
            f"R-hat is above {GOOD_R_HAT} for {is_unmixed.sum()} of {len(names)} parameters, at worst "
            f"{', '.join(worst)}: the chains disagree. {more}"
        )
    if shortfall > 1:
        found.append(
            f"{names[int(ess.argmin())]} has only {ess.min():.0f} effective draws, too few to rely on. {more}"
        )
    return found


def _greatest(scores: Floats, at_least: float) -> list[int]:
    """The indices of the few greatest scores, from the greatest down."""
    return [index for index in np.argsort(-scores)[:_MOST_NAMED].tolist() if scores[index] >= at_least]


def _round_up(count: float) -> int:
    """To one significant digit."""
    unit = 10 ** int(np.log10(count))
    return int(np.ceil(count / unit)) * unit


def _times(count: int) -> str:
    if count == 0:
        return "not once"
    return "only once" if count == 1 else f"only {count} times"
