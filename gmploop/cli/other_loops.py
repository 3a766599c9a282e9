"""Says when a program that `gmploop run` has started does not run on gmploop after all."""

import asyncio
import atexit
import functools
import sys
from typing import Any

from gmploop.cli.outputs import say
from gmploop.diagnostics.escaping import printable
from gmploop.loop import Loop

_WAYS = {
    "uvicorn": "give uvicorn `--loop gmploop:new_event_loop`, or `loop=` with that text",
    "sanic": "set SANIC_USE_UVLOOP=false, and run Sanic with --single-process",
    "gunicorn": "use the worker class gmploop.gunicorn.Worker",
}
_ANY_WAY = "turn off the program's choice of loop, or uninstall uvloop if it is chosen by itself"
_SPAWNERS = "multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver"


def watch() -> None:
    """Every loop sets the hooks for asynchronous generators as it starts, uvloop's included."""
    seen: set[type] = set()  # Guarded by its atomic operations.
    set_hooks = sys.set_asyncgen_hooks

    @functools.wraps(set_hooks)
    def note_loop(*arguments: Any, **hooks: Any) -> None:
        loop = getattr(hooks.get("firstiter"), "__self__", None)
        if isinstance(loop, asyncio.AbstractEventLoop) and (cls := type(loop)) not in seen:
            seen.add(cls)
            if not isinstance(loop, Loop):
                name = printable(cls.__module__.partition(".")[0])
                way = next((way for each, way in _WAYS.items() if each in sys.modules), _ANY_WAY)
                say(f"gmploop: not in use: the program chose {name}'s loop. To use it, {way}.")
        set_hooks(*arguments, **hooks)

    @atexit.register
    def note_children() -> None:
        if not seen and any(map(sys.modules.__contains__, _SPAWNERS)):
            say("gmploop: not in use. No loop ran here, and spawned processes do not inherit it.")

    sys.set_asyncgen_hooks = note_loop
