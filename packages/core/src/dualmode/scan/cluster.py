"""The Dask cluster that a scan runs on."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from dualmode.errors import InputError


def require_dask() -> Any:
    try:
        import distributed
    except ModuleNotFoundError:
        raise InputError(
            "a scan needs Dask. In dualmode's folder, run: pip install './packages/core[scan]'"
        ) from None
    return distributed


@contextmanager
def connected(scheduler: str | None, workers: int) -> Iterator[Any]:
    """A client of the given scheduler, which is left running, or of a passing cluster on loopback."""
    distributed = require_dask()
    with ExitStack() as stack:
        address = scheduler or stack.enter_context(
            distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",  # with None, the scheduler would still serve on port 8787
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(distributed.Client(address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"can't reach a Dask scheduler at {scheduler}: {error}") from None
        yield client
