"""The native fit against the JAX loop, under JAX's transformations, and on users' own kernels."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl

import dualmode as dm
from dualmode import histfactory
from dualmode.optimize.maxima import maximise
from dualmode.optimize.native import fit_kernel
from dualmode.optimize.task import Detail, Task
from support.agreement import assert_agree
from support.workspaces import counting, modifier, sample, small, workspace

MODES = pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])


@pytest.fixture(scope="module")
def model():
    return histfactory.load(small())


def differences(f, x, step=1e-4):
    return np.stack([(f(x + h) - f(x - h)) / (2 * step) for h in step * np.eye(len(x))], axis=-1)


def toys_of(model, count):
    return np.asarray(model.sample_data(jax.random.key(0), np.tile(model.init, (count, 1))))


@pytest.mark.parametrize("priors", [{}, {"mu": "Gamma(3, 2)", "jes": "StudentT(4, 0, 1)", "lumi": 1.0}])
def test_the_kernel_agrees_with_its_reference(model, priors):
    problem = model.with_priors(priors).with_yields({"signal": [5.0, 12.0]}).as_problem()
    density, box = (
        problem.relaxed_density(),
        np.where(problem.held[:, None], problem.init[:, None], problem.bounds),
    )
    kernel = fit_kernel(density.formula, has_walls=True)
    primals = kernel.primals(Task.of(problem, problem.init[None], box), density.operands, np)
    found = kernel(*primals)
    expected = jax.jit(lambda *arrays: kernel.reference(kernel.options, *arrays))(*primals)
    assert found[2]
    for ours, theirs in zip(found, expected, strict=True):
        assert_agree(np.asarray(ours, float), np.asarray(theirs, float), 1e-5)


def test_a_batch_is_the_same_on_any_threads_and_under_jit(model):
    toys = toys_of(model, 40)
    arguments = model.as_problem(toys), model.init[None], model.bounds, Detail.COVARIANCE
    one, three = maximise(*arguments, threads=1), maximise(*arguments, threads=3)
    compiled = jax.jit(jax.vmap(lambda data: dm.fit(model, data=data)))(toys)
    for field in compiled._fields:
        np.testing.assert_array_equal(getattr(one, field), getattr(three, field))
        np.testing.assert_array_equal(getattr(one, field), getattr(compiled, field))
    assert compiled.names == tuple(model.par_names)


def test_the_users_blas_threads_come_back(model):
    with threadpoolctl.threadpool_limits(2):
        dm.fit(model, data=toys_of(model, 8))
        assert {library["num_threads"] for library in threadpoolctl.threadpool_info()} == {2}


@pytest.mark.quick
@MODES
def test_derivatives_by_the_data_the_yields_and_a_held_value(model, jacobian):
    def results(x):
        changed = model.with_yields({"signal": x[1:3]})
        fit = dm.fit(changed, data=x[3:], fixed={"rate": x[0]})
        return jnp.append(fit.pars, fit.logpdf)

    x = np.concatenate([[0.3, 6.0, 11.0], model.data])
    assert_agree(jacobian(results)(x), differences(results, x, 1e-5), 1e-5)


@pytest.mark.filterwarnings("ignore::dualmode.FitWarning")
@MODES
def test_derivatives_along_a_wall_and_on_a_bound(jacobian):
    a = modifier("histosys", "a", {"hi_data": [2.0, 30.0], "lo_data": [0.0, 10.0]})
    b = modifier("histosys", "b", {"hi_data": [1.5, 20.0], "lo_data": [0.5, 20.0]})
    signal = sample("s", [0.0, 3.0], modifier("normfactor", "mu"))
    walled = histfactory.load(workspace({"SR": ([0, 4], sample("bkg", [1.0, 20.0], a, b), signal)}))

    def results(x):
        fit = dm.fit(walled, data=jnp.append(0.0, x[1:]), bounds={"mu": jnp.array([x[0], 5.0])})
        return jnp.append(fit.pars, fit.logpdf)

    x = np.array([0.1, 4.0, 0.2, -0.1])
    assert_agree(jacobian(results)(x), differences(results, x), 1e-4)


@MODES
def test_derivatives_of_a_fit_of_a_function_with_those_of_its_error(jacobian):
    def results(n):
        fit = dm.fit(dm.Problem(lambda x, n: n * jnp.log(x[0]) - x[0], [1.0], args=(n,)))
        return jnp.array([fit.pars[0], fit.errors[0], fit.logpdf])

    assert_agree(jacobian(results)(4.0), [1.0, 0.25, np.log(4)], 1e-5)


def test_a_failed_fit_has_no_derivative():
    model = histfactory.load(counting(25, 2.0, 9.0))
    assert np.isnan(jax.grad(lambda n: dm.fit(model, data=n[None]).logpdf)(-1.0))


def test_derivatives_of_cls(model):
    def results(x):
        found = dm.cls(model.with_yields({"signal": x[1:3]}), x[0], data=jnp.append(x[3:], model.data[3:]))
        return jnp.array([found.observed, *found.expected])

    x = np.array([2.5, 6.0, 11.0, 58, 44.5, 190])
    assert_agree(jax.jit(results)(x), results(x), 1e-7)
    assert_agree(jax.jit(jax.jacrev(results))(x), differences(results, x, 1e-3), 1e-5)


def test_cls_under_vmap_down_to_a_poi_of_zero(model):
    mus = np.array([0.0, 0.5, 2.0, 4.0])
    found = jax.vmap(lambda mu: dm.cls(model, mu))(mus)
    assert_agree(found.observed, [dm.cls(model, mu).observed for mu in mus], 1e-6)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_under_shard_map_and_explicit_sharding_with_a_gradient(model, kind):
    mesh = jax.make_mesh((2,), ("d",), (getattr(jax.sharding.AxisType, kind),))
    toys = toys_of(model, 6)

    def poi(data):
        return dm.fit(model, data=data)["mu"]

    expected = poi(toys), jax.grad(lambda data: poi(data).sum())(toys)
    sharded = jax.device_put(toys, jax.NamedSharding(mesh, jax.P("d")))
    with jax.set_mesh(mesh):
        for run in (poi, jax.shard_map(poi, in_specs=jax.P("d"), out_specs=jax.P("d"))):
            found = jax.jit(run)(sharded)
            assert_agree(found, expected[0])
            assert found.sharding.spec == jax.P("d")
            assert_agree(jax.jit(jax.grad(lambda data, run=run: run(data).sum()))(sharded), expected[1])


DECAY = """
template <class T>
void logpdf(dm::In<T> x, dm::In<T> y, T &out) {
  out = 0;
  for (size_t i = 0; i < y.size(); ++i) {
    const T miss = y[i] - x[0] * exp(-x[1] * double(i));
    out -= 50 * miss * miss;
  }
}
"""


def test_a_users_kernel_is_fitted_natively_even_with_traced_arguments():
    op, y = dm.cpp(DECAY, "logpdf", "(2),(n)->()"), np.array([2.0, 1.3, 0.7, 0.5])

    def plain(x, y):
        return -50 * jnp.sum((y - x[0] * jnp.exp(-x[1] * jnp.arange(4))) ** 2)

    def best(function, y):
        return dm.fit(dm.Problem(function, [1.0, 1.0], args=(y,))).pars

    assert_agree(best(op, y), best(plain, y), 1e-5)
    assert "while" not in str(jax.make_jaxpr(lambda y: best(op, y))(y))
    assert_agree(jax.jacrev(best, 1)(op, y), jax.jacfwd(best, 1)(plain, y), 1e-5)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_python_kernel_with_and_without_a_second_derivative(backend):
    def value(x):
        return (np.array([3.0, 8.0]) * x - np.exp(x)).sum()

    def vjp(primals, cotangent):
        return (cotangent * (np.array([3.0, 8.0]) - np.exp(primals[0])),)

    def hvp(primals, cotangent, tangents):
        return (-cotangent * np.exp(primals[0]) * tangents[0],)

    options = {"vjp": vjp, "out": lambda x: jax.ShapeDtypeStruct((), float), "backend": backend}
    fits = dm.fit(dm.Problem(dm.kernel(value, hvp=hvp, **options), np.zeros(2)), init=np.eye(2))
    assert_agree(fits.pars, np.log([[3.0, 8.0]] * 2), 1e-7)
    assert_agree(fits.errors, np.array([[3.0, 8.0]] * 2) ** -0.5, 1e-5)
    with pytest.raises(dm.MissingRuleError, match="hvp"):
        dm.fit(dm.Problem(dm.kernel(value, **options), np.zeros(2)))


def test_a_fit_by_name_as_a_tuple_and_in_a_notebook(model):
    fit = dm.fit(model)
    pars, errors, covariance, logpdf, converged = fit
    assert (fit["mu"], fit.error("mu")) == (pars[model.poi_index], errors[model.poi_index])
    assert fit["stat"].tolist() == [fit["stat[0]"], fit["stat[1]"]]
    assert fit[2] is fit[1:3][1] is covariance
    assert list(fit._asdict()) == ["pars", "errors", "covariance", "logpdf", "converged"]
    for copy in (pickle.loads(pickle.dumps(fit)), fit._replace(logpdf=logpdf), jax.tree.map(np.asarray, fit)):
        assert (copy["mu"], copy.converged) == (fit["mu"], converged)
    assert dm.Fit(*fit)["x[0]"] == pars[0]
    assert fit.to_frame().loc["mu"].tolist() == [fit["mu"], fit.error("mu")]
    assert len(repr(fit)) < 160
    with pytest.raises(dm.InputError, match="nearest names are 'mu'"):
        fit["mU"]


def test_names_stay_text_in_html():
    fit = dm.fit(dm.Problem(lambda x: -(x[0] ** 2), [1.0], names=["<script>"]))
    assert "<script>" not in fit._repr_html_()
    assert "&lt;script&gt;" in fit._repr_html_()


def test_many_covariances_are_computed_only_when_they_are_read(example):
    size = len(example.init)
    toys = toys_of(example, 2_000_000 // size**2)
    fits = dm.fit(example, data=toys)
    assert not any(x.shape == (len(toys), size, size) for x in jax.live_arrays())
    assert "converged" in repr(fits)
    assert len(fits.to_frame()) == len(toys) * size
    assert_agree(fits.covariance[7], dm.fit(example, data=toys[7]).covariance, 1e-5)
