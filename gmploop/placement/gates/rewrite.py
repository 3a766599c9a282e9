"""Puts gates into the syntax tree of a module's coroutine functions.

The statements between two awaits are a run. With two statements, it becomes:

    try:
        if GATES_ARE_ON and RUN.begin(): await RUN.move()
        first()
        if RUN.is_used and RUN.reach(2): await RUN.move()
        second()
    finally:
        if RUN.is_used and RUN.end(): await RUN.move()

So a span is home again before any handler or `with` statement around it can run. A loop around
all this runs the statements again, at home, if a span turns out to have read stale data.
"""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Iterator
from typing import Any

from gmploop.placement.gates import waits
from gmploop.placement.gates.hoisting import TEMPORARY, Hoister, tested_by
from gmploop.placement.gates.reads import StaleReadError
from gmploop.placement.gates.runs import Run
from gmploop.placement.gates.statements import (
    SCOPES,
    Statements,
    Variables,
    awaits,
    bound_in,
    can_repeat,
    heavy_parts,
    may_catch_cancellation,
    names_in,
    own_nodes,
    with_arguments_first,
)

_ON = "WAITS.switched_on and HERE.is_on"  # The first is several times quicker to read.
_PART = ".part"  # A variable that no program can name.
_SEES_VARIABLES = frozenset({"dir", "eval", "exec", "locals", "vars"})


class _Filler(ast.NodeTransformer):
    def __init__(self, parts: dict[str, ast.expr]) -> None:
        self._parts = parts

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._parts.get(node.id, node)


