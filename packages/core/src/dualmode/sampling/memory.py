"""Refuses a sampling run that can't fit in memory, before it starts."""

import resource
from collections.abc import Iterator
from pathlib import Path

import psutil
from rich.filesize import decimal

from dualmode.errors import InputError
from dualmode.sampling.settings import Settings

_BYTES_PER_NUMBER = 8
_STATISTICS_PER_DRAW = 6
_COPIES_OF_THE_DRAWS = 4  # at the peak, while they are joined, stacked and mapped onto the bounds
_VECTORS_PER_CHAIN = 64  # its state, and the ends of its trajectory's subtrees
_OVERHEAD_PER_CHAIN = 8_000

_OWN_CONTROL_GROUPS = Path("/proc/self/cgroup")
_CONTROL_GROUPS = Path("/sys/fs/cgroup")


def require_room(settings: Settings, numbers_per_draw: int) -> None:
    """Raises an `InputError` if the run's chains and draws need more memory than is available.

    `numbers_per_draw` counts what the posterior keeps of one draw of one chain, without its statistics.
    """
    draws, chains, numbers = int(settings.draws), int(settings.chains), int(numbers_per_draw)
    per_draw = _COPIES_OF_THE_DRAWS * (numbers + _STATISTICS_PER_DRAW) * _BYTES_PER_NUMBER
    per_chain = _OVERHEAD_PER_CHAIN + _VECTORS_PER_CHAIN * numbers * _BYTES_PER_NUMBER
    needed = chains * (per_chain + draws * per_draw)
    available = available_memory()
    if needed <= available:
        return
    most_draws = (available // chains - per_chain) // per_draw
    remedy = f"at most {most_draws:,} draws, or fewer chains" if most_draws > 0 else "fewer chains"
    raise InputError(
        f"{chains:,} × {draws:,} draws of {numbers:,} numbers need about {decimal(needed)} of memory, "
        f"and {decimal(available)} is available; ask for {remedy}"
    )


def available_memory() -> int:
    """The bytes that this process can still take: what is free, within its `ulimit` and its container."""
    used = psutil.Process().memory_info()
    room = [psutil.virtual_memory().available]
    room += [limit - used.rss for limit in _control_group_limits()]
    for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, getattr(used, "data", 0))):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            room.append(limit - taken)
    return max(0, min(room))


def _control_group_limits() -> Iterator[int]:
    """The limits of this process's control group and its parents, which containers and batch systems set."""
    for line in _read(_OWN_CONTROL_GROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:  # version 2
            root, file = _CONTROL_GROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            root, file = _CONTROL_GROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            limit = _read(root / level / file).strip()
            if limit.isdigit():
                yield int(limit)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # another system, or a group that this process may not see
        return ""
