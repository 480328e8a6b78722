"""Our distributions can't be told from PyMC's own: every check runs on every case of `pymc_twins`."""

import functools
import warnings

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions.distribution import support_point
from pymc.distributions.moments.means import mean
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import vectorize_graph
from scipy import stats

import dualmode_pymc as dp
from support.pymc_twins import BUILT_IN, CASES, EVENT
from support.pytensor_graphs import BACK_ENDS, without_c  # noqa: F401

PERFORM = BACK_ENDS["perform"]
AS_WRITTEN = "FAST_COMPILE"  # for the twins, so that no rewrite can spoil both sides alike

pytestmark = pytest.mark.usefixtures("without_c")

# The others differ from these only in their kernels' language, which no back end sees.
DISTINCT = [*BUILT_IN, "normal-numpy", "exponential-numpy", "poisson", "poissons"]
# A graph takes seconds in Numba. These have native, Numba and NumPy kernels, and scalar and vector events.
IN_NUMBA = ["exponential-numba", "HistFactory"]
IN_JAX = [*BUILT_IN, "exponential-jax", "poissons"]


def marks(name, back_end="perform"):
    if back_end == "perform" and name in DISTINCT:
        return [pytest.mark.quick] if name in BUILT_IN else []
    return [pytest.mark.slow]


def runs():
    for back_end, names in {"perform": CASES, "jax": IN_JAX, "numba": IN_NUMBA}.items():
        for name in names:
            yield name, back_end


every_case = pytest.mark.parametrize("name", [pytest.param(name, marks=marks(name)) for name in CASES])
every_case_and_back_end = pytest.mark.parametrize(
    ("name", "back_end"), [pytest.param(*run, marks=marks(*run)) for run in runs()]
)


def assert_alike(found, expected):
    """Infinities and NaNs too. PyMC 5's normal CDF has a float32 √2, which sets the tolerance."""
    for ours, theirs in zip(found, expected, strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-8)


class Inputs(dict):
    """The variables of a graph, with the arrays to run it on."""

    def add(self, array, static=None):
        array = np.asarray(array)
        variable = pt.tensor(dtype=array.dtype.name, shape=array.shape if static is None else static)
        self[variable] = array
        return variable

    def params(self, case, batch, seed=0):
        return [self.add(param) for param in case.batch_of_params(batch, seed)]

    def run(self, outputs, mode):
        return pytensor.function(list(self), outputs, mode=mode, on_unused_input="ignore")(*self.values())


def with_gradients(logp, params):
    """Unequal weights tell the events apart, and an impossible event has none."""
    finite = pt.switch(pt.isinf(logp), 0, logp)
    return [logp, *pytensor.grad(pt.sin(finite / 10).sum(), params)]


def plain(family, case, inputs):
    """The parameters, the values and the size each bring batch axes, and one value is impossible."""
    params, values = inputs.params(case, (EVENT,)), case.values((2, 1))
    if case.outside is not None:
        values.flat[0] = case.outside
    logp = pm.logp(family.dist(*params), inputs.add(values))
    resized = family.dist(*params, size=(4, EVENT))
    return [*with_gradients(logp, params), pm.logp(resized, values[1, 0]), mean(resized)]


def listed_mixture(family, case, inputs, count, batch):
    params = [inputs.params(case, (), seed) for seed in range(count)]
    weights = np.random.default_rng(0).dirichlet(np.ones(count), batch)
    mixture = pm.Mixture.dist(weights, [family.dist(*own) for own in params])
    return with_gradients(pm.logp(mixture, case.values((batch,))), params[-1])


def components_of(family, case, params):
    """A batch of them. PyMC can't mix a batch of matrix events, not even its own, so those are listed."""
    if case.event_rank < 2:
        return family.dist(*params)
    count = pt.as_tensor_variable(params[0]).type.shape[0]
    return [family.dist(*(param[k] for param in params)) for k in range(count)]


def batched_mixture(family, case, inputs, count, batch):
    params, weights = inputs.params(case, (count,)), np.random.default_rng(0).dirichlet(np.ones(count))
    mixture = pm.Mixture.dist(weights, components_of(family, case, params))
    return with_gradients(pm.logp(mixture, case.values((batch,))), params)


