"""NumPy's answer to `vmap`: the solver's text, which is written for one member, runs on many at once."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray


class Stack(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for one member's array, and holds those of all on a hidden first axis."""

    __slots__ = ("members",)

    def __init__(self, members: NDArray) -> None:
        self.members = members

    @property
    def shape(self) -> tuple[int, ...]:
        return self.members.shape[1:]

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        raise TypeError("Each member has a truth value of its own.")

    def __getitem__(self, index: Any) -> "Stack":
        return Stack(self.members[:, *(index if isinstance(index, tuple) else [index])])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arrays: Any, out: object = None) -> "Stack":
        """A result is never written in place."""
        return _product(*arrays) if ufunc is np.matmul else Stack(ufunc(*_aligned(arrays)))

    def __array_function__(self, function: Any, types: object, arrays: tuple[Any, ...], options: object) -> "Stack":
        if function is np.diagonal:
            return self.diagonal()
        if function is np.append:
            first, second = _aligned(arrays[:2])
            return Stack(np.append(first, np.broadcast_to(second, (len(first), *second.shape[-2:])), arrays[2] + 1))
        return Stack(function(*_aligned(arrays)))  # the solver's others are elementwise

    def diagonal(self, *_: int, **__: int) -> "Stack":
        return Stack(self.members.diagonal(0, 1, 2))

    def swapaxes(self, *_: int) -> "Stack":
        return Stack(self.members.swapaxes(1, 2))

    T = property(swapaxes)

    def _reduced(self, ufunc: np.ufunc, axis: int | None = None) -> "Stack":
        return Stack(
            ufunc.reduce(self.members, tuple(range(1, self.members.ndim)) if axis is None else axis + (axis >= 0))
        )

    sum, min = functools.partialmethod(_reduced, np.add), functools.partialmethod(_reduced, np.minimum)
    any, all = functools.partialmethod(_reduced, np.logical_or), functools.partialmethod(_reduced, np.logical_and)


def _aligned(arrays: Sequence[Any]) -> list[Any]:
    """Plain arrays that broadcast against each other as one member's would."""
    ranks = [array.members.ndim - 1 if type(array) is Stack else getattr(array, "ndim", 0) for array in arrays]
    most, aligned = max(ranks), list(arrays)
    for i, array in enumerate(arrays):
        if type(array) is Stack:
            aligned[i] = array.members if ranks[i] == most else array.members[:, *[None] * (most - ranks[i])]
    return aligned


def _product(left: Any, right: Any) -> Stack:
    first, second = (array.members if isinstance(array, Stack) else array for array in (left, right))
    if len(right.shape) == 1:
        return Stack(np.vecdot(first, second) if len(left.shape) == 1 else np.matvec(first, second))
    return Stack(np.vecmat(first, second) if len(left.shape) == 1 else first @ second)


def stacked[Tree](tree: Tree) -> Tree:
    return jax.tree.map(Stack, tree)


def unstacked[Tree](tree: Tree, count: int) -> Tree:
    """The tree with plain arrays of so many members, also where a value was the same for all."""
    return jax.tree.map(lambda a: a.members if isinstance(a, Stack) else np.repeat([a], count, axis=0), tree)
