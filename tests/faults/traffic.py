"""Starts the victim, and keeps honest clients on it that check every byte of every reply."""

import contextlib
import http.client
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from support.services import HOST

PATIENCE = 30


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)


def read_to_end(sock):
    return b"".join(iter(lambda: sock.recv(65536), b""))


def request_bytes(path, body=b""):
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def reply_from(sock):
    with http.client.HTTPResponse(sock) as response:
        response.begin()
        return response.status, response.read()


class Victim:
    def __init__(self, process, log):
        self.process, self._log = process, log
        line = process.stdout.readline()
        assert line, self.log()
        self.ports = dict(zip(["web", "echo", "broken"], json.loads(line), strict=True))
        self._control = self.connect("web")

    def connect(self, kind):
        return socket.create_connection((HOST, self.ports[kind]), PATIENCE)

    def control(self, action="read"):
        self._control.sendall(request_bytes(f"/control/{action}"))
        status, body = reply_from(self._control)
        assert status == 200, self.log()
        return json.loads(body)

    def sockets(self):
        """Count the connections that the server holds, without asking it."""
        held = psutil.Process(self.process.pid).net_connections("tcp")
        return sum(each.status != psutil.CONN_LISTEN for each in held)

    def log(self):
        return Path(self._log.name).read_text()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.log()


@contextlib.contextmanager
def running_victim(*arguments):
    command = [sys.executable, str(Path(__file__).with_name("victim.py")), *arguments]
    environment = os.environ | {"GMPLOOP_COST_RULE": "off"}
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=environment) as process,
    ):
        try:
            victim = Victim(process, log)
            with victim._control:
                yield victim
        except BaseException as error:
            error.add_note(f"the server's log:\n{Path(log.name).read_text()[-3000:]}")
            raise
        finally:
            process.kill()


class Client(threading.Thread):
    """Sends messages that no other client sends, and connects anew now and then."""

    def __init__(self, victim, kind, seed, paths):
        super().__init__(daemon=True)
        self._victim, self._kind, self._paths = victim, kind, paths
        self._random = random.Random(seed)
        self.stopping = False
        self.replies = self.hits = 0
        self.error = None

    def run(self):
        try:
            while not self.stopping:
                with self._victim.connect(self._kind) as sock:
                    for _ in range(self._random.randrange(1, 20)):
                        self._exchange(sock)
        except Exception as error:
            self.error = error

    def _exchange(self, sock):
        message = b"." + self._random.randbytes(self._random.choice([16, 300, 40_000]))
        if self._kind == "web":
            path = self._random.choice(self._paths)
            sock.sendall(request_bytes(path, message))
            assert reply_from(sock) == (200, message)
            self.hits += path == "/count"
        else:
            sock.sendall(message)
            with sock.makefile("rb") as stream:
                assert stream.read(len(message)) == message
        self.replies += 1
        time.sleep(0.001)


class Load:
    """Clients of both servers. The web clients dock and undock, as their routes take turns."""

    def __init__(self, victim, paths=("/echo", "/echo", "/count", "/block")):
        kinds = itertools.islice(itertools.cycle(["web", "echo"]), 6)
        self.clients = [Client(victim, kind, seed, paths) for seed, kind in enumerate(kinds)]
        for client in self.clients:
            client.start()

    def goes_on(self, replies=10):
        """Wait until every client has had some more right replies."""
        for client, goal in [(client, client.replies + replies) for client in self.clients]:
            wait_until(lambda client=client, goal=goal: client.error or client.replies >= goal)
        self.raise_errors()

    def raise_errors(self):
        for client in self.clients:
            if client.error is not None:
                raise client.error

    def stop(self):
        for client in self.clients:
            client.stopping = True
        for client in self.clients:
            client.join(PATIENCE)
