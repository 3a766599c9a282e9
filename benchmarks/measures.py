"""The ways to measure a contender. Each ``start`` yields a function that takes one sample."""

import contextlib
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, field, replace
from typing import Any, ClassVar

from benchmarks import load
from benchmarks.load import Tally
from benchmarks.machine import CONNECTIONS, CORES, HOST
from benchmarks.processes import CONTENDERS, PER_CORE, DidNotRun, Servers, child, servers

WARM_UP_SECONDS = 0.5
Options = dict[str, Any]


class NothingAnswered(DidNotRun):
    """Forgiven in a warm-up, which a slow first request may outlast."""


@dataclass(frozen=True)
class Sample:
    rate: float  # Operations a second.
    p99: float | None  # Milliseconds.
    cpu: float  # Microseconds for each operation.
    cores: float
    home: float  # The main thread's share of the CPU time, in percent.
    memory: float  # MiB.
    errors: int

    @classmethod
    def of(cls, tally: Tally, cores: float, home: float, memory: float) -> "Sample":
        if not tally.operations:
            raise NothingAnswered("nothing was answered")
        rate = tally.operations / tally.seconds
        p99 = tally.p99 and tally.p99 * 1e3
        return cls(rate, p99, cores / rate * 1e6, cores, min(100 * home, 100), memory, tally.errors)


Sampler = Callable[[float], Sample]


@dataclass(frozen=True)
class Program:
    """A coroutine function, repeated in a new process for each sample. Nothing is warmed up."""

    workload: str
    options: Options = field(default_factory=dict)

    def contenders(self) -> list[str]:
        return [name for name, each in CONTENDERS.items() if each.installed and name != PER_CORE]

    @contextlib.contextmanager
    def start(self, name: str, options: Options) -> Iterator[Sampler]:
        yield lambda seconds: self.sample(name, self.options | options, seconds)

    def sample(self, name: str, options: Options, seconds: float) -> Sample:
        with child(CONTENDERS[name], self.workload, options, seconds=seconds) as program:
            report = program.report(seconds)
            tally = Tally(report["operations"], report["seconds"], load.p99(report["latencies"]))
            cpu, main = report["cpu_seconds"], report["main_seconds"]
            return Sample.of(tally, cpu / tally.seconds, main / cpu, program.megabytes())


class Script(Program):
    """A whole process, from its start to its result. A process for each core splits the inputs."""

    def contenders(self) -> list[str]:
        return [name for name, each in CONTENDERS.items() if each.installed]

    def sample(self, name: str, options: Options, seconds: float) -> Sample:
        contender, started = CONTENDERS[name], time.perf_counter()
        shares = [options["inputs"][n :: contender.processes] for n in range(contender.processes)]
        with contextlib.ExitStack() as stack:
            children = [child(contender, self.workload, {"inputs": s}, seconds=0) for s in shares]
            running = Servers(list(map(stack.enter_context, children)), 0, [])
            operations = sum(each.report()["operations"] for each in running.children)
            tally, cpu = Tally(operations, time.perf_counter() - started), running.cpu_seconds()
            home = running.main_thread_seconds() / cpu
            return Sample.of(tally, cpu / tally.seconds, home, running.megabytes())


class StartUp(Program):
    """From a new process to the end of its first coroutine."""

    def sample(self, name: str, options: Options, seconds: float) -> Sample:
        starts, cpu_seconds, started = 0, 0.0, time.perf_counter()
        while not starts or time.perf_counter() - started < seconds:
            with child(CONTENDERS[name], self.workload, options, seconds=0) as program:
                starts += program.report()["operations"]
                cpu_seconds += program.cpu_seconds()
                memory = program.megabytes()
        tally = Tally(starts, time.perf_counter() - started)
        return Sample.of(tally, cpu_seconds / tally.seconds, 1, memory)


@dataclass(frozen=True)
class Channels:
    """gmploop's channel beside the cross-thread queues, which run on uvloop."""

    capacity: int

    def contenders(self) -> list[str]:
        return ["gmploop", "janus", "culsans"]

    def start(self, name: str, options: Options) -> contextlib.AbstractContextManager[Sampler]:
        program = Program(f"channels:with_{name}", {"capacity": self.capacity})
        return program.start(name if name == "gmploop" else "uvloop", options)


