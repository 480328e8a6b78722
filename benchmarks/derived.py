"""Derivatives that `dm.cpp` takes from a value alone: an ODE beside diffrax, the tape, and a cached start."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import nutpie
import pymc as pm
import pytensor

import dualmode as dm
import dualmode_pymc
import harness
from nutpie_gradient import time_per_gradient

SOURCE = Path(__file__).with_suffix(".cpp")
TRUTH, TIMES, TOLERANCE = np.array([0.55, 0.028, 0.8, 0.024, 33, 6]), np.arange(1.0, 21), 1e-6
Solver = Callable[[jax.Array], jax.Array]


def lotka_volterra() -> Callable[..., jax.Array]:
    return dm.cpp(SOURCE, "lotka_volterra", "(6),(t),()->(t,2)", nondiff=(1, 2))


def with_diffrax(
    solver: diffrax.AbstractSolver, adjoint: diffrax.AbstractAdjoint, tolerance: float = TOLERANCE
) -> Solver:
    def slope(time: jax.Array, y: jax.Array, p: jax.Array) -> jax.Array:
        return jnp.stack([y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])])

    settings = {
        "saveat": diffrax.SaveAt(ts=TIMES),
        "stepsize_controller": diffrax.PIDController(tolerance, tolerance),
        "adjoint": adjoint,
        "max_steps": 512,
        "throw": False,
    }
    return lambda p: (
        diffrax.diffeqsolve(diffrax.ODETerm(slope), solver, 0, TIMES[-1], 0.01, p[4:], p, **settings).ys
    )


def gradients(seen: np.ndarray) -> None:
    def misfit(solve: Solver) -> Solver:
        return lambda p: ((jnp.log(solve(p)) - seen) ** 2).sum()

    op = lotka_volterra()
    ways = {"dualmode": jax.grad(misfit(lambda p: op(p, TIMES, TOLERANCE)))}
    for solver in (diffrax.Dopri5(), diffrax.Tsit5(), diffrax.Dopri8()):
        name = f"diffrax, {type(solver).__name__}"
        ways[f"{name}, forward"] = jax.jacfwd(misfit(with_diffrax(solver, diffrax.ForwardMode())))
        stored = diffrax.RecursiveCheckpointAdjoint(checkpoints=128)
        ways[f"{name}, reverse"] = jax.grad(misfit(with_diffrax(solver, stored)))
    exact = jax.jacfwd(misfit(with_diffrax(diffrax.Dopri8(), diffrax.ForwardMode(), 1e-13)))(TRUTH)
    errors = {}
    for name, gradient in ways.items():
        harness.require_equal(name, found := jax.jit(gradient)(TRUTH), exact, 3e-3)
        errors[name] = np.abs(found - exact).max() / np.abs(exact).max()
    points = TRUTH * np.random.default_rng(0).lognormal(0, 0.05, (16, 6))
    times = harness.time_per_call({name: harness.compiled_loop(f, points) for name, f in ways.items()})
    table = harness.Table("A gradient of Lotka–Volterra", ["by", "µs", "÷ dualmode", "relative error, ppm"])
    for name, taken in times.items():
        table.add(name, [1e6 * taken, taken / times["dualmode"], 1e6 * errors[name]])


def inside_nutpie(seen: np.ndarray) -> None:
    def compiled(solve: Callable[[object], object]) -> object:
        with pm.Model() as model:
            parameters = TRUTH * pm.math.exp(0.01 * pm.Normal("steps", shape=6))
            pm.Normal("seen", pm.math.log(solve(parameters)), 0.25, observed=seen)
        return nutpie.compile_pymc_model(model)

    op = dualmode_pymc.as_op(lotka_volterra())
    ours = compiled(lambda p: op(p, TIMES, TOLERANCE))
    theirs = compiled(
        pytensor.wrap_jax(with_diffrax(diffrax.Tsit5(), diffrax.RecursiveCheckpointAdjoint(128)))
    )
    harness.require_equal("nutpie", ours.logp_func(np.ones(6)), theirs.logp_func(np.ones(6)), 1e-3)
    rounds = [(time_per_gradient(ours, 20_000), time_per_gradient(theirs, 1000)) for _ in range(3)]
    times = np.median(rounds, axis=0)
    table = harness.Table("A gradient inside nutpie", ["by", "µs", "÷ dualmode"])
    for name, taken in zip(("dualmode", "diffrax under wrap_jax"), times, strict=True):
        table.add(name, [1e6 * taken, taken / times[0]])


def tape() -> None:
    table = harness.Table("The tape", ["kernel", "inputs", "value, µs", "gradient, µs", "÷ value"])
    rng = np.random.default_rng(0)
    for name in ("volatility", "recursion", "rosenbrock"):
        op = dm.cpp(SOURCE, name, "(n),(n)->()", nondiff=1)
        for size in (1000, 100_000):
            points, data = rng.normal(0, 0.3, (2, size)), jnp.asarray(rng.normal(size=size))
            dm.check(op, points[0], data)

            def value(x: jax.Array, op: Callable[..., jax.Array] = op, data: jax.Array = data) -> jax.Array:
                return op(x, data)

            ways = {"value": value, "gradient": lambda x, value=value: jax.grad(value)(x)[-1]}
            times = harness.time_per_call({way: harness.compiled_loop(f, points) for way, f in ways.items()})
            table.add(
                name,
                [size, 1e6 * times["value"], 1e6 * times["gradient"], times["gradient"] / times["value"]],
            )


def start() -> None:
    table = harness.Table("dm.cpp on Lotka–Volterra", ["cache", "ms", "processes started"])
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, XDG_CACHE_HOME=scratch):
        for cache in ("empty", "filled"):
            with mock.patch("subprocess.Popen", wraps=subprocess.Popen) as started:
                table.add(cache, [1e3 * harness.seconds(lotka_volterra), started.call_count])


def main() -> None:
    harness.describe_machine()
    start()
    noise = 0.25 * np.random.default_rng(0).normal(size=(len(TIMES), 2))
    seen = np.log(lotka_volterra()(TRUTH, TIMES, TOLERANCE)) + noise
    gradients(seen)
    inside_nutpie(seen)
    tape()


if __name__ == "__main__":
    main()
