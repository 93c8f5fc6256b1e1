"""Opens saved results."""

import os
import types
import zipfile
from collections.abc import Mapping
from typing import Any

from jaxlik._builtin.about import About
from jaxlik._builtin.glm import SAVED, Figures
from jaxlik._builtin.results import FamilyFit, FamilyFits, RegressionFit, RegressionFits
from jaxlik._errors import FileError
from jaxlik._results import files
from jaxlik._results.fit import Fit, Fits
from jaxlik._results.stored import StoredRecord
from jaxlik._series.about import SeriesAbout
from jaxlik._series.results import SeriesFit, SeriesFits

_DAMAGE = (zipfile.BadZipFile, EOFError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError)


def load(path: str | os.PathLike, context: Mapping[str, Any] | None = None) -> Any:
    """A result that was saved, as a `Fit` or `Fits`. No code from the file is run.

    Args:
        context: To predict, any functions of your own that the formula calls, by name; and under `"family"`,
            a family of your own.
    """
    try:
        header, arrays = files.read(path)
        model = header["model"]
        about: Any = None
        kinds: Any = Fit, Fits
        if model and "series" in model:
            about, kinds = SeriesAbout.loaded(model, arrays), (SeriesFit, SeriesFits)
        elif model:
            about, kinds = About.loaded(model, context or {}), (FamilyFit, FamilyFits)
        record = StoredRecord(header, arrays, about)
        if isinstance(about, About) and about.formula:
            kinds = RegressionFit, RegressionFits
            record.remember(Figures, lambda: types.SimpleNamespace(**{name: arrays[name] for name in SAVED}))
    except FileError:
        raise
    except (*_DAMAGE, RuntimeError, MemoryError) as error:
        raise FileError(f"{path} is truncated or damaged ({type(error).__name__}: {error}).") from error
    return kinds[1](record, slice(None)) if header["batch"] else kinds[0](record, 0)
