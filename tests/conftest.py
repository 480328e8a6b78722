import functools
import json
import os

import jax
import pytest

from dualmode import histfactory, simd
from support import command, workspaces

# Most of the suite's time is compilation of programs that run once.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["NUMBA_OPT"] = "0"
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_default_device", "cpu")  # tests/gpu asks for its device


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    """Commands that the tests start share compiled code with each other, and not with the user."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp() / "cache")


@pytest.fixture(params=simd.available())
def build(request):
    """Runs the test on each instruction set that this processor has."""
    before = simd.current()
    simd.select(request.param)
    yield request.param
    simd.select(before)


@pytest.fixture(scope="session")
def example():
    return histfactory.load(histfactory.example())


@pytest.fixture
def dualmode(capfd):
    return functools.partial(command.run, capfd)


@pytest.fixture
def small_file(tmp_path):
    (path := tmp_path / "small.json").write_text(json.dumps(workspaces.small()))
    return path
