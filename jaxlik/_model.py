"""The class that users build."""

import abc
import copy
import functools
import os
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from jaxlik._backends.total import Total
from jaxlik._data.dataset import Dataset
from jaxlik._data.extras import Weighting
from jaxlik._data.read import Request
from jaxlik._data.tables import Names
from jaxlik._errors import DataError, ModelError, check_count, unwarned, warn
from jaxlik._inference.uncertainty import ROBUST
from jaxlik._params.space import Declarations, Params, Report, Space, unflatten
from jaxlik._problem import pure
from jaxlik._problem.definition import Code, Definition, OfData
from jaxlik._problem.options import Options
from jaxlik._problem.problem import Problem
from jaxlik._progress import counting
from jaxlik._results.fit import Fit, Fits
from jaxlik._results.summary import tally
from jaxlik._results.view import Description
from jaxlik._scale import devices
from jaxlik._scale.chunks import size_of
from jaxlik._scale.run import Placement, Run
from jaxlik._search.strategy import Choices
from jaxlik._solver.task import DEFAULT_ITERATIONS, Optimizer
from jaxlik._trace.snapshot import Watched
from jaxlik._verdict.messages import OUT_OF_RANGE

_WEIGHTINGS = get_args(Weighting)
BackendName = Literal["auto", "kernel", "xla", "host"]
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
        arguments: The names of the data arguments, for a function that takes them as `*data`.
    """

    _code: Code
    _settings: dict[str, Any]
    _watched: ClassVar[tuple[str, ...] | None] = ("_code",)
    _derived = ("_definition",)

    def __init__(
        self,
        loglik: OfData,
        params: Declarations,
        *,
        start: Callable[..., Params] | None = None,
        report: Report | None = None,
        saturated: OfData | None = None,
        concentrated: int = 0,
        response: str | Sequence[str] | None = None,
        nobs: int | OfData | None = None,
        independent: bool | None = None,
        missing: Literal["drop", "keep"] = "drop",
        simulate: OfData | None = None,
        starts: int | Sequence[Params] | Callable[..., Sequence[Params]] = 1,
        retries: int = 0,
        hold_first: Choices | None = None,
        rivals: Choices | None = None,
        relabel: Callable[[Params], Params] | None = None,
        arguments: Sequence[str] | None = None,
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
        settings = {
            "params": Space(params).constraints,
            "arguments": arguments and tuple(arguments),
            "concentrated": check_count(concentrated, "concentrated", 0),
            "response": response,
            "independent": independent,
            "keeps_missing": missing == "keep",
            "starts": copy.deepcopy(starts) if isinstance(starts, Sequence) else check_count(starts, "starts", 1),
            "retries": check_count(retries, "retries", 0),
            "hold_first": copy.deepcopy(hold_first or {}),
            "rivals": copy.deepcopy(rivals or {}),
        }
        code = Code(loglik, start, report, saturated, nobs, simulate, relabel, computed)
        vars(self).update(_code=code, _settings=settings)
        self._definition  # noqa: B018 (a wrong option should fail here, and not at the first fit)

    @functools.cached_property
    def _definition(self) -> Definition:
        return Definition(self._code, **self._settings)

    def _main_code(self) -> object:
        return self._code.loglik if "_code" in vars(self) else None

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Model is immutable. Build another.")

    def __repr__(self) -> str:
        definition = self._definition
        return f"Model(params={list(definition.space.shapes)}, data={definition.arguments.names})"

    def fit(
        self,
        *data: object,
        start: Mapping[str, object] | None = None,
        fixed: Mapping[str, object] | None = None,
        starts: int | None = None,
        seed: int = 0,
        weights: object = None,
        frequency_weights: object = None,
        sampling_weights: object = None,
        precision_weights: object = None,
        cov: Cov = None,
        lags: int | None = None,
        cluster: object = None,
        columns: Mapping[str, object] | None = None,
        order: Names = None,
        every: object = None,
        optimizer: Literal["newton"] | Optimizer = "newton",
        max_iterations: int | None = None,
        backend: BackendName = "auto",
        device: object = None,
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
            backend: By default the kernel or the host, whichever should finish first, and XLA where neither applies.
                `"host"` compiles the least, for a model that is fitted once.
            device: A JAX device, or `"cpu"` or `"gpu"`. By default the CPU, unless there are very many starts.
        """
        request, options = _call(locals(), many=False)
        problem = self._present().bind(request)
        for fault in (fault for fault in problem.dataset.faults.values() if not fault.status):
            raise DataError(fault.message)
        problem = problem.under(options.resolved(problem.definition.space, None))
        fit = Fit.of(problem.view(problem.solve(devices.chosen(device, size_of(problem, options))[0])).one(0))
        if fit.status == "bad_start" and OUT_OF_RANGE in fit.message:
            raise DataError(fit.message)
        if fit.status != "ok":
            warn(f"{fit.status}: {fit.message}")
        return fit

    def fit_many(
        self,
        *data: object,
        by: Names = None,
        start: Mapping[str, object] | None = None,
        fixed: Mapping[str, object] | None = None,
        starts: int | None = None,
        seed: int = 0,
        weights: object = None,
        frequency_weights: object = None,
        sampling_weights: object = None,
        precision_weights: object = None,
        cov: Cov = None,
        lags: int | None = None,
        cluster: object = None,
        columns: Mapping[str, object] | None = None,
        order: Names = None,
        every: object = None,
        optimizer: Literal["newton"] | Optimizer = "newton",
        max_iterations: int | None = None,
        backend: BackendName = "auto",
        device: object = None,
        progress: bool | None = None,
        executor: object = None,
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
        request, options = _call(locals(), many=True)
        with counting("series", wanted=progress) as count:
            run = Run(self._present(), request, options, Placement(device, executor, checkpoint, output), count)
            result = run.result()
        if len(failures := np.concatenate(run.failures)):
            remedy = "See fits.status and fits.message." if output is None else "See the column status."
            warn(f"{len(failures)} of {count.done} series did not converge: {tally(failures)}. {remedy}")
        return result

    def solve(self, *arrays: object, max_iterations: int = DEFAULT_ITERATIONS) -> pure.Solution:
        """One fit as a pure JAX function of arrays, for use inside `jax.jit` and `jax.vmap`.

        `ok` and `on_bound` mean what they do in `fit`. The further probing that tells failures
        apart, and rescues some, needs the host and does not run here.
        """
        problem = self._present().bind(Request(arrays).checked())
        budget = check_count(max_iterations, "max_iterations", 0)
        return pure.solve_one(problem.definition, problem.dataset.batch, budget)

    def loglik(self, params: Params, *data: object) -> Any:
        """The total log-likelihood; NaN outside the bounds. Extra leading axes in `params` give a grid."""
        return self._on_grid(Total.value, params, data)[0]

    def gradient(self, params: Params, *data: object) -> dict[str, Any]:
        """The derivatives of `loglik`, by name and shaped like `params`."""
        (_, gradient), space = self._on_grid(Total.slope, params, data)
        return unflatten(gradient, space.shapes)

    def hessian(self, params: Params, *data: object) -> Any:
        """The second derivatives of `loglik`: a matrix over the flattened parameters, in written order."""
        return self._on_grid(Total.jet, params, data)[0].hessian

    def _on_grid(self, operation: Callable[..., object], params: Params, data: Sequence[object]) -> tuple[Any, Space]:
        problem = self._present().bind(Request(data).checked())
        return pure.on_grid(problem, operation, params), problem.definition.space

    def bind(self, request: Request) -> Problem:
        """The model with the data of a call. This and what follows serve `jl.extend`."""
        return self.problem(self._definition.arguments.read(request))

    def problem(self, dataset: Dataset, description: Description | None = None, fitted_once: bool = False) -> Problem:
        """The model with data that are read already.

        Args:
            fitted_once: Whether the model is unlikely to be fitted again, so that a long compile would not pay.
        """
        return Problem(self._definition, dataset, description or Description(), fitted_once)

    def columns_read(self, available: list[str]) -> list[str]:
        """Which columns of a stream to load, unless `columns=` says otherwise."""
        return self._definition.arguments.names

    @property
    def binds_in_parts(self) -> bool:
        """Whether some of the series in arrays make the same model as all would, so that chunks are bound alone."""
        return True

    @property
    def context(self) -> Mapping[str, object]:
        """What `jl.load` would need in `context=`. A stream's results are saved in pieces, and loaded with this."""
        return {}


class Reader(Model, abc.ABC):
    """A model that reads its data in its own way, as one with a formula must before it knows its parameters.

    Subclass it as a frozen dataclass, and write `bind`.
    """

    _watched: ClassVar[tuple[str, ...] | None] = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    @abc.abstractmethod
    def bind(self, request: Request) -> Problem:
        """Read the request, build a `Model` for it, and return that model's `problem`."""

    def columns_read(self, available: list[str]) -> list[str]:
        return available

    @property
    def binds_in_parts(self) -> bool:
        return False


def fit_candidate(
    model: Model, name: str, data: Sequence[object], many: bool, options: Mapping[str, Any]
) -> Fit | Fits:
    """Fit one model of a search, without a warning or a bar, and with a checkpoint folder of its own."""
    if Request(data, many, by=options.get("by")).is_stream or options.get("output") is not None:
        raise DataError("A search needs its data and its results in memory. Run it on one piece at a time.")
    own = {option: value for option, value in options.items() if option != "progress"}
    if own.get("checkpoint") is not None:
        own["checkpoint"] = os.path.join(own["checkpoint"], urllib.parse.quote(name, safe=""))
    with unwarned():
        return (model.fit_many if many else model.fit)(*data, **own)


def _call(arguments: Mapping[str, Any], many: bool) -> tuple[Request, Options]:
    """The arguments of `fit` or `fit_many`, sorted into those that describe the data and those that steer the fit."""
    given = [name for name in _WEIGHTINGS if arguments[name] is not None] or ["weights"]
    if len(given) > 1:
        raise ModelError(f"Give {given[0]}= or {given[1]}=, not both.")
    arguments = {**arguments, "many": many, "weighting": given[0], "weights": arguments[given[0]]}
    options = Options(**{name: arguments[name] for name in Options._fields if name in arguments}).checked()
    robust = options.sampled or arguments["cluster"] is not None or options.cov in ROBUST
    request = Request(**{name: arguments[name] for name in Request._fields if name in arguments}, robust=robust)
    return request.checked(), options
