from . import gp as gp, histfactory as histfactory, plots as plots, simd as simd, statespace as statespace
from .authoring.checking import check as check
from .authoring.cpp import cpp as cpp
from .authoring.definition import Reject as Reject
from .authoring.fisher import metric as metric
from .authoring.library import include_dir as include_dir, load_kernel as load_kernel
from .authoring.op import kernel as kernel, linear as linear
from .contract import MissingRuleError as MissingRuleError, RuleError as RuleError
from .density.problem import Problem as Problem
from .errors import (
    AsymptoticWarning as AsymptoticWarning,
    CompileError as CompileError,
    ConvergenceWarning as ConvergenceWarning,
    FitWarning as FitWarning,
    InputError as InputError,
)
from .histfactory.analysis.cls_curves import CLsCurve as CLsCurve, cls_curve as cls_curve
from .histfactory.analysis.credible import CredibleLimit as CredibleLimit, credible_limit as credible_limit
from .histfactory.analysis.goodness import GoodnessOfFit as GoodnessOfFit, goodness_of_fit as goodness_of_fit
from .histfactory.analysis.hypotheses import cls as cls, cls_limit as cls_limit, significance as significance
from .histfactory.analysis.impacts import (
    Breakdown as Breakdown,
    Ranking as Ranking,
    breakdown as breakdown,
    ranking as ranking,
)
from .histfactory.analysis.posterior_impacts import (
    PosteriorImpacts as PosteriorImpacts,
    posterior_impacts as posterior_impacts,
)
from .histfactory.analysis.pyhf_optimizer import PyhfOptimizer as PyhfOptimizer
from .histfactory.analysis.results import CLs as CLs, Significance as Significance
from .histfactory.analysis.yield_tables import YieldTable as YieldTable, yield_table as yield_table
from .histfactory.plots.sets import save_plots as save_plots
from .optimize.fitting import fit as fit
from .optimize.profiles import (
    Interval as Interval,
    Profile as Profile,
    interval as interval,
    profile as profile,
)
from .optimize.result import Fit as Fit
from .products.cumulative import cumprod as cumprod
from .products.windows import reduce_window as reduce_window
from .reversal.custom import custom_ivjp as custom_ivjp
from .reversal.inverses import definverse as definverse
from .reversal.scan import reversible_scan as reversible_scan
from .reversal.walking import invertible as invertible

__version__: str
