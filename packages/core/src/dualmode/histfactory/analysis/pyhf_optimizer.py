"""An optimiser for `pyhf.set_backend`."""

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from dualmode.arrays import Floats
from dualmode.density.problem import Problem
from dualmode.errors import InputError
from dualmode.histfactory.formats.loading import read_model
from dualmode.histfactory.formats.pyhf_json.objects import refuse_unsupported
from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.fitting import Search
from dualmode.optimize.maxima import maximise
from dualmode.optimize.result import Fit
from dualmode.optimize.task import Detail

if TYPE_CHECKING:
    import pyhf


class PyhfOptimizer:
    """Hands pyhf's fits to dualmode, with any of pyhf's tensor back ends.

    >>> import pyhf
    >>> pyhf.set_backend("numpy", PyhfOptimizer())
    >>> model = pyhf.simplemodels.uncorrelated_background([12.0, 11.0], [50.0, 52.0], [3.0, 7.0])
    >>> round(float(pyhf.infer.hypotest(1.0, [51, 48, *model.config.auxdata], model)), 4)
    0.0525
    >>> pyhf.set_backend("numpy")
    """

    name = "dualmode"

    def __init__(self) -> None:
        self._models: weakref.WeakKeyDictionary[pyhf.Model, Likelihood] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()  # a copy loads its models again

    def minimize(
        self,
        objective: Callable[..., object],
        data: ArrayLike,
        pdf: "pyhf.Model",
        init_pars: Sequence[float],
        par_bounds: Sequence[Sequence[float | None]],
        fixed_vals: Sequence[tuple[int, float]] | None = None,
        return_fitted_val: bool = False,
        return_result_obj: bool = False,
        return_uncertainties: bool = False,
        return_correlations: bool = False,
        **_: object,
    ) -> Any:
        """Fits `pdf` to `data`, and returns what pyhf's own optimisers would, in its back end's tensors.

        The options that tune SciPy or Minuit have no effect.
        """
        import pyhf

        if objective is not pyhf.infer.mle.twice_nll:
            raise InputError(
                "this optimiser minimises pyhf.infer.mle.twice_nll only; use pyhf's own for others"
            )
        start = np.array(init_pars, float)
        held = np.zeros(len(start), bool)
        for index, value in fixed_vals or ():
            start[index] = value
            held[index] = True
        model = self._model(pdf).with_data(data)
        problem = model.as_problem()
        box = Search(start, _as_bounds(par_bounds), held).box
        found = maximise(problem, start[None], box, Detail.COVARIANCE)
        if not np.isfinite(found.logpdf):
            model.check_rates(start)
        fit = Fit(found.pars, found.errors, found.covariance, found.logpdf, found.converged)
        if fit.converged:
            fit = _with_errors_on_bounds(problem, fit, box)

        failure = _failure(fit, needs_errors=return_uncertainties or return_correlations)
        tensor = pyhf.tensorlib.astensor
        result = OptimizeResult(
            x=tensor(np.stack([fit.pars, fit.errors], axis=1) if return_uncertainties else fit.pars),
            fun=tensor(-2 * fit.logpdf),
            unc=tensor(fit.errors),
            corr=tensor(fit.correlations),
            success=failure is None,
            message=failure or "Converged.",
        )
        if failure:
            raise pyhf.exceptions.FailedMinimization(result)

        extras = []
        if return_correlations:
            extras.append(result.corr)
        if return_fitted_val:
            extras.append(result.fun)
        if return_result_obj:
            extras.append(result)
        return (result.x, *extras) if extras else result.x

    def _model(self, pdf: "pyhf.Model") -> Likelihood:
        """The likelihood of a `pyhf.Model`, which is loaded only once."""
        if pdf.batch_size:
            raise InputError("a fit has one set of parameters; build the pyhf.Model without batch_size")
        if pdf in self._models:
            refuse_unsupported(pdf)  # it may have been changed since it was loaded
        else:
            self._models[pdf] = Likelihood.of(read_model(pdf))
        return self._models[pdf]


def _as_bounds(par_bounds: Sequence[Sequence[float | None]]) -> Floats:
    """pyhf's bounds as an array, with an infinity wherever None marks an open end."""
    bounds = np.array(par_bounds, float)  # None becomes NaN
    return np.where(np.isnan(bounds) | (bounds == np.inf), [-np.inf, np.inf], bounds)


def _with_errors_on_bounds(problem: Problem, fit: Fit, box: Floats) -> Fit:
    """A parameter that is pressed against a bound gets the distance at which its profile has fallen by ½.

    With its slope g and its curvature h while the others follow, that solves g d + h d² / 2 = ½. For a steep
    slope this is the 1 / (2 g) that Minuit reports.
    """
    pressed = np.flatnonzero((fit.errors == 0) & (box[:, 0] < box[:, 1]))
    if not pressed.size:
        return fit
    _, gradient = problem.density().value_and_grad(fit.pars)
    rows = -problem.density().hessian(fit.pars)[pressed]
    curvature = rows[np.arange(len(pressed)), pressed] - ((rows @ fit.covariance) * rows).sum(1)
    slope = np.abs(gradient[pressed])
    reach = 1 / (slope + np.sqrt(slope**2 + np.maximum(curvature, 0)))
    errors, covariance = fit.errors.copy(), fit.covariance.copy()
    errors[pressed] = np.minimum(reach, np.diff(box[pressed])[:, 0])
    covariance[pressed, pressed] = errors[pressed] ** 2
    return fit._replace(errors=errors, covariance=covariance)


def _failure(fit: Fit, needs_errors: bool) -> str | None:
    """Why the fit can't be handed to pyhf, if it can't."""
    if not fit.converged:
        return "dualmode's Newton fit did not converge."
    if needs_errors and np.isnan(fit.errors).any():
        return "The minimum is degenerate, so it has no errors."
    return None
