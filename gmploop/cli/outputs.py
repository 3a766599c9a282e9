"""What `gmploop run` writes when the process ends: the trace and the report."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from gmploop import registry
from gmploop.cli.errors import UsageError
from gmploop.diagnostics.escaping import printable
from gmploop.diagnostics.observer import Observer

_LONGEST_WRITING = 10.0  # Seconds for which SIGTERM is put off.
_NO_LOOP = (
    "gmploop: there is nothing to report, as no gmploop loop has run in this process. The report"
    " does not cover worker processes."
)


def say(text: str) -> None:
    with suppress(OSError, ValueError):  # The program may have closed the stream.
        print(text, file=sys.stderr, flush=True)


class Outputs:
    def __init__(self, program: str) -> None:
        self._program, self._process = program, os.getpid()
        self._writers: list[Callable[[], None]] = []  # Guarded by its atomic operations.

    def add_trace(self, path: str) -> None:
        from gmploop.scheduler.trace import Trace

        path = self._claim(path, "trace")
        trace = Observer.trace = Trace()

        def write() -> None:
            with open(path, "w", encoding="ascii") as file:
                trace.write(file)

        self._add(write)

    def add_report(self, page: str | None) -> None:
        from gmploop.diagnostics.sampler import Sampler

        path = page and self._claim(page, "report")
        sampler = Observer.sampler = Sampler()
        registry.wants_all_reasons = True

        def write() -> None:
            from gmploop.diagnostics import measuring, report_page

            findings = measuring.findings_of(sampler)
            report = measuring.report_on(sampler, findings) if sampler.loops else None
            if report is None or report.usage is None:
                say("gmploop: the loop had too little work to measure." if report else _NO_LOOP)
            else:
                say(f"\ngmploop's report on {printable(self._program)}\n\n{report}")
            if path:
                with open(path, "w", encoding="utf-8") as file:
                    file.write(report_page.page(self._program, report, findings))
                say(f"\ngmploop: wrote {printable(path)}")

        def write_last() -> None:
            sampler.stop()
            write()

        self._add(write_last)
        _handle(signal.SIGUSR1, lambda *_: self._in_a_thread(write))

    def _claim(self, path: str, what: str) -> str:
        """Fail now if the file cannot be written. The program may change folder later."""
        if path.endswith(".py") or os.path.realpath(path) == os.path.realpath(self._program):
            raise UsageError(f"--{what} would overwrite the program {path}")
        try:
            open(path, "a").close()
        except OSError as error:
            raise UsageError(f"cannot write the {what} to {path}: {error.strerror}") from None
        return os.path.abspath(path)

    def _add(self, writer: Callable[[], None]) -> None:
        if not self._writers:
            atexit.register(self._write_all)
            # Servers are usually stopped with SIGTERM, whose default action skips exit handlers.
            _handle(signal.SIGTERM, self._write_and_die)
        self._writers.append(writer)

    def _write_all(self) -> None:
        while self._writers:
            self._write(self._writers.pop(0))

    def _write(self, writer: Callable[[], None]) -> None:
        try:
            if os.getpid() == self._process:  # A forked child must not write it too.
                writer()
        except OSError as error:
            say(f"gmploop: cannot write {printable(str(error.filename))}: {error.strerror}")

    def _in_a_thread(self, writer: Callable[[], None]) -> threading.Thread:
        """A signal may have broken into code that holds a lock which the writer needs."""
        thread = threading.Thread(target=self._write, args=[writer], daemon=True)
        thread.start()
        return thread

    def _write_and_die(self, number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # `timeout`, for one, sends it twice.
        with suppress(RuntimeError):  # No thread can be started.
            self._in_a_thread(self._write_all).join(_LONGEST_WRITING)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _handle(number: int, handler: Callable[[int, object], object]) -> None:
    if signal.getsignal(number) is signal.SIG_DFL:
        signal.signal(number, handler)
