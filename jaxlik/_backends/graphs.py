"""The back end's operations as graphs for the kernel compiler."""

import functools

import jax
import numpy as np

from jaxlik._kernel.ir.graph import Node, Unsupported, lift, select, substitute, variable
from jaxlik._kernel.ir.operations import FLOAT
from jaxlik._kernel.lower.builder import Builder, across_lanes
from jaxlik._kernel.lower.cells import Cells, cells_of, each, is_long, scalar
from jaxlik._kernel.lower.derivative import gradient
from jaxlik._params.space import Space
from jaxlik._solver import newton
from jaxlik._solver.conclude import conclude
from jaxlik._solver.maxima import Maxima
from jaxlik._solver.newton import Search
from jaxlik._solver.task import Task
from jaxlik._trace.symbolic import is_symbolic


def solve(space: Space, builder: Builder, inputs: tuple[Task, Cells]) -> tuple[Maxima, Cells]:
    """One whole fit, and whether it was left unfinished. The named tuples hold cells here."""
    task, may_leave = inputs

    def proceed(search: Search) -> Node:
        """When most of a tile has long finished, its stragglers are better off in a tile of their own."""
        running, passes = search.running.item(), search.passes.item()
        finished = across_lanes(~running)
        patience = across_lanes(select(running, 0.0, passes)) * 1.5 + finished * 5
        straggles = (finished * 2 >= across_lanes(lift(1, FLOAT))) & (passes * finished > patience)
        return running & ~(straggles & may_leave.item())

    def iterate(search: Search) -> Search:
        jet = jax.tree.map(functools.partial(each, builder.whole), newton.Jet._make(builder.jet(search.trial)))
        return builder.call(functools.partial(newton.advance, space), _symmetric(search), jet, task)

    def conclude_given(search: Search, task: Task, probed: jax.Array) -> tuple[Maxima, jax.Array]:
        """The value at the probe is an input and the probe an output; the loop over rows joins them below."""
        probes = []

        def value_at(probe: jax.Array) -> jax.Array:
            probes.append(probe)
            return probed

        return conclude(space, search, task, value_at), probes[0]

    search, probed = builder.while_loop(proceed, iterate, builder.call(newton.begin, task.start)), variable(FLOAT)
    maxima, probe = builder.call(conclude_given, _symmetric(search), task, scalar(probed))
    filling = {probed: builder.whole(builder.total(probe))}
    return jax.tree.map(lambda c: cells_of(substitute(list(c.flat), filling), c.shape), maxima), search.running


def _symmetric(search: Search) -> Search:
    """The search with one triangle of the Hessian standing for both, so that all work on the other is shared."""
    hessian = search.jet.hessian
    return search._replace(jet=search.jet._replace(hessian=np.where(np.tri(len(hessian)), hessian, hessian.T)))


def total(builder: Builder, x: Cells) -> Cells:
    return scalar(builder.whole(builder.total(x)))


def output(builder: Builder, x: Cells) -> Cells:
    """The function's own output, which must not run along the rows."""
    shape, cells = builder.output_shape, builder.output(x)
    if any(map(is_symbolic, shape)):
        raise Unsupported("it returns a long array")
    return cells_of([builder.frame.pick(cells, shape, index) for index in np.ndindex(shape)], shape)


def rows(scores: bool, builder: Builder, inputs: tuple[Cells, Cells]) -> Cells:
    """Stores each row of the function's output, or each term's gradient."""
    point, first = inputs
    if not builder.output_shape or not is_long(builder.output_shape[0]):
        raise Unsupported("it returns a short array")
    if any(map(is_long, builder.output_shape[1:])):
        raise Unsupported("it returns a long array for each row")
    x = each(lambda _: variable(FLOAT), point)
    row = list(builder.output(x, derivatives=int(scores)).flat)
    row = gradient(row[0], list(x), builder.frame) if scores else row
    return scalar(builder.store(substitute(row, dict(zip(x, point, strict=True))), first.item()))
