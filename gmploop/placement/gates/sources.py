"""Finds the application's coroutine functions, and compiles them again with gates.

A function is left as it is unless its source still compiles to the very same code.
"""

from __future__ import annotations

import ast
import builtins
import gc
import marshal
import re
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from gmploop.compat import recompiled, runtime
from gmploop.placement.gates import waits
from gmploop.placement.gates.rewrite import Rewriter
from gmploop.placement.gates.statements import UNNAMED, codes_in, renamed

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
