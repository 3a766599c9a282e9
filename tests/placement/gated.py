"""Runs programs from real files, since gates need source, as servers that are sent many lines."""

import asyncio
import itertools
import textwrap

import aiohttp  # noqa: F401  A program gets its gates at once only if it has imported a client.

import gmploop

PRELUDE = """
import asyncio, contextlib, contextvars, socket, threading, time, traceback
HOME = threading.get_ident()
log = []

def heavy(size=300):
    sum(number * number for number in range(size))
    return "home" if threading.get_ident() == HOME else "away"

SERVED = []

async def run_users(user, count):
    results = [asyncio.get_running_loop().create_future() for _ in range(count)]
    numbers = iter(range(count))

    async def serve(reader, writer):
        result = results[number := next(numbers)]
        try:
            result.set_result(await user(reader, number))
        except Exception as error:
            result.set_exception(error)
        writer.transport.abort()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        with contextlib.ExitStack() as clients:
            for _ in range(count):
                client = socket.create_connection(server.sockets[0].getsockname())
                clients.enter_context(client).sendall(b"line\\n" * 1000)
            return await asyncio.gather(*results)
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
