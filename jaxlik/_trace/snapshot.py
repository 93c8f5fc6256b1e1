"""Private copies of a user's function, with everything that it reads from outside.

Compiled code holds the values that a function read while it was traced, and results trace it again much later, for a
profile or a bootstrap. So each call works on a copy that nothing can change. The copy is used again, with its compiled
code, for as long as the original still equals it.
"""

import abc
import contextlib
import copy
import dis
import enum
import functools
import inspect
import io
import math
import operator
import pickle
import site
import sys
import sysconfig
import threading
import types
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from jaxlik._trace.symbolic import symbolic_len

_ABSENT = object()
_PLAIN = (int, float, complex, str, bytes, bool, type(None))
_UNCHANGING = (*_PLAIN, np.number, np.bool_, np.dtype, np.ufunc, enum.Enum, range, slice, types.BuiltinFunctionType)
_WRAPPERS = (types.SimpleNamespace, jax.custom_jvp, jax.custom_vjp)  # they only hold what they were given
_JITTED = type(jax.jit(abs))
_OUR_PACKAGES = {"jax", "jaxlib", "jaxlik", "numpy", "scipy"}
_READS_ANY_ATTRIBUTE = {"vars", "__dict__", "getattr", "attrgetter", "asdict", "astuple"}
_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "LOAD_GLOBAL", "IMPORT_FROM")
_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_COPYING = threading.RLock()


