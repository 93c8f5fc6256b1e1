"""What a model is, as traceable functions of coordinates and data."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxlik._data.read import Arguments, Request
from jaxlik._data.tables import Grouped
from jaxlik._errors import ModelError, ShapeError
from jaxlik._inference.uncertainty import Scale
from jaxlik._objective.combinators import unweighted, weighted
from jaxlik._objective.objective import Function, Signature
from jaxlik._params.constraints import Constraint
from jaxlik._params.given import given_values
from jaxlik._params.space import Key, Report, Space
from jaxlik._results.record import Record
from jaxlik._results.stored import Packed
from jaxlik._trace.program import Program
from jaxlik._trace.rows import broadcasts_rows_by_accident


class Functions(NamedTuple):
    """The arguments of a `Model` that are the user's code."""

    loglik: Callable[..., Any]
    start: Callable[..., Mapping[str, Any]] | None
    report: Report | None
    saturated: Callable[..., Any] | None
    nobs: Callable[..., Any] | int | None
    simulate: Callable[..., Any] | None
    relabel: Callable[..., Mapping[str, Any]] | None
    starts: Callable[..., Sequence[Mapping[str, Any]]] | None


class Settings(NamedTuple):
    """The other arguments of a `Model`."""

    params: Mapping[Key, Constraint]
    concentrated: int
    response: str | Sequence[str] | None
    independent: bool | None
    keeps_missing: bool
    starts: int | Sequence[Mapping[str, Any]]
    retries: int
    hold_first: Mapping[str, Sequence[float] | None]
    rivals: Mapping[str, Sequence[float] | None]


class Starts(NamedTuple):
    """Starts that depend on the data. As coordinates, they have NaN where they give nothing usable."""

    on_host: Callable[..., NDArray]
    traced: Function

    @staticmethod
    def of(given: Callable[..., Any], space: Space, are_several: bool) -> "Starts":
        on_host, traced = (functools.partial(_starts_of_data, given, space, are_several, xp) for xp in (np, jnp))
        return Starts(on_host, Function(functools.partial(_of_data, traced, "start="), 1, "start=", is_guess=True))

    def weighted(self) -> "Starts":
        return Starts(functools.partial(_without_last, self.on_host), unweighted(self.traced))


@dataclasses.dataclass(frozen=True)
class Definition:
    arguments: Arguments
    space: Space
    likelihood: Function
    start: Starts | None
    saturated: Function | None
    nobs: Function | None
    concentrated: int
    response: tuple[str, ...]
    independent: bool | None
    keeps_missing: bool
    starts: int
    variants: list[NDArray]  # further starts, with NaN where they are like the first
    computed_variants: Starts | None
    retries: int
    hold_first: list[NDArray]  # the trials of `search`
    rivals: list[tuple[int, NDArray]]  # coordinates, each with the sorted values at which to look for other peaks
    relabel: Callable[..., Mapping[str, Any]] | None
    simulate: Callable[..., Any] | None
    natural: Function  # the likelihood of the parameters as the user sees them

    @staticmethod
    def of(functions: Functions, settings: Settings) -> "Definition":
        arguments, space = Arguments(functions.loglik), Space(settings.params, functions.report)
        response = _response_names(settings.response, arguments)
        if functions.simulate and len(response) != 1:
            raise ModelError("simulate= draws one argument anew. Name it with response=.")
        listed = settings.starts if isinstance(settings.starts, Sequence) else []
        unconstrained = Space({name: constraint.value for name, constraint in space.constraints.items()})
        return Definition(
            arguments,
            space,
            _likelihood_function(functions.loglik, space),
            functions.start and Starts.of(functions.start, space, False),
            saturated=_data_function(functions.saturated, "saturated="),
            nobs=_data_function(functions.nobs, "nobs="),
            concentrated=settings.concentrated,
            response=response,
            independent=settings.independent,
            keeps_missing=settings.keeps_missing,
            starts=1 if isinstance(settings.starts, Sequence) else settings.starts,
            variants=[v[0] for values in listed if (v := given_values(space, values, "starts", None)) is not None],
            computed_variants=functions.starts and Starts.of(functions.starts, space, True),
            retries=settings.retries,
            hold_first=_trial_values(settings.hold_first, space),
            rivals=_rival_values(settings.rivals, space),
            relabel=functions.relabel,
            simulate=functions.simulate,
            natural=_likelihood_function(functions.loglik, unconstrained),
        )

    def weighted(self) -> "Definition":
        """The same model, with one more data argument: each row's weight."""
        return dataclasses.replace(
            self,
            likelihood=weighted(self.likelihood),
            start=self.start and self.start.weighted(),
            computed_variants=self.computed_variants and self.computed_variants.weighted(),
            saturated=self.saturated and weighted(self.saturated),
            nobs=None,
        )

    def count_starts(self, asked: int | None) -> int:
        """Without the variants."""
        return asked or self.starts

    def has_independent_terms(self, signature: Signature) -> bool:
        return self.likelihood.is_independent(signature) if self.independent is None else self.independent

    def check_shapes(self, program: Program, signature: Signature, rows: int) -> None:
        """`rows` only serves the message; the program may be one for any length."""
        along = [value.shape[0] for value, a in zip(program.inputs[1:], signature, strict=True) if a.along_rows]
        shape = program.outputs[0].shape
        by_accident = self.likelihood.remember(
            (broadcasts_rows_by_accident, program), lambda: along and broadcasts_rows_by_accident(program, along[0])
        )
        if len(shape) < 2 and not by_accident:
            return
        columns = [a.name for a in signature if a.along_rows and a.shape == (1,)]
        found = f"returns shape {shape}" if len(shape) > 1 else "sums an n by n array"
        remedy = "For several series use fit_many; for several terms in a row, add them with .sum(axis=1)."
        if columns or by_accident:
            cause = f"{' and '.join(columns)} has shape ({rows}, 1)" if columns else "Something has shape (n, 1)"
            remedy = f"{cause}, which broadcasts against a vector to n by n. Flatten it with .ravel()."
        raise ShapeError(f"The log-likelihood {found}, but needs one term per observation, shape (n,). {remedy}")