@dataclass(frozen=True, kw_only=True)
class Server:
    """A server under load. It is warmed up once, and idles while the others take their turns."""

    app: str | None = "benchmarks.workloads.web:make_app"
    workload: str = "serving:serve"
    kind: ClassVar[socket.SocketKind] = socket.SOCK_STREAM

    def contenders(self) -> list[str]:
        return [name for name, each in CONTENDERS.items() if each.installed]

    @contextlib.contextmanager
    def start(self, name: str, options: Options) -> Iterator[Sampler]:
        options = options | {"app": self.app} if self.app else options
        with servers(CONTENDERS[name], self.workload, options, self.kind) as running:
            with contextlib.suppress(NothingAnswered):
                self.sample(running, WARM_UP_SECONDS)
            yield lambda seconds: self.sample(running, seconds)

    def sample(self, running: Servers, seconds: float) -> Sample:
        started, cpu_started = time.perf_counter(), running.cpu_seconds()
        main_started = running.main_thread_seconds()
        tally = self.apply_load(running, seconds)
        cpu, elapsed = running.cpu_seconds() - cpu_started, time.perf_counter() - started
        home = (running.main_thread_seconds() - main_started) / (cpu or 1)
        running.wait_until_idle()  # wrk leaves requests behind, which would slow the next sample.
        return Sample.of(tally, cpu / elapsed, home, running.megabytes())

    def apply_load(self, running: Servers, seconds: float) -> Tally:
        raise NotImplementedError


@dataclass(frozen=True)
class Http(Server):
    """wrk against one path. With a body, it sends POST requests."""

    path: str
    connections: int = CONNECTIONS
    headers: tuple[str, ...] = ()
    body: str = ""
    scheme: str = "http"

    def apply_load(self, running: Servers, seconds: float) -> Tally:
        url = f"{self.scheme}://{HOST}:{running.port}{self.path}"
        return load.wrk(url, self.connections, seconds, headers=self.headers, body=self.body)


@dataclass(frozen=True)
class Conversation(Server):
    """The Python load generator against a server."""

    dialogue: load.Dialogue
    connections: int = CONNECTIONS

    @property
    def kind(self) -> socket.SocketKind:
        return self.dialogue.kind

    def apply_load(self, running: Servers, seconds: float) -> Tally:
        with load.crowd(self.dialogue, [running.port] * self.connections) as crowd:
            return crowd(seconds)


@dataclass(frozen=True)
class Uneven(Server):
    """A hot connection for each core, among light ones that pause between requests.

    The rate is that of the hot requests, and the p99 that of the light ones. With a process per
    core, the hot connections land all together on one process, or apart on one each.
    """

    milliseconds: int
    together: bool

    def apply_load(self, running: Servers, seconds: float) -> Tally:
        ports = running.own_ports[:1] if self.together else running.own_ports
        hot_ports = [ports[number % len(ports)] for number in range(CORES)]
        with (
            load.crowd(load.http_get("/"), [running.port] * CONNECTIONS, pause=0.05) as light_crowd,
            load.crowd(load.http_get(f"/cpu/{self.milliseconds}"), hot_ports) as hot_crowd,
            ThreadPoolExecutor(1) as pool,
        ):
            background = pool.submit(light_crowd, seconds)
            hot, light = hot_crowd(seconds), background.result()
        return replace(hot, p99=light.p99, errors=hot.errors + light.errors)


class ColdUneven(Uneven):
    """The same from the moment that a new server listens."""

    @contextlib.contextmanager
    def start(self, name: str, options: Options) -> Iterator[Sampler]:
        def sample(seconds: float) -> Sample:
            with servers(CONTENDERS[name], self.workload, {"app": self.app}, self.kind) as running:
                return self.sample(running, seconds)

        yield sample


@dataclass(frozen=True)
class BothPlacements(Server):
    """The mean of the two placements, which on two cores are equally likely."""

    milliseconds: int

    def sample(self, running: Servers, seconds: float) -> Sample:
        placements = (Uneven(self.milliseconds, together) for together in (True, False))
        samples = [each.sample(running, seconds) for each in placements]
        means = map(statistics.fmean, zip(*map(astuple, samples), strict=True))
        return replace(Sample(*means), errors=sum(each.errors for each in samples))


Measure = Program | Channels | Server
