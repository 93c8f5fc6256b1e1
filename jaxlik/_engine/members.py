"""Trees of arrays that share a leading member axis."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np


def take(tree: Any, members: Any) -> Any:
    return jax.tree.map(lambda array: array[members], tree)


def put(tree: Any, members: Any, values: Any) -> None:
    jax.tree.map(lambda array, value: array.__setitem__(members, value), tree, values)


def joined(pieces: Sequence[tuple[Any, Any]]) -> Any:
    """One tree from pairs of members and their trees, which between them cover every member once."""
    members, first = pieces[0]
    if len(pieces) == 1 and (isinstance(members, slice) or np.all(members[1:] > members[:-1])):
        return first
    count = sum(len(members) for members, _ in pieces)
    whole = jax.tree.map(lambda array: np.empty((count, *array.shape[1:]), array.dtype), first)
    for members, values in pieces:
        put(whole, members, values)
    return whole
