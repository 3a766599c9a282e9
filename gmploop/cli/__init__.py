"""The `gmploop` command. Its subcommands are in `run`, `explain` and `audit`."""

import argparse
import os
import sys
from typing import Any, NoReturn

from gmploop.cli import audit, explain, run
from gmploop.cli.errors import UsageError
from gmploop.compat import runtime
from gmploop.diagnostics import schedtrace
from gmploop.diagnostics.escaping import printable
from gmploop.placement.decision import cost_rule_is_on

_COMMANDS: dict[str, Any] = {"run": run, "explain": explain, "audit": audit}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata  # Here, because it is slow to import.

        try:
            version = metadata.version("gmploop")
        except metadata.PackageNotFoundError:
            version = "(not installed)"
        print(f"gmploop {version}, Python {' '.join(sys.version.split())}")
        parser.exit()


def main() -> int:
    parser = _Parser(prog="gmploop", description="An asyncio event loop that uses every core.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name, help=module.SUMMARY, description=module.SUMMARY, allow_abbrev=False
        )
        module.add_arguments(command)
        command.add_argument(
            "--procs", type=_procs, metavar="N", help="threads for isolated code (one per CPU)"
        )
        command.set_defaults(command=module.main)
    try:
        arguments = parser.parse_args(_spell_out(sys.argv[1:]))
        _prepare_environment(arguments.procs)
        status: int = arguments.command(arguments)
    except UsageError as error:
        print(f"gmploop: {printable(str(error))}", file=sys.stderr)
        return 2
    return status


def _spell_out(words: list[str]) -> list[str]:
    """Let the subcommand rewrite the words that argparse would misread."""
    spell_out = getattr(_COMMANDS.get("".join(words[:1])), "spell_out", list)
    return [*words[:1], *spell_out(words[1:])]


def _procs(text: str) -> int:
    try:
        return runtime.choose_procs(int(text))
    except ValueError:
        wanted = f"a whole number from 1 to {runtime.MAX_PROCS}"
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}") from None


def _prepare_environment(procs: int | None) -> None:
    """Through the environment, `--procs` also reaches loops that the program asks for itself."""
    if procs is not None:
        os.environ["GMPLOOP_PROCS"] = str(procs)
    try:  # A loop would refuse a bad variable too, but with a traceback.
        runtime.choose_procs(None)
        cost_rule_is_on()
        schedtrace.period()
    except ValueError as error:
        raise UsageError(error) from None
