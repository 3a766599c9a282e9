"""Facts that can be read from the syntax of a coroutine function."""

from __future__ import annotations

import ast
import copy
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from gmploop.compat.recompiled import codes_in

SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef
_WORK = ast.Call | ast.comprehension
# These are done with a generator expression, or a `key`, by the time that they return.
_CONSUMERS = frozenset(
    {"Counter", "all", "any", "dict", "frozenset", "join", "list", "max", "min", "set", "sort"}
    | {"sorted", "sum", "tuple"}
)

_LIGHT = frozenset({"abs", "encode", "float", "get", "int", "len", "max", "min", "str"})
_OTHER_ERROR = re.compile(
    r"(?!\w*(?i:cancel|baseexception))(?=[A-Z]\w*[a-z])\w*"
    r"(Error|Exception|Timeout|Closed(OK)?|Disconnect(ed)?|Empty|Found|Full|Interrupt|Iteration)"
)

ARGUMENT = "_gmploop_argument"
UNNAMED = "<gmploop>"
"""The file name to compile under. Its warnings are ignored, since Python has given them once."""
# `filterwarnings` would also have each warning that is shown only once be shown again.
warnings.filters.insert(0, ("ignore", None, Warning, re.compile(UNNAMED), 0))  # type: ignore[attr-defined]


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Walk some statements, without entering the functions and classes that they define."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        skipped: object = node.target if isinstance(node, ast.comprehension) else None
        inner = [node.body] if isinstance(node, ast.Lambda) else getattr(node, "body", [])
        for child in ast.iter_child_nodes(node):
            if child is not skipped and not (isinstance(node, SCOPES) and child in inner):
                pending.append(child)


def awaits(node: ast.AST) -> bool:
    kinds = ast.Await | ast.AsyncFor | ast.AsyncWith
    return any(
        isinstance(each, kinds) or getattr(each, "is_async", 0) for each in own_nodes([node])
    )


def defines_coroutine(node: ast.AST) -> bool:
    return any(isinstance(each, ast.AsyncFunctionDef) for each in ast.walk(node))


def names_in(roots: Iterable[ast.AST]) -> set[str]:
    return {each.id for root in roots for each in ast.walk(root) if isinstance(each, ast.Name)}


def words_in(node: ast.AST) -> set[str]:
    """The names of the variables and attributes in some code."""
    return names_in([node]) | {each.attr for each in ast.walk(node) if type(each) is ast.Attribute}


def bound_in(roots: Iterable[ast.AST]) -> Iterator[str]:
    """Yield a variable's name for each place that assigns to it or deletes it."""
    for node in own_nodes(roots):
        if isinstance(node, ast.Name):
            yield from () if isinstance(node.ctx, ast.Load) else [node.id]
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            yield name


def may_catch_cancellation(handler: ast.ExceptHandler, variables: set[str]) -> bool:
    """False only if it names classes that are plainly other errors, and none of these variables."""
    caught = getattr(handler.type, "elts", [handler.type])
    names = (getattr(each, "id", getattr(each, "attr", "")) for each in caught)
    return any(name in variables or not _OTHER_ERROR.fullmatch(name) for name in names)


class Variables:
    """Those of one function."""

    def __init__(self, function: ast.AsyncFunctionDef) -> None:
        inside = list(own_nodes(function.body))
        self.globals = _declared(inside, ast.Global)
        parameters = [each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)]
        bindings = Counter([*parameters, *bound_in(function.body)])
        self.own = set(bindings) - self.globals - _declared(inside, ast.Nonlocal)
        self.bound_once = {name for name in self.own if bindings[name] == 1}
        self.rebound = _declared(ast.walk(function), ast.Nonlocal)
        """Those that another function may assign to."""
        consumed = [part for each in inside for part in _consumed_by(each)]
        closures = [each for each in inside if isinstance(each, SCOPES | ast.GeneratorExp)]
        self.captured = self.rebound | names_in(each for each in closures if each not in consumed)
        """Those that another function may read."""


def _declared(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in nodes if isinstance(node, kind) for name in node.names}


def _consumed_by(node: ast.AST) -> list[ast.expr]:
    if not isinstance(node, ast.Call):
        return []
    if getattr(node.func, "id", getattr(node.func, "attr", None)) not in _CONSUMERS:
        return []
    generators = [each for each in node.args[:1] if isinstance(each, ast.GeneratorExp)]
    return [*generators, *(each.value for each in node.keywords if each.arg == "key")]


def can_repeat(body: list[ast.stmt]) -> bool:
    """Say whether a loop can be put around these: no `break` or `continue` leads out of them."""
    nodes = list(own_nodes(body))
    inside = own_nodes(s for n in nodes if isinstance(n, ast.For | ast.While) for s in n.body)
    return not any(isinstance(each, ast.Break | ast.Continue) for each in {*nodes} - {*inside})


