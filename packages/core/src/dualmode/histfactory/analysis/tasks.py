"""Runs scans and toys on Dask, so that the scheduler needs no dualmode and no task pays for another's crash.

Dask gives a task up once several workers have died while they held it, even if it was only waiting there,
or running beside the cause. So such a task is run again alone, and fails only if workers die then too.
"""

import importlib.util
import pickle
import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from dualmode.errors import InputError
from dualmode.histfactory.analysis.cluster import require_workers

if TYPE_CHECKING:
    from distributed import Client, Future

Job = TypeVar("Job")
"""All that the tasks share, which travels once."""

Result = TypeVar("Result")

_DEATHS_TO_BLAME = 4


class _Killed(NamedTuple):
    """Dask gave the task up after this many workers had died."""

    deaths: int


def run_tasks(
    client: "Client", job: Job, tasks: Mapping[str, Callable[[Job], Result]]
) -> Iterator[tuple[str, Result | str]]:
    """Calls each task with `job` on a worker. Yields its name and its result, or else why it failed."""
    first_workers = set(client.nthreads())
    suspects = []
    for name, outcome in _run_together(client, job, tasks):
        if isinstance(outcome, _Killed):
            suspects.append(name)
        else:
            yield name, outcome
    for name in suspects:
        yield name, _run_alone(client, job, tasks[name], first_workers)


def _run_alone(
    client: "Client", job: Job, task: Callable[[Job], Result], first_workers: set[str]
) -> Result | str:
    """Runs one task by itself, until it ends or enough workers have died to blame it.

    It prefers the workers that have never died, in case something else keeps killing the others.
    """
    deaths = 0
    while deaths < _DEATHS_TO_BLAME:
        survivors = sorted(first_workers.intersection(client.nthreads()))
        [(_, outcome)] = _run_together(client, job, {"alone": task}, survivors)
        if not isinstance(outcome, _Killed):
            return outcome
        deaths += outcome.deaths
    return (
        f"{deaths} workers died while it was the only point running; "
        "see whether they run out of memory, and run it again"
    )


def _run_together(
    client: "Client", job: Job, tasks: Mapping[str, Callable[[Job], Result]], preferred: Sequence[str] = ()
) -> Iterator[tuple[str, Result | str | _Killed]]:
    """Submits all the tasks, to start in order, and yields the name and outcome of each as it ends."""

    # A scheduler unpickles what it is sent. A nested function travels by value, and bytes import nothing.
    def call(pickled_task: bytes, pickled_job: bytes) -> object:
        return pickle.loads(pickled_task)(pickle.loads(pickled_job))

    placement = {"workers": list(preferred), "allow_other_workers": True} if preferred else {}
    # A task rather than scattered data, so that the scheduler can make it again if its worker dies.
    shared_job = client.submit(bytes, pickle.dumps(job), pure=False, **placement)
    finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
    names = {}
    for place, (name, task) in enumerate(tasks.items()):
        # Without priorities, the order would depend on when the job arrives.
        future = client.submit(call, pickle.dumps(task), shared_job, pure=False, priority=-place, **placement)
        names[future] = name
        future.add_done_callback(finished.put)
    while names:
        try:
            future = finished.get(timeout=1)
        except queue.Empty:
            require_workers(client)
            continue
        outcome: Result | str | _Killed = _outcome(client, future)
        yield names.pop(future), outcome
        future.release()


def _outcome(client: "Client", future: "Future") -> Result | str | _Killed:
    """A finished task's result, or else the text of whatever it raised. Other errors end the run."""
    from distributed import KilledWorker

    try:
        # A result that died with its worker is computed again here, which may then fail.
        return future.result()
    except KilledWorker as error:
        return _Killed(error.allowed_failures + 1)
    except Exception as error:  # Dask raises the task's own error here, which can be of any type
        if future.cancelled() or client.status != "running":
            raise InputError("the scheduler is gone; run it again, which resumes a scan") from error
        if future.status != "error":  # then the fault is in this process, and not the task's
            raise
        if _is_dualmode_missing(error):
            raise _not_installed(client) from error
        return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def _is_dualmode_missing(error: Exception) -> bool:
    if not isinstance(error, ModuleNotFoundError):
        return False
    package, _, _ = str(error.name).partition(".")
    return package == "dualmode"


def _not_installed(client: "Client") -> InputError:
    def has_dualmode() -> bool:
        return importlib.util.find_spec("dualmode") is not None

    answers = client.run(has_dualmode, on_error="ignore")
    lacking = ", ".join(address for address, found in sorted(answers.items()) if not found)
    return InputError(
        f"dualmode is missing on the Dask workers at {lacking or 'addresses that have since left'}; "
        "install it on every worker. The scheduler doesn't need it"
    )
