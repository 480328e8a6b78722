import collections
import functools
import gc
import json
import os
import signal
import sys

import jax
import pytest
import threadpoolctl

from dualmode import histfactory, simd
from support import command, covering, workspaces

# Most of the suite's time is compilation of programs that run once.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["NUMBA_OPT"] = "0"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin, at the other test process's cost
threadpoolctl.threadpool_limits(1)
gc.set_threshold(100_000, 20, 20)  # compilers leave millions of objects for each collection to visit
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's children would ignore Ctrl-C
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_default_device", "cpu")  # tests/gpu asks for its device


def pytest_addoption(parser):
    parser.addoption(
        "--every-combination", action="store_true", help="of the tests that are marked `covering`"
    )


@pytest.hookimpl(tryfirst=True)  # before -m chooses a tier
def pytest_collection_modifyitems(config, items):
    products = collections.defaultdict(list)
    for item in items:
        if (marker := item.get_closest_marker("covering")) and not config.getoption("every_combination"):
            products[item.function, marker.args].append(item)
    needless = {item for (_, groups), cases in products.items() for item in covering.needless(cases, groups)}

    seen = collections.Counter()
    for item in items:
        if marker := item.get_closest_marker("sampled"):
            if seen[item.function] % marker.kwargs["one_in"]:
                item.add_marker(pytest.mark.slow)
            seen[item.function] += 1

    config.hook.pytest_deselected(items=list(needless))
    items[:] = [item for item in items if item not in needless]


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    """Commands that the tests start share compiled code with each other, and not with the user."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp() / "cache")


@pytest.fixture(autouse=True, scope="module")
def _pyhf_on_numpy():
    """Its back end is global, and on JAX every new model costs seconds."""
    yield
    if "pyhf" in sys.modules:
        sys.modules["pyhf"].set_backend("numpy")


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
