"""A user's kernel or JAX function as a `Problem`: in fits and in every sampler, with no HistFactory."""

import functools
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import dualmode as dm
from dualmode import native
from dualmode.density.chart import Chart
from dualmode.density.charted import Charted
from dualmode.sampling.nuts.circuit import NativeCall, wire
from dualmode.sampling.registry import find_sampler, installed
from dualmode.sampling.statistics import STATISTICS
from support import authored
from support.agreement import assert_agree
from support.kernels import small_model

SHAPES, RATES = np.array([2.0, 30.0, 5.0]), np.array([0.01, 4.0, 1.0])
NAMES = ["slow", "fast", "held"]
BOUNDS = [(0, None), (0, np.inf), (2.5, 2.5)]


def gammas(x, shapes, rates):
    return ((shapes - 1) * jnp.log(x) - rates * x).sum()


@functools.cache
def gamma_kernel(way):
    """C's and Numba's have a fused gradient. NumPy's has a value and a reverse rule instead."""
    if way == "c":
        return dm.load_kernel(authored.library(), "gammas")

    def value(x, shapes, rates):
        return ((shapes - 1) * np.log(x) - rates * x).sum()

    def value_and_grad(x, shapes, rates):
        return ((shapes - 1) * np.log(x) - rates * x).sum(), ((shapes - 1) / x - rates, None, None)

    def vjp(primals, u):
        x, shapes, rates = primals
        return u * ((shapes - 1) / x - rates), None, None

    def hvp(primals, u, tangents):
        x, shapes, _ = primals
        return -u * (shapes - 1) / x**2 * tangents[0], None, None

    rules = {"value_and_grad": value_and_grad} if way == "numba" else {"value": value, "vjp": vjp}
    return dm.kernel(
        **rules, hvp=hvp, out=lambda x, *_: jax.ShapeDtypeStruct((), x.dtype), nondiff=(1, 2), backend=way
    )


def gamma_problem(way):
    op = gammas if way == "function" else gamma_kernel(way)
    return dm.Problem(op, [1.0, 1.0, 2.5], args=(SHAPES, RATES), bounds=BOUNDS, names=NAMES)


every_way = pytest.mark.parametrize("way", ["function", "c", "numba", "numpy"])


@every_way
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["numpy", "jax"])
def test_a_fit_in_closed_form(way, transform):
    problem = gamma_problem(way)
    fit = transform(lambda init: dm.fit(problem, init=init))(problem.init)
    assert fit.converged
    np.testing.assert_allclose(fit.pars, [*((SHAPES - 1) / RATES)[:2], 2.5], rtol=1e-5)
    np.testing.assert_allclose(fit.errors, [*(np.sqrt(SHAPES - 1) / RATES)[:2], 0], rtol=1e-5)
    assert fit._fields == dm.fit(small_model())._fields


def test_fits_by_name_and_over_a_batch_of_data():
    fit = dm.fit(gamma_problem("function"), fixed={"slow": 7.0}, bounds={"fast": (0, 3)})
    assert fit.pars.tolist() == [7.0, 3.0, 2.5]

    def best(rates):
        return dm.fit(dm.Problem(gammas, np.ones(3), args=(SHAPES, rates), bounds=(0, None))).pars

    rates = np.array([RATES, 2 * RATES])
    np.testing.assert_allclose(jax.vmap(best)(rates), (SHAPES - 1) / rates, rtol=1e-5)


def sampler_cases():
    for sampler in sorted(installed()):
        for way in ["function", "c", "numba", "numpy"]:
            is_quick = sampler == "native" or (sampler, way) in [("numpyro", "c"), ("blackjax", "function")]
            yield pytest.param(sampler, way, marks=[pytest.mark.slow] * (not is_quick))


@pytest.mark.parametrize(("sampler", "way"), list(sampler_cases()))
def test_draws_follow_the_density_and_have_a_workspaces_layout(sampler, way):
    result = find_sampler(sampler)(gamma_problem(way), draws=2000, warmup=300, chains=2, progress=False)
    pars = result["posterior"]["pars"]
    assert list(result["posterior"].data_vars) == ["pars"]
    assert dict(pars.sizes) == {"chain": 2, "draw": 2000, "parameter": 3}
    assert pars["parameter"].values.tolist() == NAMES
    assert set(result["sample_stats"].data_vars) - {"outcome"} == set(STATISTICS)
    assert result["posterior"].attrs["preconditioned"] == 1
    assert (pars.sel(parameter="held") == 2.5).all()
    for name, shape, rate in zip(NAMES[:2], SHAPES, RATES, strict=False):
        draws = pars.sel(parameter=name).values.ravel()
        assert stats.kstest(draws, stats.gamma(shape, scale=1 / rate).cdf).statistic < 0.05


