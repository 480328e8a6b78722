"""The plugin's distributions can't be told from NumPyro's own, wherever a model puts them.

Steps, plates, components and events all have length 3 in one run, where a confused axis is silent, and
differ in the other.
"""

import inspect
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib import funsor
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density
from scipy import stats

import dualmode_numpyro as dn
from conformance.numpyro_cases import CASES
from support import authored
from support.agreement import assert_agree
from support.kernels import SMALL_POINT, small_model

WITH_CDF = ["normal", "exponential"]


def some(names, *quick):
    return [pytest.param(name, marks=[] if name in quick else [pytest.mark.slow]) for name in names]


LENGTHS = pytest.mark.parametrize(
    ("steps", "width"), [(3, 3), pytest.param(4, 2, marks=pytest.mark.slow)], ids=["equal", "unequal"]
)


@pytest.fixture(params=some(CASES, "poisson_vector", "histfactory"))
def case(request):
    return CASES[request.param]()


def spread(param, *shape):
    """A different value at each place of a batch."""
    factors = 1 + 0.01 * np.arange(np.prod(shape, dtype=int)).reshape((*shape, *[1] * np.ndim(param)))
    return param * factors


_pools = {}


def draws(case, *shape):
    """Values within the support, from one small pool per case."""
    if case.twin not in _pools:
        with jax.ensure_compile_time_eval():
            twin = case.twin(jnp.asarray(case.first), jnp.asarray(case.second))
            _pools[case.twin] = np.asarray(twin.sample(jax.random.key(1), (53,)))
    return jnp.asarray(np.resize(_pools[case.twin], shape + _pools[case.twin].shape[1:]))


def assert_same_density(case, model, density=log_density):
    """`model(family, first, second)` has the same log density and gradient with either family."""

    def evaluate(family):
        def total(*params):
            return density(model, (family, *params), {}, {})[0]

        return jax.jit(jax.value_and_grad(total, (0, 1)))(case.first, case.second)

    assert_agree(evaluate(case.ours), evaluate(case.twin))


def test_every_distribution_has_a_case():
    public = [getattr(dn, name) for name in dn.__all__]
    classes = {each for each in public if inspect.isclass(each) and issubclass(each, dist.Distribution)}
    tried = {
        type(case.ours(jnp.asarray(case.first), jnp.asarray(case.second)))
        for case in (f() for f in CASES.values())
    }
    assert classes
    assert classes <= tried


def test_shapes_moments_and_draws(case):
    params = jnp.asarray(spread(case.first, 2, 1)), jnp.asarray(spread(case.second, 3))
    ours, twin = case.ours(*params), case.twin(*params)
    for attribute in ("batch_shape", "event_shape"):
        assert getattr(ours, attribute) == getattr(twin, attribute)
    assert ours.support.event_dim == twin.support.event_dim
    drawn = np.asarray(jax.jit(lambda d: d.sample(jax.random.key(0), (2000,)))(ours))
    assert drawn.shape == twin.shape((2000,))
    assert np.all(twin.support(drawn))
    assert np.abs((drawn.mean(0) - twin.mean) / drawn.std(0)).max() < 4.5 / 2000**0.5
    assert_agree(jax.jit(lambda d: d.log_prob(drawn[:5]))(ours), twin.log_prob(drawn[:5]))
    if not hasattr(ours, "base_dist"):
        assert_agree(ours.mean, twin.mean)


@LENGTHS
@pytest.mark.parametrize("batched", ["first", "second"])
@pytest.mark.covering("case batched", "case steps", "batched steps")
def test_scan(case, steps, width, batched):
    """One thing has a batch within a step, and the second parameter changes from step to step."""

    def model(family, first, second):
        def step(_, row):
            factor, value = row
            own = spread(first, width) if batched == "first" else first
            other = (spread(second, width) if batched == "second" else second) * factor
            return None, numpyro.sample("y", family(own, other), obs=value)

        scan(step, None, (spread(1.0, steps), draws(case, steps, width)))

    assert_same_density(case, model)


