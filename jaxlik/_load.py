"""Opens saved results."""

import os
from collections.abc import Mapping
from typing import Any

from jaxlik._results import files
from jaxlik._results.fit import Fit, Fits
from jaxlik._results.stored import Packed, StoredRecord
from jaxlik._series import description as series
from jaxlik._series.results import SeriesFit, SeriesFits
from jaxlik.models import description as builtin
from jaxlik.models.results import FamilyFit, FamilyFits, RegressionFit, RegressionFits


def load(path: str | os.PathLike, context: Mapping[str, Any] | None = None) -> Any:
    """A result that was saved, as a `Fit` or `Fits`. No code from the file is run.

    Args:
        context: To predict, any functions of your own that the formula calls, by name; and under `"family"`,
            a family of your own.
    """
    contents = Packed(*files.read(path))
    with files.blaming(path):
        model, kinds = contents.header["model"], list[Any]((Fit, Fits))
        if not model:
            record = StoredRecord(*contents, None)
        elif "series" in model:
            record, kinds = series.restored(contents), [SeriesFit, SeriesFits]
        else:
            record = builtin.restored(contents, context or {})
            kinds = [RegressionFit, RegressionFits] if model["formula"] else [FamilyFit, FamilyFits]
    return kinds[1](record, slice(None)) if contents.header["batch"] else kinds[0](record, 0)