@pytest.mark.parametrize("way", ["c", "numba"])
@pytest.mark.parametrize("wrapped", [False, True], ids=["args", "closure"])
def test_the_native_sampler_runs_no_python_in_its_loop(way, wrapped):
    kernel, calls = gamma_kernel(way), []
    closure = dm.Problem(lambda x: kernel(x, SHAPES, jnp.abs(RATES)), np.ones(3), bounds=(0, None))
    problem = closure if wrapped else gamma_problem(way)
    chart = Chart.of(problem)
    circuit = wire(Charted(problem.density(), chart), np.zeros((1, chart.size)))
    assert all(isinstance(link, NativeCall) for link in circuit.links)
    team, rows = dm._host.Team(circuit, [0], 10, 0.1), np.empty((100, chart.size + len(STATISTICS) + 1))
    sys.setprofile(lambda frame, event, _: calls.append(frame) if event == "call" else None)
    team.assign(0, rows, None)
    team.run(60.0)
    sys.setprofile(None)
    assert calls == []
    assert len(np.unique(rows[:, 0])) > 50


@pytest.mark.parametrize(
    "around",
    [
        lambda kernel, x: 2 * kernel(x, SHAPES, RATES),
        lambda kernel, x: kernel(x[::-1], SHAPES, RATES),
        lambda kernel, x: kernel(x, SHAPES, RATES) - x[0] ** 2,
        lambda kernel, x: [kernel(x, SHAPES, RATES), jnp.array(1.0)][1],
    ],
    ids=["scaled", "reversed", "with a prior", "unused"],
)
def test_a_function_that_does_more_than_call_a_kernel_is_not_taken_for_it(around):
    x = np.array([1.0, 2.0, 3.0])
    density = dm.Problem(functools.partial(around, gamma_kernel("c")), x).density()
    plain = functools.partial(around, gammas)
    assert_agree(density.value_and_grad(x), jax.value_and_grad(plain)(x))
    assert_agree(density.hessian(x), jax.hessian(plain)(x))


@pytest.mark.parametrize("sampler", ["native", "nutpie"])
def test_an_error_in_the_users_code_stops_a_sampler_that_calls_it_from_c(sampler):
    def value_and_grad(x):
        if x[0] > 2.5:
            raise ValueError("off the table")
        return -x @ x / 2, (-x,)

    kernel = dm.kernel(
        value_and_grad=value_and_grad, out=lambda x: jax.ShapeDtypeStruct((), x.dtype), backend="numpy"
    )
    for op in (kernel, lambda x: kernel(x) + 1):
        with pytest.raises(Exception, match="off the table"):
            find_sampler(sampler)(dm.Problem(op, [0.0]), precondition=False, progress=False)


def test_no_histfactory_is_imported():
    code = """
import sys, dualmode as dm, dualmode.blackjax, dualmode.native, dualmode_numpyro, jax
jax.config.update("jax_enable_x64", True)
problem = dm.Problem(lambda x: -x @ x, [0.5])
dm.fit(problem)
for module in (dualmode.native, dualmode.blackjax, dualmode_numpyro):
    module.sample(problem, draws=10, warmup=10, chains=1, progress=False)
print(*(name for name in sys.modules if "histfactory" in name))
"""
    done = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True)
    assert done.stdout.strip() == ""


