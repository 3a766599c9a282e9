"""`gmploop explain`: the verdicts that a loop would reach, without serving anything."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import inspect
import logging
import sys
import warnings
from types import FunctionType
from typing import Any

from gmploop.cli import webapps
from gmploop.cli.errors import UsageError, blame, suggest
from gmploop.cli.explain_guesses import arguments_for, is_app, makes_an_app, with_callees
from gmploop.cli.explain_target import CapturedApp, capturing_run_app, load, run_until_run_app
from gmploop.diagnostics.escaping import printable
from gmploop.diagnostics.rows import Report, Row, notes_on_interpreter, row_for_task
from gmploop.loop import Loop

SUMMARY = "say which routes or tasks run in parallel, and what keeps the others home"

_KINDS = "an aiohttp app, a function that makes one, or a coroutine function"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="TARGET",
        help=f"a script or module that calls web.run_app, or MODULE:NAME of {_KINDS}",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    parser.add_argument(
        "--require-parallel",
        action="append",
        default=[],
        metavar="ROUTE",
        help="exit with 1 if the verdict on 'GET /path', '/path' or a task is home; repeatable",
    )
    parser.add_argument(
        "--factory", action="store_true", help="call an async function to get the app from it"
    )
    parser.add_argument("--no-startup", action="store_true", help="skip on_startup and cleanup_ctx")


def main(arguments: argparse.Namespace) -> int:
    logging.getLogger("gmploop").setLevel(logging.ERROR)  # The report says what warnings would.
    warnings.simplefilter("ignore", DeprecationWarning)  # A program run as __main__ shows them.
    with contextlib.redirect_stdout(sys.stderr), asyncio.Runner(loop_factory=Loop) as runner:
        report = _judge(runner, arguments)
    required = [row for name in arguments.require_parallel for row in _named(name, report)]
    if arguments.json:
        import json  # Here, because `gmploop run` imports this module too.

        print(json.dumps(report.as_dict(), indent=2))
    else:
        print(report)
    failed = [row for row in required if row.verdict == "home"]
    for row in failed:
        print(f"gmploop: {printable(row.name)} is not parallel", file=sys.stderr)
    return 1 if failed else 0


def _named(name: str, report: Report) -> list[Row]:
    rows = [row for row in report.rows if name in _names_of(row)]
    if not rows:
        advice = suggest(name, (each for row in report.rows for each in _names_of(row)))
        raise UsageError(f"--require-parallel: there is no route or task {name!r}{advice}")
    return rows


def _names_of(row: Row) -> tuple[str, str]:
    """Return the name with and without its first word, which is a method or "task"."""
    return row.name, row.name.partition(" ")[2]


def _judge(runner: asyncio.Runner, arguments: argparse.Namespace) -> Report:
    loop, name = runner.get_loop(), arguments.target
    assert isinstance(loop, Loop)
    asyncio.set_event_loop(loop)
    with capturing_run_app() as captured:
        target: Any = load(name) if ":" in name else run_until_run_app(name, captured)
        is_task = inspect.iscoroutinefunction(target) and not (
            arguments.factory or makes_an_app(target)
        )
        app = None if is_task else _make_app(runner, target, name, captured)
    if is_task:
        rows, notes = _judge_tasks(loop, target)
    else:
        rows, notes = runner.run(
            webapps.judge(loop, app, captured.options, startup=not arguments.no_startup)
        )
    return Report(tuple(rows), (*notes, *notes_on_interpreter(loop.scheduler.procs)))


def _make_app(runner: asyncio.Runner, target: Any, name: str, captured: CapturedApp) -> object:
    async def wait_for(awaitable: Any) -> object:
        return await awaitable

    made = target
    with blame(f"calling {name}"):
        if callable(target) and not is_app(target):
            if (given := arguments_for(target)) is not None:
                made = target(*given)
            elif inspect.isroutine(target):
                raise UsageError(
                    f"{name} needs arguments: name a function or a script that supplies them"
                )
        if made is None:
            made = captured.app
        if inspect.isawaitable(made):
            made = runner.run(wait_for(made))
    if not is_app(made):
        verb = "is" if made is target else "gave a result"
        raise UsageError(f"{name} {verb} of type {type(made).__qualname__}; explain takes {_KINDS}")
    return made


def _judge_tasks(loop: Loop, root: Any) -> tuple[list[Row], list[str]]:
    from gmploop import isolation

    functions = with_callees(root) if type(root) is FunctionType else [root]
    rows = [
        row_for_task(
            getattr(function, "__qualname__", type(function).__qualname__),
            isolation.judge_function(function),
            loop.decision,
        )
        for function in functions
        if inspect.iscoroutinefunction(function)
    ]
    return rows, [
        "Each is judged as a task with immutable arguments. A program's main task stays home.",
        "If this function makes an aiohttp app, add --factory.",
    ]
