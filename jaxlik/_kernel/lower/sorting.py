"""Stable sorting: by a network of exchanges along a short axis, and in scratch memory along a long one."""

from collections.abc import Iterator

import numpy as np

from jaxlik._kernel.ir.graph import ROW, Node, Unsupported, apply, clamp, equal, lift, node, select, substitute
from jaxlik._kernel.ir.loops import reads_scan, reduce_rows
from jaxlik._kernel.ir.operations import BOOL, FLOAT, INT
from jaxlik._kernel.lower.cells import Cells, Frame, each, is_long
from jaxlik._kernel.lower.primitives import ordinal
from jaxlik._trace.program import Step


def sort(frame: Frame, step: Step, *operands: Cells) -> list[Cells]:
    axis, keys, shape = step.params["dimension"], step.params["num_keys"], step.inputs[0].shape
    lines = np.moveaxis(np.stack(operands, -1), axis, -2).copy()
    if is_long(shape[axis]) and (keys > 1 or sum(map(is_long, shape)) > 1):
        raise Unsupported("it sorts rows by several keys, or once for each row")
    for line in (lines[index] for index in np.ndindex(lines.shape[:-2])):
        if is_long(shape[axis]):
            frame.cross(line[0])
            line[0] = substitute(list(line[0]), {ROW: _ranked(ordinal(line[0, 0]), frame.size(shape[axis]))})
        else:
            line[:] = _exchanged(line, keys)
    return list(np.moveaxis(np.moveaxis(lines, -2, axis), -1, 0))


def _ranked(key: Node, rows: Node) -> Node:
    """The row whose key has rank `ROW`. The scan is never run: it only holds the key as a function of the row."""
    if reads_scan(key):
        raise Unsupported("it sorts the output of a scan")
    records = node("sorted", reduce_rows(lambda _, term: term, lift(0, INT), key, rows).args, BOOL)
    return apply("bitcast", node("ranked", (records, clamp(ROW, 0, rows - 1)), FLOAT), kind=INT)


def _exchanged(line: Cells, keys: int) -> Cells:
    places = each(lambda i: lift(i, INT), np.arange(len(line)))
    records = np.column_stack([each(ordinal, line[:, :keys]), places, line])
    for low, high in _network(len(line)):
        exchange = lift(False, BOOL)
        for a, b in zip(records[low, keys::-1], records[high, keys::-1], strict=True):
            exchange = (b < a) | equal(a, b) & exchange
        pair = records[[low, high]]
        records[[low, high]] = each(lambda yes, no, test=exchange: select(test, yes, no), pair[::-1], pair)
    return records[:, keys + 1 :]


def _network(size: int) -> Iterator[tuple[int, int]]:
    """The pairs of Batcher's odd-even merge sort."""
    for run in (2**i for i in range((size - 1).bit_length())):
        for gap in (run >> i for i in range(run.bit_length())):
            for low in range(gap % run, size - gap):
                if (low - gap % run) // gap % 2 == 0 and low // (2 * run) == (low + gap) // (2 * run):
                    yield low, low + gap
