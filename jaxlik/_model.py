"""The class that users build."""

import copy
import functools
import os
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from jaxlik._backends.total import Objective
from jaxlik._data.extras import Weighting
from jaxlik._data.read import Request
from jaxlik._data.tables import Names
from jaxlik._errors import DataError, ModelError, check_count, unwarned, warn
from jaxlik._inference.uncertainty import ROBUST
from jaxlik._params.space import Report, Space, unflatten
from jaxlik._problem import pure
from jaxlik._problem.definition import Bound, Definition, Functions, Settings
from jaxlik._problem.fitting import fit_batch
from jaxlik._problem.options import Options
from jaxlik._progress import counting
from jaxlik._results.fit import Fit, Fits
from jaxlik._results.record import Record
from jaxlik._results.stored import Packed, StoredRecord, concatenated
from jaxlik._results.summary import tally
from jaxlik._scale import devices
from jaxlik._scale.chunks import size_of
from jaxlik._scale.run import Placement, Run
from jaxlik._solver.task import DEFAULT_ITERATIONS
from jaxlik._trace.snapshot import Watched
from jaxlik._verdict.messages import OUT_OF_RANGE

Backend = Literal["auto", "kernel", "xla", "host"]
Cov = Literal["observed", "opg", "sandwich", "hc3", "hac"] | None


