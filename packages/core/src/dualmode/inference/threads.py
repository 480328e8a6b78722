"""How many threads to use."""

import functools
import os
from contextlib import AbstractContextManager
from typing import Any


def usable_cores() -> int:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1


def one_blas_thread() -> AbstractContextManager[Any]:
    """NumPy and SciPy each bring a pool of spinning threads, which at a few hundred parameters cost more
    than they save. One thread also makes the rounding the same however many cores there are."""
    return _controller().limit(limits=1, user_api="blas")


@functools.cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  (the controller sees only the libraries that are loaded)
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()
