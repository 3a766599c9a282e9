"""The rows of `gmploop explain`. What depends on values that only a run has is "unknown"."""

from __future__ import annotations

import ast
import inspect
from dataclasses import replace
from types import FunctionType
from typing import Any

from gmploop import isolation
from gmploop.cli.errors import blame
from gmploop.cli.explain_guesses import with_callees
from gmploop.diagnostics.outline import Outline
from gmploop.diagnostics.rows import Row, row_for_entry, row_for_task
from gmploop.diagnostics.stacks import Line
from gmploop.integrations.previews import Framework, functions_of
from gmploop.io.services import HomeService
from gmploop.loop import Loop
from gmploop.placement.gates.statements import awaits, names_in

_IMMUTABLE = {"bool", "bytes", "float", "int", "str", "Optional"}
_SKIPPED = "Start-up was skipped, so what depends on the data that it stores is unknown."
_STATEMENTS = "Heavy statements can leave code that stays home. gmploop run --report measures that."
_MAIN_TASK = "it is the program's main task"


async def for_app(
    loop: Loop, framework: Framework, target: object, options: dict[str, Any], *, startup: bool
) -> tuple[list[Row], list[str]]:
    """Set an app up without serving it. Return the rows and the notes of a report."""
    routes = list(framework.routes(framework.app_in(target)))
    if (preview := framework.preview(target, options, startup=startup)) is None:
        return [_for_handler(loop, *each) for each in routes], [_STATEMENTS]
    try:
        with blame("starting the app", "--no-startup skips that"):
            service = loop.service_for(await preview.start())
        reason = preview.bypass() or (service.reason if isinstance(service, HomeService) else None)
        if reason is None:
            rows = [row_for_entry(entry, loop.decision) for entry in service.entries()]
        else:
            routes = list(framework.routes(framework.app_in(target))) or [("(any request)", None)]
            rows = [Row(name, "home", "home", reason) for name, _ in routes]
    finally:
        with blame("stopping the app"):
            await preview.stop()
    notes = [*preview.notes, *[_STATEMENTS] * any(row.runs == "home" for row in rows)]
    return (rows, notes) if startup else (list(map(_without_data, rows)), [_SKIPPED, *notes])


def for_tasks(loop: Loop, root: Any, *, is_main: bool) -> tuple[list[Row], list[str]]:
    """Judge a coroutine function, and those that it names."""
    functions = with_callees(root) if type(root) is FunctionType else [root]
    rows = [
        _for_function(loop, f"task {getattr(each, '__qualname__', type(each).__name__)}", each)
        for each in functions
        if inspect.iscoroutinefunction(each)
    ]
    if is_main:
        rows[0] = Row(rows[0].name, "home", "home", held_by=_MAIN_TASK)
        return rows, [_STATEMENTS]
    return rows, [_STATEMENTS, "If this function makes a web app, add --factory."]


def _for_handler(loop: Loop, name: str, handler: object) -> Row:
    """For a framework whose connections stay home. A handler leaves as one heavy statement does."""
    if type(handler) is not FunctionType:
        return Row(name, "unknown", "unknown")
    if not inspect.iscoroutinefunction(handler):
        return Row(name, "unknown", "unknown", held_by="the framework runs it on its own threads")
    row, node = _for_function(loop, name, handler), _syntax_of(handler)
    if row.runs != "workers":
        return row
    if node is None or any(map(awaits, node.body)):
        return Row(name, "unknown", "unknown", held_by="only some of its statements may leave")
    return replace(row, runs="handler on workers")


def _for_function(loop: Loop, name: str, function: Any) -> Row:
    """It is judged with immutable arguments. What is refused even then stays home with any."""
    row = row_for_task(name, isolation.judge_function(function), loop.decision)
    if row.verdict != "home" and (unseen := _unseen_arguments(function)):
        return Row(name, "unknown", "unknown", held_by=f"it depends on {', '.join(unseen)}")
    return _without_data(row)


def _without_data(row: Row) -> Row:
    """A verdict on shared data holds only for the types that are in it now."""
    is_early = row.reason is not None and "not there yet" in row.reason.why
    if row.verdict in ("private", "home", "unknown") and not is_early:
        return row
    return Row(row.name, "unknown", "unknown", row.reason)


def _syntax_of(function: Any) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    codes = (each.__code__ for each in functions_of(function))
    lines = (Line(each.co_filename, each.co_firstlineno, each.co_name) for each in codes)
    return next((each.node for each in map(Outline().function_at, lines) if each), None)


def _unseen_arguments(function: Any) -> list[str]:
    """Name the parameters that it uses, except those that are annotated as immutable."""
    if (node := _syntax_of(function)) is None:
        return ["its arguments"]
    used = names_in(node.body)
    parameters = (each for each in ast.walk(node.args) if isinstance(each, ast.arg))
    return [each.arg for each in parameters if each.arg in used and not _is_immutable(each)]


def _is_immutable(parameter: ast.arg) -> bool:
    hint = parameter.annotation
    if isinstance(hint, ast.Subscript) and ast.unparse(hint.value).endswith("Annotated"):
        hint = getattr(hint.slice, "elts", [None])[0]
    return hint is not None and (names_in([hint]) or {""}) <= _IMMUTABLE