class Model(Watched):
    """A log-likelihood with its parameters. It compiles on its first fit, and again if a value that it reads changes.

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
        simulate: A NumPy function `simulate(generator, params, *data)` that returns a new response.
        starts: How many starts a fit tries by default; or a list of further ones, each a dict of the values
            in which it differs from the first, or a function of one series' data that returns such a list.
        retries: How many more it tries by default for a series whose status is not `ok`.
        hold_first: Parameters, such as shapes, to hold until the others have settled: each with the values
            to try, or None for its start. The search goes on from the best.
        rivals: Parameters whose profile can have several peaks, each with values, or None for its bounds. From
            the maximum that it finds, the search follows the profile through these, and goes on from any higher peak.
        relabel: For parameters that can be exchanged, a NumPy function that puts them in the preferred order.
    """

    _functions: Functions
    _settings: Settings
    _watched: ClassVar[tuple[str, ...]] = ("_functions",)
    _derived = ("_definition",)
    _results: ClassVar[tuple[type[Fit], type[Fits]]] = Fit, Fits

    def __init__(
        self,
        loglik: Callable[..., Any],
        params: Mapping[Any, Any],
        *,
        start: Callable[..., Mapping[str, Any]] | None = None,
        report: Report | None = None,
        saturated: Callable[..., Any] | None = None,
        concentrated: int = 0,
        response: str | Sequence[str] | None = None,
        nobs: int | Callable[..., Any] | None = None,
        independent: bool | None = None,
        missing: Literal["drop", "keep"] = "drop",
        simulate: Callable[..., Any] | None = None,
        starts: int | Sequence[Mapping[str, Any]] | Callable[..., Sequence[Mapping[str, Any]]] = 1,
        retries: int = 0,
        hold_first: Mapping[str, Sequence[float] | None] | None = None,
        rivals: Mapping[str, Sequence[float] | None] | None = None,
        relabel: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
    ) -> None:
        functions = {"start": start, "report": report, "saturated": saturated, "simulate": simulate, "relabel": relabel}
        for name, function in functions.items():
            if function is not None and not callable(function):
                raise ModelError(f"Model({name}=) takes a function, not {function!r}. See help(jl.Model).")
        if missing not in ("drop", "keep"):
            raise ModelError(f"missing={missing!r} must be 'drop' or 'keep'.")
        if nobs is not None and not callable(nobs):
            check_count(nobs, "nobs", 1)
        computed, starts = (starts, ()) if callable(starts) else (None, starts)
        settings = Settings(
            Space(params).constraints,
            check_count(concentrated, "concentrated", 0),
            response,
            independent,
            missing == "keep",
            copy.deepcopy(starts) if isinstance(starts, Sequence) else check_count(starts, "starts", 1),
            check_count(retries, "retries", 0),
            copy.deepcopy(hold_first or {}),
            copy.deepcopy(rivals or {}),
        )
        vars(self).update(_functions=Functions(loglik, nobs=nobs, starts=computed, **functions), _settings=settings)
        self._definition  # noqa: B018 (a wrong option should fail here, and not at the first fit)

    @functools.cached_property
    def _definition(self) -> Definition:
        return Definition.of(self._functions, self._settings)

    def _main_code(self) -> object:
        return self._functions.loglik if "_functions" in vars(self) else None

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
        starts: int | None = None,
        seed: int = 0,
        weights: Any = None,
        frequency_weights: Any = None,
        sampling_weights: Any = None,
        precision_weights: Any = None,
        cov: Cov = None,
        lags: int | None = None,
        cluster: Any = None,
        columns: Mapping[str, Any] | None = None,
        order: Names = None,
        every: Any = None,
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
            starts: How many starts to try; by default the model's own number. The highest maximum is kept.
            seed: Chooses the extra starts.
            weights: How often each row occurs, in whole numbers: an array, or the name of a column.
            frequency_weights: The same, with fractions allowed.
            sampling_weights: Inverse probabilities of selection, on any scale. Errors then come from the sandwich.
            precision_weights: For a built-in family with a scale, each row's inverse variance up to a common factor.
            cov: By default the observed information, which a regression with a scale adjusts for its sample size.
                `"observed"` is never adjusted, and `"opg"` is the outer product of the scores. `"sandwich"` and its
                small-sample form `"hc3"` allow a wrong model, and `"hac"` also correlation between nearby rows.
            lags: For `"hac"`, how many rows apart the correlation may reach. By default 1.3 times the root of n.
            cluster: Labels of rows that may be correlated: an array or the name of a column, or two for two ways.
            columns: For a table, maps an argument to a column, a list of columns, or a `jl.shared` value.
            order: For a table, the column or columns to sort the rows by.
            every: The period of that column, such as `"M"`, `"D"` or 1. Absent periods become missing rows.
            optimizer: `"newton"`, or any optax optimiser.
            max_iterations: By default 1,000 for Newton's method and 20,000 for optax.
            backend: `"auto"` takes the kernel wherever it applies, and XLA otherwise. `"host"` compiles
                the least, for a model that is fitted once.
            device: A JAX device, or `"cpu"` or `"gpu"`. By default the CPU, unless there are very many starts.
        """
        weighting, weights = _one_kind(weights, frequency_weights, sampling_weights, precision_weights)
        options = Options(
            start, fixed, starts, seed, optimizer, max_iterations, backend, cov, weighting, lags
        ).checked()
        robust = options.sampled or cluster is not None or cov in ROBUST
        request = Request(data, False, columns, None, order, weights, cluster, every, weighting, robust).checked()
        bound = self._present()._bind(request)
        if bound.grouped.faults and not bound.grouped.statuses:
            raise DataError(bound.grouped.faults[0])
        device = devices.chosen(device, size_of(bound, options))[0]
        fit = self._results[0](fit_batch(bound, options.resolved(bound.definition.space, None), device), 0)
        if fit.status == "bad_start" and OUT_OF_RANGE in fit.message:
            raise DataError(fit.message)
        if fit.status != "ok":
            warn(f"{fit.status}: {fit.message}")
        return fit

    def fit_many(
        self,
        *data: Any,
        by: Names = None,
        start: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        starts: int | None = None,
        seed: int = 0,
        weights: Any = None,
        frequency_weights: Any = None,
        sampling_weights: Any = None,
        precision_weights: Any = None,
        cov: Cov = None,
        lags: int | None = None,
        cluster: Any = None,
        columns: Mapping[str, Any] | None = None,
        order: Names = None,
        every: Any = None,
        optimizer: Any = "newton",
        max_iterations: int | None = None,
        backend: Backend = "auto",
        device: Any = None,
        progress: bool | None = None,
        executor: Any = None,
        checkpoint: str | os.PathLike | None = None,
        output: str | os.PathLike | None = None,
    ) -> Any:
        """Fit each series on its own, and return `Fits`. One `FitWarning` gives the counts if any has not converged.

        The other options are those of `fit`. A value in `start` or `fixed` may have a leading series axis, or be a
        dict keyed by series.

        Args:
            data: Arrays with series on axis 0, or lists of arrays of unequal length; scalars and `jl.shared` arrays
                are common to all series. Or one long table, which may be larger than memory if it is a Parquet path
                or data set, an iterator of tables or a Dask DataFrame.
            by: For a table, the column or columns that tell the series apart.
            device: `"cpu"`, `"gpu"`, or one JAX device or a list of them. By default all GPUs for a large batch.
            progress: Whether to show a bar. By default after two seconds, in a terminal or a notebook.
            executor: A Dask `Client` or a `concurrent.futures.Executor`, whose workers fit the chunks.
            checkpoint: A folder that keeps each finished chunk, and from which the same call continues.
            output: A folder to write the rows of `to_frame()` to as Parquet, chunk by chunk. They are then not
                kept in memory, and the call returns them as a `pyarrow.dataset.Dataset`.
        """
        weighting, weights = _one_kind(weights, frequency_weights, sampling_weights, precision_weights)
        options = Options(
            start, fixed, starts, seed, optimizer, max_iterations, backend, cov, weighting, lags
        ).checked()
        robust = options.sampled or cluster is not None or cov in ROBUST
        request = Request(data, True, columns, by, order, weights, cluster, every, weighting, robust).checked()
        with counting("series", wanted=progress) as count:
            run = Run(self._present(), request, options, Placement(device, executor, checkpoint, output), count)
            result = run.result()
        if len(failures := np.concatenate(run.failures)):
            remedy = "See fits.status and fits.message." if output is None else "See the column status."
            warn(f"{len(failures)} of {count.done} series did not converge: {tally(failures)}. {remedy}")
        return self._results[1](result, slice(None)) if output is None else result

    def solve(self, *arrays: Any, max_iterations: int = DEFAULT_ITERATIONS) -> pure.Solution:
        """One fit as a pure JAX function of arrays, for use inside `jax.jit` and `jax.vmap`.

        `ok` and `on_bound` mean what they do in `fit`. The further probing that tells failures
        apart, and rescues some, needs the host and does not run here.
        """
        definition, grouped, *_ = self._present()._bind(Request(arrays).checked())
        return pure.solve_one(definition, grouped.batch, check_count(max_iterations, "max_iterations", 0))

    def loglik(self, params: Mapping[str, Any], *data: Any) -> Any:
        """The total log-likelihood; NaN outside the bounds. Extra leading axes in `params` give a grid."""
        return self._on_grid(Objective.value, params, data)[0]

    def gradient(self, params: Mapping[str, Any], *data: Any) -> dict[str, Any]:
        """The derivatives of `loglik`, by name and shaped like `params`."""
        (_, gradient), space = self._on_grid(Objective.slope, params, data)
        return unflatten(gradient, space.shapes)

    def hessian(self, params: Mapping[str, Any], *data: Any) -> Any:
        """The second derivatives of `loglik`: a matrix over the flattened parameters, in written order."""
        return self._on_grid(Objective.jet, params, data)[0].hessian

    def _on_grid(self, operation: Callable[..., Any], params: Mapping[str, Any], data: Sequence[Any]) -> Any:
        definition, grouped, *_ = self._present()._bind(Request(data).checked())
        return pure.on_grid(definition, operation, params, grouped.batch), definition.space

    def _fit_candidate(self, name: str, data: Sequence[Any], many: bool, options: Mapping[str, Any]) -> Any:
        """As one of the models of a search, whose comparison shows each status."""
        if Request(data, many, by=options.get("by")).is_stream or options.get("output") is not None:
            raise DataError("A search needs its data and its results in memory. Run it on one piece at a time.")
        own = {option: value for option, value in options.items() if option != "progress"}
        if own.get("checkpoint") is not None:
            own["checkpoint"] = os.path.join(own["checkpoint"], urllib.parse.quote(name, safe=""))
        with unwarned():
            return (self.fit_many if many else self.fit)(*data, **own)

    def _bind(self, request: Request) -> Bound:
        return Bound(self._definition, self._definition.arguments.read(request))

    def _binds_in_parts(self) -> bool:
        return True

    def _column_names(self, available: list[Any]) -> list[Any]:
        return self._definition.arguments.names

    def _restored(self, parts: list[Packed]) -> Record:
        return StoredRecord(*concatenated(parts), None)


def _one_kind(*weights: Any) -> tuple[Weighting, Any]:
    """The option that was used, of those in `Weighting`, and its value."""
    given = [(name, value) for name, value in zip(get_args(Weighting), weights, strict=True) if value is not None]
    if len(given) > 1:
        raise ModelError(f"Give {given[0][0]}= or {given[1][0]}=, not both.")
    return given[0] if given else ("weights", None)
