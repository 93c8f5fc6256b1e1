"""Chooses a back end by its cost."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jax import Device
from numpy.typing import NDArray

from jaxlik._backends.backend import Backend, Obstacle
from jaxlik._backends.host import Host
from jaxlik._backends.kernel import ALONE_FROM, Kernel
from jaxlik._backends.local import linear_split
from jaxlik._backends.xla import Xla
from jaxlik._data.batch import Batch, cpu_device, groups
from jaxlik._objective.objective import Objective

EVERY = slice(None)
_CALLS = 5  # among which the time to compile is shared
_PATIENCE = 0.6  # seconds of compiling that do not count for a model which the user keeps


class Plan(NamedTuple):
    """What a call says about where it should run."""

    backend: str = "auto"
    device: Device | None = None  # None is the CPU, and can be pickled
    series: int = 1  # of the whole call, so that all of its chunks take the same back end
    fitted_once: bool = False  # the model is unlikely to be fitted again, as with most formulas

    @property
    def on_cpu(self) -> bool:
        return self.device is None or self.device.platform == "cpu"

    def run[Result](
        self, objective: Objective, batch: Batch, operation: Callable[[Backend, NDArray | slice], Result | Obstacle]
    ) -> Iterator[tuple[NDArray, Result, str, Obstacle]]:
        """For each group of members: their places, their result, the back end's name, and why XLA had to take them."""
        for rows, members in _by_program(objective, batch):
            places, obstacle = EVERY if len(members) == len(batch) else members, ""
            for backend in self._ranked(objective, batch.take(places), rows):
                if not isinstance(result := operation(backend, places), str):
                    yield members, result, backend.name, obstacle if isinstance(backend, Xla) else ""
                    break
                obstacle = result if isinstance(backend, Kernel) else obstacle

    def _ranked(self, objective: Objective, batch: Batch, rows: int | None) -> Iterator[Backend]:
        """XLA comes last, since wherever another back end applies, that one is faster."""
        device = self.device or cpu_device()
        if self.backend != "xla":
            backends: list[Kernel | Host] = [Kernel(objective, batch, device, rows)]
            split = linear_split(objective, batch.signature) if self.on_cpu else None
            if split and (split.predictors or split.looked_up or split.head.outputs or self.backend == "host"):
                backends.append(Host(objective, batch, split))
                # With no product for BLAS, a kernel runs a batch several times as fast, and is compiled only once.
                if split.predictors or self.series == 1 or self.backend == "host":
                    backends.sort(key=functools.partial(self._cost, len(batch)))
            yield from backends
        yield Xla(objective, batch, device)

    def _cost(self, members: int, backend: Kernel | Host) -> float:
        if backend.name == self.backend:
            return 0.0
        compiling, running = backend.cost(max(members, self.series))
        return max(compiling - _PATIENCE * (not self.fitted_once), 0) / _CALLS + running


def _by_program(objective: Objective, batch: Batch) -> list[tuple[int | None, NDArray]]:
    """The members by length, with None for those that the program for any length serves."""
    traced = objective.for_any_length(batch.signature)
    if traced and batch.lengths.min(initial=traced.shortest) >= traced.shortest:
        # Very long series have a kernel of their own, whose obstacles are not those of the others.
        is_long = batch.lengths >= ALONE_FROM[0]
        return [(None, members) for _, members in groups(is_long)] if is_long.any() else [(None, np.arange(len(batch)))]
    own_length = np.where(batch.lengths >= traced.shortest, 0, batch.lengths) if traced else batch.lengths
    return [(rows or None, members) for rows, members in groups(own_length)]