class Bound(NamedTuple):
    """A model with its data read. A formula's parameters are known only then."""

    definition: Definition
    grouped: Grouped
    about: Any = None
    fleeting: bool = False  # as in `Engine`
    scale: Scale | None = None

    def take(self, series: NDArray) -> "Bound":
        """These series with their own data alone, to be fitted apart from the others."""
        return self._replace(grouped=self.grouped.take(series), about=self.about and self.about.take(series))


class Binder(Protocol):
    """A `Model`, as far as the steps of a call need it. Built-in models override these."""

    def _bind(self, request: Request) -> Bound: ...

    def _binds_in_parts(self) -> bool:
        """Whether some of the series in arrays are read as they would be among all."""

    def _column_names(self, available: list[Any]) -> list[Any]:
        """Those that it reads of a table, unless `columns=` says otherwise."""

    def _restored(self, parts: list[Packed]) -> Record:
        """From the saved results of the pieces of a stream."""


# The functions below are built from partials and not closures, so that models and results can be pickled.


def _likelihood_function(loglik: Callable[..., Any], space: Space) -> Function:
    role = "The log-likelihood"
    return Function(functools.partial(_of_coordinates, loglik, space, role), space.size, role)


def _data_function(function: Callable[..., Any] | int | None, role: str) -> Function | None:
    return None if function is None else Function(functools.partial(_of_data, function, role), 1, role)


def _of_coordinates(loglik: Callable[..., Any], space: Space, role: str, x: Any, *data: Any) -> Any:
    return _real(loglik(space.natural(x), *data), role)


def _of_data(function: Callable[..., Any] | int, role: str, _: Any, *data: Any) -> Any:
    return _real(function(*data) if callable(function) else function, role)


def _starts_of_data(given: Callable[..., Any], space: Space, are_several: bool, xp: Any, *data: Any) -> Any:
    values = given(*data)
    if not are_several:
        return _start_point(values, space, xp)
    if not isinstance(values, Sequence) or not values:
        raise ModelError(f"A function in starts= must return a list of dicts, not {values!r}.")
    return xp.stack([_start_point(one, space, xp) for one in values])


def _without_last(function: Callable[..., Any], *data: Any) -> Any:
    return function(*data[:-1])


def _real(result: Any, role: str) -> Any:
    if isinstance(result, tuple | Mapping | str | None) or jnp.iscomplexobj(result):
        raise ModelError(f"{role} must return one real array or number, not {type(result).__name__}.")
    return jnp.asarray(result, float)


def _start_point(values: Mapping[str, Any], space: Space, xp: Any) -> Any:
    if not isinstance(values, Mapping) or values.keys() - space.shapes.keys():
        found = list(values) if isinstance(values, Mapping) else type(values).__name__
        raise ModelError(f"start= must return a dict with names from {list(space.shapes)}, not {found}.")
    parts, packed = [], space.packed(values, "start=", xp)
    for name, constraint in space.constraints.items():
        parts.append(np.full(len(constraint.lower), np.nan))
        if name in packed:
            value = xp.asarray(packed[name], float)
            if value.shape not in (constraint.shape, ()):
                raise ModelError(
                    f"start= returns shape {value.shape} for {name!r}, which has shape {constraint.shape}."
                )
            value = xp.broadcast_to(value, constraint.shape)
            usable = xp.isfinite(value).ravel() if constraint.elementwise else constraint.admits(value)
            inside = xp.clip(constraint.coordinates(value), constraint.lower, constraint.upper)
            parts[-1] = xp.where(usable, inside, parts[-1])
    runs = itertools.groupby(parts, lambda part: isinstance(part, np.ndarray))  # few parts are quicker to compile
    return xp.concatenate([(np if constant else xp).concatenate(list(run)) for constant, run in runs])


def _trial_values(hold_first: Mapping[str, Sequence[float] | None], space: Space) -> list[NDArray]:
    choices = [[np.nan]] * space.size
    for name, values in hold_first.items():
        for coordinate in np.flatnonzero(space.mask(name, "hold_first=")):
            choices[coordinate] = [np.inf] if values is None else list(values)
    return [np.array(values, float) for values in itertools.product(*choices)] if hold_first else []


def _rival_values(rivals: Mapping[str, Sequence[float] | None], space: Space) -> list[tuple[int, NDArray]]:
    found = []
    for name, values in rivals.items():
        for coordinate in np.flatnonzero(space.mask(name, "rivals=")):
            bounds = np.array([space.lower[coordinate], space.upper[coordinate]])
            ordered = np.unique(bounds[np.isfinite(bounds)] if values is None else np.asarray(values, float))
            if not len(ordered) or not ((ordered >= bounds[0]) & (ordered <= bounds[1])).all():
                raise ModelError(f"rivals= needs values of {name!r} within its bounds, or None if it has bounds.")
            found.append((int(coordinate), ordered))
    return found


def _response_names(response: str | Sequence[str] | None, arguments: Arguments) -> tuple[str, ...]:
    if response is None:
        return ("y",) if "y" in arguments.names else ()
    names = (response,) if isinstance(response, str) else tuple(response)
    for name in set(names) - set(arguments.names):
        raise ModelError(f"response= names {name!r}, but the function's data arguments are {arguments.names}.")
    return names
