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
from typing import TYPE_CHECKING, Any

from gmploop import registry
from gmploop.cli.errors import UsageError, blame, suggest
from gmploop.diagnostics.escaping import printable
from gmploop.loop import Loop

if TYPE_CHECKING:
    from gmploop.cli.explain_target import Captured
    from gmploop.diagnostics.rows import Report, Row

SUMMARY = "say which routes or tasks may run in parallel, without running them"

_KINDS = "a web app, a function that makes or serves one, or a coroutine function"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTION ...] (TARGET | -m MODULE) [-- ARGUMENT ...]"
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument(
        "target", nargs="?", metavar="TARGET", help=f"a script, or MODULE:NAME of {_KINDS}"
    )
    target.add_argument("-m", dest="module", help="a module, which is run as by python -m")
    parser.add_argument("--argument", action="append", default=[], help=argparse.SUPPRESS)
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    parser.add_argument(
        "--require-parallel",
        action="append",
        default=[],
        metavar="ROUTE",
        help="exit with 1 unless 'GET /path', '/path' or a task may leave home; repeatable",
    )
    parser.add_argument(
        "--factory", action="store_true", help="call an async function to get the app from it"
    )
    parser.add_argument("--no-startup", action="store_true", help="skip the app's start-up code")


def spell_out(words: list[str]) -> list[str]:
    """What follows `--` is the program's."""
    at = words.index("--") if "--" in words else len(words)
    return [*words[:at], *(f"--argument={each}" for each in words[at + 1 :])]


def main(arguments: argparse.Namespace) -> int:
    logging.getLogger("gmploop").setLevel(logging.ERROR)  # The report says what warnings would.
    warnings.simplefilter("ignore", DeprecationWarning)  # A program run as __main__ shows them.
    registry.wants_all_reasons = True
    with contextlib.redirect_stdout(sys.stderr), asyncio.Runner(loop_factory=Loop) as runner:
        report = _judge(runner, arguments)
    required = [row for name in arguments.require_parallel for row in _named(name, report)]
    if arguments.json:
        import json  # Here, because `gmploop run` imports this module too.

        print(json.dumps(report.as_dict(), indent=2))
    else:
        print(report)
    failed = [row for row in required if row.verdict in ("home", "unknown")]
    for row in failed:
        what = "is not parallel" if row.verdict == "home" else "is not known to be parallel"
        print(f"gmploop: {printable(row.name)} {what}", file=sys.stderr)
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
    # These are imported here, because `gmploop run` imports this module too.
    from gmploop.cli import explain_rows
    from gmploop.cli.explain_target import Captured, load, run_program
    from gmploop.diagnostics.rows import Report, notes_on_interpreter
    from gmploop.integrations import previews

    loop, name, captured = runner.get_loop(), arguments.module or arguments.target, Captured()
    assert isinstance(loop, Loop)
    asyncio.set_event_loop(loop)
    with previews.capturing(captured.keep):
        if ":" in name:
            target = load(name, arguments.argument)
        else:
            target = run_program(name, arguments.argument, captured, is_module=arguments.module)
        if not (captured.target is target and inspect.iscoroutinefunction(target)):
            target = _follow(runner, target, name, captured, is_factory=arguments.factory)
    asyncio.set_event_loop(loop)
    if (framework := previews.framework_of(target)) is None:
        rows, notes = explain_rows.for_tasks(loop, target, is_main=target is captured.target)
    else:
        startup = not arguments.no_startup
        rows, notes = runner.run(
            explain_rows.for_app(loop, framework, target, captured.options, startup=startup)
        )
    return Report(tuple(rows), (*notes, *notes_on_interpreter(loop.scheduler.procs)))


def _follow(
    runner: asyncio.Runner, target: Any, name: str, captured: Captured, *, is_factory: bool
) -> object:
    """Return the app or the coroutine function that a target is, makes, serves or runs."""
    from gmploop.cli import explain_guesses as guesses

    async def wait_for(awaitable: Any) -> object:
        return await awaitable

    if inspect.iscoroutinefunction(target) and not (is_factory or guesses.makes_an_app(target)):
        functions = guesses.with_callees(target) if type(target) is FunctionType else []
        serves = guesses.names_a_server(each.__code__ for each in functions)
        if not serves or guesses.arguments_for(target) is None:
            return target
    made = target
    with blame(f"calling {name}"):
        if callable(target) and not guesses.is_app(target):
            if (given := guesses.arguments_for(target)) is not None:
                made = None
                with captured.stopping():
                    made = target(*given)
            elif inspect.isroutine(target):
                raise UsageError(
                    f"{name} needs arguments: name a function or a script that supplies them"
                )
        if made is None and inspect.iscoroutinefunction(captured.target):
            return captured.target
        if inspect.isawaitable(made := captured.target if made is None else made):
            awaitable, made = made, None
            with captured.stopping(at_loops=False):
                made = runner.run(wait_for(awaitable))
            made = captured.target if made is None else made
    if not guesses.is_app(made):
        verb = "is" if made is target else "gave a result"
        raise UsageError(f"{name} {verb} of type {type(made).__qualname__}; explain takes {_KINDS}")
    return made