def vectorized(family, case, inputs):
    """Lengths that aren't static, and new axes in front of an old one."""
    single = [pt.tensor(shape=(None,) * np.ndim(param)) for param in case.params]
    logp = pm.logp(family.dist(*single), case.values((EVENT,)))
    batched = [inputs.add(param, (None,) * param.ndim) for param in case.batch_of_params((2, EVENT))]
    graphs = vectorize_graph(
        [logp, *pytensor.grad(logp.sum(), single)], dict(zip(single, batched, strict=True))
    )

    def total(*params):
        return pm.logp(family.dist(*params), case.values((2,))).sum()

    cores = ",".join(f"({'n' * np.ndim(param)})" for param in case.params)
    return [*graphs, *with_gradients(pt.vectorize(total, f"{cores}->()")(*batched), batched)]


def around_the_bounds(case):
    lower, upper = case.bounds
    beyond = lower - 1 if case.outside is None else case.outside
    values = np.array([beyond, lower, (lower + upper) / 2, upper, upper + 1])
    return values.astype(case.twin.dist(*case.params).dtype)[:, None]


def cut(family, case, inputs, wrapper):
    """At both ends, and at each alone."""
    params, (lower, upper) = inputs.params(case, (2,)), case.bounds
    both, *one_sided = [
        pm.logp(wrapper.dist(family.dist(*params), *ends), around_the_bounds(case))
        for ends in [(lower, upper), (None, upper), (lower, None)]
    ]
    # With one end, the gradient of PyMC's own truncated normal by its sigma is NaN.
    return [*with_gradients(both, params), *with_gradients(pt.stack(one_sided), params[:1])]


def cumulative(family, case, inputs):
    params = inputs.params(case, (2,))
    rv, values = family.dist(*params), np.array([-2, 0, 0.6, 1, 2.5])[:, None]
    outputs = [pm.logcdf(rv, inputs.add(values)), pm.logcdf(family.dist(*params, size=(4, 2)), 1)]
    outputs += pytensor.grad(pm.logcdf(rv, inputs.add(values[-2:])).sum(), params)
    if case.has_icdf:
        outputs.append(pm.icdf(rv, inputs.add([[-0.1], [0.2], [0.9], [1.1]])))
    return outputs


GRAPHS = {
    "plain": plain,
    "listed-equal": functools.partial(listed_mixture, count=EVENT, batch=EVENT),
    "listed-unequal": functools.partial(listed_mixture, count=2, batch=4),
    "batched-equal": functools.partial(batched_mixture, count=EVENT, batch=EVENT),
    "batched-unequal": functools.partial(batched_mixture, count=2, batch=4),
    "vectorized": vectorized,
}
SCALAR_GRAPHS = {
    "censored": functools.partial(cut, wrapper=pm.Censored),
    "truncated": functools.partial(cut, wrapper=pm.Truncated),
    "cumulative": cumulative,
}


def evaluate(build, family, case, mode):
    inputs = Inputs()
    return inputs.run(build(family, case, inputs), mode)


@pytest.mark.quick
def test_every_public_distribution_has_a_case():
    exported = {name: getattr(dp, name) for name in dp.__all__}
    classes = {name: kind for name, kind in exported.items() if isinstance(kind, type)}
    distributions = {
        name: kind
        for name, kind in classes.items()
        if issubclass(kind, pm.Distribution) or hasattr(kind, "dist")
    }
    tested = {name: CASES[name]().ours for name in BUILT_IN}
    assert distributions == {name: getattr(ours, "distribution", ours) for name, ours in tested.items()}


@pytest.mark.parametrize(
    ("name", "back_end", "graph"),
    [
        pytest.param(name, back_end, graph, marks=marks(name, back_end))
        for name, back_end in runs()
        for graph in GRAPHS
        if not (back_end == "numba" and graph.endswith("-unequal"))  # the same code with other constants
    ]
    + [
        pytest.param(name, "numba", "plain", marks=pytest.mark.slow)
        for name in BUILT_IN
        if name not in IN_NUMBA
    ],
)
@pytest.mark.sampled(one_in=2)
@pytest.mark.covering("name back_end", "back_end graph")
def test_values_and_gradients(name, back_end, graph):
    case, build = CASES[name](), GRAPHS[graph]
    expected = evaluate(build, case.twin, case, AS_WRITTEN)
    assert not any(np.isnan(output).any() for output in expected)
    assert_alike(evaluate(build, case.ours, case, BACK_ENDS[back_end]), expected)


