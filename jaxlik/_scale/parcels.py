"""Sends what all chunks share apart from them, so that a worker receives it, and compiles it, once."""

import hashlib
import io
import pickle
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlik._errors import ModelError

Payload = Sequence[Any]  # a pickle, and then the bytes of its large arrays, which are not copied into it
_APART_FROM = 2**16  # bytes
_KEPT = 8  # parcels on a worker
_opened: dict[str, list[object]] = {}  # the latest last
_OPENING = threading.Lock()


class Parcel(NamedTuple):
    token: str
    contents: bytes | None  # None for a worker that is thought to have it


class Common:
    """Each group of objects makes one parcel. A group that an earlier call sent is recognised by its hash."""

    def __init__(self, *groups: list[object]) -> None:
        import cloudpickle  # it takes functions that were defined in a notebook

        self._groups = groups  # alive, so that no other object takes their ids
        self._places = {id(item): (i, j) for i, group in enumerate(groups) for j, item in enumerate(group)}
        try:
            contents = list(map(cloudpickle.dumps, groups))
        except (pickle.PicklingError, TypeError) as error:
            raise ModelError(f"The model cannot be sent to a worker: {error}. What does it close over?") from error
        self.parcels = [Parcel(hashlib.sha256(one).hexdigest(), one) for one in contents]

    def packed(self, chunk: object) -> Payload:
        """The chunk with a reference in place of each shared object."""
        import cloudpickle

        places, arrays = self._places, []

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, item: object) -> tuple[int, int] | None:
                return places.get(id(item))

        def keeps_inside(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes >= _APART_FROM:
                arrays.append(np.frombuffer(buffer.raw(), np.uint8))
            return buffer.raw().nbytes < _APART_FROM

        Pickler(file := io.BytesIO(), 5, buffer_callback=keeps_inside).dump(chunk)
        return [file.getvalue(), *arrays]


def opened(payload: Payload, parcels: Sequence[Parcel]) -> Any:
    """What `Common.packed` was given, or None if a parcel is neither here nor enclosed."""
    groups = []
    with _OPENING:
        for token, contents in parcels:
            if token not in _opened and contents is None:
                return None
            _opened[token] = _opened.pop(token) if token in _opened else pickle.loads(contents or b"")
            groups.append(_opened[token])
        for token in list(_opened)[:-_KEPT]:
            del _opened[token]

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: tuple[int, int]) -> object:
            return groups[place[0]][place[1]]

    return Unpickler(io.BytesIO(payload[0]), buffers=payload[1:]).load()