class Watched:
    """An object of ours that holds code or values of the user's."""

    _watched: ClassVar[tuple[str, ...] | None] = None  # the attributes that may; by default all
    _derived: ClassVar[tuple[str, ...]] = ()  # those that are computed from them, and that no copy shares

    def _present(self) -> Self:
        """A copy with the present values of all that it reads. It is the same copy until one of them changes."""
        state = vars(self)
        with _COPYING:
            snapshot = state.get("_snapshot")
            if snapshot is _ABSENT:  # this is such a copy, or it reads itself
                return self
            state["_snapshot"] = _ABSENT
            try:
                if snapshot is None or not snapshot.is_current():
                    snapshot = Snapshot(self, self._main_code())
            finally:
                state["_snapshot"] = snapshot
            return snapshot.copy

    def _main_code(self) -> object:
        """The function or class whose package is the user's own, even if it is installed like a library."""
        return type(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_snapshot", *self._derived)}


class Snapshot:
    """A copy of a function or an object. Of the user's own objects, it covers the attributes that their code names."""

    def __init__(self, original: object, main_code: object) -> None:
        home = _package(getattr(main_code, "__module__", None))
        self._home = None if home in _OUR_PACKAGES or home in sys.stdlib_module_names else home
        self._root, self._names = original, set[str]()
        while True:  # a method may name attributes of an object that was met before it
            self._checks: list[Callable[[], bool]] = []
            self._copies: dict[int, tuple[object, object]] = {}
            self._names_used = math.inf
            self.copy = self._copied(original)
            if self._names_used >= len(self._names):
                break
        self._copies.clear()

    def is_current(self) -> bool:
        """Whether the original still reads the same values."""
        return all(map(operator.call, self._checks))

    def _copied(self, item: object) -> Any:
        if isinstance(item, _UNCHANGING):
            return item
        if id(item) not in self._copies:
            self._known_as(item, item)  # for an object that holds itself
            self._known_as(item, self._new_copy(item))
        return self._copies[id(item)][1]

    def _known_as[T](self, item: object, twin: T) -> T:
        self._copies[id(item)] = item, twin
        return twin

    def _new_copy(self, item: object) -> object:
        match item:
            case types.FunctionType():
                return self._function(item)
            case types.MethodType():
                return types.MethodType(self._copied(item.__func__), self._copied(item.__self__))
            case functools.partial():
                return type(item)(*self._copied((item.func, *item.args)), **self._copied(item.keywords))
            case staticmethod() | classmethod():
                return type(item)(self._copied(item.__func__))
            case property():
                return item.getter(self._copied(item.fget))
            case functools.cached_property():
                twin = copy.copy(item)
                twin.func = self._copied(item.func)
                return twin
            case _ if isinstance(item, _JITTED):
                return self._jitted(item)
            case types.ModuleType():
                return self._module(item)
            case type():
                return self._class(item)
            case np.ndarray() if type(item) is np.ndarray and item.dtype != object:
                return self._array(item)
            case tuple() | list() | dict() | set() | frozenset():
                return self._container(item)
            case Watched() if item is not self._root:
                latest = item._present()
                self._checks.append(lambda: item._present() is latest)
                return latest
            case _ if isinstance(item, (Watched, *_WRAPPERS)) or self._is_users(type(item).__module__):
                return self._instance(item)
        return item if _package(type(item).__module__) in ("jax", "jaxlib", "jaxlik") else self._opaque(item)

    def _is_users(self, module: str | None) -> bool:
        return _package(module) == self._home or not _is_library(module)

    def _read(self, read: Callable[[], object]) -> object:
        """A copy of one variable's value."""
        value = read()
        if type(value) in _PLAIN:
            self._checks.append(lambda: (now := read()) is value or (type(now) is type(value) and now == value))
        else:
            self._checks.append(lambda: read() is value)
        return value if value is _ABSENT else self._copied(value)

    def _variables(self, namespace: Mapping[str, object], names: Iterable[str]) -> dict[str, object]:
        values = {name: self._read(functools.partial(_variable, namespace, name)) for name in sorted(names)}
        return {name: value for name, value in values.items() if value is not _ABSENT}

    def _named_in_code(self, names: Iterable[str]) -> list[str]:
        self._names_used = min(self._names_used, len(self._names))
        if self._names & _READS_ANY_ATTRIBUTE:
            return list(names)
        return [name for name in names if name in self._names or name.startswith("__")]

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        """A library's function is copied only for what it wraps, as that of `jax.vmap` wraps the user's."""
        is_users = self._is_users(function.__globals__.get("__name__"))
        is_exported = getattr(sys.modules.get(function.__module__), function.__name__, None) is function
        if not is_users and (not function.__closure__ or (is_exported and not self._is_users(function.__module__))):
            return function
        namespace = dict(function.__globals__) if is_users else function.__globals__
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        twin = self._known_as(function, types.FunctionType(function.__code__, namespace, closure=cells))
        functools.update_wrapper(twin, function)
        vars(twin).pop("__wrapped__")
        vars(twin).update(vars(function))
        if is_users:
            reads = _reads(function.__code__)
            self._names |= reads.attributes
            namespace.update(self._variables(function.__globals__, reads.variables))
            self._copied([sys.modules.get(name) for name in reads.imports])
            if vars(function):
                vars(twin).update(self._variables(vars(function), vars(function).keys() - {"__wrapped__"}))
            self._checks.append(lambda: function.__code__ is twin.__code__)  # a notebook's autoreload swaps it
        for name, old, new in zip(function.__code__.co_freevars, function.__closure__ or (), cells, strict=True):
            read = functools.partial(_contents, old)
            if (value := read() if name == "__class__" else self._read(read)) is not _ABSENT:  # super() needs the class
                new.cell_contents = value
        twin.__defaults__, twin.__kwdefaults__ = map(self._copied, (function.__defaults__, function.__kwdefaults__))
        return twin

    def _jitted(self, function: Any) -> object:
        """A new `jit` of the copy, since JAX would answer from the trace that it made with the old values."""
        if (inner := self._copied(function.__wrapped__)) is function.__wrapped__:
            return function
        options = function._jit_info
        return jax.jit(inner, static_argnums=options.static_argnums, static_argnames=options.static_argnames)

    def _module(self, module: types.ModuleType) -> types.ModuleType:
        if not self._is_users(module.__name__):
            return module
        twin = self._known_as(module, types.ModuleType(module.__name__))
        names = [name for name in self._named_in_code(vars(module)) if not name.startswith("__")]
        vars(twin).update(vars(module) | self._variables(vars(module), names))
        return twin

    def _class(self, kind: type) -> type:
        """A subclass that holds the copies, unless a subclass would behave differently."""
        own = [base for base in kind.__mro__ if self._is_users(base.__module__)]
        is_plain = type(kind) in (type, abc.ABCMeta) and not issubclass(kind, tuple) and not _is_pytree(kind)
        twin = kind
        if own and is_plain and not any("__init_subclass__" in vars(base) for base in own):
            twin = type(kind)(kind.__name__, (kind,), {"__module__": kind.__module__, "__slots__": ()})
        self._known_as(kind, twin)
        for base in own:
            names = list(vars(base)) if issubclass(kind, Watched) else self._named_in_code(vars(base))
            names = [name for name in names if _is_users_attribute(name, vars(base)[name])]
            for name, value in self._variables(vars(base), names).items():
                if twin is not kind and inspect.getattr_static(twin, name) is vars(base)[name]:
                    setattr(twin, name, value)
        return twin

    def _array(self, array: np.ndarray) -> np.ndarray:
        twin = array.copy()
        self._checks.append(lambda: _same_bits(array, twin))
        return twin

    def _container(self, container: Any) -> object:
        def items() -> list[object]:
            return [*container, *container.values()] if isinstance(container, dict) else list(container)

        before, kind = items(), type(container)
        if not isinstance(container, tuple | frozenset):
            self._checks.append(lambda: len(now := items()) == len(before) and all(map(operator.is_, now, before)))
        if kind.__module__ != "builtins":
            self._copied(kind)
        after = list(map(self._copied, before))
        if isinstance(container, tuple | frozenset):
            return container if all(map(operator.is_, after, before)) else getattr(kind, "_make", kind)(after)
        twin = copy.copy(container)
        twin.clear()
        if isinstance(twin, dict):
            twin.update(zip(after[: len(container)], after[len(container) :], strict=True))
        else:
            (twin.extend if isinstance(twin, list) else twin.update)(after)
        return twin

    def _instance(self, item: object) -> object:
        kind, namespace = self._copied(type(item)), getattr(item, "__dict__", {})
        try:
            twin = self._known_as(item, copy.copy(item))
        except (TypeError, AttributeError, RecursionError):
            twin = item  # a change is still noticed
        slots = [name for name in dir(kind) if isinstance(getattr(kind, name, None), types.MemberDescriptorType)]
        if isinstance(item, Watched):
            names = list(item._watched or item.__getstate__())
            names = [name for name in names if not isinstance(getattr(kind, name, None), functools.cached_property)]
            vars(twin)["_snapshot"] = _ABSENT
        elif isinstance(item, _WRAPPERS) or _is_pytree(type(item)):
            names = [*namespace, *slots]
        else:
            names = self._named_in_code([*namespace, *slots])
        # An attribute that is set later hides the one of the class.
        hidden = [name for name, value in vars(kind).items() if kind is not type(item) and name not in namespace]
        hidden = [name for name in hidden if not isinstance(vars(kind)[name], functools.cached_property)]
        values = self._variables(namespace, {*names, *hidden} - set(slots))
        values |= {name: self._read(functools.partial(getattr, item, name, _ABSENT)) for name in slots if name in names}
        if twin is not item:
            for name, value in (values | ({} if kind is type(item) else {"__class__": kind})).items():
                if value is not _ABSENT:
                    object.__setattr__(twin, name, value)
        return twin

    def _opaque(self, item: object) -> object:
        """A library's object, such as a table or a spline, is known by its pickle."""
        if hasattr(item, "__wrapped__"):  # such as a function with a cache
            self._copied(item.__wrapped__)
        with contextlib.suppress(Exception):  # without a pickle, only its replacement is noticed
            contents = pickle.dumps(item)
            twin = _unpickled_copy(item)
            self._checks.append(lambda: pickle.dumps(item) == contents)
            return twin
        return item


def _is_sentinel(item: object) -> bool:
    """Whether this is an object without any state, which its library can know only by its identity."""
    kind = type(item)
    is_plain = all(getattr(kind, name) is getattr(object, name) for name in ("__new__", "__reduce__", "__reduce_ex__"))
    return is_plain and item.__getstate__() is None


def _unpickled_copy(item: object) -> object:
    """A copy that shares the original's sentinels, such as the one that stands for a diffrax solver's tolerance."""
    file, sentinels = io.BytesIO(), dict[int, object]()

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: object) -> int | None:
            return id(sentinels.setdefault(id(part), part)) if _is_sentinel(part) else None

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: int) -> object:
            return sentinels[key]

    Pickler(file).dump(item)
    file.seek(0)
    return Unpickler(file).load()


