"""Writes a graph as LLVM functions. Each value goes in the outermost loop that binds its variables."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence

from jaxlik._kernel.emit.instructions import SORT_RECORDS, Lanes
from jaxlik._kernel.emit.pipeline import MOST_AHEAD, Part, parts_of
from jaxlik._kernel.emit.row_steps import offset, steps_of, within_row
from jaxlik._kernel.emit.whiles import joined
from jaxlik._kernel.functions.library import LIBRARY
from jaxlik._kernel.ir import graph
from jaxlik._kernel.ir.graph import COLUMN, INDICES, ROW, Loop, Node, Unsupported, ancestors, is_constant
from jaxlik._kernel.ir.loops import is_running, loop_depths
from jaxlik._kernel.ir.operations import BOOL, FLOAT, INT, OPERATIONS

SPARE_ROWS = 128  # how far a staged loop may run beyond the series' own length
_LONGEST_TABLE = 2048  # of a fixed length, that is staged
_MOST_INLINED = 24  # library functions in one loop; a longer one has no registers left to lose by a call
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
    finals: dict[Node, int] = dataclasses.field(default_factory=dict)  # the depth of each loop that it may hold
    roots: Sequence[Node] = ()  # what a loop's body computes
    inlines: bool = False

    def home(self, x: Node) -> "_Scope":
        scope = self
        while scope.parent and not scope.binds & x.free:
            scope = scope.parent
        return scope

    def bound(self) -> int:
        return self.binds | (self.parent.bound() if self.parent else 0)


def _inlines(roots: Sequence[Node], index: Node) -> bool:
    return sum(OPERATIONS[x.op].inlined for x in within_row(roots, index)) <= _MOST_INLINED


def _is_same_in_all_lanes(position: Node) -> bool:
    """Whether only row numbers and constants decide a position, so that one load serves all lanes."""
    plain = ancestors([position], needs=lambda x: x.args if OPERATIONS[x.op].llvm else ())
    return all(OPERATIONS[x.op].llvm or x.op == "constant" or x is ROW or x is COLUMN for x in plain)


class ModuleWriter:
    """Collects the text of a kernel's functions: the library's, as they are needed, and its own."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        self.functions: list[str] = []
        self._names: dict[Hashable, str] = {}

    def constants(self, values: Callable[[], Sequence[float]]) -> str:
        """The name of an array of constants."""
        if values not in self._names:
            name = self._names[values] = f"@jaxlik_table_{len(self._names)}"
            entries = ", ".join(f"double {Lanes(1).constant(value, FLOAT)}" for value in values())
            self.functions.append(f"{name} = internal constant [{len(values())} x double] [{entries}]")
        return self._names[values]

    def library_function(self, call: Node) -> str:
        """The name of a function of the call's varying arguments."""
        key = (call.op, *(argument if is_constant(argument) else None for argument in call.args))
        if key not in self._names:
            name = self._names[key] = f"@jaxlik_{call.op}_{len(self._names)}"
            arguments = [argument if is_constant(argument) else graph.variable(FLOAT) for argument in call.args]
            function, real = FunctionWriter(self), self.lanes.type(FLOAT)
            names = {x: f"%argument{i}" for i, x in enumerate(arguments) if not is_constant(x)}
            function.root.values.update(names)
            result = function.value(LIBRARY[call.op](*arguments), function.root)
            head = f"internal {real} {name}({', '.join(f'{real} {n}' for n in names.values())}) noinline"
            function.finish(head, f"ret {real} {result}")
        return self._names[key]


