"""The loops that the tests run on."""

import asyncio
import importlib.util
import pkgutil

import gmploop


def stock_loop():
    return asyncio.SelectorEventLoop()


def gmp_loop():
    # A fixed number, so that a machine with one core tests the same paths as one with many.
    return gmploop.new_event_loop(procs=4)


def uv_loop():
    return pkgutil.resolve_name("uvloop:new_event_loop")()


def factories_for(test):
    """Return the loop factories, by name, that a test's markers ask for."""
    factories = {"asyncio": stock_loop, "gmploop": gmp_loop}
    if test.get_closest_marker("gmploop_only"):
        del factories["asyncio"]
    if test.get_closest_marker("uvloop_too") and importlib.util.find_spec("uvloop"):
        uv_loop().close()  # libuv's first loop opens a pipe for good, which is no test's leak.
        factories["uvloop"] = uv_loop
    return factories


def import_name(factory):
    """Return the ``module:name`` by which a child process finds the same kind of loop."""
    return {
        stock_loop: "asyncio:SelectorEventLoop",
        gmp_loop: "gmploop:new_event_loop",
        uv_loop: "uvloop:new_event_loop",
    }[factory]


def on_gmploop():
    return type(asyncio.get_running_loop()).__module__.startswith("gmploop")


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.002)
