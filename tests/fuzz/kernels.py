"""Calls every rule of every built-in kernel with damaged tables, plans and arrays, under sanitizers.

It builds the native code with GCC's AddressSanitizer and UBSan, or ThreadSanitizer, and calls it from
several threads. From `tests/`: python -m fuzz.kernels
"""

import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from dualmode import gp, simd, statespace
from dualmode.contract import DTYPES, Call, Kernel, Rule, Spec, dtype_code
from dualmode.density.chart import KERNEL as CHART
from dualmode.gp.terms import flatten
from dualmode.histfactory.formats.loading import read_model
from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.lapack import routine_addresses
from dualmode.optimize.native import fit_kernel
from dualmode.optimize.task import Task
from dualmode.statespace.system import arrays_of
from fuzz import driver
from support import builds
from support.kernels import plain_chart
from support.morphing import morphing_model
from support.workspaces import MU, modifier, random_point, random_workspace, sample, workspace

ROOT = Path(__file__).resolve().parents[2]
SANITIZERS = {"address": ("address,undefined", "libasan.so"), "thread": ("thread", "libtsan.so")}


class Buffer(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("shape", ctypes.c_void_p),
        ("rank", ctypes.c_int64),
        ("dtype", ctypes.c_int64),
    )


def build(sanitizer):
    """One instruction set stands for all: they share their source."""
    csrc, own = ROOT / "csrc", ROOT / "tests/native"
    sources = [
        own / "sanitized.cpp",
        *csrc.glob("kernels/*/*.cpp"),
        csrc / "simd/builds.cpp",
        csrc / "sampler/nuts.cpp",
        csrc / "sampler/team.cpp",
    ]
    sources += [
        csrc / f"host/{name}.cpp"
        for name in ("frame", "run", "dense", "registry", "scratch", "shutdown", "sites")
    ]
    flags = ["g++", "-std=c++20", "-O0", "-g1", "-w", "-pthread", "-fvisibility=hidden"]
    flags += [
        f"-fsanitize={SANITIZERS[sanitizer][0]}",
        "-fno-sanitize-recover=all",
        "-Dalways_inline=unused",  # unoptimised and inlined, the recursions take minutes to compile
        "-DDM_BUILD=baseline",
        "-Davx2=baseline",
        "-Davx512=baseline",
    ]
    flags += [
        f"-I{own}/emulated",
        f"-I{csrc}",
        f"-I{csrc}/include",
        *["-mavx2"] * ("avx2" in simd.available()),
    ]
    return builds.shared_library(f"{sanitizer}_sanitizer", flags, sources)


@functools.cache
def model(number):
    if number >= 12:
        return Likelihood.of(morphing_model(number))
    wide = modifier("normsys", "a", {"hi": 60.0, "lo": 0.0})
    document = random_workspace(number) if number else workspace({"SR": ([3], sample("s", [2.0], MU, wide))})
    return Likelihood.of(read_model(document, normsys=["code4", "code1"][number % 2]))


def process_primals(rng):
    terms = [gp.SHO(1.0, 2.0, 0.6), gp.Matern52(1.0, 2.0), gp.Exponential(0.5, 1.0)]
    first, second, third = rng.choice(terms, 3)
    kinds, parameters = flatten(rng.choice([first, first + second, first * second + third]))
    name, n = rng.choice(["logpdf", "logpdf", "predict", "colour"]), rng.choice([0, 1, 2, 5, 70])
    series = [*rng.normal(size=(2, n)), np.ones(rng.choice([1, n]))]
    new_times = [rng.normal(size=rng.integers(3))] if name == "predict" else []
    return Kernel(f"gp.{name}"), [np.array(kinds, np.int32), parameters, *series, *new_times]


def system_primals(rng):
    n, m, steps = rng.choice([0, 1, 2, 3, 5]), rng.choice([0, 1, 1, 2, 3]), rng.choice([0, 1, 2, 3, 12])

    def in_time(x):
        return x * np.ones((rng.choice([1, 1, steps]), 1, 1))

    matrices = rng.normal(size=(n, n)) / 5, np.eye(n), rng.normal(size=(m, n)), np.eye(m)
    arrays = [x.copy() for x in arrays_of(statespace.System(*map(in_time, matrices), 0.0, np.eye(n)))]
    name = rng.choice(
        ["logpdf", "logpdf", "per_step", "filter", "smooth", "simulate", "draw_states", "stationary"]
    )
    if name == "stationary":
        return Kernel("statespace.stationary"), [*matrices[:2], np.ones(n)]
    noises = [rng.normal(size=(steps, n)), rng.normal(size=(steps, m))]
    y = np.where(noises[1] > 1.5, np.nan, 1.0)
    series = {"simulate": noises, "draw_states": [y, *noises]}.get(name, [y])
    return Kernel(f"statespace.{name}"), [*arrays, *series]


