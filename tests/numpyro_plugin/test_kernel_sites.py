import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density

import dualmode_numpyro as dn
from support.agreement import assert_agree, custom_calls
from support.kernels import CASES, SMALL_POINT, small_logpdf, small_model


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled(one_in=3)
def test_any_kernel_as_deterministic_and_factor(name):
    op, plain, args = CASES[name]()

    def with_plugin(*args):
        for i, y in enumerate(jax.tree.leaves(dn.deterministic("y", op, *args))):
            dn.factor(f"term{i}", lambda y: jnp.sin(y).real, y)

    def expected(*args):
        return sum(jnp.sin(y).real.sum() for y in jax.tree.leaves(plain(*args)))

    found = jax.value_and_grad(lambda *args: log_density(with_plugin, args, {}, {})[0])
    assert_agree(jax.jit(found)(*args), jax.jit(jax.value_and_grad(expected))(*args))


def test_factor_and_deterministic_are_recorded():
    model = small_model()
    with handlers.trace() as trace, numpyro.plate("points", 2):
        dn.factor("likelihood", model.logpdf, np.stack([SMALL_POINT] * 2))
        dn.deterministic("rates", model.expected_yields, SMALL_POINT)
    site = trace["likelihood"]
    assert_agree(site["fn"].log_prob(site["value"]), [small_logpdf(SMALL_POINT, model.data)] * 2)
    assert_agree(trace["rates"]["value"], model.expected_yields(SMALL_POINT))


@pytest.mark.parametrize("signature", ["(d),(p)->()", "(p)->(d)"])
def test_an_event_dimension_that_no_parameter_has(signature):
    with pytest.raises(ValueError, match="write its length"):
        dn.distribution(lambda data, pars: 0, signature=signature)(SMALL_POINT)


def test_distribution_has_numpyros_shapes():
    model = small_model()
    family = dn.distribution(
        lambda data, pars: model.logpdf(pars, data), signature="(9),(p)->()", random=model.sample_data
    )
    batch = family(SMALL_POINT * np.array([[1], [1.02]]))
    assert (batch.batch_shape, batch.event_shape, batch.support.event_dim) == ((2,), (9,), 1)
    toys = batch.expand((4, 2)).sample(jax.random.key(0), (3,))
    assert toys.shape == (3, 4, 2, 9)
    assert len(np.unique(toys[..., 3])) == 24
    expected = jnp.vectorize(small_logpdf, signature="(p),(d)->()")(batch.params[0], toys)
    assert_agree(jax.jit(lambda d, x: d.log_prob(x))(batch, toys), expected)
    assert_agree(batch.to_event(1).log_prob(toys), expected.sum(-1))
    assert custom_calls(batch.log_prob, toys) == 1
    mapped = jax.vmap(family)(batch.params[0])
    assert_agree(jax.vmap(lambda d: d.log_prob(toys[0, 0, 0]))(mapped), batch.log_prob(toys[0, 0, 0]))


def test_distribution_as_a_latent_with_a_support():
    family = dn.distribution(lambda x, rate: jnp.log(rate) - rate * x, support=dist.constraints.positive)

    def model():
        with numpyro.plate("n", 2):
            numpyro.sample("x", family(jnp.array([1.0, 4.0])))

    draws = dn.sample(model, draws=1500, warmup=300, chains=2, progress=False)["posterior"]["x"]
    np.testing.assert_allclose(draws.mean(("chain", "draw")), [1, 0.25], rtol=0.12)
    with pytest.raises(NotImplementedError, match="random="):
        family(1).sample(jax.random.key(0))
