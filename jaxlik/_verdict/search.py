"""The whole search for the maxima of some members, with its verdicts."""

import numpy as np
from numpy.typing import NDArray

from jaxlik._engine.engine import Engine
from jaxlik._engine.members import joined, take
from jaxlik._solver.task import Task
from jaxlik._trace.derived import has_kinks
from jaxlik._verdict.findings import Findings
from jaxlik._verdict.kinks import fit_with_kinks
from jaxlik._verdict.starts import fit_from_starts

_HESSIAN_ENTRIES_PER_CHUNK = 2**19, 2**24  # on the CPU and on an accelerator; this bounds the working memory


def search(engine: Engine, series: NDArray, task: Task, starts: int = 1, seed: int = 0) -> Findings:
    fit = fit_with_kinks if has_kinks(engine.program()) else fit_from_starts
    size = max(_HESSIAN_ENTRIES_PER_CHUNK[not engine.on_cpu] // (starts * max(engine.space.size**2, 16)), 1)
    chunks = np.split(np.arange(len(series)), range(size, len(series), size))
    return joined([(chunk, fit(engine, series[chunk], take(task, chunk), starts, seed)) for chunk in chunks])
