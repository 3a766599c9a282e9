"""Runs programs from real files, since gates need source, beside a server that echoes lines."""

import asyncio
import itertools
import textwrap

import aiohttp  # noqa: F401  A program gets its gates at once only if it has imported a client.

import gmploop

PRELUDE = """
import asyncio, contextlib, contextvars, threading, time, traceback
HOME = threading.get_ident()
log = []

def heavy(size=300):
    sum(number * number for number in range(size))
    return "home" if threading.get_ident() == HOME else "away"

async def echo(reader, writer):
    SERVED.append(1)
    while line := await reader.readline():
        writer.write(line)
    writer.close()

SERVED = []

async def connected(user, port, *arguments):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"line\\n" * 1000)
    try:
        return await user(reader, *arguments)
    finally:
        writer.transport.abort()

async def run_users(user, count):
    async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
        server.get_loop().set_exception_handler(lambda *_: None)
        port = server.sockets[0].getsockname()[1]
        return await asyncio.gather(*(connected(user, port, each) for each in range(count)))
"""

_numbers = itertools.count()


def load(folder, source):
    path = folder / f"program{next(_numbers)}.py"
    path.write_text(PRELUDE + textwrap.dedent(source))
    namespace = {"__name__": path.stem, "__file__": str(path)}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    return namespace


def run(folder, source, *, users=4, on=gmploop):
    """Return what each `user(reader, number)` has returned, and the program's globals."""
    program = load(folder, source)
    return on.run(program["run_users"](program["user"], users)), program


def both(folder, source, **options):
    return [run(folder, source, on=each, **options)[0] for each in (gmploop, asyncio)]
