"""Tasks for `run_tasks`, in a module that Dask's workers can import."""

import os
import signal
import time

import distributed


def crash(job):
    time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGKILL)


def linger(job):
    """Outlasts a `crash` that starts beside it."""
    time.sleep(0.5)
    return len(job)


def crash_on_worker(name, job):
    if distributed.get_worker().name == name:
        crash(job)
    return len(job)


def now(job):
    return time.monotonic()
