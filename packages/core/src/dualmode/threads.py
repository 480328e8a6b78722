"""How many threads to use."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import threadpoolctl

_limiting = threading.Lock()


def usable_cores() -> int:
    """The number of cores that this process may run on."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return count or 1


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Holds BLAS at one thread within the block.

    NumPy and SciPy each bring a pool of spinning threads, which at a few hundred parameters cost more than
    they save. One thread also makes the rounding the same however many cores there are.
    """
    # The count belongs to the process, so one caller at a time sets and restores it. A second would take
    # the first one's limit for the user's own setting, and put that back.
    with ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            # A native fit holds SciPy's at 1 while it runs, and restores it itself.
            threaded = [each.filepath for each in _controller().lib_controllers if each.num_threads > 1]
            stack.enter_context(_controller().select(filepath=threaded).limit(limits=1, user_api="blas"))
        yield


@functools.cache
def _controller() -> threadpoolctl.ThreadpoolController:
    import scipy.linalg  # noqa: F401  (the controller sees only the libraries that are loaded)

    return threadpoolctl.ThreadpoolController()
