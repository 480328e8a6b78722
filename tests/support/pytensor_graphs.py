import pytensor
import pytest
from pytensor.compile.mode import Mode

from dualmode_pymc import KernelOp

BACK_ENDS = {
    "perform": Mode("py", "fast_run").excluding("fusion", "cxx_only", "BlasOpt"),
    "numba": "NUMBA",
    "jax": "JAX",
}


@pytest.fixture
def without_c():
    """PyTensor compiles C for some constants and scalar loops in any mode, at a second or more each."""
    with pytensor.config.change_flags(cxx=""):
        yield


def kernel_calls(function):
    return [str(node.op.call) for node in function.maker.fgraph.toposort() if isinstance(node.op, KernelOp)]


def pushforward(outputs, inputs, tangents):
    """Through the Ops' own rules."""
    if hasattr(pytensor.gradient, "pushforward"):
        return pytensor.gradient.pushforward(list(outputs), inputs, tangents, use_op_pushforward=True)
    return pytensor.gradient.Rop(list(outputs), inputs, tangents, use_op_rop_implementation=True)
