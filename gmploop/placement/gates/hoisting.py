"""Splits statements, so that a gate can stand between a wait and the work on its result.

`pages.append(parse((await client.get(url)).text))` becomes:

    a = pages.append; b = parse; c = await client.get(url); d = c.text; a(b(d)); del a, b, c, d

All is still evaluated in the same order. `d = c.text` is a look: a statement that only reads what a
wait has just given. It counts as a part of that wait, if `waits.look` agrees as it runs.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from gmploop.placement.gates.statements import SCOPES, awaits, is_dotted_name, own_nodes

TEMPORARY = "_gmploop_value"
_METHODS = frozenset(
    {"all", "fetchall", "fetchone", "first", "json", "mappings", "one", "one_or_none", "scalar"}
    | {"raise_for_status", "scalar_one", "scalar_one_or_none", "scalars", "unique"}
)
"""Those of a response or of a query's result."""
_FORMS = frozenset({"form", "post"})  # What is awaited for one.
_SIMPLE = ast.Expr | ast.Return | ast.Assign | ast.AnnAssign
_BLOCKS = ast.AsyncWith | ast.Try | ast.For | ast.While  # A look may follow their last wait.
_JUMPS = ast.Return | ast.Raise | ast.Break | ast.Continue


def _operands(node: ast.expr) -> list[ast.expr]:
    """List what an expression evaluates, in order, before it does anything else."""
    match node:
        case ast.Call() if all(each.arg for each in node.keywords):
            return [node.func, *node.args, *(each.value for each in node.keywords)]
        case ast.Attribute() | ast.Await():
            return [node.value]
        case ast.Subscript() if not isinstance(node.slice, ast.Tuple):
            return [node.value, node.slice]
        case ast.BinOp():
            return [node.left, node.right]
        case ast.UnaryOp():
            return [node.operand]
        case ast.Tuple() | ast.List():
            return node.elts
    return []


def _find(node: ast.expr, is_wanted: Callable[[ast.expr], object]) -> list[ast.expr]:
    """List the first such operand, at any depth, behind all that is evaluated before it."""
    for index, each in enumerate(operands := _operands(node)):
        if isinstance(each, ast.Starred):
            break
        if found := [each] if is_wanted(each) else _find(each, is_wanted):
            return [*operands[:index], *found]
    return []


def _is_innermost_await(node: ast.expr) -> bool:
    return isinstance(node, ast.Await) and not awaits(node.value)


def tested_by(test: ast.expr) -> ast.expr:
    """The `x` of `not x`, or of a comparison of `x` with a constant."""
    match test:
        case ast.UnaryOp(op=ast.Not()):
            return tested_by(test.operand)
        case ast.Compare(comparators=[ast.Constant()]):
            return test.left
    return test