@LENGTHS
@pytest.mark.covering("case", "steps")
def test_plates_within_a_scan(case, steps, width):
    def model(family, first, second):
        def step(_, row):
            with numpyro.plate("rows", steps, dim=-2), numpyro.plate("columns", width, dim=-1):
                numpyro.sample("y", family(spread(first, width), second * row[0]), obs=row[1])
            return None, None

        scan(step, None, (spread(1.0, steps), draws(case, steps, steps, width)))

    assert_same_density(case, model)


@LENGTHS
@pytest.mark.sampled(one_in=2)
@pytest.mark.covering("case", "steps")
def test_a_scan_draws_and_replays(case, steps, width):
    def model(family):
        def step(_, factor):
            with numpyro.plate("columns", width):
                return None, numpyro.sample("y", family(jnp.asarray(case.first), case.second * factor))

        scan(step, None, spread(1.0, steps))

    site, expected = (
        handlers.trace(handlers.seed(model, 0)).get_trace(f)["y"] for f in (case.ours, case.twin)
    )
    assert (site["fn"].shape(), site["value"].shape) == (expected["fn"].shape(), expected["value"].shape)
    assert_agree(site["fn"].log_prob(site["value"]), expected["fn"].log_prob(site["value"]))


WRAPPERS = {
    "expand": lambda d, n: d.expand((n, *d.batch_shape)),
    "to_event": lambda d, n: d.to_event(1),
    "expand and to_event": lambda d, n: d.expand_by((n,)).to_event(2),
    "mask": lambda d, n: d.mask(np.arange(d.batch_shape[0]) != 1),
    "no mask": lambda d, n: d.mask(False),
}


@LENGTHS
@pytest.mark.parametrize("wrapper", some(WRAPPERS, "expand and to_event"))
@pytest.mark.covering("case wrapper", "case steps", "wrapper steps")
def test_wrappers_alone_and_in_a_scan(case, steps, width, wrapper):
    def model(family, first, second):
        def site(name, factor, value):
            wrapped = WRAPPERS[wrapper](family(spread(first, width), second * factor), steps)
            return numpyro.sample(name, wrapped, obs=value if "expand" in wrapper else value[0])

        values = draws(case, steps, steps, width)
        site("alone", 1.0, values[0])
        scan(lambda _, row: (None, site("y", *row)), None, (spread(1.0, steps), values))

    assert_same_density(case, model)


def test_scope_mask_scale_and_subsampling(case):
    def model(family, first, second):
        values = draws(case, 5)
        with (
            handlers.scope(prefix="run"),
            numpyro.plate("rows", 5, subsample_size=3) as rows,
            handlers.mask(mask=np.array([True, False, True])),
            handlers.scale(scale=0.5),
        ):
            numpyro.sample("y", family(jnp.asarray(spread(first, 5))[rows], second), obs=values[rows])

    assert_same_density(case, handlers.seed(model, 0))


@LENGTHS
@pytest.mark.parametrize("listed", [True, False], ids=["listed", "batched"])
@pytest.mark.covering("case listed", "case steps", "listed steps")
def test_mixtures(case, steps, width, listed):
    if not listed and case.ours in (CASES["bounded"]().ours, CASES["truncated"]().ours):
        pytest.skip("NumPyro mixes a batch only if its support has no numbers in it")
    weights = dist.Categorical(np.arange(1, width + 1) / sum(range(width + 1)))

    def model(family, first, second):
        firsts = spread(first, width)
        components = [family(each, second) for each in firsts] if listed else family(firsts, second)
        with numpyro.plate("rows", steps):
            numpyro.sample("y", dist.Mixture(weights, components), obs=draws(case, steps))

    assert_same_density(case, model)


def enumerated(model, *args):
    return funsor.log_density(funsor.enum(funsor.config_enumerate(model), -2), *args)


@LENGTHS
@pytest.mark.sampled(one_in=2)
@pytest.mark.covering("case", "steps")
def test_a_hidden_markov_model_is_summed_over_its_states(case, steps, width):
    def model(family, first, second):
        moves = jnp.asarray(np.eye(width) + 1) / (width + 1)

        def step(state, value):
            with numpyro.plate("series", width):
                state = numpyro.sample("state", dist.Categorical(moves[state]))
                numpyro.sample("y", family(spread(first, width)[state], second), obs=value)
            return state, None

        scan(step, jnp.zeros(width, int), draws(case, steps + 1, width))

    assert_same_density(case, model, enumerated)


