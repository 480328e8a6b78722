"""`dm.cpp`: its messages, its cache, and other processes."""

import os
import pickle
import subprocess
import sys
from unittest import mock

import jax
import pytest

import dualmode as dm
from dualmode import simd

SCALED = """
#include "factor.h"
template <class T>
void scaled(T x, T &y) { y = kFactor * x * x; }
"""
QUICKLY = ["-O0"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder with a kernel, its header, an empty cache, and a compiler that counts its runs."""
    folder = tmp_path / "my kernels, ü#1"
    folder.mkdir()
    (folder / "scaled.cpp").write_text(SCALED)
    (folder / "factor.h").write_text("constexpr double kFactor = 3;")
    (compiler := tmp_path / "counting").write_text(f'#!/bin/sh\necho >>"{folder}/runs"\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder


def runs(project):
    return len((project / "runs").read_text())


def scaled(project):
    return dm.cpp(project / "scaled.cpp", "scaled", "()->()", flags=QUICKLY)


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", f"import sys, pickle, jax, dualmode as dm; {code}", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment)


def test_the_cache_starts_no_process_until_a_header_changes(project):
    first = scaled(project)
    with mock.patch("subprocess.Popen", side_effect=AssertionError):
        assert jax.grad(scaled(project))(2.0) == 12
    pickled = pickle.dumps(first)
    (project / "factor.h").write_text("constexpr double kFactor = 5;")
    assert (jax.jit(scaled(project))(2.0), jax.jit(first)(2.0), runs(project)) == (20, 12, 2)
    with pytest.raises(dm.InputError, match="has changed since"):
        pickle.loads(pickled)


@pytest.mark.slow
def test_each_instruction_set_and_compiler_has_its_own_build(project):
    before = simd.current()
    try:
        for name in simd.available():
            simd.select(name)
            assert scaled(project)(2.0) == 12
    finally:
        simd.select(before)
    with open(os.environ["CXX"], "a") as compiler:
        compiler.write("# upgraded")
    scaled(project)
    assert runs(project) == len(simd.available()) + 1


@pytest.mark.slow
def test_processes_that_start_together_build_once(project):
    code = f"print(jax.grad(dm.cpp(sys.argv[1], 'scaled', '()->()', flags={QUICKLY}))(2.0))"
    processes = [python(code, project / "scaled.cpp") for _ in range(3)]
    assert [process.communicate()[0] for process in processes] == ["12.0\n"] * 3
    assert runs(project) == 1


@pytest.mark.slow
def test_a_pickle_works_in_a_process_with_another_cache_and_on_a_dask_worker(project):
    from dask.distributed import Client

    op = dm.cpp(SCALED.replace('#include "factor.h"', "#define kFactor 3"), "scaled", "()->()", flags=QUICKLY)
    (file := project / "op.pickle").write_bytes(pickle.dumps(op))
    code = "print(jax.grad(pickle.load(open(sys.argv[1], 'rb')))(2.0))"
    assert python(code, file, XDG_CACHE_HOME=str(project)).communicate()[0] == "12.0\n"
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        assert client.submit(lambda f: float(jax.hessian(f)(2.0)), op).result() == 6
    assert runs(project) == 2


@pytest.mark.parametrize(
    ("body", "signature", "message"),
    [
        ("y = x * nonesuch;", "()->()", r"(?s)f\.cpp:3:\d+: error.*y = x \* nonesuch;"),
        ("y = std::exp(x);", "()->()", r"(?s)without std::.*f\.cpp:3:"),
        ("double z = x; y = z;", "()->()", r"(?s)value_of.*f\.cpp:3:"),
        ("y = x; } void f_vjp(double, double, double &) {", "()->()", "f_vjp, must each be one `template"),
        ("y = x;", "(n)->()", "doesn't fit its signature.*dm::In"),
        ("y = x;", "(),()->()", "doesn't fit its signature.*one operand for each parameter"),
    ],
)
@pytest.mark.sampled(one_in=6)
def test_a_compile_error_shows_the_users_line(body, signature, message):
    with pytest.raises(dm.CompileError, match=message):
        dm.cpp(f"template <class T>\nvoid f(T x, T &y) {{\n  {body}\n}}", "f", signature, flags=QUICKLY)


@pytest.mark.parametrize(("variable", "value"), [("PATH", ""), ("CXX", "nonesuch++")])
def test_a_missing_compiler_says_what_to_install(monkeypatch, variable, value):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(dm.InputError, match=r"apt install g\+\+"):
        dm.cpp(SCALED, "scaled", "()->()")


@pytest.mark.parametrize(
    ("source", "signature", "settings", "message"),
    [
        ("nonesuch.cpp", "()->()", {}, "can't read nonesuch.cpp"),
        (SCALED, "(n)", {}, "signature"),
        (SCALED, "()->()", {"nondiff": 1}, "has 1 inputs"),
    ],
)
def test_bad_arguments(source, signature, settings, message):
    with pytest.raises(ValueError, match=message):
        dm.cpp(source, "scaled", signature, **settings)