def walled_primals(rng, is_fit):
    """The likelihood whose walls give way, or its fit, with some bins emptied."""
    m = model(int(rng.integers(20)))
    problem = m.as_problem(np.where(rng.random(m.data.size) < 0.2, 0, m.data))
    density, start = problem.relaxed_density(), random_point(m, rng)
    if not is_fit:
        table, data, give = density.operands
        return density.formula.kernel, [start, table, data, rng.choice([0, 0.1, 10], give.shape)]
    kernel = fit_kernel(density.formula, has_walls=True)
    primals = kernel.primals(Task.of(problem, start[None], m.bounds), density.operands, np)
    return kernel, list(map(np.array, primals))


def valid_primals(rng):
    if rng.random() < 0.1:
        return walled_primals(rng, is_fit=rng.random() < 0.2)
    kind = rng.choice(
        ["yields", "logpdf", "logpdf", "logpdf", "chart", "cumprod", "window", "priors", "gp", "statespace"]
    )
    if kind == "gp":
        return process_primals(rng)
    if kind == "statespace":
        return system_primals(rng)
    if kind in ("yields", "logpdf"):
        m, constrained = model(int(rng.integers(20))), rng.random() < 0.7
        if kind == "yields":
            return m.yields_kernel, [random_point(m, rng), m.table]
        return m.density_kernel(constrained=constrained), [
            random_point(m, rng),
            m.table,
            m.data if constrained else m.counts,
        ]
    n = int(rng.integers(1, 14))
    if kind == "chart":
        chart = plain_chart(n)
        return CHART, [
            rng.normal(size=n),
            *rng.choice([chart, chart.whitened(np.zeros(n), np.eye(n))]).operands,
        ]
    if kind == "priors":
        return Kernel("add_priors"), [
            np.ones(n),
            np.ones(n),
            rng.integers(n, size=3, dtype=np.int32),
            np.ones((3, 8)),
        ]
    x = rng.normal(size=rng.choice([0, 1, 2, 5, 9, 300], rng.integers(1, 3)))
    if kind == "cumprod":
        return Kernel("cumprod", (int(rng.integers(-1, x.ndim)),)), [x]
    window = rng.integers([0, 1, 1, 1, 1, 0, -3, -3], [x.ndim, 7, 4, 4, 4, 3, 5, 5]).tolist()
    return Kernel(str(rng.choice(["window.product", "window.logsumexp"])), tuple(window)), [x]


def valid_call(rng):
    """The kernel's name, the plan, the operands and then the results."""
    kernel, primals = valid_primals(rng)
    takes_float32 = not kernel.name.endswith(("add_priors", "relaxed"))
    if rng.random() < 0.2 and takes_float32 and primals[0].dtype.kind == "f":
        primals[0] = primals[0].astype(np.float32)
    specs, rule = (
        [Spec(x.shape, x.dtype) for x in primals],
        Rule(rng.choice(sorted(kernel.description.rules))),
    )
    outputs, aux, residuals = kernel.signature(specs)
    smooth = [i for i, x in enumerate(primals) if kernel.is_differentiable(i, x.dtype)]

    def some(indices, needed=True):
        return tuple(i for i in indices if needed and rng.random() < 0.8)

    results = {
        Rule.value: range(len(outputs) + len(aux) + len(residuals)),
        Rule.value_and_grad: [*range(1 + len(aux)), *(1 + len(aux) + i for i in smooth)],
        Rule.hessian: [i * len(primals) + j for i in smooth for j in smooth],
        **dict.fromkeys((Rule.vjp, Rule.hvp), smooth),
    }.get(rule, range(len(outputs)))
    pulls, pushes = rule in (Rule.vjp, Rule.hvp), rule in (Rule.jvp, Rule.hvp, Rule.d2)
    call = Call(
        kernel,
        rule,
        some(results),
        some(range(len(outputs)), pulls),
        some(smooth, pushes),
        some(smooth, rule is Rule.d2),
    )
    linear = [*residuals[: call.n_residuals], *(outputs[i] for i in call.cotangents)]
    linear += [specs[i] for i in (*call.tangents, *call.tangents2)]
    batch = tuple(rng.choice([0, 1, 2, 7], rng.choice([0, 0, 1, 2]), p=[0.04, 0.2, 0.38, 0.38]))
    shared = rng.random() < 0.3  # as in a batch of Hessian-vector products
    arrays = [*primals, *(rng.normal(size=spec.shape).astype(spec.dtype) for spec in linear)]
    own = [
        [n if rng.random() < 0.6 and not (shared and i < len(primals)) else 1 for n in batch]
        for i in range(len(arrays))
    ]
    arrays = [np.broadcast_to(x, (*lengths, *x.shape)).copy() for x, lengths in zip(arrays, own, strict=True)]
    arrays += [np.empty(batch + spec.shape, spec.dtype) for spec in call.result_specs(specs)]
    on_device = (
        kernel.name.endswith(("yields", "logpdf"))
        and kernel.name.startswith("hist")
        and np.prod(batch) < 8
        and rng.random() < 0.1
    )
    return "emulated:" * bool(on_device) + kernel.name, np.array(call.plan(len(batch)), np.int64), arrays