def frozen[T](function: T) -> T:
    """A copy that keeps the present values of all that the function reads."""
    return Snapshot(function, function).copy


class _Argument(Watched):
    def __init__(self, function: object) -> None:
        self.function = function

    def _main_code(self) -> object:
        return self.function


_watched_argument = functools.lru_cache(maxsize=32)(_Argument)


def present(value: object) -> Any:
    """The copy of a function that is passed among the data. Anything else is returned as it is."""
    return _watched_argument(value)._present().function if callable(value) and isinstance(value, Hashable) else value


class _Reads(NamedTuple):
    """The names in some code."""

    variables: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]


@functools.lru_cache(maxsize=1024)
def _reads(code: types.CodeType) -> _Reads:
    steps = list(dis.get_instructions(code))
    own = _Reads(
        frozenset(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")),
        frozenset(step.argval for step in steps if step.opname in _LOADS),
        frozenset(step.argval for step in steps if step.opname == "IMPORT_NAME"),
    )
    inner = [_reads(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return _Reads(*(frozenset().union(*parts) for parts in zip(own, *inner, strict=True)))


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _is_library(module: str | None) -> bool:
    if _package(module) in _OUR_PACKAGES or module in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return module != "__main__" and file is not None and _is_installed(file)


@functools.cache
def _is_installed(file: str) -> bool:
    return any(Path(file).is_relative_to(folder) for folder in _INSTALLED)


def _is_users_attribute(name: str, value: object) -> bool:
    """Whether the user defined this attribute of a class, as opposed to those that Python keeps in every class."""
    if name.startswith("__"):
        return isinstance(value, types.FunctionType) and name not in ("__annotate__", "__annotate_func__")
    return name != "_abc_impl" and not isinstance(value, types.MemberDescriptorType)


def _is_pytree(kind: type) -> bool:
    return jax.tree_util.is_tree_node(kind)


def _variable(namespace: Mapping[str, object], name: str) -> object:
    """A `len` that a trace has lent to the namespace is no change of the user's."""
    return _ABSENT if (value := namespace.get(name, _ABSENT)) is symbolic_len else value


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return _ABSENT


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype and a.tobytes() == b.tobytes()
