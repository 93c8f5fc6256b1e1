"""The class that users build."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxlik._data.read import Arguments
from jaxlik._data.tables import Names
from jaxlik._engine.objective import Objective
from jaxlik._errors import DataError, FitWarning, ModelError
from jaxlik._model import pure
from jaxlik._model.definition import Definition, data_function, likelihood_function, response_names, start_function
from jaxlik._model.fitting import Options, check_count, fit_batch
from jaxlik._params.space import Report, Space, unflatten
from jaxlik._results.fit import Fit, Fits
from jaxlik._results.summary import tally
from jaxlik._solver.task import DEFAULT_ITERATIONS
from jaxlik._trace.function import Function
from jaxlik._verdict.messages import OUT_OF_RANGE

Backend = Literal["auto", "kernel", "xla"]


class Model:
    """A log-likelihood with its parameters. It is immutable, and compiles on its first fit.

    Args:
        loglik: A pure JAX function `loglik(params, *data)` that returns one term per observation, or their total.
        params: Start values by name, scalars or arrays, bare or inside a constraint such as `jl.positive`.
        start: A function of one series' data that returns some or all start values.
        report: A function from the fitted parameters to those that results show, with delta-method errors.
        saturated: A function of the data that returns the saturated model's terms, for the deviance.
        concentrated: How many parameters the function has concentrated out. They count in `k`.
        response: The argument, or arguments, that the model describes. By default `y`, if there is one.
        nobs: The number of observations, or a function of the data that returns it.
        independent: Whether each term reads its own row alone. By default the trace must prove it.
        missing: `"keep"` if the function handles NaN itself.
    """

    _definition: Definition
    _natural: Function

    def __init__(
        self,
        loglik: Callable[..., Any],
        params: Mapping[str, Any],
        *,
        start: Callable[..., Mapping[str, Any]] | None = None,
        report: Report | None = None,
        saturated: Callable[..., Any] | None = None,
        concentrated: int = 0,
        response: str | Sequence[str] | None = None,
        nobs: int | Callable[..., Any] | None = None,
        independent: bool | None = None,
        missing: Literal["drop", "keep"] = "drop",
    ) -> None:
        for name, function in {"start": start, "report": report, "saturated": saturated}.items():
            if function is not None and not callable(function):
                raise ModelError(f"Model({name}=) takes a function, not {function!r}. See help(jl.Model).")
        if missing not in ("drop", "keep"):
            raise ModelError(f"missing={missing!r} must be 'drop' or 'keep'.")
        if nobs is not None and not callable(nobs):
            check_count(nobs, "nobs", 1)
        arguments, space = Arguments(loglik), Space(params, report)
        definition = Definition(
            arguments,
            space,
            likelihood_function(loglik, space),
            start,
            start_function=start_function(start, space),
            saturated=data_function(saturated, "saturated="),
            nobs=data_function(nobs, "nobs="),
            concentrated=check_count(concentrated, "concentrated", 0),
            response=response_names(response, arguments),
            independent=independent,
            keeps_missing=missing == "keep",
        )
        unconstrained = Space({name: constraint.value for name, constraint in space.constraints.items()})
        vars(self).update(_definition=definition, _natural=likelihood_function(loglik, unconstrained))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Model is immutable. Build another.")

    def __repr__(self) -> str:
        definition = self._definition
        return f"Model(params={list(definition.space.shapes)}, data={definition.arguments.names})"

    def fit(
        self,
        *data: Any,
        start: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        starts: int = 1,
        seed: int = 0,
        columns: Mapping[str, Any] | None = None,
        order: Names = None,
        optimizer: Any = "newton",
        max_iterations: int | None = None,
        backend: Backend = "auto",
        device: Any = None,
    ) -> Fit:
        """Fit one data set. Any status but `ok` comes with a `FitWarning`.

        Args:
            data: Arrays in the function's order, with rows on axis 0, or one table.
            start: Start values by name, for whole parameters or for elements such as `"beta[2]"`.
            fixed: Values to hold, named in the same way.
            starts: How many starts to try. The highest maximum is kept.
            seed: Chooses the extra starts.
            columns: For a table, maps an argument to a column, a list of columns, or a `jl.shared` value.
            order: For a table, the column or columns to sort the rows by.
            optimizer: `"newton"`, or any optax optimiser.
            max_iterations: By default 1,000 for Newton's method and 20,000 for optax.
            backend: `"auto"` takes the kernel wherever it applies, and XLA otherwise.
            device: A JAX device, or `"cpu"` or `"gpu"`. By default a GPU for large batches, if there is one.
        """
        grouped = self._definition.arguments.read(data, False, columns, order=order)
        options = Options(start, fixed, starts, seed, optimizer, max_iterations, backend, device)
        fit = Fit(fit_batch(self._definition, grouped, options, many=False), 0)
        if fit.status == "bad_start" and OUT_OF_RANGE in fit.message:
            raise DataError(fit.message)
        if fit.status != "ok":
            warnings.warn(f"{fit.status}: {fit.message}", FitWarning, stacklevel=2)
        return fit

    def fit_many(
        self,
        *data: Any,
        by: Names = None,
        start: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        starts: int = 1,
        seed: int = 0,
        columns: Mapping[str, Any] | None = None,
        order: Names = None,
        optimizer: Any = "newton",
        max_iterations: int | None = None,
        backend: Backend = "auto",
        device: Any = None,
    ) -> Fits:
        """Fit each series on its own. One `FitWarning` gives the counts if any has not converged.

        The data are arrays with series on axis 0, lists of arrays of unequal length, or one long table
        whose column or columns `by` tell the series apart. Scalars and `jl.shared` arrays are common to
        all series. A value in `start` or `fixed` may have a leading series axis, or be a dict keyed by
        series. The other options are those of `fit`.
        """
        grouped = self._definition.arguments.read(data, True, columns, by, order)
        options = Options(start, fixed, starts, seed, optimizer, max_iterations, backend, device)
        fits = Fits(fit_batch(self._definition, grouped, options, many=True), slice(None))
        if failed := np.count_nonzero(~fits.converged):
            counts = tally(fits.status[~fits.converged])
            text = f"{failed} of {len(fits)} series did not converge: {counts}. See fits.status and fits.message."
            warnings.warn(text, FitWarning, stacklevel=2)
        return fits

    def solve(self, *arrays: Any, max_iterations: int = DEFAULT_ITERATIONS) -> pure.Solution:
        """One fit as a pure JAX function of arrays, for use inside `jax.jit` and `jax.vmap`.

        `ok` and `on_bound` mean what they do in `fit`. The further probing that tells failures
        apart, and rescues some, needs the host and does not run here.
        """
        batch = self._definition.arguments.read(arrays, many=False).batch
        return pure.solve_one(self._definition, batch, check_count(max_iterations, "max_iterations", 0))

    def loglik(self, params: Mapping[str, Any], *data: Any) -> Any:
        """The total log-likelihood; NaN outside the bounds. Extra leading axes in `params` give a grid."""
        return self._on_grid(Objective.value, params, data)

    def gradient(self, params: Mapping[str, Any], *data: Any) -> dict[str, Any]:
        """The derivatives of `loglik`, by name and shaped like `params`."""
        return unflatten(self._on_grid(Objective.slope, params, data)[1], self._definition.space.shapes)

    def hessian(self, params: Mapping[str, Any], *data: Any) -> Any:
        """The second derivatives of `loglik`: a matrix over the flattened parameters, in written order."""
        return self._on_grid(Objective.jet, params, data).hessian

    def _on_grid(self, operation: Callable[..., Any], params: Mapping[str, Any], data: Sequence[Any]) -> Any:
        batch = self._definition.arguments.read(data, many=False).batch
        return pure.on_grid(self._definition, self._natural, operation, params, batch)
