"""Every row, with its targets. A row that names none must not fall below stock asyncio."""

import socket

from benchmarks import load, ordinary, setups, shop
from benchmarks.machine import CORES
from benchmarks.measures import (
    BothPlacements,
    Channels,
    ColdUneven,
    Conversation,
    Http,
    Program,
    StartUp,
    Uneven,
)
from benchmarks.processes import PER_CORE
from benchmarks.row import Row, Target

STOCK = Target(1, "asyncio")
NEAR_STOCK = Target(0.95, "asyncio")
NEAR_UVLOOP = Target(0.9, "uvloop")
UVLOOP = Target(1, "uvloop")
PLAIN_IO = (STOCK, Target(0.95, "uvloop"))
TRIVIAL = (NEAR_STOCK, Target(0.95, "asyncio", "memory"))
LIGHT_P99 = (Target(10, PER_CORE, "p99"),)
QUEUES = (Target(1, "janus"), Target(1, "culsans"))


def echo(workload: str, size: int, kind: socket.SocketKind = socket.SOCK_STREAM) -> Conversation:
    return Conversation(load.echo(size, kind), workload=f"echo:{workload}", app=None)


def slow(path: str, connections: int) -> Conversation:
    """wrk drops the requests in flight when it stops, which here is much of a short sample."""
    return Conversation(load.http_get(path), connections)


HANDLERS = [
    Row("http-cpu", "Handler: 1 ms of Python", Http("/cpu/1"),
        (Target(1.85, "uvloop"), Target(1, PER_CORE)), (NEAR_STOCK,), stretch=2),
    Row("http-cpu-long", "Handler: 8 ms of Python", Http("/cpu/8"), (Target(1, PER_CORE),),
        stretch=3),
    Row("http-json", "Handler: 100 JSON rows", Http("/rows"),
        (Target(1.6, "uvloop"), Target(1, PER_CORE))),
    Row("http-hello", "Handler: hello world", Http("/"),
        (Target(1.15, "uvloop"), Target(1, PER_CORE)), (NEAR_STOCK,)),
    Row("http-browser", "Handler: hello world, with a browser's headers",
        Http("/", headers=load.BROWSER), (Target(0.95, PER_CORE),)),
    Row("http-shared", "Handler: hello world that counts its hits", Http("/count"),
        (Target(1.15, "uvloop"),)),
    Row("http-gated", "Handler: writes shared state, then 3 ms of Python",
        Http("/count-and-compute"), (Target(1.7, "uvloop"),), stretch=2),
    Row("http-home", "App that stays wholly at home",
        Http("/", app="benchmarks.workloads.web:make_stateful_app"), (NEAR_UVLOOP,)),
    Row("http-blocking", "Handler: blocks for 10 ms", slow("/block", 64),
        (Target(20, PER_CORE),), (Target(20, "asyncio"),), stretch=2),
    Row("http-bcrypt", "Handler: bcrypt", slow("/bcrypt", 8 * CORES),
        gil_targets=(Target(1.7, "asyncio"),)),
    Row("http-compress", "Handler: compresses 1 MB", slow("/compress", 4 * CORES),
        gil_targets=(Target(1.7, "asyncio"),)),
]  # fmt: skip

