"""What accelerators are given, which needs none to check."""

import jax
import numpy as np
import pytest

from dualmode import _host, devices, histfactory
from dualmode.density.chart import apply_chart
from support.kernels import CASES, SMALL_POINT, plain_chart, small_model
from support.workspaces import MU, sample, workspace

CUDA_BUILD = _host.has_kernel("cuda:histfactory.logpdf")


def lowered(f, platform, *args):
    return jax.jit(f).trace(*args).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.quick
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("name", ["logpdf", "yields", "cumprod", "window", "chart"])
@pytest.mark.sampled(one_in=2)
def test_every_built_in_kernel_lowers(name, platform):
    if name == "chart":
        operands = plain_chart(3).whitened(np.zeros(3), np.eye(3)).operands
        op, args, orders = lambda u: apply_chart(u, operands), [np.ones(3)], [jax.jacfwd, jax.jacrev]
    else:
        op, _, args = CASES[name]()
        orders = [jax.jacrev, jax.hessian, lambda f: jax.jacfwd(jax.jacfwd(f))]
    text = lowered(lambda *xs: [op(*xs), *(order(op)(*xs) for order in orders)], platform, *args)
    native = CUDA_BUILD and platform == "cuda" and name in ("logpdf", "yields")
    assert ("custom_call @dualmode" in text) == native
    assert (f"cuda:histfactory.{name}" in text) == native


@pytest.mark.skipif(not CUDA_BUILD, reason="this is not the CUDA build")
def test_a_batch_is_one_call_with_a_workspace_only_if_it_needs_one():
    large = histfactory.load(workspace({"SR": ([1.0] * 4000, sample("s", [1.0] * 4000, MU))}))
    for model, point, needs in ((small_model(), SMALL_POINT, False), (large, np.ones(1), True)):
        text = lowered(jax.vmap(jax.value_and_grad(model.logpdf)), "cuda", np.tile(point, (4096, 1)))
        [call] = [line for line in text.splitlines() if "custom_call @dualmode" in line]
        assert ("tensor<0xui8>" not in call) == needs


@pytest.mark.parametrize(
    ("backend", "path"),
    [(None, "cpu"), ("tpu", "reference"), ("cuda", "cuda" if CUDA_BUILD else "reference")],
)
def test_inspect_names_the_path(dualmode, monkeypatch, backend, path):
    monkeypatch.setattr(devices, "accelerator", lambda: backend)
    assert f"Kernel: {devices.PATHS[path]}" in dualmode("inspect", "--example").out