def damage(plan, arrays, rng):
    i, how = rng.integers(len(arrays)), rng.integers(10)
    tables = [x for x in arrays if x.dtype == np.uint8 and x.size and x.size % 4 == 0]
    if how < 4 and tables:
        indices = tables[0].reshape(-1).view(np.uint32)[-1500:]
        # Mostly small changes, as large ones are simply refused.
        at = rng.integers(len(indices), size=rng.choice([1, 1, 3]))
        indices[at] = rng.choice(
            [0, 1, 5, 2**31, 2**32 - 1, *(indices[at].astype(int) + rng.choice([1, 1, 4])) % 2**32]
        )
    elif how < 5 and (x := arrays[i]).size:
        x.flat[rng.integers(x.size)] = rng.choice(
            [np.nan, np.inf, -np.inf, 0, -1e30] if x.dtype.kind == "f" else [0, 1, 127]
        )
    elif how < 6 and (x := arrays[i]).ndim:
        arrays[i] = np.delete(x, slice(rng.choice([1, 8, 10**9])), rng.integers(x.ndim)).copy()
    elif how < 7:
        x = arrays[i]
        arrays[i] = [np.zeros(x.shape, rng.choice(DTYPES)), x[None].copy(), x.ravel().copy(), np.zeros(())][
            rng.integers(4)
        ]
    elif how < 8:
        arrays.pop(i) if len(arrays) > 1 and rng.random() < 0.5 else arrays.insert(i, arrays[i].copy())
    elif len(plan):  # a table's sizes go up to 2^28, but a window's result that long would be computed
        at = rng.integers(len(plan))
        large = 2**28 - 1 if any(x.dtype == np.uint8 for x in arrays) else 2**12
        plan[at] = rng.choice([plan[at] + 1, plan[at] - 1, 0, -1, 17, large, 2**40, 2**62, -(2**62)])
    return plan[: rng.integers(len(plan) + 1)].copy() if rng.random() < 0.02 else plan


def case(library, seed):
    rng = np.random.default_rng(seed)
    if rng.random() < 0.01:
        step, outside = (
            ctypes.c_double(rng.choice(x)) for x in ([0, 0.3, 1e9, np.nan], [np.nan, np.inf, -np.inf, -1e9])
        )
        assert np.isfinite(
            library.walk(
                ctypes.c_size_t(rng.integers(6)),
                ctypes.c_uint64(seed),
                int(rng.integers(-1, 6)),
                step,
                outside,
            )
        )
        return "walked"
    (name, plan, arrays), damages = valid_call(rng), rng.choice([0, 1, 1, 1, 2])
    for _ in range(damages):
        plan = damage(plan, arrays, rng)
    shapes = [np.array(x.shape, np.int64) for x in arrays]
    buffers = [
        Buffer(x.ctypes.data, s.ctypes.data, x.ndim, dtype_code(x.dtype))
        for x, s in zip(arrays, shapes, strict=True)
    ]
    sizes = ctypes.c_size_t(len(plan)), ctypes.c_size_t(len(buffers))
    accepted = library.call(name.encode(), plan.ctypes, sizes[0], (Buffer * len(buffers))(*buffers), sizes[1])
    assert accepted or damages or name.startswith("emulated"), "a valid call was refused"
    return "refused" if not accepted else "ran, damaged" if damages else "ran"


def connect_lapack(library):
    routines = routine_addresses()
    names = (ctypes.c_char_p * len(routines))(*map(str.encode, routines))
    addresses = (ctypes.c_size_t * len(routines))(*routines.values())
    library.connect_lapack(names, addresses, ctypes.c_size_t(len(routines)))


def main():
    parser = driver.parser(__doc__)
    parser.add_argument("--sanitizer", choices=SANITIZERS, default="address")
    parser.add_argument("--library", help="one that is built already, with its runtime preloaded")
    arguments = parser.parse_args()
    if arguments.library:
        library = ctypes.CDLL(arguments.library)
        library.call.restype, library.walk.restype = ctypes.c_bool, ctypes.c_double
        connect_lapack(library)
        driver.run(functools.partial(case, library), arguments, threads=3)
    runtimes = SANITIZERS[arguments.sanitizer][1], "libstdc++.so"
    paths = (
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip() for name in runtimes
    )
    # Python keeps memory to the end, so leaks have a test of their own.
    settings = {
        "LD_PRELOAD": " ".join(paths),
        "ASAN_OPTIONS": "detect_leaks=0:hard_rss_limit_mb=6000",
        "OPENBLAS_NUM_THREADS": "1",
    }
    again = [sys.executable, "-m", "fuzz.kernels", *sys.argv[1:], "--library", build(arguments.sanitizer)]
    sys.exit(subprocess.run(again, env=os.environ | settings).returncode)


if __name__ == "__main__":
    main()
