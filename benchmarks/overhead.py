"""Times one call of a tiny op inside a compiled loop. Needs `uv run --group benchmarks`, for JAXbind."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jaxbind
import numpy as np

import dualmode as dm
import harness

SOURCE = """
#include <dualmode/kernel.h>
static int32_t shapes(const dm_call *call, dm_shape *out) {
  out->dtype = DM_FLOAT64, out->rank = 1, out->shape[0] = call->primals->size;
  return DM_OK;
}
static int32_t value(const dm_call *call) {
  for (int64_t i = 0; i < call->primals->size; ++i)
    ((double *)call->results->data)[i] = -((double *)call->primals->data)[i];
  return DM_OK;
}
DM_EXPORT const dm_kernel negate = {sizeof(dm_kernel), DM_ABI_VERSION, 0, 1, 1,
                                    .shapes = shapes, .value = value};
"""


def in_c() -> Callable[[Any], Any]:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "negate.so")
        command = ["cc", "-O2", "-shared", "-fPIC", f"-I{dm.include_dir()}", "-xc", "-", "-o", str(library)]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        return dm.load_kernel(library, "negate")


def in_jaxbind() -> Callable[[Any], Any]:
    def negate(out: Any, args: Any, kwargs_dump: Any) -> None:
        np.negative(args[0], out=out[0])

    def like(x: Any, **_: Any) -> Any:
        return ((x.shape, x.dtype),)

    call = jaxbind.get_linear_call(negate, negate, like, like)
    return lambda x: call(x)[0]


def loop_of(op: Callable[[Any], Any]) -> Callable[[int], Any]:
    loop, x = jax.jit(lambda n, x: jax.lax.fori_loop(0, n, lambda _, x: op(x), x)), np.arange(4.0)
    harness.require_equal("the op", loop(3, x), -x)
    return lambda n: loop(n, x).block_until_ready()


def main() -> None:
    harness.describe_machine()
    ops = {
        "C": in_c(),
        "Numba": dm.kernel(lambda x: -x, out=lambda x: x, backend="numba"),
        "NumPy": dm.kernel(np.negative, out=lambda x: x, backend="numpy"),
        "JAXbind": in_jaxbind(),
        "pure_callback": lambda x: jax.pure_callback(np.negative, x, x),
    }
    times = harness.time_per_call({name: loop_of(op) for name, op in ops.items()})
    table = harness.Table("One call, µs", ["op", "time", "JAXbind ÷ it", "pure_callback ÷ it"])
    for name, taken in times.items():
        table.add(name, [1e6 * taken, times["JAXbind"] / taken, times["pure_callback"] / taken])


if __name__ == "__main__":
    main()