class Rewriter(ast.NodeVisitor):
    """Rewrites one module. Code can hold only constants, so a string stands for each object."""

    def __init__(self, tree: ast.Module) -> None:
        self.objects: dict[str, object] = {}
        self.last_lines: set[int] = set()  # Those on which a function ends with an `await`.
        kinds = ast.Await | ast.AsyncWith | ast.AsyncFor
        self._awaits_on = Counter(each.lineno for each in ast.walk(tree) if isinstance(each, kinds))
        self._class = ""
        self._assigned = {name for each in ast.walk(tree) if (name := _assigned_by(each))}
        # Of the function that is being rewritten.
        self._variables: Variables
        self._looks: set[ast.stmt] = set()
        self._first: ast.stmt | None = None  # Of its statements that do anything.
        self._seen_by_others: frozenset[str] = frozenset()  # Variables.
        self._is_enclosed = False  # By a statement that has more to do when its body ends.

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        outer, self._class = self._class, node.name
        self.generic_visit(node)
        self._class = outer

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> None:
        inside, hoister = list(own_nodes(node.body)), Hoister()
        is_generator = any(isinstance(each, ast.Yield) for each in inside)
        if is_generator or any(getattr(each, "id", "") in _SEES_VARIABLES for each in inside):
            self.generic_visit(node)
            return
        hoister.split_all(node)
        variables = Variables(node)
        self.generic_visit(node)
        self._variables, self._looks, self._is_enclosed = variables, hoister.looks, False
        self._seen_by_others = frozenset(variables.captured)
        start = int(ast.get_docstring(node) is not None)
        if body := node.body[start:]:
            self._first = next((each for each in body if not self._is_quiet(each)), None)
            gated = self._finally(self._block(body, is_last=True), f"if {_ON}: WAITS.leave()")
            node.body[start:] = [*self._code(f"if {_ON}: WAITS.enter()", body[0]), *gated]

    # Making new statements.

    def _code(self, text: str, place: ast.stmt | ast.expr, **parts: object) -> list[Any]:
        """Parse statements in which each name in capitals stands for a node or an object."""
        tree = ast.parse(text)
        for node in ast.walk(tree):
            vars(node).update(lineno=place.lineno, end_lineno=place.lineno)
            vars(node).update(col_offset=place.col_offset, end_col_offset=place.col_offset)
        nodes = {}
        for name, part in {"WAITS": waits, "HERE": waits.here, **parts}.items():
            if not isinstance(part, ast.expr):
                self.objects[key := f"\0{id(part)}"] = part
                part = ast.copy_location(ast.Constant(key), tree.body[0])
            nodes[name] = part
        return _Filler(nodes).visit(tree).body  # type: ignore[no-any-return]

    def _clear(self, place: ast.stmt) -> list[ast.stmt]:
        return self._code(f"if {_ON}: WAITS.clear()", place)

    def _finally(self, body: list[ast.stmt], text: str, **parts: object) -> list[ast.stmt]:
        last = self._code(text, body[-1], **parts)
        return [ast.copy_location(ast.Try(body, [], [], last), body[0])]

    # Blocks.

    def _block(self, body: list[ast.stmt], *, is_last: bool = False) -> list[ast.stmt]:
        gated: list[ast.stmt] = []
        run: list[ast.stmt] = []
        for each in body:
            if each in self._looks and not run and self._stores_locally(each):
                gated.append(self._look(each))
            elif not awaits(each):
                (run if run or not self._is_quiet(each) else gated).append(each)
            elif self._is_plain_await(each):
                self._note_if_last(each, is_last=is_last and each is body[-1])
                if not run and (call := self._quiet_call(each)):
                    gated.append(self._noted(each, call))
                else:
                    gated += self._run([*run, each], ends_function=False)
                run = []
            else:
                if run and run[0] is not self._first and self._cleanup_of(each):
                    gated += self._clear(run[0])  # It may be about to guard what a wait has given.
                gated += self._run(run, ends_function=False) + self._compound(each)
                run = []
        ends = is_last or isinstance(body[-1], ast.Return)
        return gated + self._run(run, ends_function=ends and not self._is_enclosed)

    def _is_quiet(self, node: ast.AST | None) -> bool:
        """Say whether this touches nothing but the coroutine's own variables."""
        match node:
            case None | ast.Pass() | ast.Break() | ast.Global() | ast.Nonlocal() | ast.Constant():
                return True
            case ast.Name():
                return node.id in self._variables.own and node.id not in self._seen_by_others
            case ast.Delete():
                return all(getattr(each, "id", "").startswith(TEMPORARY) for each in node.targets)
            case ast.Return():
                return self._is_quiet(node.value)
            case ast.Tuple() | ast.List():
                return all(map(self._is_quiet, node.elts))
            case ast.Dict() if all(isinstance(key, ast.Constant) for key in node.keys):
                return all(map(self._is_quiet, node.values))
        return False

    def _is_plain_await(self, node: ast.AST) -> bool:
        """Say whether a statement does nothing with what it awaits but keep it or return it."""
        if not isinstance(node, ast.Expr | ast.Return | ast.Assign | ast.AnnAssign | ast.NamedExpr):
            return False
        is_await = isinstance(node.value, ast.Await) and not awaits(node.value.value)
        return is_await and self._stores_locally(node)

    def _stores_locally(self, node: ast.AST) -> bool:
        return all(map(self._is_quiet, getattr(node, "targets", [getattr(node, "target", None)])))

    def _note_if_last(self, node: Any, *, is_last: bool) -> None:
        ends = isinstance(node, ast.Return) or (is_last and isinstance(node, ast.Expr))
        if ends and not self._is_enclosed and self._awaits_on[node.value.lineno] == 1:
            self.last_lines.add(node.value.lineno)

    def _quiet_call(self, node: Any) -> ast.Call | None:
        """If a plain `await` only calls a function with variables, have `waits` look at that."""
        call = node.value.value
        if not isinstance(call, ast.Call):
            return None
        named = (each.value if each.arg else each for each in call.keywords)
        receiver = getattr(call.func, "value", ast.copy_location(ast.Constant(None), call))
        name = getattr(call.func, "id", getattr(call.func, "attr", None))
        if name and all(map(self._is_quiet, [receiver, *call.args, *named])):
            text = f"WAITS.calling(IT, {name!r}, RECEIVER)"
            found = self._code(text, call.func, IT=call.func, RECEIVER=receiver)[0].value
            return ast.copy_location(ast.Call(found, call.args, call.keywords), call)
        return None

    def _noted(self, node: Any, call: ast.Call | None = None) -> Any:
        """Copy a plain `await` statement, so that it tells `waits` what it has awaited."""
        text = f"WAITS.after(WAITS.note(IT), await WAITS.take()) if {_ON} else PLAIN"
        awaited, node = node.value, copy.copy(node)
        if call is None and isinstance(plain := awaited.value, ast.Call):
            called = self._code("WAITS.naming(IT)", plain.func, IT=plain.func)[0].value
            is_method = isinstance(plain.func, ast.Attribute)
            call = ast.copy_location(ast.Call(called, plain.args, plain.keywords), plain)
            call = call if is_method else None
        node.value = self._code(text, awaited, IT=call or awaited.value, PLAIN=awaited)[0].value
        ast.copy_location(node.value.body.args[1], awaited)
        return node

    def _look(self, node: Any) -> ast.stmt:
        """Have `waits` check each step by which a statement takes a part of a wait's result."""
        field = "test" if isinstance(node, ast.If) else "value"
        part = tested_by(plain := getattr(node, field))
        text = "WAITS.look(IT, '')" if field == "test" else "WAITS.keep(IT)"
        checked = self._code(text, part, IT=self._checked(part))[0].value
        parts = {"CHECKED": copy.deepcopy(plain, {id(part): checked}), "PLAIN": plain}
        setattr(node, field, self._code(f"CHECKED if {_ON} else PLAIN", plain, **parts)[0].value)
        if isinstance(node, ast.If):
            node.body = self._block(node.body)
        return node  # type: ignore[no-any-return]

    def _checked(self, node: Any) -> ast.expr:
        if isinstance(node, ast.Name):
            text = "WAITS.result(IT)" if self._is_quiet(node) else "WAITS.clear(IT)"
            return self._code(text, node, IT=node)[0].value  # type: ignore[no-any-return]
        node = copy.copy(node)
        if isinstance(node, ast.Call):
            node.func = self._checked(node.func)
        else:
            text = f"WAITS.look(IT, {getattr(node, 'attr', '__getitem__')!r})"
            node.value = self._code(text, node, IT=self._checked(node.value))[0].value
        return node  # type: ignore[no-any-return]

    def _run(self, body: list[ast.stmt], *, ends_function: bool) -> list[ast.stmt]:
        if not body:
            return []
        parts = [
            ast.copy_location(ast.Tuple(found, ast.Load()), found[0]) if found else None
            for found in map(heavy_parts, body)
        ]
        scope = self._variables, self._seen_by_others, self._class
        run = Run(Statements(body, parts, *scope, body[0] is self._first, ends_function))
        gated: list[ast.stmt] = []
        for index, each in enumerate(body):
            test = f"RUN.is_used and RUN.reach({2 * index})" if index else f"{_ON} and RUN.begin()"
            gated += self._code(f"if {test}: await RUN.move()", each, RUN=run)
            usual = self._with_inner_gate(each, parts[index], run, 2 * index + 1)
            if ends_function and (split := with_arguments_first(each)):
                text = (
                    "if RUN.is_used and RUN.starts_at({0}):\n if RUN.reach({0}): await RUN.move()"
                )
                (choice,) = self._code(text.format(2 * index + 1), each, RUN=run)
                done = self._code(f"del {', '.join(bound_in(split[:-1]))}", each)
                choice.body, choice.orelse = [*split[:-1], *choice.body, split[-1], *done], usual
                usual = [choice]
            gated += usual
        gated = self._finally(gated, "if RUN.is_used and RUN.end(): await RUN.move()", RUN=run)
        if not can_repeat(body):
            return gated
        text = f"while True:\n try: pass\n except STALE:\n{self._undoing(body)}  continue\n break"
        (loop,) = self._code(text, body[0], STALE=StaleReadError)
        loop.body[0].body = gated
        return [loop]

    def _undoing(self, body: list[ast.stmt]) -> str:
        """Lines that give these statements' variables their former values."""
        names = sorted(self._variables.own.intersection(bound_in(body)) - self._seen_by_others)
        if not names:
            return ""
        keys = ", ".join(repr(_mangled(name, self._class)) for name in names)
        lines = [f"{', '.join(names)}, = STALE.former_values({keys})"]
        lines += [f"if {name} is STALE.UNSET: del {name}" for name in names]
        return "".join(f"  {line}\n" for line in lines)

    def _with_inner_gate(
        self, node: ast.stmt, part: ast.Tuple | None, run: Run, position: int
    ) -> list[ast.stmt]:
        """In `results.append(parse(page))`, a span can end once it has the argument."""
        usual = self._noted(node) if awaits(node) else node
        if part is None:
            return [usual]
        text = f"if RUN.is_used and RUN.stops_at({position}):\n V = PART; await RUN.move(); del W"
        variable, deleted, value = (
            ast.copy_location(ast.Name(_PART, context), part)
            for context in (ast.Store(), ast.Del(), ast.Load())
        )
        (choice,) = self._code(text, node, RUN=run, PART=part, V=variable, W=deleted)
        items = {
            id(each): self._code(f"V[{index}]", each, V=value)[0].value
            for index, each in enumerate(part.elts)
        }
        choice.body.insert(2, copy.deepcopy(usual, items))
        choice.orelse = [usual]
        return [choice]

    # Statements that await in some other way.

    def _compound(self, node: Any) -> list[ast.stmt]:
        outer = self._seen_by_others, self._is_enclosed
        self._is_enclosed |= not isinstance(node, ast.If | ast.Match)
        try:
            if isinstance(node, ast.Try | ast.TryStar):
                return self._try(node)
            if isinstance(node, ast.AsyncWith):
                return self._async_with(node)
            return self._other(node)
        finally:
            self._seen_by_others, self._is_enclosed = outer

    def _cleanup_of(self, node: ast.stmt) -> list[ast.AST]:
        """The parts of a `try` statement that a cancellation may run."""
        if not isinstance(node, ast.Try | ast.TryStar):
            return []
        handlers = (each for each in node.handlers if may_catch_cancellation(each, self._assigned))
        return [*handlers, *node.finalbody]

    def _try(self, node: ast.Try | ast.TryStar) -> list[ast.stmt]:
        """A cancellation that comes during a span must meet the handlers of the wait before it."""
        cleanup = self._cleanup_of(node)
        self._seen_by_others |= names_in(cleanup)
        node.body = self._block(node.body)
        node.orelse = node.orelse and self._block(node.orelse)
        for handler in node.handlers:
            handler.body = self._clear(handler.body[0]) + self._block(handler.body)
        if node.finalbody:
            node.finalbody = self._clear(node.finalbody[0]) + self._block(node.finalbody)
        return (
            self._clear(node) + self._finally([node], f"if {_ON}: WAITS.clear()")
            if cleanup
            else [node]
        )

    def _async_with(self, node: ast.AsyncWith) -> list[ast.stmt]:
        for item in node.items:
            manager = self._after_awaits(item.context_expr)
            item.context_expr = self._code("WAITS.around(IT)", manager, IT=manager)[0].value
            ast.copy_location(item.context_expr, manager)
        node.body = self._clear(node.body[0]) + self._block(node.body)
        return [*self._clear(node), node]

    def _other(self, node: Any) -> list[ast.stmt]:
        start = self._clear(node)
        if isinstance(node, ast.While) and self._is_plain_await(node.test):
            node.test, start = self._noted(node.test), []
        elif isinstance(node, ast.AsyncFor) and self._is_unchanging(node.iter):
            if self._is_quiet(node.target):
                start = self._code(f"if {_ON}: WAITS.after_item(IT)", node, IT=node.iter)
        else:
            self._after_awaits(node)
        # A wait may end such a statement, since leaving it runs no code. A retry loop relies on it.
        ends_quietly = isinstance(node, ast.If | ast.Match) or self._repeats_quietly(node)
        for owner, field in _blocks_of(node):
            gated = self._block(getattr(owner, field))
            if not ends_quietly:
                gated = self._finally(gated, f"if {_ON}: WAITS.clear()")
            setattr(owner, field, (start if field == "body" else self._clear(node)) + gated)
        return self._clear(node) + (
            [node] if ends_quietly else self._finally([node], f"if {_ON}: WAITS.clear()")
        )

    def _repeats_quietly(self, node: ast.stmt) -> bool:
        """Say whether a loop goes from one pass to the next without anybody noticing."""
        match node:
            case ast.While(test=ast.Constant()):
                return True
            case ast.For(iter=ast.Call(func=ast.Name("range"))):
                return self._is_quiet(node.target) and "range" not in self._assigned
            case ast.For(iter=ast.Tuple(elts=items) | ast.List(elts=items)):
                return self._is_quiet(node.target) and all(type(i) is ast.Constant for i in items)
        return False

    def _is_unchanging(self, node: ast.expr) -> bool:
        return getattr(node, "id", "") in self._variables.bound_once - self._variables.rebound

    def _after_awaits(self, node: Any) -> Any:
        """Have each `await` in an expression, or in a statement's own expressions, clear."""
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                value[:] = [self._expression(each) for each in value]
            else:
                setattr(node, field, self._expression(value))
        if isinstance(node, ast.Await):
            return self._code("WAITS.clear(IT)", node, IT=node)[0].value
        return node

    def _expression(self, node: object) -> object:
        is_expression = isinstance(node, ast.AST) and not isinstance(node, ast.stmt)
        return self._after_awaits(node) if is_expression else node


def _assigned_by(node: ast.AST) -> str | None:
    """The name that a node gives a meaning of its own to, other than by a class or an import."""
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.FunctionDef(name=name):
            return name
    return getattr(node, "asname", None)


def _mangled(name: str, class_name: str) -> str:
    is_private = name.startswith("__") and not name.endswith("__") and class_name.strip("_")
    return f"_{class_name.lstrip('_')}{name}" if is_private else name


def _blocks_of(node: ast.stmt) -> Iterator[tuple[ast.AST, str]]:
    for owner in [] if isinstance(node, SCOPES) else getattr(node, "cases", [node]):
        yield from ((owner, field) for field in ("body", "orelse") if getattr(owner, field, None))