@pytest.mark.parametrize("support", ["boolean", "integer_interval"])
def test_a_discrete_kernel_is_enumerated(support):
    most = 1 if support == "boolean" else 3
    ours = dn.distribution(
        lambda k, p: jax.scipy.stats.binom.logpmf(k, most, p),
        support=dist.constraints.boolean if most == 1 else dist.constraints.integer_interval(0, most),
    )

    def total(family, p):
        def model():
            with numpyro.plate("rows", 3):
                count = numpyro.sample("count", family(spread(p, 3)))
                numpyro.sample("y", dist.Normal(count), obs=np.array([0.2, 1.1, 2.5]))

        return enumerated(model, (), {}, {})[0]

    found, expected = (
        jax.jit(jax.value_and_grad(total, 1), static_argnums=0)(family, 0.3)
        for family in (ours, lambda p: dist.Binomial(most, p))
    )
    assert_agree(found, expected)
    assert not ours(0.3).has_rsample


CENSORS = {
    "left": lambda d, flags: dist.LeftCensoredDistribution(d, flags),
    "right": lambda d, flags: dist.RightCensoredDistribution(d, flags),
    "interval": lambda d, flags: dist.IntervalCensoredDistribution(d, flags, np.roll(flags, 1)),
}


@LENGTHS
@pytest.mark.parametrize("name", some(WITH_CDF, "exponential"))
@pytest.mark.parametrize("censor", some(CENSORS, "interval"))
@pytest.mark.covering("name censor", "censor steps")
def test_censoring_alone_and_in_a_scan(name, steps, width, censor):
    case = CASES[name]()
    values = draws(case, steps, width)
    values = jnp.stack([values, values + 0.5], -1) if censor == "interval" else values

    def model(family, first, second):
        def site(name, factor, value):
            censored = CENSORS[censor](family(first, second * factor), np.arange(width) == 1)
            return numpyro.sample(name, censored, obs=value)

        site("alone", 1.0, values[0])
        scan(lambda _, row: (None, site("y", *row)), None, (spread(1.0, steps), values))

    assert_same_density(case, model)


@pytest.mark.parametrize("name", [*WITH_CDF, "truncated"])
@pytest.mark.parametrize("censor", some(CENSORS, "right"))
@pytest.mark.parametrize(("batch", "flags"), [((), (3,)), ((3,), (2, 3)), ((2, 1), (3, 2, 3))])
def test_censored_draws_have_no_extra_axis(name, censor, batch, flags):
    case = CASES[name]()

    def shapes(family):
        def draw():
            censored = CENSORS[censor](family(spread(case.first, *batch), case.second), np.ones(flags, bool))
            return [censored.sample(jax.random.key(0), shape) for shape in ((), (4,))]

        return [drawn.shape for drawn in jax.eval_shape(draw)]

    assert shapes(case.ours) == shapes(case.twin) == [flags, (4, *flags)]


def test_a_distribution_from_vmap_is_expanded_along_its_own_axis(case):
    def draw(family):
        mapped = jax.vmap(family)(spread(case.first, 2), spread(case.second, 2))
        return mapped.expand((2,)).sample(jax.random.key(0), (5,))

    assert jax.eval_shape(lambda: draw(case.ours)).shape == draws(case, 5, 2).shape


