"""What the user has vouched for with `@parallel` and `threadsafe()`."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import TypeVar

from gmploop.compat import recompiled
from gmploop.isolation.facts import classes
from gmploop.isolation.verdict import Reason

T = TypeVar("T")

# Any thread may change these, by single operations, which are atomic.
generation: dict[str, object] = {"marks": object()}
"""Every verdict guards this entry, so replacing it makes them all stale."""
_trusted: dict[int, object] = {}
_trusted_by_code: dict[int, tuple[weakref.ref[FunctionType], ...]] = {}
_threadsafe: dict[int, object] = {}
_threadsafe_modules: dict[str, ModuleType] = {}
vouching_packages: set[str] = set()
"""Those whose code has vouched for anything. They are the application's, even if installed."""
overruled: deque[Reason] = deque(maxlen=64)
"""Why the user's word was not taken, until a loop has said so."""


class _Asker(threading.local):
    takes_word = True
    has_taken_word = False
    refusal: Reason | None = None
    """The first reason for which its analysis could not take the word."""


asker = _Asker()
"""The thread that asks the questions below."""


@contextmanager
def ignored() -> Iterator[None]:
    """Answer this thread as if nothing had been vouched for."""
    before, asker.takes_word = asker.takes_word, False
    try:
        yield
    finally:
        asker.takes_word = before


def _take_word() -> bool:
    asker.has_taken_word |= asker.takes_word
    return asker.takes_word


def outdate_verdicts() -> None:
    generation["marks"] = object()


def _remember(marks: dict[int, object], target: object) -> None:
    key = id(target)
    if key in marks:
        return
    # A verdict refers weakly to each function that it rests on, so marking a function without
    # weak references, such as a new closure, makes no verdict stale.
    is_new = type(target) is FunctionType and weakref.getweakrefcount(target) == 0
    try:
        marks[key] = weakref.ref(target, lambda _: marks.pop(key, None))
    except TypeError:
        marks[key] = target  # Keeping it alive stops another object from taking its identity.
    if not is_new:
        outdate_verdicts()


def trust(function: T) -> T:
    """Take calls of this function, method or class as private, on the user's word."""
    target: object = function
    if isinstance(target, MethodType | staticmethod | classmethod):
        target = target.__func__
    if not callable(target):
        raise TypeError(f"expected a function or a class, not {type(function).__name__}")
    for member in [*classes.namespace_of(target).values()] if classes.is_class(target) else ():
        if type(member) in (FunctionType, classmethod, staticmethod):
            trust(member)
    is_marked = id(target) in _trusted
    _remember(_trusted, target)
    if isinstance(target, FunctionType) and not is_marked:
        others = map(weakref.ref, trusted_with(code := recompiled.original(target.__code__)))
        _trusted_by_code[id(code)] = (*others, weakref.ref(target))
    return function


def declare_threadsafe(obj: T) -> T:
    """Let any thread use this object, this class's instances, or this module's contents."""
    if isinstance(obj, ModuleType):
        _threadsafe_modules[obj.__name__] = obj
    _remember(_threadsafe, obj)
    return obj


def is_trusted(target: object) -> bool:
    return id(target) in _trusted and _take_word()


def trusted_with(code: CodeType) -> list[FunctionType]:
    """The trusted functions that have this code."""
    functions = [each() for each in _trusted_by_code.get(id(code), ())]
    return [each for each in functions if each and recompiled.original(each.__code__) is code]


def any_trusted() -> bool:
    return bool(_trusted)


def any_declared(objects: list[object]) -> bool:
    """Whether one of these very objects was declared thread-safe."""
    return (
        bool(_threadsafe) and not _threadsafe.keys().isdisjoint(map(id, objects)) and _take_word()
    )


def is_declared(target: object) -> bool:
    """Whether this very object was declared thread-safe."""
    return id(target) in _threadsafe and _take_word()


def is_threadsafe_class(cls: type) -> bool:
    return bool(_threadsafe) and (
        any(map(is_declared, classes.mro(cls))) or is_threadsafe_module(classes.module_of(cls))
    )


def is_threadsafe_module(name: object) -> bool:
    """Whether this module, or a package that it is in, was declared."""
    while _threadsafe_modules and type(name) is str and name:
        if name in _threadsafe_modules:
            return _take_word()
        name = name.rpartition(".")[0]
    return False


def is_threadsafe(target: object) -> bool:
    if not _threadsafe:
        return False
    if is_declared(target):
        return True
    if type(target) is ModuleType:
        return is_threadsafe_module(vars(target).get("__name__"))
    if type(target) is FunctionType or classes.is_class(target):
        return is_threadsafe_module(classes.module_of(target))
    return is_threadsafe_class(type(target))