class Hoister:
    """Changes one function in place."""

    def __init__(self) -> None:
        self.looks: set[ast.stmt] = set()
        self._numbers = count()
        # The variables with the last wait's result or a part of it, and whether each is a form.
        self._results: dict[str, bool] = {}
        self._left_by: dict[ast.AST, dict[str, bool]] = {}  # The same, as a statement's body ends.

    def split_all(self, function: ast.AsyncFunctionDef) -> None:
        _end_in_branches(function.body)
        owners = (each for each in own_nodes(function.body) if not isinstance(each, SCOPES))
        for owner in reversed([function, *owners]):  # Inner blocks first.
            for field in "body", "orelse", "finalbody":
                if type(block := getattr(owner, field, None)) is list and block:
                    self._results = {}
                    block[:] = [part for each in block for part in self._split(each)]
                    if isinstance(owner, _BLOCKS) and (field == "body" or self._results):
                        self._left_by[owner] = self._results

    def _split(self, node: ast.stmt) -> Iterator[ast.stmt]:
        host = getattr(node, "test" if isinstance(node, ast.If) else "value", None)
        made: list[str] = []
        if isinstance(node, _SIMPLE | ast.If) and host and not _binds(host):
            while isinstance(node, _SIMPLE) and (found := _find(host, _is_innermost_await)):
                for each in found:
                    yield from self._hoist(node, each, made)
            while not self._is_look(node) and (part := _find_look(host, self._is_part)):
                yield from self._hoist(node, part, made)
        yield self._note(node)
        if made and not isinstance(node, ast.Return | ast.If):
            names: list[ast.expr] = [_name(each, ast.Del(), node) for each in made]
            yield ast.copy_location(ast.Delete(names), names[0])

    def _hoist(self, node: ast.stmt, part: ast.expr, made: list[str]) -> Iterator[ast.stmt]:
        if isinstance(part, ast.Constant) or getattr(part, "id", None) in made:
            return
        made.append(name := f"{TEMPORARY}{next(self._numbers)}")
        _replace(node, part, _name(name, ast.Load(), part))
        stored = _name(name, ast.Store(), part)
        yield self._note(ast.copy_location(ast.Assign([stored], part), part))

    def _note(self, node: Any) -> Any:
        names = [each.id for each in getattr(node, "targets", ()) if isinstance(each, ast.Name)]
        if self._is_look(node):
            self.looks.add(node)
            self._results.update(dict.fromkeys(names, False))
        elif isinstance(awaited := getattr(node, "value", None), ast.Await):
            called = getattr(awaited.value, "func", awaited.value)
            self._results = dict.fromkeys(names, getattr(called, "attr", None) in _FORMS)
        elif not isinstance(node, ast.Break):
            self._results = dict(self._left_by.get(node, ()))
        return node

    def _is_look(self, node: Any) -> bool:
        if isinstance(node, ast.If):
            tested = tested_by(node.test)
            is_guard = not node.orelse and isinstance(node.body[-1], _JUMPS)
            return is_guard and (self._is_result(tested) or self._is_part(tested))
        targets = getattr(node, "targets", ())
        is_simple = isinstance(node, ast.Expr | ast.Return | ast.Assign) and node.value
        is_kept = all(isinstance(each, ast.Name) for each in targets)
        return bool(is_simple) and is_kept and self._is_part(node.value)

    def _is_result(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id in self._results

    def _is_form(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and self._results.get(node.id, False)

    def _is_part(self, node: ast.expr) -> bool:
        """Say whether this only takes a part of the last wait's result."""
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr=name), args=[], keywords=[]):
                return name in _METHODS and (self._is_result(owner) or self._is_part(owner))
            case ast.Call(func=ast.Attribute(value=owner, attr="get"), keywords=[]):
                return self._is_form(owner) and all(type(a) is ast.Constant for a in node.args)
            case ast.Subscript(slice=ast.Constant()):
                return self._is_form(node.value) or self._is_part(node.value)
            case ast.Attribute():
                return self._is_result(node.value)
        return False


def _end_in_branches(body: list[ast.stmt]) -> None:
    """If only one branch of a last `if` awaits, then the other can end the function in one run."""
    at = max((at for at, each in enumerate(body) if awaits(each)), default=-1)
    choice, rest = body[at], body[at + 1 :]
    if at < 0 or not (isinstance(choice, ast.If) and rest and isinstance(rest[-1], ast.Return)):
        return
    unfit = SCOPES | ast.comprehension | ast.Global | ast.Nonlocal
    is_plain = not any(isinstance(each, unfit) for each in own_nodes(rest))
    branches = choice.body, choice.orelse
    if is_plain and any(each and not any(map(awaits, each)) for each in branches):
        del body[at + 1 :]
        for each in branches:
            each.extend(copy.deepcopy(rest))


def _find_look(host: ast.expr, is_part: Callable[[ast.expr], bool]) -> ast.expr | None:
    """Find a part that may be taken first: only names are looked up before it."""
    called = {each.func for each in ast.walk(host) if isinstance(each, ast.Call)}
    *before, part = _find(host, lambda each: each not in called and is_part(each)) or [host]
    is_first = all(isinstance(each, ast.Constant) or is_dotted_name(each) for each in before)
    return part if is_first and part is not host else None


def _binds(node: ast.expr) -> bool:
    return any(isinstance(each, ast.NamedExpr | ast.Yield) for each in ast.walk(node))


def _name(name: str, context: ast.expr_context, place: ast.expr | ast.stmt) -> ast.Name:
    line, column = place.lineno, place.col_offset
    node = ast.Name(name, context)
    vars(node).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
    return node


def _replace(root: ast.AST, old: ast.expr, new: ast.expr) -> None:
    for owner in ast.walk(root):
        for field, value in ast.iter_fields(owner):
            if value is old:
                setattr(owner, field, new)
            elif type(value) is list and old in value:
                value[value.index(old)] = new