@pytest.mark.parametrize(("totals", "batch"), [((), ()), ((), (2,)), ((2,), ()), ((2, 2), (2,))])
def test_a_support_that_bounds_a_sum(totals, batch):
    counts = np.arange(1, 1 + 2 * np.prod(totals, dtype=int)).reshape(*totals, 2)
    total, weights = counts.sum(-1), spread(np.array([0.3, 0.7]), *batch) + 0.1
    ours = dn.distribution(
        lambda x, p: dist.Multinomial(x.sum(), p, validate_args=False).log_prob(x),
        signature="(n),(n)->()",
        support=dist.constraints.multinomial(total),
    )

    def evaluate(family):
        def density(weights):
            made = family(weights / weights.sum(-1, keepdims=True))
            return made.log_prob(counts), made.support(counts).all(), np.array(made.shape())

        return jax.jit(lambda: (density(weights), jax.jacrev(lambda w: density(w)[0])(weights)))()

    found, expected = evaluate(ours), evaluate(lambda p: dist.Multinomial(total, p))
    assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, expected)
    assert_agree(*(jax.tree.map(np.float64, each) for each in (found, expected)))


ENDS = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(
    "support",
    [
        lambda ends: dist.constraints.greater_than(-ends),
        lambda ends: dist.constraints.greater_than_eq(-ends),
        lambda ends: dist.constraints.less_than(ends),
        lambda ends: dist.constraints.less_than_eq(ends),
        lambda ends: dist.constraints.interval(0, ends),
        lambda ends: dist.constraints.open_interval(0, ends),
        lambda ends: dist.constraints.integer_interval(0, ends),
        lambda ends: dist.constraints.integer_greater_than(-ends),
        lambda ends: dist.constraints.multinomial(ends.sum(-1)),
        lambda ends: dist.constraints.independent(dist.constraints.less_than(ends), 1),
    ],
)
def test_each_support_that_holds_arrays_gives_the_batch(support, batch):
    given, value = support(ENDS if batch else ENDS[0]), np.array([1.0, 2.0, 3.0])
    made = dn.distribution(lambda x, y: x @ y, signature="(n),(n)->()", support=given)(value)
    assert made.batch_shape == made.support(value).shape == batch
    assert np.array_equal(made.support(value), np.reshape(given(value), (*batch, -1)).all(-1))


@pytest.mark.parametrize("centred", [0, 0.4])
def test_a_location_and_a_scale_can_be_decentred(centred):
    def model(family, first, second):
        with (
            handlers.substitute(data={"x_decentered": np.array([0.1, -0.5, 2.0])}),
            handlers.reparam(config={"x": LocScaleReparam(centred)}),
            numpyro.plate("rows", 3),
        ):
            numpyro.sample("y", dist.Normal(numpyro.sample("x", family(first, second))), obs=1.0)

    assert_same_density(CASES["normal"](), model)


def test_a_censored_lifetime():
    lifetime = CASES["exponential"]().ours(2.0, 1.0)
    censored = dist.RightCensoredDistribution(lifetime, censored=jnp.array([0, 1]))
    assert_agree(censored.log_prob(jnp.array([0.5, 1.5])), [np.log(2) - 1, -3])


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (14.0, None),
        *(
            pytest.param(*ends, marks=pytest.mark.slow)
            for ends in [(None, 1.0), (-1, 2), (14.0, 15.0), (None, -12.0)]
        ),
    ],
)
def test_truncation_also_far_in_a_tail(low, high):
    levels = np.array([0.01, 0.4, 0.97])

    def properties(loc):
        cut = dist.TruncatedDistribution(family(loc, 1.3), low=low, high=high)
        return jnp.stack([cut.icdf(levels), cut.log_prob(points)])

    def exact(loc):
        cut = stats.truncnorm(*(ends - loc) / 1.3, loc, 1.3)
        return np.stack([cut.ppf(levels), cut.logpdf(points)])

    ends = np.array([-np.inf if low is None else low, np.inf if high is None else high])
    points, family = stats.truncnorm(*(ends - 0.7) / 1.3, 0.7, 1.3).ppf(levels), CASES["normal"]().ours
    found, slopes = jax.jit(lambda: jax.jvp(properties, (0.7,), (1.0,)))()
    assert_agree(found, exact(0.7), 1e-7)
    assert_agree(slopes, (exact(0.7001) - exact(0.6999)) / 2e-4, 1e-6)
    cut = dist.TruncatedDistribution(family(0.7, 1.3), low=low, high=high)
    assert_agree(cut.cdf(points), levels, 1e-7)
    assert not cut.support(ends + np.array([-1, 1]))[np.isfinite(ends)].any()


