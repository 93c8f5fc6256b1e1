"""Trees of arrays that share a leading member axis."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np


def take(tree: Any, members: Any) -> Any:
    return jax.tree.map(lambda array: array[members], tree)


def as_slice(members: Any) -> Any:
    """If they are consecutive, so that what only reads them needs no copy."""
    first, last = (int(members[0]), int(members[-1])) if len(members) else (0, 0)
    if last - first == len(members) - 1 and (first == last or (members[1:] > members[:-1]).all()):
        return slice(first, last + 1)
    return members


def put(tree: Any, members: Any, values: Any) -> None:
    jax.tree.map(lambda array, value: array.__setitem__(members, value), tree, values)


def blank(tree: Any, count: int) -> Any:
    """With each element's values together, as kernels write them."""
    return jax.tree.map(lambda a: np.moveaxis(np.empty((*a.shape[1:], count), a.dtype), -1, 0), tree)


def joined(pieces: Sequence[tuple[Any, Any]]) -> Any:
    """One tree from pairs of members and their trees, which between them cover every member once."""
    members, first = pieces[0]
    if len(pieces) == 1 and isinstance(as_slice(members), slice):
        return first
    whole = blank(first, sum(len(members) for members, _ in pieces))
    for members, values in pieces:
        put(whole, as_slice(members), values)
    return whole
