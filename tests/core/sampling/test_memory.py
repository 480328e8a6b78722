import re
import resource

import numpy as np
import psutil
import pytest

from dualmode import InputError
from dualmode.sampling import memory
from dualmode.sampling.settings import Settings

GB = 10**9


@pytest.fixture
def one_gigabyte(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: GB)


def test_the_largest_run_fits_nowhere_and_the_default_one_fits_here():
    memory.require_room(Settings(), 72)
    with pytest.raises(InputError, match="of memory"):
        memory.require_room(Settings(draws=np.int32(10**9), chains=np.int32(10**6)), np.int32(10**5))


@pytest.mark.usefixtures("one_gigabyte")
def test_the_refusal_gives_both_sizes_and_the_most_draws_that_fit():
    with pytest.raises(InputError, match=r"need about 12\.8 GB of memory, and 1\.0 GB is available") as error:
        memory.require_room(Settings(draws=10**6), 94)
    most = int(re.search(r"at most ([\d,]+) draws", str(error.value))[1].replace(",", ""))
    memory.require_room(Settings(draws=most), 94)
    with pytest.raises(InputError):
        memory.require_room(Settings(draws=most + 1), 94)


@pytest.mark.usefixtures("one_gigabyte")
def test_chains_need_room_even_with_one_draw_each():
    with pytest.raises(InputError, match="ask for fewer chains"):
        memory.require_room(Settings(draws=1, chains=10**6), 1)


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/memory.max": "{}", "job/step/memory.max": "max"}),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": "{}"}),
        ("4:memory:/outside/the/container", {"memory/memory.limit_in_bytes": "{}"}),
    ],
)
def test_a_control_group_limits_the_room(monkeypatch, tmp_path, line, files):
    limit = psutil.Process().memory_info().rss + GB // 10
    for name, content in {"own": f"3:cpu:/\n{line}", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content.format(limit) + "\n")
    monkeypatch.setattr(memory, "_OWN_CONTROL_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CONTROL_GROUPS", tmp_path)
    assert memory.available_memory() == pytest.approx(GB // 10, rel=0.2)


def test_ulimit_limits_the_room(monkeypatch):
    limits = {resource.RLIMIT_AS: psutil.Process().memory_info().vms + GB // 10}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (limits.get(kind, resource.RLIM_INFINITY),) * 2)
    assert memory.available_memory() == pytest.approx(GB // 10, rel=0.2)
