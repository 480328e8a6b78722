from .arrays import Floats as Floats, Indices as Indices, Tensor as Tensor
from .authoring.op import kernel as kernel
from .contract import (
    LINEAR_GROUPS as LINEAR_GROUPS,
    Call as Call,
    Frontend as Frontend,
    Kernel as Kernel,
    MissingRuleError as MissingRuleError,
    Rule as Rule,
    Spec as Spec,
    Term as Term,
    dtype_code as dtype_code,
    entry_points as entry_points,
    evaluate as evaluate,
    frontend_for as frontend_for,
    is_traced as is_traced,
    register_frontend as register_frontend,
)
from .contract.gufunc import Dims as Dims, Gufunc as Gufunc
from .density.bounds import SoftBounds as SoftBounds
from .density.chart import Chart as Chart, apply_chart as apply_chart
from .density.densities import Density as Density, Formula as Formula
from .density.kernels import KernelFormula as KernelFormula
from .density.laws import Law as Law
from .density.problem import ByName as ByName, MakesProblem as MakesProblem, Problem as Problem
from .density.signatures import (
    Events as Events,
    bind_parameters as bind_parameters,
    check_names as check_names,
    declared_signature as declared_signature,
)
from .density.sites import named_aux as named_aux, named_leaves as named_leaves, split_aux as split_aux
from .errors import InputError as InputError, unknown_name as unknown_name
from .gp.law import process_law as process_law
from .gp.terms import Covariance as Covariance
from .histfactory.jax_model import Model as Model
from .histfactory.model.poisson import log_poisson as log_poisson
from .histfactory.prior import Prior as Prior, default_prior as default_prior, partition as partition
from .histfactory.replacement import replacement_attributes as replacement_attributes
from .histfactory.toys import draw_counts as draw_counts
from .optimize.labels import (
    entry_names as entry_names,
    labelled_hessian as labelled_hessian,
    require_point as require_point,
)
from .primitives import bind as bind
from .primitives.precision import warn_unless_float64 as warn_unless_float64
from .sampling.callbacks import Callbacks as Callbacks, callbacks as callbacks
from .sampling.diagnostics import Evidence as Evidence, concerns as concerns, warn_of as warn_of
from .sampling.jax_chains import (
    Algorithm as Algorithm,
    LogDensity as LogDensity,
    Step as Step,
    jax_runner as jax_runner,
    off_resonance as off_resonance,
)
from .sampling.memory import require_room as require_room
from .sampling.naming import SAMPLE_DIMS as SAMPLE_DIMS, Naming as Naming, given_labels as given_labels
from .sampling.posterior import Posterior as Posterior, make_posterior as make_posterior
from .sampling.registry import find_jax_runner as find_jax_runner, find_sampler as find_sampler
from .sampling.running import (
    Draws as Draws,
    LogLikelihood as LogLikelihood,
    Run as Run,
    Sampler as Sampler,
    sample_problem as sample_problem,
)
from .sampling.settings import Settings as Settings
from .sampling.stages import Record as Record, Runner as Runner, Stage as Stage
from .sampling.starts import Starts as Starts
from .statespace.law import system_law as system_law
from .statespace.system import System as System

API_VERSION: int

def require_api(version: int, plugin: str) -> None: ...
