"""Trees of arrays that share a leading member axis."""

from collections.abc import Sequence

import jax
import numpy as np
from numpy.typing import NDArray

type Index = int | slice | NDArray | tuple[int | slice | NDArray, ...]


def take[Tree](tree: Tree, members: Index) -> Tree:
    return jax.tree.map(lambda array: array[members], tree)


def as_slice(members: NDArray) -> NDArray | slice:
    """The members as a slice if they are consecutive, so that what only reads them needs no copy."""
    first, last = (int(members[0]), int(members[-1])) if len(members) else (0, 0)
    if last - first == len(members) - 1 and (first == last or (members[1:] > members[:-1]).all()):
        return slice(first, last + 1)
    return members


def put[Tree](tree: Tree, members: Index, values: Tree) -> None:
    jax.tree.map(lambda array, value: array.__setitem__(members, value), tree, values)


def blank[Tree](tree: Tree, count: int) -> Tree:
    """Room for so many members, with each element's values together, as kernels write them."""
    return jax.tree.map(lambda a: np.moveaxis(np.empty((*a.shape[1:], count), a.dtype), -1, 0), tree)


def joined[Tree](pieces: Sequence[tuple[NDArray, Tree]]) -> Tree:
    """One tree from pairs of members and their trees, which between them cover every member once."""
    members, first = pieces[0]
    if len(pieces) == 1 and isinstance(as_slice(members), slice):
        return first
    whole = blank(first, sum(len(members) for members, _ in pieces))
    for members, values in pieces:
        put(whole, as_slice(members), values)
    return whole
