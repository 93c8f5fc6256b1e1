"""Where a batch is fitted, and in chunks of what size."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np
from jax import Device
from numpy.typing import NDArray

from jaxlik._data.batch import chunks
from jaxlik._errors import ModelError
from jaxlik._threads import cores

NUMBERS_PER_CHUNK = 2**22  # on a small host. Reading and cleaning make a few copies of them.
_MOST_SERIES_PER_CHUNK = 2**16
_WORK_PER_CORE = 2**26  # in a chunk: about half a second, so that a bar moves
_FEWEST_MEMBERS_FOR_GPU, _LEAST_WORK_PER_CORE_FOR_GPU = 512, 2**24
_CHUNKS_AT_ONCE = {"cpu": 2, "gpu": 6}  # for each device; some are read or copied while others are fitted
_STORED_CHUNKS, _FEWEST_NUMBERS = 16, 2**15


class Size(NamedTuple):
    """What the choice of a device and of chunks needs to know about a batch."""

    lengths: NDArray
    numbers_per_row: int  # of the data that series do not share
    parameters: int
    starts: int
    homes: list[Device]  # the accelerators that hold the data

    @property
    def work(self) -> float:
        """Rows times the entries of a Hessian."""
        return float(self.lengths.sum()) * self.starts * max(self.parameters**2, 16)


def homes_of(arrays: Iterable[object]) -> list[Device]:
    found = {device for array in arrays if isinstance(array, jax.Array) for device in array.devices()}
    return sorted((device for device in found if device.platform != "cpu"), key=lambda device: device.id)


def suits_gpu(size: Size, rival_cores: int = 1) -> bool:
    least_work = _LEAST_WORK_PER_CORE_FOR_GPU * (1 if size.homes else rival_cores)
    return len(size.lengths) * size.starts >= _FEWEST_MEMBERS_FOR_GPU and size.work >= least_work


def chosen(device: object, size: Size | None) -> list[Device]:
    """The devices that `device=` stands for. A stream has no known size."""
    if isinstance(device, jax.Device):
        return [device]
    if isinstance(device, list | tuple) and device and all(isinstance(one, jax.Device) for one in device):
        return list(device)
    if is_auto(device):
        device = jax.default_backend() if size is None or suits_gpu(size, cores()) else "cpu"
    try:
        devices = jax.local_devices(backend=str(device))
    except RuntimeError:
        raise ModelError(f"device={device!r} is not available. Use 'cpu' or any of {jax.local_devices()}.") from None
    return [home for home in (size.homes if size else ()) if home in devices] or devices


def is_auto(device: object) -> bool:
    return device is None or (isinstance(device, str) and device == "auto")


def slots(devices: list[Device]) -> list[Device]:
    """A device for each chunk that may be under way at once."""
    each = _CHUNKS_AT_ONCE.get(devices[0].platform, 2)
    return devices * (1 if devices[0].platform == "cpu" and len(devices) >= each else each)


def local_cut(size: Size, devices: list[Device]) -> tuple[int, int]:
    """Into how many chunks, and of at most how many numbers."""
    if devices[0].platform == "cpu":
        count, numbers = size.work / (_WORK_PER_CORE * cores()), NUMBERS_PER_CHUNK * (2 if cores() > 4 else 1)
    else:  # data that are there already take no room on the host
        count, numbers = 1, NUMBERS_PER_CHUNK * (16 if size.homes else 2)
    return _cut(size, count, len(devices), numbers)


def portable_cut(size: Size, workers: int) -> tuple[int, int]:
    """A cut like `local_cut`, but regardless of this machine, with enough chunks to share out or to store."""
    numbers = NUMBERS_PER_CHUNK * (2 if workers else 1)  # a chunk that is sent away has a higher fixed cost
    return _cut(size, size.work / (4 * _WORK_PER_CORE), 4 * workers or _STORED_CHUNKS, numbers)


def _cut(size: Size, count: float, spread: int, numbers: int) -> tuple[int, int]:
    spread = min(spread, size.lengths.sum() * size.numbers_per_row // _FEWEST_NUMBERS)
    return math.ceil(max(count, spread, _room(size, numbers).sum() / numbers, 1)), numbers


def _room(size: Size, numbers: int) -> NDArray:
    """The results of a short series outweigh its data."""
    return np.maximum(size.lengths * size.numbers_per_row, numbers // _MOST_SERIES_PER_CHUNK)


def runs(size: Size, count: int, numbers: int) -> list[NDArray]:
    room = _room(size, numbers)
    return chunks(room, room.sum() / count) if count > 1 else [np.arange(len(room))]
