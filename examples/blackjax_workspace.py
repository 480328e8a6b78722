"""A workspace in a hand-written BlackJAX density: a second experiment measures the same signal."""

import jax
from jax.scipy import stats

import dualmode.blackjax
from dualmode import histfactory

workspace = histfactory.load(histfactory.example())
density = dualmode.blackjax.unconstrained(workspace)


def constrain(position: dict[str, jax.Array]) -> dict[str, jax.Array]:
    mu = density.constrain(position["workspace"])[workspace.poi_index]
    return {"mu": mu, "efficiency": jax.nn.sigmoid(position["logit"])}


def logdensity(position: dict[str, jax.Array]) -> jax.Array:
    mu, efficiency = constrain(position).values()
    priors = stats.norm.logpdf(mu, 0, 2) + stats.beta.logpdf(
        efficiency, 81, 21
    )  # Beta(80, 20) × the Jacobian
    return (
        density.logdensity(position["workspace"])
        + priors
        + stats.poisson.logpmf(47, 40 * efficiency * mu + 12)
    )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    init = {"workspace": density.init, "logit": 1.4}
    result = dualmode.blackjax.sample(
        logdensity, init=init, constrain=constrain, draws=400, warmup=300, chains=2
    )
    mu = result["posterior"]["mu"].values
    print(f"mu = {mu.mean():.2f} ± {mu.std():.2f}")
