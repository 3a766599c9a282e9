"""The contenders, and starting, watching and ending their processes."""

import contextlib
import importlib.util
import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import psutil

from benchmarks.machine import CORES, HOST, PROJECT, kernel_field

PATIENCE_SECONDS = 20


class DidNotRun(Exception):
    """A contender failed, or something that a row needs is missing."""


@dataclass(frozen=True)
class Contender:
    loop: str  # The module whose run() or new_event_loop() is used.
    processes: int = 1
    procs: int | None = None  # gmploop's, if not the default.

    @property
    def installed(self) -> bool:
        return importlib.util.find_spec(self.loop.partition(".")[0]) is not None


PER_CORE = "uvloop-per-core"
CONTENDERS = {
    "gmploop": Contender("gmploop"),
    "asyncio": Contender("asyncio"),
    "uvloop": Contender("uvloop"),
    PER_CORE: Contender("uvloop", processes=CORES),
    "zuvloop": Contender("zuvloop"),
    "mt-asyncio": Contender("mt_asyncio.asyncio"),
}


@dataclass(frozen=True)
class Child:
    process: subprocess.Popen[str]
    log: IO[str]

    def report(self, seconds: float = 0) -> dict[str, Any]:
        """Wait for the one line that the child prints."""
        if not select.select([self.process.stdout], [], [], seconds + PATIENCE_SECONDS)[0]:
            raise self.failure("timed out")
        if not (line := self.process.stdout.readline()):
            raise self.failure("exited")
        return json.loads(line)

    def failure(self, what: str) -> DidNotRun:
        self.log.seek(0)
        return DidNotRun(f"{what}\n{self.log.read()[-2000:]}".strip())

    def cpu_seconds(self) -> float:
        if self.process.poll() is not None:
            raise self.failure(f"exited with status {self.process.returncode}")
        times = psutil.Process(self.process.pid).cpu_times()
        return times.user + times.system

    def main_thread_seconds(self) -> float:
        main = min(
            psutil.Process(self.process.pid).threads(), key=lambda t: t.id != self.process.pid
        )
        return main.user_time + main.system_time

    def megabytes(self) -> float:
        """Resident memory: the peak on Linux, the present figure elsewhere."""
        if peak := kernel_field(f"/proc/{self.process.pid}/status", "VmHWM"):
            return int(peak.split()[0]) / 1024
        return psutil.Process(self.process.pid).memory_info().rss / 2**20


@contextlib.contextmanager
def child(
    contender: Contender, workload: str, options: dict[str, Any], **how: Any
) -> Iterator[Child]:
    """Run a workload for the length of the block: for some ``seconds``, or on ``descriptors``."""
    order = [contender.loop, f"benchmarks.workloads.{workload}", options, how]
    settings = {"PYTHONDONTWRITEBYTECODE": ""}  # So that modules load as they do after pip install.
    if contender.procs:
        settings["GMPLOOP_PROCS"] = str(contender.procs)
    with (
        tempfile.TemporaryFile("a+", errors="replace") as log,
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.child", json.dumps(order)],
            cwd=PROJECT,
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            pass_fds=how.get("descriptors", ()),
        ) as process,
    ):
        try:
            yield Child(process, log)
        finally:
            process.kill()


@dataclass(frozen=True)
class Servers:
    children: list[Child]
    port: int  # The kernel deals this port's connections out among the processes.
    own_ports: list[int]  # One for each process, for load that must choose where it lands.

    def cpu_seconds(self) -> float:
        return sum(each.cpu_seconds() for each in self.children)

    def main_thread_seconds(self) -> float:
        return sum(each.main_thread_seconds() for each in self.children)

    def megabytes(self) -> float:
        return sum(each.megabytes() for each in self.children)

    def wait_until_idle(self) -> None:
        """Wait for the processes' CPU clocks to stand still, but for no more than a second."""
        for _ in range(40):
            before = self.cpu_seconds()
            time.sleep(0.025)
            if self.cpu_seconds() == before:
                break


def bound_socket(kind: socket.SocketKind, port: int = 0, *, shared: bool = False) -> socket.socket:
    sock = socket.socket(type=kind)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
    sock.bind((HOST, port))
    return sock


@contextlib.contextmanager
def servers(
    contender: Contender, workload: str, options: dict[str, Any], kind: socket.SocketKind
) -> Iterator[Servers]:
    with contextlib.ExitStack() as stack:
        children, port, own_ports = [], 0, []
        for _ in range(contender.processes):
            with (
                bound_socket(kind, port, shared=contender.processes > 1) as common,
                bound_socket(kind) as own,
            ):
                port = common.getsockname()[1]
                own_ports.append(own.getsockname()[1])
                descriptors = [common.fileno(), own.fileno()]
                started = child(contender, workload, options, descriptors=descriptors)
                children.append(stack.enter_context(started))
        for each in children:
            each.report()
        yield Servers(children, port, own_ports)