TRAFFIC = [
    Row("connections-1", "One connection", Http("/", connections=1), (Target(0.9, "asyncio"),)),
    Row("connections-2000", "2,000 connections", Http("/", connections=2000), stretch=2),
    Row("connections-new", "A connection for each request",
        Http("/", headers=("Connection: close",)), (STOCK, UVLOOP)),
    Row("tls", "Hello world over TLS", Http("/", scheme="https"), (Target(0.95, PER_CORE),),
        setup=setups.certificate),
    Row("body-100b", "Response of 100 B", Http("/download/2")),
    Row("body-100kb", "Response of 100 kB", Http("/download/5")),
    Row("body-10mb", "Response of 10 MB", Http("/download/7", connections=8), PLAIN_IO),
    Row("body-upload", "Request of 100 kB", Http("/upload", body="x" * 100_000)),
    Row("static-10kb", "Static file of 10 kB", Http("/static/small"), PLAIN_IO,
        setup=setups.static_files),
    Row("static-1mb", "Static file of 1 MB", Http("/static/large"), PLAIN_IO,
        setup=setups.static_files),
    Row("websocket", "Websocket echo, 100 B", Conversation(load.websocket_echo("/echo")), PLAIN_IO),
    Row("echo-protocol", "Protocol echo, 1 kB", echo("protocol", 1000), PLAIN_IO),
    Row("echo-stream", "Stream echo, 1 kB", echo("stream", 1000), PLAIN_IO),
    Row("echo-udp", "UDP echo, 100 B", echo("datagram", 100, socket.SOCK_DGRAM)),
]  # fmt: skip

UNEVEN = [
    Row("uneven-together", "Hot connections (5 ms), on one process", Uneven(5, together=True),
        (Target(1.5, PER_CORE),)),
    Row("uneven-average", "Hot connections (5 ms), mean of both placements", BothPlacements(5)),
    Row("p99-together", "Light requests beside hot ones (40 ms), on one process",
        Uneven(40, together=True), LIGHT_P99),
    Row("p99-apart", "Light requests beside hot ones (40 ms), on a process each",
        Uneven(40, together=False), LIGHT_P99),
    Row("p99-cold", "The same, in a server's first seconds", ColdUneven(40, together=False),
        LIGHT_P99, stretch=3),
]  # fmt: skip

PROGRAMS = [
    Row("gather-cpu", "gather: 48 uneven CPU-bound tasks", Program("tasks:gather_cpu"),
        (Target(1.85, "uvloop"),)),
    Row("gather-gated", "gather: 48 CPU-bound tasks that append to one list",
        Program("tasks:gather_recording"), (Target(1.5, "uvloop"),)),
    Row("gather-blocking", "gather: 50 tasks that block for 20 ms",
        Program("tasks:gather_blocking"), (Target(30, "uvloop"),), (Target(15, "asyncio"),)),
    Row("gather-trivial", "gather: 100,000 trivial tasks", Program("tasks:gather_trivial"),
        TRIVIAL, (Target(0.98, "asyncio"),)),
    Row("client-users", "Load test: a session for each user", Program("clients:load_test"),
        (Target(1.5, "uvloop"),), setup=setups.nginx),
    Row("client-shared", "Client: one shared session", Program("clients:shared_session"),
        setup=setups.nginx),
    Row("channel-1", "Channel of capacity 1", Channels(1), QUEUES),
    Row("channel-128", "Channel of capacity 128", Channels(128), QUEUES),
    Row("to-thread-1", "to_thread, one at a time", Program("tasks:to_thread", {"at_once": 1})),
    Row("to-thread-100", "to_thread, 100 at once", Program("tasks:to_thread", {"at_once": 100})),
    Row("start-up", "Start-up of a process", StartUp("tasks:nothing")),
]  # fmt: skip

AT_HOME = [
    Row(f"home-{name.replace('_', '-')}", title, Program(f"tasks:{name}"), (target,), stretch=0.5)
    for name, title, target in [
        ("call_soon", "call_soon", STOCK),
        ("timers", "Timers that fire", STOCK),
        ("sleep_zero", "sleep(0)", NEAR_UVLOOP),
        ("timeouts", "Timeouts that do not fire", NEAR_UVLOOP),
        ("queue_ping_pong", "Queue ping-pong", UVLOOP),
        ("tiny_tasks", "Tiny tasks, one at a time", UVLOOP),
    ]
]

ROWS = [*ordinary.ROWS, *HANDLERS, *shop.ROWS, *TRAFFIC, *UNEVEN, *PROGRAMS, *AT_HOME]