@pytest.mark.parametrize("graph", SCALAR_GRAPHS)
@every_case_and_back_end
@pytest.mark.sampled(one_in=2)
@pytest.mark.covering("name back_end", "back_end graph")
def test_what_needs_a_cdf(name, back_end, graph):
    case, build = CASES[name](), SCALAR_GRAPHS[graph]
    if not case.event_rank:
        expected = evaluate(build, case.twin, case, AS_WRITTEN)
        assert_alike(evaluate(build, case.ours, case, BACK_ENDS[back_end]), expected)
        return
    for family in (case.twin, case.ours):
        rv = family.dist(*case.params)
        refuse = {"censored": pm.Censored.dist, "truncated": pm.Truncated.dist, "cumulative": pm.logcdf}[
            graph
        ]
        with pytest.raises(NotImplementedError):
            refuse(rv, 1)


def observing(family, case, observed):
    """A model whose parameters are free variables."""
    with pm.Model() as model, warnings.catch_warnings():
        warnings.simplefilter("ignore", pm.exceptions.ImputationWarning)
        warnings.filterwarnings("ignore", "invalid value encountered in cast")  # PyMC's, of a masked NaN
        params = case.batch_of_params((2,))
        free = [pm.Flat(f"p{i}", shape=param.shape, initval=param) for i, param in enumerate(params)]
        family("y", *free, observed=observed)
    return model


def at_the_start(model, mode):
    """The starting point, and each variable's terms and the gradient there."""
    with pytensor.config.change_flags(mode=AS_WRITTEN):
        point = model.initial_point()
    outputs = [*model.logp(model.basic_RVs, sum=False), model.dlogp()]
    function = pm.compile(model.value_vars, outputs, mode=mode, on_unused_input="ignore")
    return [*point.values(), *function(**point)]


def layout(model):
    return [(rv.name, rv.ndim) for rv in model.basic_RVs], [(x.name, x.dtype) for x in model.value_vars]


@pytest.mark.parametrize("missing", ["nothing", "element", "event"])
@every_case_and_back_end
@pytest.mark.covering("name back_end", "back_end missing")
def test_observations_and_imputation(name, back_end, missing):
    case = CASES[name]()
    if missing != "nothing" and not case.imputes:
        pytest.skip("it integrates out what is missing, which tests/test_time_series.py checks")
    observed = case.values((2, 2))
    if missing == "element":
        observed = observed.astype(float)
        observed.flat[1] = np.nan
    elif missing == "event":
        observed = np.ma.masked_array(observed)
        observed[1] = np.ma.masked
    ours, twin = (
        observing(case.ours, case, observed),
        observing(case.elementwise or case.twin, case, observed),
    )
    assert layout(ours) == layout(twin)
    assert_alike(at_the_start(ours, BACK_ENDS[back_end]), at_the_start(twin, AS_WRITTEN))


@every_case_and_back_end
def test_a_length_of_1_broadcasts_only_if_it_is_static(name, back_end):
    case, mode = CASES[name](), BACK_ENDS[back_end]
    arrays = [*case.batch_of_params((5,)), case.values((5,))]
    *params, value = variables = [pt.tensor(dtype=x.dtype.name, shape=(None, *x.shape[1:])) for x in arrays]
    logp = pm.logp(case.ours.dist(*params), value)
    graphs = [logp.mean(), pytensor.grad(logp.sum(), params[0])]
    if back_end != "jax":  # where PyTensor drops the assertions in an inferred shape, its own Ops' too
        graphs.append(logp.shape)
    for graph in graphs:
        function = pytensor.function(variables, graph, mode=mode, on_unused_input="ignore")
        function(*(x[:1] for x in arrays))
        for short in (0, len(params)):
            with pytest.raises((ValueError, AssertionError), match=r"(?i)broadcast|incompatible shape"):
                function(*(x[:1] if i == short else x for i, x in enumerate(arrays)))


