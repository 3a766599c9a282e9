"""Each fault strikes a server while honest clients use it. They must notice nothing.

FAULT_ROUNDS repeats each test with other seeds.
"""

import concurrent.futures
import contextlib
import http.client
import os
import random
import re
import signal
import socket
import struct
import subprocess
import sys
import time

import psutil
import pytest
from traffic import (
    PATIENCE,
    Load,
    read_to_end,
    reply_from,
    request_bytes,
    running_victim,
    wait_until,
)

# Before 3.14 asyncio keeps one current task for a whole loop, so connections stay at home.
CONNECTIONS_LEAVE = sys.version_info >= (3, 14)


@pytest.fixture(params=range(int(os.environ.get("FAULT_ROUNDS", "1"))), ids="seed{}".format)
def chance(request):
    return random.Random(request.param)


@contextlib.contextmanager
def under_load(*, may_log=()):
    """Afterwards the server still serves, has counted right, lets go of its sockets and exits."""
    with running_victim() as victim:
        load = Load(victim)
        try:
            load.goes_on()
            assert victim.control()["steps"] or not CONNECTIONS_LEAVE
            yield victim, load
            load.goes_on()
        finally:
            load.stop()
        load.raise_errors()
        assert victim.control()["hits"] == sum(client.hits for client in load.clients)
        wait_until(lambda: victim.sockets() == 1)  # The one for `control`.
        victim.stop()
        errors = set(re.findall(r"^([\w.]*(?:Error|Planned|Warning)):", victim.log(), re.M))
        assert {error.rpartition(".")[2] for error in errors} <= set(may_log)


RESET_ERRORS = (
    "ConnectionResetError",
    "ClientConnectionResetError",
    "ConnectionError",
    "BrokenPipeError",
)


