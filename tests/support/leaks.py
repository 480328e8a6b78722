"""Prints how much memory a round of gradients or of loads keeps, with and without a deliberate leak.

Resident memory moves in steps of megabytes as the allocator pleases, so the fine measure is malloc's own
count of the bytes in use; with PYTHONMALLOC=malloc, that has Python's objects too. Resident memory shows
what bypasses malloc. A leak grows in every round and a cache or a new thread in few, hence the median.
"""

import ctypes
import gc
import itertools
import json
import mmap
import statistics
import sys

import jax
import psutil

from dualmode import histfactory
from support.workspaces import counting, small

ROUNDS, GRADIENTS, LOADS = 5, 200_000, 200

model = histfactory.load(small())
malloc = ctypes.CDLL(None).malloc
fresh_counts = itertools.count()  # so that a cache by content would grow too
kept = []


def memory_in_use():
    gc.collect()
    sys._clear_type_cache()  # it takes thousands of loads to fill up with attribute names
    heap = psutil.heap_info()
    return {"heap": heap.heap_used + heap.mmap_used, "resident": psutil.Process().memory_info().rss}


def growth_per_round(work):
    work()  # compiles, and fills the caches
    growths = []
    for _ in range(ROUNDS):
        before = memory_in_use()
        work()
        after = memory_in_use()
        growths.append({measure: after[measure] - before[measure] for measure in before})
    return {measure: statistics.median(growth[measure] for growth in growths) for measure in growths[0]}


@jax.jit
def descend(steps):
    return jax.lax.fori_loop(0, steps, lambda _, x: x + 1e-9 * jax.grad(model.logpdf)(x), model.init)


def gradients():
    descend(GRADIENTS).block_until_ready()


def leaky_gradients():
    """Loses the smallest block there is, once in 200 gradients."""
    gradients()
    for _ in range(GRADIENTS // 200):
        malloc(1)


def loads(keep=lambda gradient: None):
    for i in range(LOADS):
        source = counting(next(fresh_counts), 2.0, 3.0) if i % 2 else small()
        loaded = histfactory.load(source)
        _, gradient = loaded.as_problem().density().value_and_grad(loaded.init)
        keep(gradient)


def leaky_loads():
    """Keeps one array of a few numbers per load."""
    loads(kept.append)


def leaky_pages():
    """Keeps as much as a page per load, without malloc."""
    pages = mmap.mmap(-1, 4096 * LOADS)
    pages.write(bytes(len(pages)))
    kept.append(pages)


if __name__ == "__main__":
    works = gradients, loads, leaky_gradients, leaky_loads, leaky_pages
    print(json.dumps({work.__name__.replace("_", " "): growth_per_round(work) for work in works}))
