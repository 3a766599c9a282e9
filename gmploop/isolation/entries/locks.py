"""Puts a lock around the functions with which a library fills something at its first use.

Pygments compiles a lexer, and marshmallow a nested schema, in several steps that other threads can
see. Which of them a call will need depends on its data, so they cannot be filled beforehand.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import GeneratorType
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain.guards import Watcher
from gmploop.isolation.entries.entry import Entry
from gmploop.isolation.facts import classes

_locks: dict[str, threading.RLock] = {}
"""One for each entry, since its functions call one another. Added to under the judges' lock."""
_installed: set[str] = set()
"""The names that have been wrapped, also under the judges' lock."""
os.register_at_fork(after_in_child=lambda: _locks.update({n: threading.RLock() for n in _locks}))


def _locked(function: Callable[..., Any], library: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def one_at_a_time(*arguments: Any, **keywords: Any) -> Any:
        with _locks[library]:
            result = function(*arguments, **keywords)
            return iter(list(result)) if type(result) is GeneratorType else result

    return one_at_a_time


def _locked_once(getter: Callable[[Any], Any], library: str) -> Callable[[Any], Any]:
    """A property has filled its instance once it has returned, and needs the lock no more."""
    filled: dict[int, Watcher] = {}  # Guarded by its atomic operations.

    @functools.wraps(getter)
    def get(owner: Any) -> Any:
        if (key := id(owner)) in filled:
            return getter(owner)
        with _locks[library]:
            result = getter(owner)
        with suppress(TypeError):
            filled[key] = Watcher(owner, lambda _: filled.pop(key, None))
        return result

    return get


def install(entry: Entry) -> None:
    """Do this before any of the library's code leaves home. Doing it again changes nothing."""
    for name in entry.names["locked"]:
        if name in _installed:
            continue
        module, _, path = name.partition(":")
        __import__(module)  # The library might import it later, on any thread.
        outer, _, last = path.rpartition(".")
        owner: Any = catalogue.locate(f"{module}:{outer}") if outer else sys.modules[module]
        found = classes.find(owner, last) if outer else vars(owner).get(last)
        _locks.setdefault(entry.name, threading.RLock())
        if type(found) is property and found.fget:
            setattr(owner, last, found.getter(_locked_once(found.fget, entry.name)))
        elif isinstance(found, classmethod | staticmethod):
            setattr(owner, last, type(found)(_locked(found.__func__, entry.name)))
        elif callable(found):
            setattr(owner, last, _locked(found, entry.name))
        _installed.add(name)