def test_truncation_keeps_within_the_support():
    cut = dist.TruncatedDistribution(CASES["exponential"]().ours(2.0, 1.0), low=-1.0, high=1.5)
    exact = stats.truncexpon(3, scale=0.5)
    assert (cut.support.lower_bound, cut.support.upper_bound) == (0, 1.5)
    assert_agree(cut.log_prob(np.array([0.2, 1.0])), exact.logpdf([0.2, 1.0]))
    assert stats.kstest(cut.sample(jax.random.key(0), (500,)), exact.cdf).pvalue > 1e-3


def test_numpy_values_can_be_checked_against_a_supports_numbers_under_jit():
    case, values = CASES["bounded"](), np.array([1.0, 3.0])
    found = jax.jit(lambda a: case.ours(a, 3.0).to_event(1).log_prob(values))(np.array([2.0, 2.5]))
    assert_agree(found, case.twin(np.array([2.0, 2.5]), 3.0).log_prob(values).sum())


def test_parameters_by_name():
    family = CASES["normal"]().ours
    named = family(scale=2.0, loc=1.0)
    assert (named.loc, named.scale) == (1, 2) == tuple(named.get_args().values())
    assert_agree(named.log_prob(0.3), family(1.0, scale=2.0).log_prob(0.3), 0)
    for call, error, message in (
        (lambda: family(0.0), TypeError, "'scale'.* parameters are loc, scale"),
        (lambda: family(0.0, 1.0, sigma=1.0), TypeError, "'sigma'"),
        (lambda: family(0.0, -1.0, validate_args=True), ValueError, "invalid scale"),
        (lambda: dn.distribution(jnp.add)(rate=1.0), TypeError, "params="),
        (lambda: dn.distribution(jnp.add, params=["mean"]), ValueError, "'mean' themselves"),
        (lambda: dn.distribution(jnp.add, params="rate"), TypeError, "must list"),
        (lambda: dn.distribution(jnp.add)(1.0).cdf(0.0), NotImplementedError, "pass logcdf="),
        (lambda: dn.distribution(jnp.add)(1.0).mean, NotImplementedError, "pass mean="),
    ):
        with pytest.raises(error, match=message):
            call()


def test_python_numbers_keep_float32_and_distributions_pickle():
    ours = dn.distribution(authored.kernel("normal", "numpy"), params=["loc", "scale"])(0, np.float32([1, 2]))
    value = jnp.zeros(2, np.float32)
    assert (
        ours.log_prob(value).dtype == dist.Normal(0, np.float32([1, 2])).log_prob(value).dtype == np.float32
    )
    assert_agree(pickle.loads(pickle.dumps(ours)).log_prob(value), ours.log_prob(value), 0)


@LENGTHS
@pytest.mark.parametrize("traced", [False, True], ids=["closed over", "an argument"])
def test_a_workspaces_priors_within_a_scan_and_a_plate(steps, width, traced):
    pars, counts = spread(SMALL_POINT, steps, width), spread(small_model().counts, steps, width)

    def experiment(workspace, observed):
        numpyro.sample("counts", dn.HistFactory(workspace, dn.priors(workspace)), obs=observed)

    def scanned(workspace):
        def step(_, observed):
            with numpyro.plate("experiments", width):
                return None, experiment(workspace, observed)

        return log_density(lambda: scan(step, None, counts), (), {}, {"pars_free": jnp.asarray(pars)})[0]

    def single(x, observed):
        return log_density(experiment, (small_model(), observed), {}, {"pars_free": x})[0]

    found = jax.jit(scanned)(small_model()) if traced else jax.jit(lambda: scanned(small_model()))()
    assert_agree(found, jax.jit(jax.vmap(jax.vmap(single)))(pars, counts).sum())


def test_a_scan_doesnt_copy_the_workspaces_table():
    counts = dn.HistFactory(small_model(), SMALL_POINT)
    assert np.uint8 not in [leaf.dtype for leaf in jax.tree.leaves(counts)]
    assert_agree(counts.model.logpdf(SMALL_POINT), small_model().logpdf(SMALL_POINT), 0)
