"""Makes ``OUTSIDE_LOOP`` the default loop of every Python process that a suite starts."""

import asyncio
import logging
import os
import pkgutil
import threading
import weakref

_factory = pkgutil.resolve_name(os.environ["OUTSIDE_LOOP"])

# Written by any thread that makes a loop, one atomic operation at a time.
home_threads: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, int]
home_threads = weakref.WeakKeyDictionary()
loops_made: list[None] = []


def new_loop() -> asyncio.AbstractEventLoop:
    loop: asyncio.AbstractEventLoop = _factory()
    home_threads[loop] = threading.get_ident()
    loops_made.append(None)
    return loop


# Some tests block the loop on purpose, silence asyncio's report of that, and expect no output.
logging.getLogger("gmploop").addHandler(logging.NullHandler())

# Suites reset the policy between tests, so it is the default policy's class that must change.
vars(asyncio.unix_events)["_UnixDefaultEventLoopPolicy"]._loop_factory = staticmethod(new_loop)
vars(asyncio)["EventLoop"] = staticmethod(new_loop)  # Test classes keep it as an attribute.
