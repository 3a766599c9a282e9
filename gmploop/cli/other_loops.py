"""Says when a program that `gmploop run` has started does not run on gmploop after all."""

import asyncio
import functools
import sys
from typing import Any

from gmploop.cli.outputs import say
from gmploop.diagnostics.escaping import printable
from gmploop.loop import Loop

_WAYS = {
    "sanic": "set SANIC_USE_UVLOOP=false, and run Sanic with --single-process",
    "uvicorn": "give uvicorn `--loop gmploop:new_event_loop`, or `loop=` with that text",
    "gunicorn": "use the worker class gmploop.gunicorn.Worker",
}
_ANY_WAY = "turn off the program's choice of loop, or uninstall uvloop if it is chosen by itself"

_seen: set[type] = set()  # The classes of loops that have run. Guarded by its atomic operations.


def watch() -> None:
    """Every loop sets the hooks for asynchronous generators as it starts, uvloop's included."""
    set_hooks = sys.set_asyncgen_hooks

    @functools.wraps(set_hooks)
    def note_loop(*arguments: Any, **hooks: Any) -> None:
        loop = getattr(hooks.get("firstiter"), "__self__", None)
        if isinstance(loop, asyncio.AbstractEventLoop) and type(loop) not in _seen:
            _seen.add(type(loop))
            if not isinstance(loop, Loop):
                name = printable(type(loop).__module__.partition(".")[0])
                way = _way_for_server() or _ANY_WAY
                say(f"gmploop: not in use: the program chose {name}'s loop. To use it, {way}.")
        set_hooks(*arguments, **hooks)

    sys.set_asyncgen_hooks = note_loop
    sys.meta_path.insert(0, _SpawnWatcher)


class _SpawnWatcher:
    """Finds no module. `multiprocessing` imports this one when it first spawns a process."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "multiprocessing.popen_spawn_posix" and not _seen and (way := _way_for_server()):
            say(f"gmploop: `gmploop run` does not reach worker processes. To use gmploop, {way}.")


def _way_for_server() -> str:
    return next((way for server, way in _WAYS.items() if server in sys.modules), "")