def heavy_parts(node: ast.stmt) -> list[ast.expr]:
    """Find the expressions that hold a statement's work, but not its last call or store.

    If they change nothing shared, then they may as well be worked out first.
    """
    if not isinstance(node, ast.Expr | ast.Return | ast.Assign | ast.AnnAssign | ast.AugAssign):
        return []
    is_await = isinstance(node.value, ast.Await)
    value = node.value.value if isinstance(node.value, ast.Await) else node.value
    if value is None or any(isinstance(each, ast.NamedExpr) for each in ast.walk(node)):
        return []
    parts: list[Any] = []
    if isinstance(node, ast.AugAssign):
        if not _works(node.target) and names_in([node.target]).isdisjoint(names_in([value])):
            parts = [value]
    elif not is_await and isinstance(node, ast.Assign | ast.AnnAssign):
        parts = [value]
    elif isinstance(value, ast.Call) and is_dotted_name(value.func):
        arguments = [*value.args, *(each.value if each.arg else each for each in value.keywords)]
        parts = [each for each in arguments if not isinstance(each, ast.Name | ast.Constant)]
    is_unpacked = any(isinstance(each, ast.Starred | ast.keyword) for each in parts)
    return parts if any(map(_works, parts)) and not is_unpacked else []


def with_arguments_first(node: ast.stmt) -> list[ast.stmt]:
    """Turn `x = f(a.b)` into an assignment of each argument, and then a call with variables."""
    call = getattr(node, "value", None)
    if isinstance(node, ast.AugAssign) or not isinstance(call, ast.Call):
        return []
    arguments: list[Any] = [*call.args, *(k.value if k.arg else k for k in call.keywords)]
    unfit = ast.Starred | ast.keyword | ast.NamedExpr | ast.Await | ast.GeneratorExp | ast.Lambda
    inside = [each for argument in arguments for each in ast.walk(argument)]
    is_fit = not any(isinstance(each, unfit) or _may_be_heavy(each) for each in inside)
    if not (is_fit and isinstance(getattr(call.func, "value", call.func), ast.Name)):
        return []
    first: list[ast.stmt] = []
    variables = {}
    for each in arguments:
        if not isinstance(each, ast.Constant):
            stored, variables[id(each)] = (
                ast.copy_location(ast.Name(f"{ARGUMENT}{len(first)}", context), each)
                for context in (ast.Store(), ast.Load())
            )
            first.append(ast.copy_location(ast.Assign([stored], each), each))
    return [*first, copy.deepcopy(node, variables)] if first else []


def _may_be_heavy(node: ast.AST) -> bool:
    called = getattr(node, "func", None)
    return (
        isinstance(node, _WORK) and getattr(called, "id", getattr(called, "attr", "")) not in _LIGHT
    )


def _works(node: ast.AST) -> bool:
    return any(isinstance(each, _WORK) for each in ast.walk(node))


def is_dotted_name(node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name)


class Statements(NamedTuple):
    """A run. Position 2n is before its statement n, and 2n + 1 is inside that.

    A span that stops there has worked out the statement's heavy parts. One that starts there has
    been given its arguments.
    """

    body: list[ast.stmt]
    """Only the last may await."""
    parts: list[ast.Tuple | None]
    """The heavy parts of each."""
    variables: Variables
    seen_by_others: frozenset[str]
    """The variables that a closure, or a handler of a cancellation, may read."""
    class_name: str
    starts_function: bool
    ends_function: bool
    """Whether the function returns after them, with nothing left to do."""

    @property
    def end(self) -> int:
        return 2 * len(self.body)

    def between(self, start: int, stop: int) -> list[ast.stmt]:
        part = self.parts[stop // 2] if stop % 2 else None
        last = [] if part is None else [ast.copy_location(ast.Return(part), part)]
        first = with_arguments_first(self.body[start // 2])[-1:] if start % 2 else []
        return [*first, *self.body[(start + 1) // 2 : stop // 2], *last]

    def as_function(self, body: list[ast.stmt], parameters: list[str], like: CodeType) -> CodeType:
        """Make a function of some of these statements, for the analyser to read."""
        declared = "".join(f"global {name}; " for name in self.variables.globals)
        tree = ast.parse(
            f"class {self.class_name or '_'}:\n"
            f" def span({', '.join(parameters)}):\n"
            f"  {declared}pass\n"
            f"  for () in [()]: pass"  # For `break` and `continue`.
        )
        for node in ast.walk(tree):
            vars(node).update(lineno=body[0].lineno, end_lineno=body[0].lineno, end_col_offset=999)
        function = next(each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef))
        if can_repeat(body):
            function.body[-1:] = body
        else:
            function.body[-1].body = body  # type: ignore[attr-defined]
        _, _, code, *_ = codes_in(compile(tree, UNNAMED, "exec", dont_inherit=True))
        return renamed(code, like.co_filename).replace(co_qualname=like.co_qualname)


def renamed(code: CodeType, file: str) -> CodeType:
    inner = (renamed(each, file) if type(each) is CodeType else each for each in code.co_consts)
    return code.replace(co_filename=file, co_consts=tuple(inner))
