"""A gradient's memory and time: `reversible_scan` beside `scan`, and `invertible` on a coupling stack."""

import functools
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import dualmode as dm
import harness

SIDE = 100  # of 100 × 100 steps


def leapfrog(stiffness: Any, dt: float, state: Any, _: None) -> Any:
    angle = state[0] + dt / 2 * state[1]
    speed = state[1] - dt * stiffness * jnp.sin(angle)
    return angle + dt / 2 * speed, speed


def scan(step: Callable[..., Any], init: Any, length: int) -> Any:
    return jax.lax.scan(lambda state, x: (step(state, x), None), init, length=length)[0]


def integrate(how: str, stiffness: Any) -> Any:
    step, init = functools.partial(leapfrog, stiffness, 1e-3), (np.linspace(0, 2, 1000), np.zeros(1000))
    if how == "reversible_scan":
        return dm.reversible_scan(step, functools.partial(leapfrog, stiffness, -1e-3), init, length=SIDE**2)[
            0
        ]
    if how == "scan":
        return scan(step, init, SIDE**2)[0]
    return scan(jax.checkpoint(lambda state, _: scan(step, state, SIDE)), init, SIDE)[0]


def compare(title: str, functions: dict[str, Callable[..., Any]], *args: Any) -> None:
    """Ratios are to the first."""
    args = jax.device_put(args)
    programs = {
        name: jax.jit(jax.grad(lambda *xs, f=f: (f(*xs) ** 2).mean())).lower(*args).compile()
        for name, f in functions.items()
    }
    first = next(iter(programs))
    for name, program in programs.items():
        harness.require_equal(name, program(*args), programs[first](*args), 1e-8)
    times = harness.time_per_call(
        {
            name: lambda n, p=p: [jax.block_until_ready(p(*args)) for _ in range(n)]
            for name, p in programs.items()
        },
        5,
    )
    memory = {name: program.memory_analysis().temp_size_in_bytes for name, program in programs.items()}
    table = harness.Table(title, ["gradient by", "memory, MB", "× less", "time, ms", "× the time"])
    for name in programs:
        table.add(
            name,
            [memory[name] / 1e6, memory[first] / memory[name], 1e3 * times[name], times[name] / times[first]],
        )


def main() -> None:
    harness.describe_machine()
    ways = {how: functools.partial(integrate, how) for how in ("scan", "jax.checkpoint", "reversible_scan")}
    compare("10,000 leapfrog steps of 1,000 pendulums", ways, np.ones(1000))
    example = runpy.run_path(str(Path(__file__).resolve().parents[1] / "examples/coupling_stack.py"))
    stacks = {"plain JAX": example["stack"], "invertible": dm.invertible(example["stack"])}
    compare("48 coupling blocks on 4,096 × 32 numbers", stacks, *example["problem"](48, 4096))


if __name__ == "__main__":
    main()
