"""The contracts by which a model joins jaxlik. The built-in models use nothing else.

The names of `jaxlik` itself that a model needs are here too, so that one import serves.
"""

from typing import TYPE_CHECKING

from jaxlik._data.batch import Batch
from jaxlik._data.categories import Categories, Coder
from jaxlik._data.dataset import Check, Dataset, Fault
from jaxlik._data.read import Request
from jaxlik._data.tables import Table
from jaxlik._errors import DataError, FitWarning, InputError, ModelError, check_count
from jaxlik._inference.delta import Errors, Spread, normal_scores
from jaxlik._inference.resampling import Draw
from jaxlik._inference.uncertainty import Scale
from jaxlik._kernel.runtime.rowwise import Rowwise
from jaxlik._model import Model, Reader, fit_candidate
from jaxlik._params.constraints import Constraint, bounded, invertible, positive, simplex, stationary
from jaxlik._params.space import Declarations, Params, Space
from jaxlik._problem.problem import Problem
from jaxlik._progress import Count, counting
from jaxlik._results.choice import Comparison
from jaxlik._results.fit import Fit, Fits, Result
from jaxlik._results.nesting import Nesting
from jaxlik._results.view import Description, Query, View
from jaxlik._series.panel import SeriesModel
from jaxlik._series.recursion import Recursion, Row, State
from jaxlik._series.results import Selection
from jaxlik._solver.maxima import Maxima
from jaxlik._status import Status

if TYPE_CHECKING:
    from jaxlik._data.formulas.design import Design
    from jaxlik._data.formulas.reading import Formulas

__all__ = [  # noqa: RUF022 (grouped by purpose)
    # The contracts.
    "Reader", "Problem", "Description", "Result", "View", "Recursion", "SeriesModel",
    # What passes through them.
    "Request", "Table", "Dataset", "Batch", "Check", "Fault", "Coder", "Categories", "Formulas", "Design", "Query",
    "Maxima", "Space", "Constraint", "Spread", "Errors", "Scale", "Nesting", "Row", "Count",
    "Declarations", "Draw", "Params", "State",
    # Tools.
    "Rowwise", "check_count", "counting", "fit_candidate", "normal_scores",
    # From jaxlik itself.
    "Model", "Fit", "Fits", "Comparison", "Selection", "Status", "DataError", "FitWarning", "InputError", "ModelError",
    "bounded", "invertible", "positive", "simplex", "stationary",
]  # fmt: skip


def __getattr__(name: str) -> type:
    """These two are imported when they are first used, since formulaic is slow to import."""
    if name not in ("Design", "Formulas"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from jaxlik._data.formulas import design, reading

    return design.Design if name == "Design" else reading.Formulas
