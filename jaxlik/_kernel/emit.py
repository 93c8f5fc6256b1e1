"""Writes a graph as LLVM functions. Each value goes in the outermost loop that binds its variables."""

import dataclasses
import itertools
from collections.abc import Sequence

from jaxlik._kernel.graph import (
    BOOL,
    FLOAT,
    INT,
    ROW,
    Loop,
    Node,
    Unsupported,
    ancestors,
    is_constant,
    mask_of,
    node,
    variable,
)
from jaxlik._kernel.instructions import Lanes
from jaxlik._kernel.library import INLINED_IN_ROWS, LIBRARY
from jaxlik._kernel.row_steps import offset, steps_of

SPARE_ROWS = 128  # how far a staged loop may run beyond the series' own length
_NEVER = 2**62


@dataclasses.dataclass(eq=False)
class _Scope:
    """The body of a function or of a loop."""

    parent: "_Scope | None" = None
    binds: int = 0
    lines: list[str] = dataclasses.field(default_factory=list)
    values: dict[Node, str] = dataclasses.field(default_factory=dict)
    row: str | None = None  # in a loop over rows, the counter
    staged: dict[Node, int] = dataclasses.field(default_factory=dict)  # the scratch slot of each

    def home(self, x: Node) -> "_Scope":
        scope = self
        while scope.parent and not scope.binds & x.free:
            scope = scope.parent
        return scope

    def bound(self) -> int:
        return self.binds | (self.parent.bound() if self.parent else 0)


class Module:
    """A kernel's functions: the library's, as they are needed, and its own."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        self.functions: list[str] = []
        self._names: dict[tuple[str | Node | None, ...], str] = {}

    def library_function(self, call: Node) -> str:
        """The name of a function of the call's varying arguments."""
        key = (call.op, *(argument if is_constant(argument) else None for argument in call.args))
        if key not in self._names:
            name = self._names[key] = f"@jaxlik_{call.op}_{len(self._names)}"
            arguments = [argument if is_constant(argument) else variable(FLOAT) for argument in call.args]
            function, real = Function(self), self.lanes.type(FLOAT)
            names = {x: f"%argument{i}" for i, x in enumerate(arguments) if not is_constant(x)}
            function.root.values.update(names)
            result = function.value(LIBRARY[call.op](*arguments), function.root)
            head = f"internal {real} {name}({', '.join(f'{real} {n}' for n in names.values())}) noinline"
            function.finish(head, f"ret {real} {result}")
        return self._names[key]


