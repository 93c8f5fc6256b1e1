"""What a model is: its arguments, as objectives of coordinates and data."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
from numpy.typing import ArrayLike

from jaxlik._data.read import Arguments
from jaxlik._errors import ModelError, ShapeError
from jaxlik._objective.objective import Objective, Signature, as_real, of_data
from jaxlik._params.constraints import Constraint
from jaxlik._params.given import given_values
from jaxlik._params.space import Key, Params, Report, Space
from jaxlik._search.starts import Guess
from jaxlik._search.strategy import Choices, Strategy, rivals_of, trials_of
from jaxlik._trace.program import Program
from jaxlik._trace.rows import broadcasts_rows_by_accident

type OfData = Callable[..., ArrayLike]


class Code(NamedTuple):
    """The arguments of a `Model` that may be the user's code, and are copied again whenever what they read changes."""

    loglik: OfData
    start: Callable[..., Params] | None
    report: Report | None
    saturated: OfData | None
    nobs: OfData | int | None
    simulate: OfData | None
    relabel: Callable[[Params], Params] | None
    starts: Callable[..., Sequence[Params]] | None


class Definition:
    """A model as objectives, with the strategy that maximises them. `Model` explains the arguments."""

    def __init__(
        self,
        code: Code,
        params: Mapping[Key, Constraint],
        arguments: Sequence[str] | None,
        concentrated: int,
        response: str | Sequence[str] | None,
        independent: bool | None,
        keeps_missing: bool,
        starts: int | Sequence[Params],
        retries: int,
        hold_first: Choices,
        rivals: Choices,
    ) -> None:
        self.arguments = Arguments(code.loglik, arguments)
        self.space = space = Space(params, code.report)
        self.response, self.simulate = _response_names(response, self.arguments), code.simulate
        if code.simulate and len(self.response) != 1:
            raise ModelError("simulate= draws one argument anew. Name it with response=.")
        self.concentrated, self.independent, self.keeps_missing = concentrated, independent, keeps_missing
        self.objective = _objective(code.loglik, space)
        # The objective as a function of the parameters as the user sees them.
        self.natural = _objective(code.loglik, Space({name: c.value for name, c in space.constraints.items()}))
        self.start = Guess(code.start, space, False) if code.start else None
        self.saturated = of_data(code.saturated, "saturated=") if code.saturated else None
        self.nobs = of_data(code.nobs, "nobs=") if code.nobs else None
        count, listed = (1, starts) if isinstance(starts, Sequence) else (starts, ())
        given = (given_values(space, values, "starts", None) for values in listed)
        variants = [points[0] for points in given if points is not None]
        guess = Guess(code.starts, space, several=True) if code.starts else None
        trials = trials_of(hold_first, space)
        self.strategy = Strategy(count, variants, guess, retries, trials, rivals_of(rivals, space), code.relabel)

    def has_independent_terms(self, signature: Signature) -> bool:
        return self.objective.is_independent(signature) if self.independent is None else self.independent

    def check_shapes(self, program: Program, signature: Signature, rows: int) -> None:
        """`rows` only serves the message; the program may be one for any length."""
        along = [value.shape[0] for value, a in zip(program.inputs[1:], signature, strict=True) if a.along_rows]
        shape = program.outputs[0].shape
        key = broadcasts_rows_by_accident, program
        by_accident = self.objective.remember(key, lambda: along and broadcasts_rows_by_accident(program, along[0]))
        if len(shape) < 2 and not by_accident:
            return
        columns = [a.name for a in signature if a.along_rows and a.shape == (1,)]
        found = f"returns shape {shape}" if len(shape) > 1 else "sums an n by n array"
        remedy = "For several series use fit_many; for several terms in a row, add them with .sum(axis=1)."
        if columns or by_accident:
            cause = f"{' and '.join(columns)} has shape ({rows}, 1)" if columns else "Something has shape (n, 1)"
            remedy = f"{cause}, which broadcasts against a vector to n by n. Flatten it with .ravel()."
        raise ShapeError(f"The log-likelihood {found}, but needs one term per observation, shape (n,). {remedy}")


def _objective(loglik: OfData, space: Space) -> Objective:
    """A partial, unlike a closure, can be pickled."""
    return Objective(functools.partial(_of_coordinates, loglik, space), space.size, "The log-likelihood")


def _of_coordinates(loglik: OfData, space: Space, x: jax.Array, *data: jax.Array) -> jax.Array:
    return as_real(loglik(space.natural(x), *data), "The log-likelihood")


def _response_names(response: str | Sequence[str] | None, arguments: Arguments) -> tuple[str, ...]:
    if response is None:
        return ("y",) if "y" in arguments.names else ()
    names = (response,) if isinstance(response, str) else tuple(response)
    for name in set(names) - set(arguments.names):
        raise ModelError(f"response= names {name!r}, but the function's data arguments are {arguments.names}.")
    return names
