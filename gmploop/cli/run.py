"""`gmploop run`: an unmodified program, with gmploop as asyncio's default loop."""

import argparse
import os
import sys
from types import TracebackType

from gmploop.cli import main_module, other_loops
from gmploop.cli.errors import UsageError
from gmploop.cli.outputs import Outputs
from gmploop.compat import asyncio_internals as internals
from gmploop.loop import Loop

SUMMARY = "run a script or module on gmploop"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options = "[--report [PAGE.html]] [--procs N] [--trace FILE]"
    parser.usage = f"%(prog)s {options} (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument(
        "--report",
        metavar="[PAGE.html]",
        help="at exit, say how many cores it used and which lines held it back",
    )
    parser.add_argument("--trace", metavar="FILE", help="write a timeline that Perfetto opens")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="run a script")


def spell_out(words: list[str]) -> list[str]:
    """The word after `--report` is its page only if it ends in .html. argparse cannot do that."""
    at = 0
    while at < len(words) and words[at].startswith("--") and words[at] != "--":
        has_page = "".join(words[at + 1 : at + 2]).endswith((".html", ".htm"))
        if words[at] == "--report" and not has_page:
            words = [*words[:at], "--report=", *words[at + 1 :]]
        at += 1 if "=" in words[at] else 2
    return words


def main(arguments: argparse.Namespace) -> int:
    words = [*(arguments.module or ()), *arguments.script]
    if words[:1] == ["--"]:
        del words[0]
    if not words:
        raise UsageError("run needs a script, or -m and a module (see gmploop run --help)")
    if internals.DefaultPolicy is object:
        raise UsageError("this Python has no default loop to replace: call gmploop.run()")
    # Patch the policy's class, not an instance, because test runners reset the policy.
    internals.DefaultPolicy._loop_factory = Loop
    other_loops.watch()
    outputs = Outputs(words[0])
    if arguments.trace is not None:
        outputs.add_trace(arguments.trace)
    if arguments.report is not None:
        outputs.add_report(arguments.report)
    sys.argv[:] = words
    if arguments.module is not None:
        main_module.set_import_folder(os.getcwd())
    find = main_module.find_script if arguments.module is None else main_module.find_module
    try:
        find(words[0]).run()
    except (UsageError, SystemExit):
        raise
    except BaseException:
        _hide_own_frames()
        raise  # Python then exits as it would have, by SIGINT after a KeyboardInterrupt.
    return 0


def _hide_own_frames() -> None:
    """Start the traceback of the error that ends the process at the program's first frame."""
    hook = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, first: TracebackType | None) -> None:
        sys.excepthook = hook
        entry = first
        while entry is not None:
            file = entry.tb_frame.f_code.co_filename
            entry = entry.tb_next
            if file == main_module.__file__:
                first = entry
        hook(kind, error.with_traceback(first), first)

    sys.excepthook = show
