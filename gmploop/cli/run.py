"""`gmploop run`: an unmodified program, with gmploop as asyncio's default loop."""

import argparse
import atexit
import os
import signal
import sys
from types import TracebackType

from gmploop.cli import main_module
from gmploop.cli.errors import UsageError
from gmploop.compat import asyncio_internals as internals
from gmploop.diagnostics.observer import Observer
from gmploop.loop import Loop

SUMMARY = "run a script or module on gmploop"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--procs N] [--trace FILE] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument("--trace", metavar="FILE", help="write a timeline that Perfetto opens")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="run a script")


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
    if arguments.trace is not None:
        _start_trace(arguments.trace, words[0])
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


def _start_trace(path: str, program: str) -> None:
    """Trace every loop, and write the trace to a file when the process ends."""
    from gmploop.scheduler.trace import Trace

    if path.endswith(".py") or os.path.realpath(path) == os.path.realpath(program):
        raise UsageError(f"--trace would overwrite the program {path}")
    try:
        file = open(path, "w", encoding="ascii")  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"cannot write the trace to {path}: {error.strerror}") from None
    trace = Observer.trace = Trace()
    process = os.getpid()

    @atexit.register
    def write() -> None:
        if file.closed:
            return
        try:
            with file:
                if os.getpid() == process:  # A forked child must not write it too.
                    trace.write(file)
        except OSError as error:
            print(f"gmploop: cannot write the trace to {path}: {error.strerror}", file=sys.stderr)

    def write_and_die(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        write()
        signal.raise_signal(number)

    # Servers are usually stopped with SIGTERM, whose default action skips exit handlers.
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, write_and_die)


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