class Function:
    """One function under construction. Loop variables live in `alloca` cells, which LLVM promotes."""

    def __init__(self, module: Module, pointer: str = "ptr", interruptible: bool = False) -> None:
        self.module, self.lanes, self.root = module, module.lanes, _Scope()
        self._pointer, self._interruptible = pointer, interruptible
        self._cells: list[str] = []
        self._counter = itertools.count()
        self._finals: dict[Node, int] = {}
        self._rows: Node | None = None
        self.slots: dict[tuple[Node, Node, int], int] = {}

    def plan(self, outputs: Sequence[Node], stage_for_rows: Node | None) -> None:
        """Find the sums that can share a loop: those that wait for equally many loops before them.

        Given the series' length, what repeated loops need from the data alone is computed once, into
        `%scratch`. That gathers each row into one vector, and hoists the likes of `log(y)`.
        """
        self._rows, waits = stage_for_rows, dict[Node, int]()
        for x in ancestors(outputs):
            final = x.op == "state" and not x.args[1].free & mask_of([ROW, x.args[0].args[0]])
            waits[x] = final + max((waits[argument] for argument in x.args), default=0)
            if final:
                self._finals[x] = waits[x]

    def finish(self, head: str, last: str) -> None:
        self.module.functions.append(
            "\n".join([f"define {head} nounwind {{", *self._cells, *self.root.lines, last, "}"])
        )

    def assign(self, scope: _Scope, instruction: str) -> str:
        name = f"%v{next(self._counter)}"
        scope.lines.append(f"{name} = {instruction}")
        return name

    def value(self, root: Node, scope: _Scope) -> str:
        def needs(x: Node) -> Sequence[Node]:
            return () if x.op in ("state", "result") or x in scope.home(x).staged else x.args

        for x in ancestors([root], lambda x: x not in scope.home(x).values, needs):
            home = scope.home(x)
            if x not in home.values:  # a loop delivers several values at once
                home.values[x] = self._compute(x, home)
        return scope.home(root).values[root]

    def _compute(self, x: Node, scope: _Scope) -> str:
        if x in scope.staged:
            return self.assign(scope, f"load {self.lanes.type(x.kind)}, ptr {self._slot(scope, scope.staged[x])}")
        match x.op:
            case "constant":
                return self.lanes.constant(x.value, x.kind)
            case "state":
                return self._row_loop(x, scope)
            case "result":
                return self._while_loop(x, scope)
        operands = [scope.home(argument).values[argument] for argument in x.args]
        if x.op == "load":
            return self._gather(x.value, operands[0], scope)
        if x.op == "store":
            return self._scatter(x.value, operands, scope)
        if x.op == "across_lanes":
            return self._splat(self.assign(scope, self.lanes.reduce("fadd", FLOAT, operands[0])), FLOAT, scope)
        if x.op not in LIBRARY:
            return self.assign(scope, self.lanes.instruction(x, operands))
        if scope.row and x.op in INLINED_IN_ROWS:
            return self.value(LIBRARY[x.op](*x.args), scope)
        real = self.lanes.type(FLOAT)
        varying = [f"{real} {name}" for name, a in zip(operands, x.args, strict=True) if not is_constant(a)]
        return self.assign(scope, f"call {real} {self.module.library_function(x)}({', '.join(varying)})")

    def _splat(self, scalar: str, kind: str, scope: _Scope) -> str:
        if self.lanes.width == 1:
            return scalar
        vector = self.lanes.type(kind)
        first = self.assign(scope, f"insertelement {vector} poison, {Lanes(1).type(kind)} {scalar}, i64 0")
        everywhere = f"<{self.lanes.width} x i32> zeroinitializer"
        return self.assign(scope, f"shufflevector {vector} {first}, {vector} poison, {everywhere}")

    def _gather(self, buffer: int, position: str, scope: _Scope) -> str:
        lanes, real = self.lanes, self.lanes.type(FLOAT)
        address = f"getelementptr double, {self._pointer} %buffer{buffer}, {lanes.type(INT)} {position}"
        address = self.assign(scope, address)
        if lanes.width == 1:
            return self.assign(scope, f"load double, {self._pointer} {address}")
        arguments = f"<{lanes.width} x ptr> align 8 {address}, {lanes.type(BOOL)} splat (i1 true), {real} poison"
        return self.assign(
            scope, f"call {real} @llvm.masked.gather.{lanes.suffix(FLOAT)}.v{lanes.width}p0({arguments})"
        )

    def _scatter(self, buffer: int, operands: Sequence[str], scope: _Scope) -> str:
        """Its own value is 0, so that a sum over the rows can drive it."""
        lanes, (position, value, wanted) = self.lanes, operands
        address = self.assign(scope, f"getelementptr double, ptr %buffer{buffer}, {lanes.type(INT)} {position}")
        arguments = f"{lanes.type(FLOAT)} {value}, <{lanes.width} x ptr> align 8 {address}, {lanes.type(BOOL)} {wanted}"
        scope.lines.append(f"call void @llvm.masked.scatter.{lanes.suffix(FLOAT)}.v{lanes.width}p0({arguments})")
        return lanes.constant(0.0, FLOAT)

    def _cell(self, llvm_type: str, initial: str, scope: _Scope) -> tuple[str, str]:
        cell = (llvm_type, f"%cell{next(self._counter)}")
        self._cells.append(f"{cell[1]} = alloca {llvm_type}")
        self._write(cell, initial, scope)
        return cell

    def _read(self, cell: tuple[str, str], scope: _Scope) -> str:
        return self.assign(scope, f"load {cell[0]}, ptr {cell[1]}")

    def _write(self, cell: tuple[str, str], value: str, scope: _Scope, only_if: str | None = None) -> None:
        """`only_if` is a typed condition, for all lanes or for each."""
        if only_if:
            value = self.assign(scope, f"select {only_if}, {cell[0]} {value}, {cell[0]} {self._read(cell, scope)}")
        scope.lines.append(f"store {cell[0]} {value}, ptr {cell[1]}")

    def _while_loop(self, wanted: Node, scope: _Scope) -> str:
        """Runs until no lane's test holds. A lane that has finished keeps its values."""
        loop, label = Loop.of(wanted.args[0]), f"while{next(self._counter)}"
        cells = [self._cell(self.lanes.type(x.kind), self.value(x, scope), scope) for x in loop.initial]
        body = _Scope(scope, mask_of(loop.carries), [f"br label %{label}", f"{label}:"])
        body.values = {carry: self._read(cell, body) for carry, cell in zip(loop.carries, cells, strict=True)}
        test = self.value(loop.head, body)
        again = self.assign(body, self.lanes.reduce("or", BOOL, test))
        if self._interruptible:
            proceed = self.assign(body, f"icmp eq i8 {self.assign(body, 'load volatile i8, ptr %cancelled')}, 0")
            again = self.assign(body, f"and i1 {again}, {proceed}")
        body.lines += [f"br i1 {again}, label %{label}.body, label %{label}.end", f"{label}.body:"]
        for cell, value in zip(cells, [self.value(x, body) for x in loop.following], strict=True):
            self._write(cell, value, body, only_if=f"{self.lanes.type(BOOL)} {test}")
        scope.lines += [*body.lines, f"br label %{label}", f"{label}.end:"]
        scope.values.update(zip(loop.results(), [self._read(cell, scope) for cell in cells], strict=True))
        return scope.values[wanted]

    def _row_loop(self, wanted: Node, scope: _Scope) -> str:
        """One pass over the rows, for all the sums and final states that can share it.

        The inner loop has no masks. It pauses where a lane's series ends, and that lane's results are kept.
        """
        length = wanted.args[1]
        if length.free & ROW.free:
            raise Unsupported("it reads the output of a scan out of order")
        finals = [wanted] + [
            x
            for x, waits in self._finals.items()
            if x is not wanted and x.args[1] is length and waits == self._finals.get(wanted)
            if not x.free & ~scope.bound() and scope.home(x) is scope and x not in scope.values
        ]
        running = [node("state", (x.args[0], ROW), x.kind, x.value) for x in finals]
        steps = steps_of(running)
        begins = {state: -(offset(state.args[1], ROW) or 0) for state in steps}
        first, lanes, label = min(begins.values()), self.lanes, f"rows{next(self._counter)}"
        stop = self._stop(length, scope)
        for x in ancestors(steps.values(), needs=lambda x: x.args if x.free & ROW.free and x.op != "state" else ()):
            if x.op != "while" and not x.free & ~(scope.bound() & ~ROW.free):
                self.value(x, scope)  # earlier loops first, since they may stage what this one reads
        staged = self._stage(list(steps.values()), length, first, scope)
        cells = {
            state: self._cell(
                lanes.type(state.kind), self.value(Loop.of(state.args[0]).initial[state.value], scope), scope
            )
            for state in steps
        }
        results = [self._cell(lanes.type(x.kind), "zeroinitializer", scope) for x in finals]
        counter = self._cell("i64", str(first), scope)

        pause = _Scope(lines=[f"br label %{label}", f"{label}:"])
        reached = f"{lanes.type(INT)} {stop}, {self._splat(self._read(counter, pause), INT, pause)}"
        ends_here = f"{lanes.type(BOOL)} {self.assign(pause, f'icmp eq {reached}')}"
        for result, state in zip(results, running, strict=True):
            self._write(result, self._read(cells[state], pause), pause, only_if=ends_here)
        ahead = f"{lanes.type(BOOL)} {self.assign(pause, f'icmp sgt {reached}')}"
        stops = f"select {ahead}, {lanes.type(INT)} {stop}, {lanes.type(INT)} {lanes.constant(_NEVER, INT)}"
        next_stop = self.assign(pause, lanes.reduce("smin", INT, self.assign(pause, stops)))
        more = self.assign(pause, f"icmp ne i64 {next_stop}, {_NEVER}")
        pause.lines.append(f"br i1 {more}, label %{label}.body, label %{label}.end")

        body = self._row_scope(scope, counter, label, staged)
        body.values.update({state: self._read(cell, body) for state, cell in cells.items()})
        for state, value in [(state, self.value(step, body)) for state, step in steps.items()]:
            begun = begins[state] > first and f"i1 {self.assign(body, f'icmp sge i64 {body.row}, {begins[state]}')}"
            self._write(cells[state], value, body, only_if=begun or None)
        self._next_row(body, counter, next_stop, f"{label}.body", label)
        scope.lines += [*pause.lines, *body.lines, f"{label}.end:"]
        scope.values.update(zip(finals, [self._read(result, scope) for result in results], strict=True))
        return scope.values[wanted]

    def _stop(self, length: Node, scope: _Scope) -> str:
        integers = self.lanes.type(INT)
        arguments = f"{integers} {self.value(length, scope)}, {integers} zeroinitializer"
        return self.assign(scope, f"call {integers} @llvm.smax.{self.lanes.suffix(INT)}({arguments})")

    def _row_scope(self, scope: _Scope, counter: tuple[str, str], label: str, staged: dict[Node, int]) -> _Scope:
        body = _Scope(scope, ROW.free, [f"{label}.body:"], staged=staged)
        body.row = self._read(counter, body)
        body.values[ROW] = self._splat(body.row, INT, body)
        return body

    def _next_row(self, body: _Scope, counter: tuple[str, str], stop: str, again: str, after: str) -> None:
        following = self.assign(body, f"add nsw i64 {body.row}, 1")
        self._write(counter, following, body)
        more = self.assign(body, f"icmp slt i64 {following}, {stop}")
        body.lines.append(f"br i1 {more}, label %{again}, label %{after}")

    def _slot(self, body: _Scope, slot: int) -> str:
        """Where the current row's vector lies. Each slot has `%capacity` rows, and spare ones on both sides."""
        start = self.assign(self.root, f"mul i64 %capacity, {slot}")
        start = self.assign(self.root, f"getelementptr {self.lanes.type(FLOAT)}, ptr %scratch, i64 {start}")
        return self.assign(body, f"getelementptr {self.lanes.type(FLOAT)}, ptr {start}, i64 {body.row}")

    def _stage(self, steps: list[Node], length: Node, first: int, scope: _Scope) -> dict[Node, int]:
        """The scratch slots of the largest parts of a loop that depend on the row alone."""
        beyond = None if self._rows is None else offset(length, self._rows)
        if beyond is None or max(beyond, -first) >= SPARE_ROWS:
            return {}
        with_states: set[Node] = set()
        for x in ancestors(steps, lambda x: x.free & ROW.free):
            if x.op == "state" or not with_states.isdisjoint(x.args):
                with_states.add(x)

        def is_data(x: Node) -> bool:
            if scope is self.root:  # a loop that runs once only reads what others have staged
                return (x, length, first) in self.slots
            return x.free == ROW.free and x.kind != BOOL and x not in with_states and offset(x, ROW) is None

        reached = ancestors(steps, lambda x: x.free & ROW.free, lambda x: () if is_data(x) else x.args)
        keys = {x: (x, length, first) for x in reached if is_data(x)}
        new = [x for x, key in keys.items() if key not in self.slots]
        if new:
            label, root = f"stage{next(self._counter)}", self.root
            stop = self.assign(root, self.lanes.reduce("smax", INT, self._stop(length, root)))
            counter = self._cell("i64", str(first), root)
            body = self._row_scope(root, counter, label, {})
            for x in new:
                value = self.value(x, body)
                address = self._slot(body, self.slots.setdefault(keys[x], len(self.slots)))
                body.lines.append(f"store {self.lanes.type(x.kind)} {value}, ptr {address}")
            self._next_row(body, counter, stop, f"{label}.body", f"{label}.end")
            root.lines += [f"br label %{label}.body", *body.lines, f"{label}.end:"]
        return {x: self.slots[key] for x, key in keys.items()}