@every_case
def test_size_shape_and_dims(name):
    case = CASES[name]()
    event, params = (EVENT,) * case.event_rank, case.batch_of_params((2,))

    def variables(family):
        with pm.Model(
            coords={"row": range(4), "column": range(2), "element": range(EVENT), "entry": range(EVENT)}
        ):
            named = family("y", *params, dims=("row", "column", "element", "entry")[: 2 + len(event)])
        return [
            named,
            family.dist(*params),
            family.dist(*params, size=(4, 2)),
            family.dist(*params, shape=(4, 2, *event)),
            change_dist_size(family.dist(*params), (5,), expand=True),
            pm.Mixture.dist([0.3, 0.7], components_of(family, case, params), size=(EVENT,)),
        ]

    ours, twins = variables(case.ours), variables(case.twin)
    assert [rv.type.shape for rv in ours] == [rv.type.shape for rv in twins]
    assert [rv.owner.op.ndim_supp for rv in ours] == [rv.owner.op.ndim_supp for rv in twins]
    draws = pm.draw(ours, random_seed=0, mode=PERFORM)
    assert [draw.shape for draw in draws] == [draw.shape for draw in pm.draw(twins, mode=AS_WRITTEN)]


@every_case
def test_the_mean_of_a_mixture(name):
    case, weights = CASES[name](), [0.2, 0.3, 0.5]

    def means(family):
        listed = [family.dist(*case.batch_of_params((EVENT,), seed)) for seed in range(len(weights))]
        batched = components_of(family, case, case.batch_of_params((len(weights),)))
        return [mean(pm.Mixture.dist(weights, components)) for components in (listed, batched)]

    assert_alike(Inputs().run(means(case.ours), PERFORM), Inputs().run(means(case.twin), AS_WRITTEN))


@every_case
def test_the_start_and_the_transform(name):
    case = CASES[name]()
    ours, twin = (family.dist(*case.batch_of_params((2,)), size=(4, 2)) for family in (case.ours, case.twin))
    start = support_point(ours).astype(twin.dtype)
    assert_alike([start.eval(mode=PERFORM)], [support_point(twin).eval(mode=PERFORM)])
    with pm.Model() as model:
        model.register_rv(ours, "ours")
        model.register_rv(twin, "twin")
    assert type(model.rvs_to_transforms[ours]) is type(model.rvs_to_transforms[twin])


@every_case_and_back_end
@pytest.mark.filterwarnings("ignore:The RandomType SharedVariables", "ignore:Numba will use object mode")
def test_draws(name, back_end):
    """Two parameter sets, so that draws must also go with the right one."""
    case = CASES[name]()
    params = [np.stack([0.7 * np.asarray(param), 1.3 * np.asarray(param)]) for param in case.params]
    ours, twin = (family.dist(*params, size=(1500, 2)) for family in (case.ours, case.twin))
    first, second = pm.draw(ours, draws=2, random_seed=0, mode=BACK_ENDS[back_end])
    expected = pm.draw(twin, random_seed=1, mode=AS_WRITTEN)
    assert first.shape == expected.shape
    assert first.dtype == ours.dtype
    assert (first != second).any()
    assert stats.ks_2samp(first, expected, method="asymp").pvalue.min() > 1e-3


@every_case
def test_draws_of_a_mixture_or_within_bounds(name):
    """A mixture's components show in the sum over a vector event, which has one component throughout."""
    case = CASES[name]()

    def draws(family, seed):
        if case.event_rank:
            components = [family.dist(*(scale * param for param in case.params)) for scale in (0.3, 3)]
            rv = pm.Mixture.dist([0.4, 0.6], components, size=1500)
        else:
            rv = pm.Truncated.dist(family.dist(*case.params), *case.bounds, size=1500)
        return pm.draw(rv, random_seed=seed, mode=PERFORM).reshape(1500, -1).sum(-1)

    assert stats.ks_2samp(draws(case.ours, 0), draws(case.twin, 1), method="asymp").pvalue > 1e-3
