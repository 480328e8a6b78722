"""An optimiser for `pyhf.set_backend`."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from dualmode.errors import InputError
from dualmode.histfactory.formats.loading import read_model
from dualmode.histfactory.formats.pyhf_json.objects import refuse_unsupported
from dualmode.histfactory.likelihood import Likelihood
from dualmode.optimize.fitting import Search
from dualmode.optimize.profiling import summit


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
        self._models: weakref.WeakKeyDictionary[Any, Likelihood] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def minimize(
        self,
        objective: Callable[..., Any],
        data: Any,
        pdf: Any,
        init_pars: Any,
        par_bounds: Any,
        fixed_vals: Sequence[tuple[int, float]] | None = None,
        return_fitted_val: bool = False,
        return_result_obj: bool = False,
        return_uncertainties: bool = False,
        return_correlations: bool = False,
        **_: Any,
    ) -> Any:
        """As pyhf's own. The options that tune SciPy or Minuit have no effect."""
        import pyhf

        if objective is not pyhf.infer.mle.twice_nll:
            raise InputError(
                "this optimiser minimises pyhf.infer.mle.twice_nll only; use pyhf's own for others"
            )
        start, held = np.array(init_pars, float), np.zeros(len(init_pars), bool)
        for index, value in fixed_vals or ():
            start[index], held[index] = value, True
        model = self._model(pdf).with_data(data)
        bounds = np.nan_to_num(np.array(par_bounds, float), nan=np.inf, posinf=np.inf, neginf=-np.inf)
        bounds[bounds[:, 0] == np.inf, 0] = -np.inf  # None is an open end
        model.check_rates(start)
        fit, tensor = summit(model.as_problem(), Search(start, bounds, held)), pyhf.tensorlib.astensor
        result = OptimizeResult(
            x=tensor(np.stack([fit.pars, fit.errors], axis=1) if return_uncertainties else fit.pars),
            fun=tensor(-2 * fit.logpdf),
            unc=tensor(fit.errors),
            corr=tensor(fit.correlations),
            success=bool(fit.converged),
            message="Converged." if fit.converged else "dualmode's Newton fit did not converge.",
        )
        if fit.converged and (return_uncertainties or return_correlations) and np.isnan(fit.errors).any():
            result.update(
                success=False, message="The minimum lies on a kink or is degenerate, so it has no errors."
            )
        if not result.success:
            raise pyhf.exceptions.FailedMinimization(result)
        extras = (
            (result.corr, return_correlations),
            (result.fun, return_fitted_val),
            (result, return_result_obj),
        )
        returned = result.x, *(extra for extra, wanted in extras if wanted)
        return returned if len(returned) > 1 else result.x

    def _model(self, pdf: Any) -> Likelihood:
        if pdf.batch_size:
            raise InputError("a fit has one set of parameters; build the pyhf.Model without batch_size")
        if pdf in self._models:
            refuse_unsupported(pdf)  # it may have been changed since it was loaded
        else:
            self._models[pdf] = Likelihood.of(read_model(pdf))
        return self._models[pdf]
