"""Opens saved results."""

import os
from collections.abc import Mapping
from typing import Any

from jaxlik._results import files
from jaxlik._results.fit import Result
from jaxlik._results.stored import Packed, unpacked


def load(path: str | os.PathLike, context: Mapping[str, object] | None = None) -> Any:
    """A result that was saved, as a `Fit` or `Fits`. No code from the file is run.

    Args:
        context: To predict, any functions of your own that the formula calls, by name; and under `"family"`,
            a family of your own.
    """
    contents = Packed(*files.read(path))
    with files.blaming(path):
        return Result.of(unpacked(contents, context or {}))
