"""Gaussian processes and state-space models beside tuned scans, celerite2, tinygp and dynamax.

Run it on one core: taskset -c 0 python benchmarks/time_series.py
"""

import argparse
import multiprocessing
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

import harness
import series_peers as peers
from dualmode import gp, statespace
from series_peers import Density, MakeSystem

Transform = Callable[[Density], Callable[[jax.Array], object]]

OSCILLATOR = np.array([1.2, 2.1, 3.5, 0.3])
SCALES = np.array([0.9, 0.7, 0.5, 1.1])


def light_curve(n: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    t = np.cumsum(rng.exponential(0.2, n))
    return t, gp.draw(rng, gp.SHO(*OSCILLATOR[:3]), t, OSCILLATOR[3] ** 2)


def oscillator(t: np.ndarray, y: np.ndarray) -> Density:
    return lambda p: gp.logpdf(gp.SHO(p[0], p[1], p[2]), t, y, p[3] ** 2)


def oscillators(n: int) -> dict[str, Density]:
    t, y = light_curve(n)
    return {
        "dualmode": oscillator(t, y),
        **{f"scan, unrolled {k}": peers.oscillator_by_scan(t, y, k) for k in (1, 2)},
        "scan of matrices": peers.oscillator_by_matrices(t, y),
        "celerite2": peers.oscillator_by_celerite2(t, y),
        "tinygp": peers.oscillator_by_tinygp(t, y),
    }


def dense_system(n: int) -> MakeSystem:
    """No entry is zero, and a parameter scales each of the four matrices."""
    rng = np.random.default_rng(n)
    transition, root, view = rng.normal(size=(n, n)), rng.normal(size=(n, n)), rng.normal(size=(1, n))
    transition /= np.abs(np.linalg.eigvals(transition)).max()
    cov = root @ root.T / n
    return lambda p: statespace.System(
        p[0] * transition, p[1] ** 2 * cov, p[3] * view, p[2] ** 2 * np.eye(1), np.zeros(n), np.eye(n)
    )


def observations(make: MakeSystem, steps: int, missing: float = 0) -> np.ndarray:
    rng = np.random.default_rng(0)
    y = statespace.simulate(rng, make(SCALES), steps).y[:, 0]
    return np.where(rng.uniform(size=steps) < missing, np.nan, y)


def filters(n: int, missing: float) -> dict[str, Density]:
    """With gaps the covariances never converge, and dynamax has no answer."""
    make = dense_system(n)
    y = observations(make, 1000, missing)
    ways = {
        "dualmode": lambda p: statespace.logpdf(make(p), y),
        "scan": peers.filter_by_scan(make, y),
        "scan with @": peers.filter_by_scan(make, y, jnp.matmul),
    }
    return ways if missing else ways | {"dynamax": peers.filter_by_dynamax(make, y)}


def long_memory() -> dict[str, Density]:
    """A trend, a lasting cycle and some wandering. Its filter never forgets, which is our worst case."""
    t, y = light_curve(1000)

    def ours(p: jax.Array) -> jax.Array:
        cycle = gp.Cosine(p[1], 3.0) * gp.Exponential(1.0, 1000.0)
        return gp.logpdf(gp.Matern52(p[0], 500.0) + cycle + gp.Exponential(1.0, p[2]), t, y, p[3] ** 2)

    return {"dualmode": ours, "tinygp": peers.long_memory_by_tinygp(t, y)}


def compare(ways: Mapping[str, Density], point: np.ndarray, *transforms: Transform) -> dict[str, float]:
    """Each way's time. A peer gets the best of the transforms, and dualmode the first."""
    points, expected, loops = point * np.linspace(0.99, 1.01, 4)[:, None], None, {}
    for name, density in ways.items():
        for number, transform in enumerate(transforms[:1] if name == "dualmode" else transforms):
            loop = loops[f"{name}#{number}"] = harness.compiled_loop(transform(density), points)
            expected = loop(1) if expected is None else expected
            harness.require_equal(name, loop(1), expected, 1e-7)  # dynamax adds a jitter
    taken = harness.time_per_call(loops)
    return {name: min(x for key, x in taken.items() if key.startswith(f"{name}#")) for name in ways}


def beside_peers(title: str, problems: Mapping[str, Mapping[str, Density]], *transforms: Transform) -> None:
    """The peers are in two groups: scans that were written for the one problem, and libraries."""
    table = harness.Table(
        f"{title}, µs", ["problem", "dualmode", "best scan", "best library", "× the faster"]
    )
    for label, ways in problems.items():
        taken = compare(ways, SCALES if label.startswith("filter") else OSCILLATOR, *transforms)
        ours = taken.pop("dualmode")
        scans = [x for name, x in taken.items() if name.startswith("scan")]
        libraries = [x for name, x in taken.items() if not name.startswith("scan")]
        bests = [1e6 * min(group, default=np.nan) for group in (scans, libraries)]
        table.add(label, [1e6 * ours, *bests, min(taken.values()) / ours])


def all_filters() -> dict[str, dict[str, Density]]:
    return {
        f"filter, {n} states" + ", a tenth missing" * (missing > 0): filters(n, missing)
        for n in (4, 12)
        for missing in (0, 0.1)
    }


def gradients() -> None:
    processes = {f"oscillator, {n:,} points": oscillators(n) for n in (1000, 100_000)}
    processes["three terms with a long memory, 1,000 points"] = long_memory()
    beside_peers("Value and gradient", processes | all_filters(), jax.value_and_grad)


def hessians() -> None:
    ways = oscillators(1000)
    del ways["celerite2"]  # it has none
    problems = {"oscillator, 1,000 points": ways} | all_filters()
    beside_peers("Hessian", problems, jax.hessian, lambda f: jax.jacfwd(jax.jacfwd(f)))


def cost_per_point(family: str, n: int) -> tuple[float, float]:
    """Nanoseconds, and the megabytes that the gradient adds at its peak. It needs a process of its own."""
    rng, make = np.random.default_rng(0), dense_system(4)
    t, y = np.cumsum(rng.exponential(0.2, n)), rng.normal(size=n)
    if family == "oscillator":
        point, density = OSCILLATOR, lambda p, t, y: oscillator(t, y)(p)
    else:
        point, density = SCALES, lambda p, t, y: statespace.logpdf(make(p), y)
        y[::10] = np.nan
    arguments = jax.block_until_ready(jax.device_put((point, t, y)))
    gradient = jax.jit(jax.value_and_grad(density)).lower(*arguments).compile()
    before = harness.reset_peak_megabytes()
    taken = harness.time_per_call({family: harness.repeated(lambda: gradient(*arguments))}, 3)[family]
    return 1e9 * taken / n, harness.peak_megabytes() - before


def scaling() -> None:
    columns = ["points", "oscillator, ns each", "oscillator, MB", "filter, ns each", "filter, MB"]
    table = harness.Table("Value and gradient of long series", columns)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for n in (10**5, 10**6, 10**7):
            costs = [pool.apply(cost_per_point, (family, n)) for family in ("oscillator", "filter")]
            table.add(f"{n:,}", np.ravel(costs))


def main() -> None:
    parts = {part.__name__: part for part in (gradients, hessians, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    harness.describe_machine()
    for part in [parts[only]] if only else parts.values():
        part()


if __name__ == "__main__":
    main()
