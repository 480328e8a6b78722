"""A workspace among ordinary NumPyro variables: a second experiment measures the same signal."""

import jax
import numpyro
import numpyro.distributions as dist

import dualmode_numpyro as dn
from dualmode import histfactory

workspace = histfactory.load(histfactory.example())


def model() -> None:
    pars = dn.priors(workspace, {"mu": dist.HalfNormal(2.0)})
    numpyro.sample("counts", dn.HistFactory(workspace, pars), obs=workspace.counts)
    efficiency = numpyro.sample("efficiency", dist.Beta(80, 20))
    numpyro.sample("other", dist.Poisson(40 * efficiency * pars[workspace.poi_index] + 12), obs=47)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    mu = dn.sample(model, draws=400, warmup=300, chains=2)["posterior"]["mu"].values
    print(f"mu = {mu.mean():.2f} ± {mu.std():.2f}")
