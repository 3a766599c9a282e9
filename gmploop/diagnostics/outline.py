"""Finds the function and the statement that a sampled line of source belongs to."""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import NamedTuple

from gmploop.diagnostics.stacks import Line
from gmploop.placement.gates.statements import UNNAMED, awaits

_Definition = ast.FunctionDef | ast.AsyncFunctionDef


class Function(NamedTuple):
    file: str
    name: str
    """As `__qualname__` gives it."""
    node: _Definition

    @property
    def is_async(self) -> bool:
        return isinstance(self.node, ast.AsyncFunctionDef)

    @property
    def first_line(self) -> int:
        """As `co_firstlineno` gives it."""
        return min(each.lineno for each in (self.node, *self.node.decorator_list))

    def statement_at(self, line: int) -> ast.stmt:
        """Return the largest one around a line that awaits nothing, or else the smallest."""
        around = [
            each
            for each in ast.walk(self.node)
            if isinstance(each, ast.stmt) and spans(each, line) and each is not self.node
        ]
        return next((each for each in around if not awaits(each)), (around or [self.node])[-1])

    def waits_between(self, first: int, last: int) -> bool:
        kinds = ast.Await | ast.AsyncFor | ast.AsyncWith
        nodes = ast.walk(self.node)
        return any(isinstance(each, kinds) and first <= each.lineno < last for each in nodes)

    def starts(self, name: str) -> bool:
        """Say whether it names a coroutine function other than to await it, as for a new task."""
        nodes = list(ast.walk(self.node))
        awaited = [getattr(each.value, "func", None) for each in nodes if type(each) is ast.Await]
        return any(name_of(each) == name and each not in awaited for each in nodes)

    def live(self) -> FunctionType | None:
        """Find the function itself, if its module holds it under its name."""
        for module in sys.modules.copy().values():
            if type(module) is ModuleType and vars(module).get("__file__") == self.file:
                found = vars(module).get(self.name)
                return found if type(found) is FunctionType else None
        return None


class Outline:
    """Reads each file once."""

    def __init__(self) -> None:
        self._functions: dict[str, list[Function]] = {}
        self._found: dict[Line, Function | None] = {}

    def functions_in(self, file: str) -> list[Function]:
        if file not in self._functions:
            self._functions[file] = _read(file)
        return self._functions[file]

    def function_at(self, line: Line) -> Function | None:
        """A lambda or a comprehension counts as part of the function around it."""
        if line not in self._found:
            around = [
                each
                for each in self.functions_in(line.file)
                if each.first_line <= line.number <= end_of(each.node)
                and (each.node.name == line.function or line.function.startswith("<"))
            ]
            self._found[line] = around[-1] if around else None
        return self._found[line]


def source_of(file: str) -> list[str]:
    return [each.rstrip("\n") for each in linecache.getlines(file)]


def name_of(node: ast.AST) -> str:
    """The last word of a dotted name. Empty for any other node."""
    return str(getattr(node, "id", getattr(node, "attr", "")))


def end_of(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


def spans(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= end_of(node)


def _read(file: str) -> list[Function]:
    try:
        return list(_functions_in(ast.parse("\n".join(source_of(file)), UNNAMED), file, ""))
    except (SyntaxError, ValueError, RecursionError):
        return []


def _functions_in(node: ast.AST, file: str, prefix: str) -> Iterator[Function]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Definition):
            yield Function(file, prefix + child.name, child)
            yield from _functions_in(child, file, f"{prefix}{child.name}.<locals>.")
        elif isinstance(child, ast.ClassDef):
            yield from _functions_in(child, file, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from _functions_in(child, file, prefix)
