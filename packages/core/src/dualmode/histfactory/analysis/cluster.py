"""The Dask cluster that a scan or toys run on."""

import logging
import signal
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from types import ModuleType
from typing import TYPE_CHECKING

from dualmode.errors import InputError

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

_ENDED = ("closed", "failed")


def require_dask() -> ModuleType:
    """The module `distributed`, or an error that says how to install it."""
    try:
        import distributed
    except ModuleNotFoundError:
        raise InputError(
            "a scan, or toys on a scheduler, needs Dask. In dualmode's folder, run: "
            "pip install './packages/core[scan]'"
        ) from None
    return distributed


@contextmanager
def connected(scheduler: str | None, workers: int) -> Iterator["Client"]:
    """A client of the given scheduler, which is left running, or of a temporary cluster on loopback."""
    distributed = require_dask()
    with ExitStack() as stack:
        address = scheduler or _start_local_cluster(stack, workers)
        try:
            client = stack.enter_context(distributed.Client(address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"can't reach a Dask scheduler at {scheduler}: {error}") from None
        yield client


def require_workers(client: "Client") -> None:
    """Raises an error if a local cluster has lost all its workers for good.

    It restarts a worker that dies, unless that dies while starting. A scan would then wait for ever.
    """
    if client.cluster and all(nanny.status.name in _ENDED for nanny in client.cluster.workers.values()):
        raise OSError("every worker has died and none could be restarted; run the scan again to resume it")


def _start_local_cluster(stack: ExitStack, workers: int) -> "LocalCluster":
    """Starts a cluster that `stack` will close, even if Ctrl-C comes while it is starting.

    A terminal sends Ctrl-C to the workers too, but it is for this process to stop them. So the cluster is
    started by a thread that blocks the signal, which its threads and processes inherit.
    """
    import dask
    import distributed

    def start() -> "LocalCluster":
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="dualmode-"))
        stack.enter_context(dask.config.set({"temporary-directory": scratch}))
        resource_tracker.ensure_running()  # if it were started later, it would unblock the signal
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",  # with None, the scheduler would still serve on port 8787
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
        return stack.enter_context(cluster)

    with ThreadPoolExecutor(1) as starter:
        return starter.submit(start).result()
