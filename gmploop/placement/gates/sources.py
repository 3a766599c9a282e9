"""Finds the application's coroutine functions, and compiles them again with gates.

A function is left as it is unless its source still compiles to the very same code.
"""

from __future__ import annotations

import ast
import builtins
import gc
import inspect
import marshal
import re
import sys
import threading
import weakref
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from gmploop.compat import recompiled, runtime
from gmploop.compat.recompiled import codes_in
from gmploop.placement.gates import waits
from gmploop.placement.gates.rewrite import Rewriter
from gmploop.placement.gates.statements import UNNAMED, renamed
from gmploop.scheduler.clock import monotonic

_LOOKS_AT_CODE = re.compile(
    rb"__code__|\bcr_|get_coro|getclosurevars|marshal\b|cloudpickle|\bdill\b"
)
"""A program that names one of these could tell that its code has been replaced."""

_lock = threading.RLock()
# These three are guarded by _lock.
_templates: dict[str, dict[CodeType, CodeType]] = {}  # By file, and then by the original code.
_objects: dict[object, object] = {}  # What the strings among a template's constants stand for.
_finished: dict[int, CodeType] = {}  # By the id of the original, which `recompiled` keeps alive.


def _compile(source: Any) -> CodeType:
    code: CodeType = compile(source, UNNAMED, "exec", dont_inherit=True)
    return code


def _read(file: str) -> dict[CodeType, CodeType]:
    """Return the code in a file that gets gates, each with a template of its gated code."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        source, script = Path(file).read_bytes(), getattr(sys.modules["__main__"], "__file__", "")
        others = Path(script).read_bytes() if script and runtime.is_applications(script) else b""
        if b"async" in source and not _LOOKS_AT_CODE.search(source + others):
            rewriter = Rewriter(tree := ast.parse(source, UNNAMED))
            originals = list(codes_in(_compile(source)))
            rewriter.visit(tree)
            module = marshal.loads(marshal.dumps(_compile(tree)))  # So constants are not counted.
            _objects.update(rewriter.objects)
            waits.last_awaits.update((file, line) for line in rewriter.last_lines)
            by_place = {_place(each): each for each in codes_in(module) if _has_gates(each)}
            return {each: by_place[_place(each)] for each in originals if _place(each) in by_place}
    return {}


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_qualname, code.co_firstlineno


def _has_gates(code: CodeType) -> bool:
    consts = (each for inner in codes_in(code) for each in inner.co_consts)
    return any(type(each) is str and each in _objects for each in consts)


def gated(code: CodeType) -> CodeType:
    """Return a function's code with gates in it, or the same code."""
    if (original := recompiled.original(code)) != code or recompiled.is_left_alone(code):
        return code
    return _gated(original) or code


def _gated(code: CodeType) -> CodeType | None:
    with _lock:
        if id(code) not in _finished:
            if code.co_filename not in _templates:
                _templates[code.co_filename] = _read(code.co_filename)
            if (template := _templates[code.co_filename].get(code)) is None:
                return None
            _finished[id(code)] = _finish(template, code)
        return _finished[id(code)]


def _finish(template: CodeType, code: CodeType) -> CodeType:
    """Put the objects in place. Inner code that has no gates is the original's own."""
    inner = [each for each in code.co_consts if type(each) is CodeType]

    def constant(value: Any) -> object:
        if type(value) is not CodeType:
            return _objects.get(value, value) if type(value) is str else value
        alike = [each for each in inner if _place(each) == _place(value)]
        if _has_gates(value):
            return _finish(value, alike[0])
        return next((each for each in alike if each == value), None) or renamed(value, file)

    file = code.co_filename
    made = template.replace(co_filename=file, co_consts=tuple(map(constant, template.co_consts)))
    recompiled.note(made, code)
    if any(each is waits for each in made.co_consts):
        waits.gated.add(id(made))
    return made


def functions_in(file: str | None = None) -> list[weakref.ref[FunctionType]]:
    """List the functions of one file, or of all the application's.

    Those nearest the top of the tree come last, so that vendored libraries get their gates later.
    """
    functions = [
        each
        for each in gc.get_referrers(vars(builtins))  # Every function refers to those.
        if type(each) is FunctionType
        and runtime.is_applications(each.__code__.co_filename)
        and file in (None, each.__code__.co_filename)
    ]
    functions.sort(key=lambda each: -each.__code__.co_filename.count("/"))
    return list(map(weakref.ref, functions))


def functions_of(handler: object) -> list[FunctionType]:
    """List a view's methods or a callable's function, and the coroutines that those name."""
    found: list[FunctionType] = []
    pending = [handler]
    for each in pending:
        if type(each) is FunctionType and each not in found:
            found.append(each)
            pending += [vars(each).get("__wrapped__"), *_coroutines_named_by(each)]
        elif type(each) is MethodType or type(each) is partial:
            pending.append(each.func if isinstance(each, partial) else each.__func__)
        elif issubclass(type(each), type):
            members = (m for base in type.mro(each) for m in vars(base).values())  # type: ignore[arg-type]
            pending += [member for member in members if type(member) is FunctionType]
    return [each for each in found if not waits.is_framework(each.__globals__.get("__name__"))]


def _coroutines_named_by(function: FunctionType) -> list[FunctionType]:
    """Only the application's, by a global name or as members of a module."""
    names = function.__code__.co_names
    named = [function.__globals__.get(name) for name in names]
    named += [vars(m).get(name) for m in named if type(m) is ModuleType for name in names]
    return [
        each
        for each in named
        if type(each) is FunctionType
        and each.__code__.co_flags & inspect.CO_COROUTINE
        and runtime.is_applications(each.__code__.co_filename)
    ]


def give_gates(functions: list[weakref.ref[FunctionType]], seconds: float = inf) -> None:
    """Take functions from the list until it is empty, or the time is up."""
    deadline = monotonic() + seconds
    while functions and monotonic() < deadline:
        function = functions.pop()()
        if function is None:
            continue
        code = function.__code__
        if (new := gated(code)) is not code:
            is_wrapper = function.__closure__ and not runtime.is_applications(code.co_filename)
            function.__code__ = _gated_apart(code) if is_wrapper else new


def _gated_apart(code: CodeType) -> CodeType:
    """A library's decorator has one code for all handlers, whose costs and verdicts differ."""
    with _lock:
        template = _read(code.co_filename).get(code)
        return code if template is None else _finish(template, code)


def remade(coro: Any) -> Any:
    """Make a coroutine that has not started again, if its function can have gates."""
    old = coro.cr_code
    if inspect.getcoroutinestate(coro) != inspect.CORO_CREATED or (code := gated(old)) is old:
        return coro
    # Only the collector shows a frame's function, which comes first.
    function = next(each for each in gc.get_referents(coro) if type(each) is FunctionType)
    values, (names, more, keywords) = runtime.variables_of(coro.cr_frame), inspect.getargs(old)
    positional = [*map(values.get, names[: old.co_argcount]), *values.get(more or "", ())]
    named = {name: values[name] for name in names[old.co_argcount :]}
    new = FunctionType(code, function.__globals__, closure=function.__closure__)
    made = new(*positional, **named, **values.get(keywords or "", {}))
    made.__name__, made.__qualname__ = coro.__name__, coro.__qualname__
    coro.close()
    return made
