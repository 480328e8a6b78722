"""A workspace among ordinary PyMC variables: a second experiment measures the same signal."""

import pymc as pm

import dualmode_pymc as dp
from dualmode import histfactory

workspace = histfactory.load(histfactory.example())

with pm.Model() as model:
    pars = dp.priors(workspace, {"mu": pm.HalfNormal.dist(2.0)})
    dp.HistFactory("counts", workspace, pars, observed=workspace.counts)
    efficiency = pm.Beta("efficiency", 80, 20)
    pm.Poisson("other", 40 * efficiency * model["mu"] + 12, observed=47)

if __name__ == "__main__":
    mu = dp.sample(model, draws=400, warmup=300, chains=2)["posterior"]["mu"].values
    print(f"mu = {mu.mean():.2f} ± {mu.std():.2f}")
