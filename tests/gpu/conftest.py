import ctypes
import dataclasses
from pathlib import Path

import jax
import pytest

from dualmode import _host
from dualmode.contract import Kernel
from support import builds

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def emulator():
    """The device code, compiled for the host, where a few threads play each block."""
    csrc, own = ROOT / "csrc", ROOT / "tests/native/emulated"
    sources = [own / "kernels.cpp", csrc / "kernels/histfactory/signature.cpp"]
    command = ["c++", "-std=c++20", "-O0", "-w", "-pthread", "-fvisibility=hidden", "-DDM_BUILD=device"]
    command += [f"-I{own}", f"-I{csrc}", f"-I{csrc}/include"]
    loaded = ctypes.CDLL(str(builds.shared_library("emulated", command, sources)))
    for name, code in {"yields": "yields", "logpdf": "logpdf", "morphing_logpdf": "logpdf"}.items():
        address = ctypes.addressof(ctypes.c_char.in_dll(loaded, f"emulated_{code}"))
        _host.add_kernel(f"emulated:histfactory.{name}", address)


@pytest.fixture
def gpu():
    try:
        device = jax.devices("cuda")[0]
    except RuntimeError:
        pytest.skip("JAX finds no CUDA GPU")
    assert _host.has_kernel("cuda:histfactory.logpdf"), "build with DUALMODE_CUDA=ON: see docs/gpu.md"
    with jax.default_device(device):
        yield


@pytest.fixture(params=["emulated", "gpu"])
def device_code(request, monkeypatch):
    """Sends every HistFactory kernel that JAX calls to the device code."""
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    request.getfixturevalue("emulator")
    call = Kernel.__call__
    monkeypatch.setattr(
        Kernel, "__call__", lambda k, *xs: call(dataclasses.replace(k, name=f"emulated:{k.name}"), *xs)
    )