class FunctionWriter:
    """Writes one LLVM function. Loop variables live in `alloca` cells, which LLVM promotes."""

    def __init__(self, module: ModuleWriter, pointer: str = "ptr", interruptible: bool = False) -> None:
        self.module, self.lanes, self.root = module, module.lanes, _Scope()
        self._pointer, self._interruptible = pointer, interruptible
        self._cells: list[str] = []
        self._counter = itertools.count()
        self._rows: Node | None = None
        self.slots: dict[Hashable, int] = {}

    def plan(self, outputs: Sequence[Node], stage_for_rows: Node | None) -> None:
        """Find the sums that can share a loop: those that wait for equally many loops before them.

        Given the series' length, what repeated loops need from the data alone is computed once, into
        `%scratch`. That gathers each row into one vector, and hoists the likes of `log(y)`.
        """
        self._rows, self.root.finals = stage_for_rows, loop_depths(outputs)
        self.root.binds = graph.mask_of(outputs)  # the fields may be variables

    def finish(self, head: str, last: str) -> None:
        aligned = " alignstack(32)" * (self.lanes.width > 1 and self._interruptible)  # for spilled vectors
        lines = [f"define {head} nounwind{aligned} {{", *self._cells, *self.root.lines, last, "}"]
        self.module.functions.append("\n".join(lines))

    def assign(self, scope: _Scope, instruction: str) -> str:
        name = f"%v{next(self._counter)}"
        scope.lines.append(f"{name} = {instruction}")
        return name

    def value(self, root: Node, scope: _Scope) -> str:
        def needs(x: Node) -> Sequence[Node]:
            return () if x.op in ("state", "result", "sorted") or x in scope.home(x).staged else x.args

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
            case "sorted":
                return self._sort(x, scope)
        operands = [scope.home(argument).values[argument] for argument in x.args]
        if x.op == "load" and self.lanes.width > 1 and _is_same_in_all_lanes(x.args[0]):
            place = self.assign(scope, f"extractelement {self.lanes.type(INT)} {operands[0]}, i64 0")
            address = self.assign(scope, f"getelementptr double, {self._pointer} %buffer{x.value}, i64 {place}")
            return self._splat(self.assign(scope, f"load double, {self._pointer} {address}"), FLOAT, scope)
        if x.op == "load":
            return self._gather(self._pointer, f"%buffer{x.value}", operands[0], scope)
        if x.op == "ranked":
            place = self.assign(scope, f"shl {self.lanes.type(INT)} {operands[1]}, {self.lanes.constant(1, INT)}")
            place = self.assign(scope, f"add {self.lanes.type(INT)} {place}, {operands[0]}")
            return self._gather("ptr", "%scratch", place, scope)
        if x.op == "entry":
            array = self._scratch_array(x.value, x.args[1])
            return self._gather("ptr", array, self._in_own_lane(operands[2], scope), scope)
        if x.op == "deposit":
            table, place = self._scratch_array(x.value, x.args[0]), self._in_own_lane(operands[1], scope)
            total = f"fadd {self.lanes.type(FLOAT)} {self._gather('ptr', table, place, scope)}, {operands[2]}"
            return self._scatter(table, [place, self.assign(scope, total), operands[3]], scope)
        if x.op == "lookup":
            return self._gather("ptr", self.module.constants(x.value), operands[0], scope)
        if x.op == "least":
            first, second = (f"{self.lanes.type(FLOAT)} {operand}" for operand in operands)
            less = self.assign(scope, f"fcmp olt {first}, {operands[1]}")
            return self.assign(scope, f"select {self.lanes.type(BOOL)} {less}, {first}, {second}")
        if x.op == "store":
            return self._scatter(f"%buffer{x.value}", operands, scope)
        if x.op == "across_lanes":
            return self._splat(self.assign(scope, self.lanes.reduce("fadd", FLOAT, operands[0])), FLOAT, scope)
        if not OPERATIONS[x.op].library:
            return self.assign(scope, self.lanes.instruction(x, operands))
        if scope.inlines and OPERATIONS[x.op].inlined:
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

    def _gather(self, pointer: str, buffer: str, position: str, scope: _Scope) -> str:
        lanes, real = self.lanes, self.lanes.type(FLOAT)
        address = self.assign(scope, f"getelementptr double, {pointer} {buffer}, {lanes.type(INT)} {position}")
        if lanes.width == 1:
            return self.assign(scope, f"load double, {pointer} {address}")
        arguments = f"<{lanes.width} x ptr> align 8 {address}, {lanes.type(BOOL)} splat (i1 true), {real} poison"
        gather = f"@llvm.masked.gather.{lanes.suffix(FLOAT)}.v{lanes.width}p0"
        return self.assign(scope, f"call {real} {gather}({arguments})")

    def _scatter(self, buffer: str, operands: Sequence[str], scope: _Scope) -> str:
        """Store in the lanes that want it. The store's own value is 0, so that a sum over the rows can drive it."""
        lanes, (position, value, wanted) = self.lanes, operands
        address = self.assign(scope, f"getelementptr double, ptr {buffer}, {lanes.type(INT)} {position}")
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
        """Set a loop variable. `only_if` is a typed condition, for all lanes or for each."""
        if only_if:
            value = self.assign(scope, f"select {only_if}, {cell[0]} {value}, {cell[0]} {self._read(cell, scope)}")
        scope.lines.append(f"store {cell[0]} {value}, ptr {cell[1]}")

    def _while_loop(self, wanted: Node, scope: _Scope) -> str:
        """Write a loop that runs until no lane's test holds. A lane that has finished keeps its values."""
        bound, label = scope.bound(), f"while{next(self._counter)}"
        inside = ancestors(scope.roots, lambda x: x.free & scope.binds and x not in scope.values)
        loop, places = joined(wanted.args[0], [x for x in inside if x.op == "while" and not x.free & ~bound])
        cells = [self._cell(self.lanes.type(x.kind), self.value(x, scope), scope) for x in loop.initial]
        body = _Scope(scope, graph.mask_of(loop.carries), [f"br label %{label}", f"{label}:"], finals=scope.finals)
        body.roots = loop.following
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
        finals = [self._read(cell, scope) for cell in cells]
        scope.values.update({result: finals[place] for result, place in places.items()})
        return scope.values[wanted]

    def _row_loop(self, wanted: Node, scope: _Scope) -> str:
        """Write one pass over the rows, for all the sums and final states that can share it.

        The inner loop has no masks. It pauses where a lane's series ends, and that lane's results are kept.
        """
        length, bound = wanted.args[1], scope.bound()
        if bound & COLUMN.free:
            raise Unsupported("it nests three loops over rows")
        index = COLUMN if bound & ROW.free else ROW
        finals = [wanted] + [
            x
            for x, depth in scope.finals.items()
            if x is not wanted and x.args[1] is length and depth == scope.finals.get(wanted)
            if not x.free & ~bound and scope.home(x) is scope and x not in scope.values
        ]
        running = [graph.node("state", (x.args[0], index), x.kind, x.value) for x in finals]
        steps = steps_of(running, index)
        if any(state.free & ~(bound | index.free) for state in steps):
            raise Unsupported("it reads the output of a scan out of order")
        begins = {state: -(offset(state.args[1], index) or 0) for state in steps}
        first, lanes, label = min(begins.values()), self.lanes, f"rows{next(self._counter)}"
        stop = self._stop(length, scope)
        for x in ancestors(steps.values(), needs=lambda x: x.args if x.free & index.free and x.op != "state" else ()):
            if x.op not in ("while", "scan") and not x.free & ~bound:
                self.value(x, scope)  # earlier loops first, since they may stage what this one reads
        staged = self._stage(list(steps.values()), index, length, first, scope)
        for deposit in (x for x in within_row(steps.values(), index) if x.op == "deposit"):
            self._clear(deposit, scope)
        initial = {state: self.value(Loop.of(state.args[0]).initial[state.value], scope) for state in steps}
        cells = {state: self._cell(lanes.type(state.kind), value, scope) for state, value in initial.items()}
        results = [self._cell(lanes.type(x.kind), "zeroinitializer", scope) for x in finals]
        parts = [Part([], list(steps.values()))]
        if staged and _inlines(parts[0].gives, index):
            parts = parts_of(parts[0].gives, index, staged)
        counter = self._cell("i64", str(first + 1 - len(parts)), scope)

        pause = _Scope(lines=[f"br label %{label}", f"{label}:"])
        if len(parts) > 1:  # the turns before the first row only fill the pipeline
            filling = f"i1 {self.assign(pause, f'icmp slt i64 {self._read(counter, pause)}, {first}')}"
            filled = f"i1 {self.assign(pause, f'icmp eq i64 {self._read(counter, pause)}, {first}')}"
            for state, value in initial.items():
                self._write(cells[state], value, pause, only_if=filled)
        reached = f"{lanes.type(INT)} {stop}, {self._splat(self._read(counter, pause), INT, pause)}"
        ends_here = f"{lanes.type(BOOL)} {self.assign(pause, f'icmp eq {reached}')}"
        for result, state in zip(results, running, strict=True):
            self._write(result, self._read(cells[state], pause), pause, only_if=ends_here)
        ahead = f"{lanes.type(BOOL)} {self.assign(pause, f'icmp sgt {reached}')}"
        stops = f"select {ahead}, {lanes.type(INT)} {stop}, {lanes.type(INT)} {lanes.constant(_NEVER, INT)}"
        next_stop = self.assign(pause, lanes.reduce("smin", INT, self.assign(pause, stops)))
        if len(parts) > 1:
            next_stop = self.assign(pause, f"select {filling}, i64 {first}, i64 {next_stop}")
        more = self.assign(pause, f"icmp ne i64 {next_stop}, {_NEVER}")
        pause.lines.append(f"br i1 {more}, label %{label}.body, label %{label}.end")

        body = self._row_scope(scope, index, counter, label, parts[0].gives)
        body.staged = staged
        body.values.update({state: self._read(cell, body) for state, cell in cells.items()})
        for state, value in zip(steps, self._turn(parts, index, body), strict=True):
            begun = begins[state] > first and f"i1 {self.assign(body, f'icmp sge i64 {body.row}, {begins[state]}')}"
            self._write(cells[state], value, body, only_if=begun or None)
        self._next_row(body, counter, next_stop, f"{label}.body", label)
        scope.lines += [*pause.lines, *body.lines, f"{label}.end:"]
        scope.values.update(zip(finals, [self._read(result, scope) for result in results], strict=True))
        return scope.values[wanted]

    def _turn(self, parts: Sequence[Part], index: Node, body: _Scope) -> list[str]:
        """The values that the first part gives. Each further part works a row ahead, and hands its values on."""
        (part, *earlier), before = parts, body.parent or self.root
        cells = [self._cell(self.lanes.type(x.kind), "zeroinitializer", before) for x in part.takes]
        body.values.update(zip(part.takes, [self._read(cell, body) for cell in cells], strict=True))
        given = [self.value(x, body) for x in part.gives]
        if earlier:
            ahead = dataclasses.replace(body, values={}, row=self.assign(body, f"add nsw i64 {body.row}, 1"))
            ahead.values[index] = self._splat(str(ahead.row), INT, ahead)
            for cell, value in zip(cells, self._turn(earlier, index, ahead), strict=True):
                self._write(cell, value, body)
        return given

    def _stop(self, length: Node, scope: _Scope) -> str:
        integers = self.lanes.type(INT)
        arguments = f"{integers} {self.value(length, scope)}, {integers} zeroinitializer"
        return self.assign(scope, f"call {integers} @llvm.smax.{self.lanes.suffix(INT)}({arguments})")

    def _row_scope(self, scope: _Scope, index: Node, counter: tuple[str, str], label: str, roots: list[Node]) -> _Scope:
        body = _Scope(scope, index.free, [f"{label}.body:"], finals=loop_depths(roots, index))
        body.roots, body.inlines = roots, _inlines(roots, index)
        body.row = self._read(counter, body)
        body.values[index] = self._splat(body.row, INT, body)
        return body

    def _next_row(self, body: _Scope, counter: tuple[str, str], stop: str, again: str, after: str) -> None:
        following = self.assign(body, f"add nsw i64 {body.row}, 1")
        self._write(counter, following, body)
        more = self.assign(body, f"icmp slt i64 {following}, {stop}")
        body.lines.append(f"br i1 {more}, label %{again}, label %{after}")

    def _slot(self, body: _Scope, slot: int) -> str:
        """Where the current row's vector lies. Each slot has `%capacity` rows, and spare ones on both sides."""
        return self.assign(body, f"getelementptr {self.lanes.type(FLOAT)}, ptr {self._start_of(slot)}, i64 {body.row}")

    def _start_of(self, slot: int) -> str:
        start = self.assign(self.root, f"mul i64 %capacity, {slot}")
        return self.assign(self.root, f"getelementptr {self.lanes.type(FLOAT)}, ptr %scratch, i64 {start}")

    def _slots_for(self, length: Node) -> int:
        """How many scratch slots in a row hold so many vectors, or 0 if that is not known."""
        if self._rows is None:
            return 0
        if (beyond := offset(length, self._rows)) is not None and beyond + MOST_AHEAD < SPARE_ROWS:
            return 1
        return length.value // (2 * SPARE_ROWS) + 2 if is_constant(length) and length.value <= _LONGEST_TABLE else 0

    def _reserve(self, key: Hashable, count: int) -> int:
        for part in [key, *((key, i) for i in range(1, count))]:
            self.slots.setdefault(part, len(self.slots))
        return self.slots[key]

    def _scratch_array(self, name: Hashable, size: Node) -> str:
        if not (count := self._slots_for(size)):
            raise Unsupported("it needs a table of sums or of a scan's output where there is no memory for one")
        return self._start_of(self._reserve((name,), count))

    def _in_own_lane(self, place: str, scope: _Scope) -> str:
        """The place of each lane's own element, given that of a vector in a scratch array."""
        integers, lanes = self.lanes.type(INT), ", ".join(f"i64 {lane}" for lane in range(self.lanes.width))
        first = self.assign(scope, f"mul {integers} {place}, {self.lanes.constant(self.lanes.width, INT)}")
        return self.assign(scope, f"add {integers} {first}, <{lanes}>")

    def _clear(self, deposit: Node, scope: _Scope) -> None:
        if scope.bound() & INDICES:
            raise Unsupported("it fills a table for each row")
        table, sizes = self._scratch_array(deposit.value, deposit.args[0]), self._stop(deposit.args[0], scope)
        size = self.assign(scope, self.lanes.reduce("smax", INT, sizes))
        size = self.assign(scope, f"mul i64 {size}, {8 * self.lanes.width}")
        scope.lines.append(f"call void @llvm.memset.p0.i64(ptr {table}, i8 0, i64 {size}, i1 false)")

    @contextlib.contextmanager
    def _each_row(self, roots: list[Node], first: int, stop: str, scope: _Scope) -> Iterator[_Scope]:
        """A loop with no states, which all lanes follow to the same end."""
        label, counter = f"stage{next(self._counter)}", self._cell("i64", str(first), scope)
        body = self._row_scope(scope, ROW, counter, label, roots)
        yield body
        self._next_row(body, counter, stop, f"{label}.body", f"{label}.end")
        scope.lines += [f"br label %{label}.body", *body.lines, f"{label}.end:"]

    def _stage(self, steps: list[Node], index: Node, length: Node, first: int, scope: _Scope) -> dict[Node, int]:
        """The scratch slots of the largest parts of a loop that depend on the row alone."""
        if not (count := self._slots_for(length)) or MOST_AHEAD - first >= SPARE_ROWS:
            return {}
        with_states: set[Node] = set()
        for x in ancestors(steps, lambda x: x.free & index.free):
            if is_running(x, index) or not with_states.isdisjoint(x.args):
                with_states.add(x)

        def key(x: Node) -> tuple[Node, Node, int]:
            return graph.substitute([x], {index: ROW})[0], length, first

        def is_data(x: Node) -> bool:
            if x.free != index.free or x.kind == BOOL or x in with_states or offset(x, index) is not None:
                return False
            return scope is not self.root or key(x) in self.slots  # a loop that runs once stages nothing of its own

        reached = ancestors(steps, lambda x: x.free & index.free, lambda x: () if is_data(x) else x.args)
        keys = {x: key(x) for x in reached if is_data(x)}
        if new := [key for key in keys.values() if key not in self.slots]:
            stop = self.assign(self.root, self.lanes.reduce("smax", INT, self._stop(length, self.root)))
            with self._each_row([x for x, _, _ in new], first, stop, self.root) as body:
                for x, value in [(x, self.value(x, body)) for x, _, _ in new]:
                    address = self._slot(body, self._reserve((x, length, first), count))
                    body.lines.append(f"store {self.lanes.type(x.kind)} {value}, ptr {address}")
        return {x: self.slots[key] for x, key in keys.items()}

    def _sort(self, wanted: Node, scope: _Scope) -> str:
        """Sort each lane's records, pairs of a row number and a key, and return where they start in scratch."""
        loop, length, lanes = Loop.of(wanted.args[0]), wanted.args[1], self.lanes
        if not (count := self._slots_for(length)) or scope.bound() & INDICES:
            raise Unsupported("it sorts rows where there is no memory to do so")
        if SORT_RECORDS not in self.module.functions:
            self.module.functions.append(SORT_RECORDS)
        (key,), stops = graph.substitute(loop.following, {loop.head: ROW}), self._stop(length, scope)
        stop, integers = self.assign(scope, lanes.reduce("smax", INT, stops)), lanes.type(INT)
        base = self.assign(scope, f"mul i64 %capacity, {self._reserve((wanted,), 2 * count) * lanes.width}")
        starts, regions = "poison", []
        for lane in range(lanes.width):
            start = self.assign(scope, f"add i64 {base}, {self.assign(scope, f'mul i64 {stop}, {2 * lane}')}")
            starts = self.assign(scope, f"insertelement {integers} {starts}, i64 {start}, i64 {lane}")
            regions.append(self.assign(scope, f"getelementptr i64, ptr %scratch, i64 {start}"))
        with self._each_row([key], 0, stop, scope) as body:
            keys = self.value(key, body)
            for lane, region in enumerate(regions):
                record = body.row, self.assign(body, f"extractelement {integers} {keys}, i64 {lane}")
                for half, value in enumerate(record):
                    address = self.assign(body, f"getelementptr [2 x i64], ptr {region}, i64 {body.row}, i64 {half}")
                    body.lines.append(f"store i64 {value}, ptr {address}")
        for lane, region in enumerate(regions):
            rows = self.assign(scope, f"extractelement {integers} {stops}, i64 {lane}")
            scope.lines.append(f"call void @jaxlik_sort(ptr {region}, i64 {rows})")
        return starts