def test_a_problem_pickles_after_use():
    problem = dm.Problem(jnp.sum, [0.5], bounds=(0, 1))
    assert dm.fit(problem).pars == 1
    assert dm.fit(pickle.loads(pickle.dumps(problem))).pars == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"init": 1.0}, r"init has shape \(\); it must be a vector"),
        ({"init": ["a", 1, 1]}, "init must be an array of numbers"),
        ({"init": [-1, 1, 2.5]}, "'slow' starts at -1, outside its bounds"),
        ({"init": [np.nan, 1, 2.5]}, "'slow' starts at nan"),
        ({"bounds": [(0, 1)] * 2}, r"bounds has shape \(2, 2\)"),
        ({"bounds": (3, 0)}, "the bounds of 'slow' are"),
        ({"bounds": {"slwo": (0, 3)}}, "slow"),
        ({"names": ["a", "b", "a"]}, "names has 'a' 2 times"),
        ({"names": "abc"}, "a list of 3 strings"),
        ({"op": lambda x, *_: -(x[3] ** 2)}, r"op reads x\[3\], and init has 3 entries"),
        ({"op": lambda x, *_: stats.norm.logpdf(x).sum()}, "write it with jax.numpy, or make it a"),
        ({"op": lambda x, *_: x}, r"one real number, and this op gives float64\[3\]"),
        ({"op": lambda x, *_: jnp.log(-x).sum()}, "the log density is nan at init"),
    ],
)
@pytest.mark.parametrize("use", [dm.fit, native.sample])
def test_bad_input_is_named(changes, message, use):
    given = {"op": gammas, "init": [1, 1, 2.5], "args": (SHAPES, RATES), "bounds": BOUNDS, "names": NAMES}
    with pytest.raises(dm.InputError, match=message):
        use(dm.Problem(**given | changes))


def test_a_problem_keeps_the_data_that_it_was_made_with():
    data = np.array([1.0, 2.0, 3.0])
    problem = dm.Problem(lambda x, y: -((y - x[0]) ** 2).sum() / 2 / y.var(), [0.0], args=(data,))
    for _ in range(2):
        data *= 10
        fit = dm.fit(problem)
        assert_agree((fit.pars[0], fit.errors[0]), (2, (2 / 9) ** 0.5), 1e-6)
    with pytest.raises(AttributeError):
        problem.args = (data,)


def test_a_kernel_with_float64_data_while_jax_is_in_float32():
    with jax.enable_x64(False), pytest.warns(UserWarning, match="float32"):
        fit = dm.fit(dm.Problem(gamma_kernel("numpy"), np.ones(3), args=(SHAPES, RATES), bounds=(0, None)))
    np.testing.assert_allclose(fit.pars, (SHAPES - 1) / RATES, rtol=0.05)


@pytest.mark.parametrize(
    "bounds",
    [
        [(None, 1), None],
        np.array([(None, 1), (None, None)]),
        {"x[0]": (None, 1), "x[1]": None},
        optimize.Bounds(-np.inf, [1, np.inf]),
    ],
)
def test_ways_to_write_bounds(bounds):
    assert dm.Problem(jnp.sum, [0, 0], bounds=bounds).bounds.tolist() == [[-np.inf, 1], [-np.inf, np.inf]]


def test_traced_bounds_may_be_open_and_fail_if_reversed():
    problem = dm.Problem(lambda x: -((x[0] - 1) ** 2), [-2.0], names=["a"])
    uppers = np.array([-15.0, 0.0, 1.5])
    assert_agree(
        jax.vmap(lambda end: dm.fit(problem, bounds={"a": (None, end)}).pars[0])(uppers), [-15, 0, 1], 1e-5
    )
    converged = jax.vmap(lambda end: dm.fit(problem, bounds={"a": (-9, end)}).converged)(uppers)
    assert converged.tolist() == [False, True, True]


@pytest.mark.parametrize("options", [{"fixed": {"a": 0}}, {"bounds": {"a": (0, 0)}}])
def test_a_held_parameter_may_have_an_infinite_slope(options):
    fit = dm.fit(
        dm.Problem(lambda x: jnp.sqrt(x[0]) - x[1] ** 2 / 2, [0.0, 1.0], names=["a", "b"]), **options
    )
    assert fit.converged
    assert_agree((fit.pars, fit.errors), (np.zeros(2), np.array([0, 1])), 1e-5)


def test_mistaken_options_are_refused():
    for fixed in (["slow"], {"slow": True}):
        with pytest.raises(dm.InputError, match="fixed must be a dict from names to the values"):
            dm.fit(gamma_problem("function"), fixed=fixed)
    for terms in (jnp.sum, lambda x: {"y": x}):
        with pytest.raises(dm.InputError, match="one array, with a term for each observation"):
            native.sample(gamma_problem("function"), log_likelihood=terms)
