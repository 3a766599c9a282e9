"""Load generators: wrk, and a small one in Python for other protocols and slow requests."""

import contextlib
import json
import math
import re
import selectors
import shutil
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.machine import HOST, LOAD_THREADS
from benchmarks.processes import PATIENCE_SECONDS, DidNotRun

WRK = shutil.which("wrk")
BROWSER = ("Sec-Fetch-Mode: navigate", "Sec-Fetch-Site: none", "Upgrade-Insecure-Requests: 1")


@dataclass(frozen=True)
class Tally:
    operations: int
    seconds: float
    p99: float | None = None  # In seconds.
    errors: int = 0


def p99(latencies: list[float]) -> float | None:
    return sorted(latencies)[len(latencies) * 99 // 100] if latencies else None


def wrk(
    url: str, connections: int, seconds: float, *, headers: Sequence[str] = (), body: str = ""
) -> Tally:
    if WRK is None:
        raise DidNotRun("wrk is not installed")
    command = [WRK, f"-t{min(LOAD_THREADS, connections)}", f"-c{connections}", "--timeout=10s"]
    command += [f"-d{math.ceil(seconds)}s", f"-s{Path(__file__).with_name('wrk.lua')}"]
    command += [*(f"-H{header}" for header in headers), url, "--", body]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            # wrk counts whole seconds only, but reports properly when it is interrupted.
            time.sleep(seconds)
            process.send_signal(signal.SIGINT)
            output = process.communicate(timeout=PATIENCE_SECONDS)[0]
        finally:
            process.kill()
    if process.returncode:
        raise DidNotRun(f"wrk failed\n{output}")
    return Tally(**json.loads(output.splitlines()[-1]))


@dataclass(frozen=True)
class Dialogue:
    """What a client sends again and again, and how it tells a whole reply and a right one."""

    request: bytes
    is_whole: Callable[[bytes], bool]
    reply_start: bytes
    handshake: bytes = b""
    kind: socket.SocketKind = socket.SOCK_STREAM
    skip: int = 0  # Bytes before `reply_start`.


def echo(size: int, kind: socket.SocketKind = socket.SOCK_STREAM) -> Dialogue:
    payload = b"x" * size
    return Dialogue(payload, lambda reply: len(reply) >= size, payload, kind=kind)


def websocket_echo(path: str) -> Dialogue:
    return websocket_call("x" * 100, b"x" * 100, path, opcode=0x82)


def websocket_call(text: str, reply_start: bytes, path: str = "/", opcode: int = 0x81) -> Dialogue:
    """For a message and a reply of under 126 bytes. A mask of zeros changes nothing."""
    handshake = (
        f"GET {path} HTTP/1.1\r\nHost: {HOST}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}==\r\n\r\n"
    )
    request = bytes([opcode, 0x80 | len(text), 0, 0, 0, 0]) + text.encode()

    def is_whole(reply: bytes) -> bool:
        return len(reply) > 1 and len(reply) >= 2 + reply[1]

    return Dialogue(request, is_whole, reply_start, handshake.encode(), skip=2)


def http_get(path: str) -> Dialogue:
    def is_whole(reply: bytes) -> bool:
        head, _, body = reply.partition(b"\r\n\r\n")
        length = re.search(rb"Content-Length: (\d+)", head)
        return length is not None and len(body) >= int(length[1])

    request = f"GET {path} HTTP/1.1\r\nHost: {HOST}\r\n\r\n"
    return Dialogue(request.encode(), is_whole, b"HTTP/1.1 200")


@contextlib.contextmanager
def crowd(
    dialogue: Dialogue, ports: Sequence[int], pause: float = 0
) -> Iterator[Callable[[float], Tally]]:
    """Open a connection to each port, and yield a function that loads them for some seconds.

    Each connection has had one reply by then, so that no figure includes a wait to be accepted.
    """

    def converse_on_all(seconds: float) -> Tally:
        threads = min(LOAD_THREADS, len(sockets))
        started = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            shares = [
                pool.submit(converse, dialogue, sockets[first::threads], seconds, pause)
                for first in range(threads)
            ]
        elapsed = time.perf_counter() - started
        latencies = [latency for share in shares for latency in share.result()[0]]
        errors = sum(share.result()[1] for share in shares)
        return Tally(len(latencies), elapsed, p99(latencies), errors)

    with contextlib.ExitStack() as stack:
        try:
            sockets = [stack.enter_context(socket.socket(type=dialogue.kind)) for _ in ports]
            for sock, port in zip(sockets, ports, strict=True):
                connect(sock, port, dialogue.handshake)
            converse_on_all(0)
            yield converse_on_all
        except OSError as error:
            raise DidNotRun(f"a connection failed: {error!r}") from error


def converse(
    dialogue: Dialogue, sockets: list[socket.socket], seconds: float, pause: float
) -> tuple[list[float], int]:
    """Send until the time is up, then await the last replies. Return latencies and errors."""
    latencies, errors, sent_at, partial = [], 0, {}, {}
    started = time.perf_counter()
    # Staggered, or connections that pause would all ask at the same moments.
    due = deque((started + pause * n / len(sockets), sock) for n, sock in enumerate(sockets))
    with selectors.DefaultSelector() as selector:
        for sock in sockets:
            selector.register(sock, selectors.EVENT_READ)
        while due or sent_at:
            while due and due[0][0] <= (now := time.perf_counter()):
                _, sock = due.popleft()
                sent_at[sock] = now
                sock.sendall(dialogue.request)
            ready = selector.select(due[0][0] - now if due else PATIENCE_SECONDS)
            if not ready and not due:
                raise TimeoutError("a reply never came")
            for key, _ in ready:
                sock = key.fileobj
                if not (data := sock.recv(65536)) or sock not in sent_at:
                    raise ConnectionError("the server hung up or spoke out of turn")
                reply = partial.pop(sock, b"") + data
                if not dialogue.is_whole(reply):
                    partial[sock] = reply
                    continue
                now = time.perf_counter()
                latencies.append(now - sent_at.pop(sock))
                errors += not reply.startswith(dialogue.reply_start, dialogue.skip)
                if now + pause < started + seconds:
                    due.append((now + pause, sock))
    return latencies, errors


def connect(sock: socket.socket, port: int, handshake: bytes) -> None:
    sock.settimeout(PATIENCE_SECONDS)
    try:
        sock.connect((HOST, port))
        if handshake:
            sock.sendall(handshake)
            with sock.makefile("rb") as reply:
                while reply.readline().strip():
                    pass
    except OSError as error:
        raise DidNotRun(f"a connection failed: {error!r}") from error
    sock.settimeout(None)  # A timeout would add a poll() to every call.
