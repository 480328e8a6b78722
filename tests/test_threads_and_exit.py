"""Kernels and fits that run at once, and a process that ends while one does."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import dualmode as dm
from dualmode.threads import usable_cores


class Overlaps:
    """A rule that notes whether another call was ever inside it at the same time."""

    def __init__(self):
        self.inside, self.most = 0, 0

    def __call__(self, x, centre=0.0):
        self.inside += 1
        time.sleep(2e-4)
        self.most = max(self.most, self.inside)
        self.inside -= 1
        return x - x.dtype.type(centre)


CALLS = {
    "options": (lambda op: op(np.zeros(1), centre=1.0), lambda op: op(np.zeros(1), centre=2.0)),
    "ranks": (lambda op: op(np.zeros(1)), lambda op: op(np.zeros((1, 1)))),
    "dtypes": (lambda op: op(np.zeros(1)), lambda op: op(np.zeros(1, np.float32))),
}


def repeated_at_once(calls, op):
    for call in calls:
        call(op)
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda call: {float(call(op).sum()) for _ in range(100)}, calls))


@pytest.mark.parametrize("difference", CALLS)
@pytest.mark.parametrize("thread_safe", [False, True])
def test_a_kernel_has_one_lock_however_it_is_called(difference, thread_safe):
    rule = Overlaps()
    op = dm.kernel(rule, out=lambda x, **_: x, backend="numpy", thread_safe=thread_safe)
    found = repeated_at_once(CALLS[difference], op)
    assert rule.most == (2 if thread_safe else 1)
    assert found == ([{-1.0}, {-2.0}] if difference == "options" else [{0.0}, {0.0}])


def test_an_inverse_takes_turns_with_its_kernel():
    rule = Overlaps()
    op = dm.kernel(
        rule, vjp=lambda x, c: (c,), inverse=lambda y: (rule(y),), out=lambda x: x, backend="numpy"
    )
    slope = jax.jit(jax.grad(dm.invertible(lambda x: op(op(2 * x) + 1).sum(), on_drift="reject")))
    assert repeated_at_once([lambda op: op(np.zeros(1)), lambda _: slope(np.zeros(1))], op) == [{0}, {2}]
    assert rule.most == 1


@pytest.mark.parametrize(
    ("backend", "rule"),
    [
        ("numpy", "(time.sleep(0.01), 0.99 * x)[1]"),
        pytest.param("numba", "np.sin(np.sin(np.sin(x)))", marks=pytest.mark.slow),
    ],
)
def test_exit_with_a_kernel_in_flight(backend, rule):
    program = f"""
import time, jax, numpy as np, dualmode as dm
op = dm.kernel(lambda x: {rule}, out=lambda x: x, backend="{backend}")
step = lambda _, x: op(x) + x @ x * 0
jax.jit(lambda x: jax.lax.fori_loop(0, 10**6, step, x))(np.ones((300, 300), np.float32))
time.sleep(0.1)
"""
    done = subprocess.run([sys.executable, "-c", program], timeout=120, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


OVERLAPPING_FITS = """
import threading, threadpoolctl, scipy.linalg
from concurrent.futures import ThreadPoolExecutor
from dualmode.threads import one_blas_thread

def counts():
    return sorted({each["num_threads"] for each in threadpoolctl.threadpool_info()})

def first():
    with one_blas_thread():
        first_in.set()
        second_in.wait(60)
        print(counts())
    first_out.set()

def second():
    first_in.wait(60)
    with one_blas_thread():
        second_in.set()
        first_out.wait(60)

first_in, second_in, first_out = (threading.Event() for _ in range(3))
print(counts())
with ThreadPoolExecutor(2) as pool:
    list(pool.map(lambda task: task(), [first, second]))
print(counts())
"""


@pytest.mark.skipif(usable_cores() < 2, reason="BLAS would have one thread anyway")
def test_fits_that_overlap_leave_the_blas_threads_as_they_were():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    counts = subprocess.check_output([sys.executable, "-c", OVERLAPPING_FITS], env=environment, text=True)
    assert counts.split() == ["[2]", "[1]", "[2]"]
