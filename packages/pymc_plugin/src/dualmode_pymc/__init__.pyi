from .conversion import JaxModel as JaxModel, to_jax as to_jax
from .curvature import hessian as hessian
from .distributions import distribution as distribution
from .histfactory import HistFactory as HistFactory, priors as priors
from .op import KernelOp as KernelOp
from .sampling import sample as sample
from .series import GaussianProcess as GaussianProcess, StateSpace as StateSpace
from .sites import Deterministic as Deterministic, Potential as Potential, as_op as as_op
