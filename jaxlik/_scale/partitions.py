"""Fits a Dask DataFrame where its partitions are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxlik._data.batch import groups, starts_of
from jaxlik._data.numbers import wrapped
from jaxlik._data.parquet import Selection
from jaxlik._data.streams import Piece, stacked
from jaxlik._errors import DataError
from jaxlik._scale.chunks import Chunk, Done
from jaxlik._scale.parcels import Common, Payload, opened
from jaxlik._scale.workers import Cluster, fit_on_worker

_MOST_MOVES_PER_PARTITION = 8  # series; in sorted data there is one at most


def partitions_of(frame: Any, by: list[str], select: Selection) -> list[Any]:
    """Delayed tables. A frame that was indexed by its key gets it back as a column."""
    frame = frame.reset_index() if frame.index.name in set(by) - set(frame.columns) else frame
    for name in set(by) - set(frame.columns):
        raise DataError(f"The table has no column {name!r} for by=. It has {list(frame.columns)}.")
    return frame[select(list(frame.columns))].to_delayed()


def fit_partitions(
    client: Any, parts: list[object], by: list[str], chunk: Chunk, common: Common, stored: frozenset[int]
) -> Iterator[tuple[int, Done]]:
    """A series belongs to the first partition that has it, and its rows in later ones are moved there."""
    from dask import delayed
    from distributed import as_completed

    hashes, rows = zip(*client.compute([delayed(_keys)(part, by) for part in parts], sync=True), strict=True)
    moves = _moves(hashes)
    if sum(len(keys) for moved in moves for keys in moved.values()) > _MOST_MOVES_PER_PARTITION * len(parts):
        remedy = f"Gather them with frame.shuffle(on={by}), and give order= if the order of their rows matters."
        raise DataError(f"Many series are spread over several partitions. {remedy}")
    gifts: list[list[object]] = [[] for _ in parts]
    for part, moved in zip(parts, moves, strict=True):
        for owner, keys in moved.items():
            gifts[owner].append(delayed(_rows)(part, by, keys, True))
    cluster, payload, tasks = Cluster(client, common), delayed(common.packed(chunk), traverse=False), {}
    for index, (part, first_row) in enumerate(zip(parts, starts_of(np.array(rows)).tolist(), strict=True)):
        gone = np.concatenate([hashes[index][:0], *moves[index].values()])
        if len(gone) < len(hashes[index]):
            arguments = part, by, gone, gifts[index], first_row, index in stored
            tasks[index] = delayed(_fit)(payload, cluster.shared, *arguments)
    indices = dict(zip(client.compute(list(tasks.values())), tasks, strict=True))
    try:
        for future in as_completed(list(indices), loop=client.loop):
            yield indices.pop(future), future.result()
    finally:
        client.cancel(list(indices))


def _keys(table: Any, by: list[str]) -> tuple[NDArray, int]:
    return np.unique(Piece.of(wrapped(table), by).hashes), len(table)


def _moves(hashes: tuple[NDArray, ...]) -> list[dict[int, NDArray]]:
    """For each partition, the keys that it hands to each earlier one."""
    keys, homes = np.concatenate(hashes), np.repeat(np.arange(len(hashes)), list(map(len, hashes)))
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    owners, moves = homes[firsts][which], [dict[int, NDArray]() for _ in hashes]
    moved = np.flatnonzero(owners != homes)
    for pair, places in groups(homes[moved] * len(hashes) + owners[moved]):
        moves[pair // len(hashes)][pair % len(hashes)] = keys[moved[places]]
    return moves


def _rows(table: Any, by: list[str], keys: NDArray, among: bool) -> Any:
    piece = Piece.of(wrapped(table), by)
    return piece.take(np.isin(piece.hashes, keys) == among).frame.to_native()


def _fit(
    payload: Payload, shared: Any, table: Any, by: list[str], gone: NDArray, gifts: list, first_row: int, stored: bool
) -> Done:
    own = _rows(table, by, gone, False) if len(gone) else table
    whole = stacked(list(map(wrapped, [own, *gifts]))).to_native()
    return fit_on_worker(opened(payload, shared).with_table(whole, first_row + len(table) - len(own), stored))