def reset(sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


def test_resets_at_every_stage_of_a_request(chance):
    with under_load(may_log=RESET_ERRORS) as (victim, _):
        for _ in range(300):
            sock = victim.connect(chance.choice(["web", "web", "echo"]))
            whole = request_bytes(chance.choice(["/echo", "/block", "/flood"]), bytes(50)) * 2
            sock.sendall(whole[: chance.randrange(len(whole) + 1)])
            time.sleep(chance.choice([0, 0, 0.0002, 0.002]))
            reset(sock)


def test_silent_and_slow_clients(chance):
    with under_load() as (victim, load), contextlib.ExitStack() as stack:
        socks = [stack.enter_context(victim.connect(kind)) for kind in ["web", "echo"] * 30]
        slow = {sock: request_bytes("/echo", chance.randbytes(8)) for sock in socks[:20]}
        for index in range(len(slow[socks[0]])):
            for sock, message in slow.items():
                sock.sendall(message[index : index + 1])
            time.sleep(0.002)
        load.goes_on()
        for sock in socks[0:20:2]:
            assert reply_from(sock) == (200, slow[sock][-8:])
        for sock in socks[1:20:2]:
            sock.shutdown(socket.SHUT_WR)
            assert read_to_end(sock) == slow[sock]


def test_a_half_closed_client_gets_every_byte_that_it_sent(chance):
    def send_and_shut(sock, message):
        sock.sendall(message)
        sock.shutdown(socket.SHUT_WR)

    with under_load() as (victim, _), concurrent.futures.ThreadPoolExecutor(1) as sender:
        for size in 1, 70_000, 20_000_000:
            message = b"." + chance.randbytes(size)
            with victim.connect("echo") as sock:
                sent = sender.submit(send_and_shut, sock, message)
                time.sleep(0.05)  # So that the server has to pause.
                assert read_to_end(sock) == message
                sent.result()


def test_clients_that_never_read_are_held_back(chance):
    with under_load(may_log=RESET_ERRORS) as (victim, load), contextlib.ExitStack() as stack:
        memory = psutil.Process(victim.process.pid).memory_info
        before = memory().rss
        for _ in range(8):
            stack.enter_context(victim.connect("web")).sendall(request_bytes("/flood"))
        sock, block = stack.enter_context(victim.connect("echo")), b"." + chance.randbytes(65535)
        sock.settimeout(0.3)
        accepted = 0
        with pytest.raises(TimeoutError):
            while accepted < 2**28:
                accepted += sock.send(block[accepted % len(block) :])
        load.goes_on()
        assert memory().rss - before < 2**27
        sock.settimeout(PATIENCE)
        sock.shutdown(socket.SHUT_WR)
        assert read_to_end(sock) == (block * (accepted // len(block) + 1))[:accepted]


def test_descriptors_running_out(chance):
    with under_load(may_log=["OSError"]) as (victim, _), contextlib.ExitStack() as stack:
        victim.control("limit_descriptors")
        socks = [stack.enter_context(victim.connect("echo")) for _ in range(24)]
        wait_until(lambda: "out of system resource" in victim.log())
        victim.control()
        messages = {sock: b"." + chance.randbytes(100) for sock in socks}
        for sock, message in messages.items():
            sock.sendall(message)
            sock.shutdown(socket.SHUT_WR)
        for sock, message in messages.items():
            assert read_to_end(sock) == message


@pytest.mark.parametrize("arguments", [["--no-threads"], []], ids=["from the start", "later"])
def test_threads_that_cannot_be_started(chance, arguments):
    with running_victim(*arguments) as victim:
        load = Load(victim)
        try:
            for action in "refuse_threads", "allow_threads", "refuse_threads":
                victim.control(action)
                with contextlib.ExitStack() as stack:
                    socks = [stack.enter_context(victim.connect("web")) for _ in range(30)]
                    messages = {sock: chance.randbytes(20) for sock in socks}
                    for sock, message in messages.items():
                        sock.sendall(request_bytes("/block", message))
                    for sock, message in messages.items():
                        assert reply_from(sock) == (200, message)
                load.goes_on()
        finally:
            load.stop()
        load.raise_errors()
        victim.stop()
        assert "Traceback" not in victim.log()


PROTOCOL_PLACES = [
    "data_received", "eof_received", "connection_lost", "pause_writing", "resume_writing",
    "call_soon", "call_later", "done_callback",
]  # fmt: skip
WEB_PLACES = ["handler", "task", "middleware", "on_response_prepare", "body"]


def test_exceptions_in_every_kind_of_callback(chance):
    places = [*PROTOCOL_PLACES, *WEB_PLACES, "connection_made"] * 3
    chance.shuffle(places)
    with under_load(may_log=["Planned"]) as (victim, _):
        for place in places:
            kind = (
                "web" if place in WEB_PLACES else "echo" if place in PROTOCOL_PLACES else "broken"
            )
            with victim.connect(kind) as sock:
                if kind == "web":
                    sock.sendall(request_bytes(f"/raises/{place}"))
                    with contextlib.suppress(http.client.HTTPException):  # It is cut off.
                        assert reply_from(sock)[0] == 500
                    continue
                if kind == "echo":
                    sock.sendall(b"!" + place.encode())
                    sock.shutdown(socket.SHUT_WR)
                read_to_end(sock)

        def reported():
            return re.findall(r"^Planned: (\w+)$", victim.log(), re.M)

        wait_until(lambda: len(reported()) >= len(places))
        assert sorted(reported()) == sorted(places)


@pytest.mark.parametrize("how", ["waits", "blocks", "computes"])
def test_handlers_that_never_return(chance, how):
    if how != "waits" and not CONNECTIONS_LEAVE:
        pytest.skip("such a handler holds up home here, as on asyncio")
    with running_victim("--raise-at-once") as victim, contextlib.ExitStack() as stack:
        load = Load(victim, ["/echo", "/count"])
        stack.callback(load.stop)
        load.goes_on()
        for _ in range(stuck := 2 if how == "computes" else 20):
            stack.enter_context(victim.connect("web")).sendall(request_bytes(f"/never/{how}"))
        load.goes_on()
        load.goes_on()
        load.stop()  # So that the KeyboardInterrupt strikes no callback of asyncio's.
        wait_until(lambda: victim.sockets() <= 1 + stuck)
        victim.process.send_signal(signal.SIGINT)
        assert victim.process.wait(PATIENCE) == 130


def test_a_storm_of_signals(chance):
    with under_load() as (victim, _):
        for _ in range(600):
            victim.process.send_signal(chance.choice([signal.SIGUSR1, signal.SIGUSR2]))
            time.sleep(chance.choice([0, 0.0001, 0.002]))
        victim.process.send_signal(signal.SIGSTOP)
        time.sleep(0.05)
        victim.process.send_signal(signal.SIGCONT)
        wait_until(lambda: victim.control()["signals"])


@pytest.mark.parametrize(
    ("number", "arguments", "status"),
    [(signal.SIGTERM, [], 0), (signal.SIGINT, [], 130), (signal.SIGINT, ["--raise-at-once"], 130)],
    ids=["SIGTERM", "SIGINT", "KeyboardInterrupt"],
)
def test_a_signal_to_stop_at_any_moment(chance, number, arguments, status):
    with running_victim(*arguments) as victim:
        load = Load(victim)
        try:
            load.goes_on(chance.choice([0, 1, 10]))
            time.sleep(chance.random() / 50)
            victim.process.send_signal(number)
            if arguments:
                # As on asyncio, it can strike a wake-up that the clean-up then waits for.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    victim.process.wait(5)
                victim.process.send_signal(number)
            assert victim.process.wait(PATIENCE) == status
        finally:
            load.stop()
        assert arguments or "Traceback" not in victim.log()


def test_forks(chance):
    with under_load() as (victim, load):
        for _ in range(6):
            time.sleep(chance.random() / 100)
            victim.control("fork")
            load.goes_on(2)
