"""The same three kernels, written each of the five ways."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import dualmode as dm
from support import builds

WAYS = ["jax", "numpy", "numba", "c", "cpp"]


@functools.cache
def library():
    command, source = ["cc", "-O1", f"-I{dm.include_dir()}"], Path(__file__).with_suffix(".c")
    return builds.shared_library("authored", command, [source], ["-lm"])


def wave_rules(xp):
    """wave((x, a), k, gain=): a pytree, an integer, a static option, two outputs and aux."""

    def value(pair, k, gain):
        x, a = pair
        return (gain * a * xp.sin(k * x), a * (x * x).sum()), xp.int32((x > 0).sum())

    def jvp(primals, tangents, gain):
        ((x, a), k), (t, s) = primals, tangents[0]
        return gain * (s * xp.sin(k * x) + a * k * xp.cos(k * x) * t), (s * x * x + 2 * a * x * t).sum()

    def vjp(primals, cotangent, gain):
        ((x, a), k), (u, v) = primals, cotangent
        return (
            a * (gain * u * k * xp.cos(k * x) + 2 * v * x),
            (gain * u * xp.sin(k * x) + v * x * x).sum(),
        ), None

    def hvp(primals, cotangent, tangents, gain):
        ((x, a), k), (u, v), (t, s) = primals, cotangent, tangents[0]
        mixed = gain * u * k * xp.cos(k * x) + 2 * v * x
        return (s * mixed + a * (2 * v - gain * u * k * k * xp.sin(k * x)) * t, (mixed * t).sum()), None

    def out(pair, k, gain):
        return pair, jax.ShapeDtypeStruct((), np.int32)

    return {"value": value, "jvp": jvp, "vjp": vjp, "hvp": hvp, "out": out, "has_aux": True}


def normal_rules(xp):
    """normal(x, mean, sd): only the fused gradient and the dense Hessian, with the pull as aux."""
    can_raise = xp is np

    def value_and_grad(x, mean, sd):
        z = (x - mean) / sd
        if can_raise and sd < 0:
            raise ValueError("sd is negative")
        if can_raise and z > 1e3:
            raise dm.Reject
        return (-z * z / 2 - xp.log(sd * np.sqrt(2 * np.pi)), z), (-z / sd, z / sd, (z * z - 1) / sd)

    def hessian(x, mean, sd):
        z, w = (x - mean) / sd, 1 / sd**2
        return (-w, w, 2 * z * w), (w, -w, -2 * z * w), (2 * z * w, -2 * z * w, (1 - 3 * z * z) * w)

    return {
        "value_and_grad": value_and_grad,
        "hessian": hessian,
        "out": lambda x, *_: (x, x),
        "has_aux": True,
        "density": True,
    }


def swirl_rules(xp):
    """z² conj(z), which is not holomorphic."""
    return {
        "value": lambda z: z * z * xp.conj(z),
        "jvp": lambda z, t: 2 * z[0] * xp.conj(z[0]) * t[0] + z[0] * z[0] * xp.conj(t[0]),
        "vjp": lambda z, u: (2 * z[0] * xp.conj(z[0]) * u + xp.conj(z[0] * z[0] * u),),
        "hvp": lambda z, u, t: (4 * (xp.conj(z[0]) * t[0]).real * u + xp.conj(2 * z[0] * t[0] * u),),
        "out": lambda z: z,
    }


def from_cpp(name):
    signature, settings = {
        "wave": ("(n),(),(),()->(n),(),()", {"nondiff": 3}),
        "normal": ("(),(),()->(),()", {"density": True}),
        "swirl": ("(n)->(n)", {}),
    }[name]
    op = builds.cpp(Path(__file__).with_suffix(".cpp"), name, signature, **settings)
    return (lambda pair, k, gain: op(pair, k, gain)) if name == "wave" else op


@functools.cache
def kernel(name, way):
    if way == "c":
        return dm.load_kernel(library(), name)
    if way == "cpp":
        return from_cpp(name)
    rules = {"wave": wave_rules, "normal": normal_rules, "swirl": swirl_rules}[name]
    return dm.kernel(**rules(jnp if way == "jax" else np), backend=way)
