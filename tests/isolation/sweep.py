"""Judges every function of some modules, and watches that none of their code runs.

For the whole standard library and all installed packages:

    python -m isolation.sweep        (with tests/ on the path)
"""

import collections
import contextlib
import ctypes  # noqa: F401 (or an analysis would import it, under watch)
import gc
import importlib
import io
import os
import pkgutil
import sys
import time
import types
import warnings

import gmploop
from gmploop import isolation
from gmploop.isolation import catalogue
from gmploop.isolation.facts import classes

# Importing these opens a browser or a window, prints, runs a program or patches the interpreter.
SKIPPED = {"antigravity", "this", "idlelib", "turtledemo", "test", "tests", "testing", "__main__"}
SKIPPED |= {"pip", "setuptools", "distutils", "mypy", "mypyc", "f2py", "conftest", "lib2to3"}


def import_all(paths, prefix=""):
    for found in pkgutil.iter_modules(paths, prefix):
        if found.name.rpartition(".")[2] not in SKIPPED:
            with contextlib.suppress(BaseException):
                module = importlib.import_module(found.name)
                if found.ispkg:
                    import_all(module.__path__, f"{found.name}.")


def functions_of(modules=None):
    gc.collect()  # The bodies of modules and classes were functions too.
    everything = (each for each in gc.get_objects() if type(each) is types.FunctionType)
    return [
        each
        for each in everything
        if modules is None or classes.module_of(each).partition(".")[0] in modules
        if each.__name__ not in ("__annotate__", "<module>")
    ]


_copied_namespaces = {}


def as_application(function):
    """A copy that is analysed, even if its module is known through a table."""
    if catalogue.is_analysed(function.__code__, function.__globals__):
        return function
    namespace = _copied_namespaces.get(id(function.__globals__))
    if namespace is None:
        namespace = {**function.__globals__, "__name__": "swept"}
        _copied_namespaces[id(function.__globals__)] = namespace
    parts = function.__code__, namespace, None, function.__defaults__, function.__closure__
    return types.FunctionType(*parts)


# What the analyser itself calls. Nothing else may run, but for a metaclass's hash and equality.
OWN_MODULES = {
    "enum",
    "typing",
    "weakref",
    "_weakrefset",
    "ctypes",
    "dis",
    "functools",
    "contextlib",
}
OWN_MODULES |= {"string", "importlib", "_frozen_importlib", "collections", "_collections_abc"}
OWN_MODULES |= {"dataclasses", "re"}
PLUGIN_LOADING = {"PIL.preinit", "PIL.init"}  # Pillow's table needs its formats registered.
FAULTS = ("could not be analysed", "the instruction", "uneven stack")
OWN_FILES = (os.path.dirname(gmploop.__file__), "<string>", __file__)


def is_pythons_work(frame):
    """The analysis has Python import its own modules, look for others, and make stand-ins."""
    while not frame.f_code.co_filename.startswith(OWN_FILES[0]) and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_name in ("_preload", "_is_absent", "_stand_in", "decorate")


def sweep(functions):
    """Give the counts of the verdicts, the faults, and the longest time that one took."""
    counts, faults, slowest = collections.Counter(), [], 0
    for _ in range(2):  # Loads the tables, and then those of what they import.
        isolation.judge_function(sweep)

    def watch(frame, event, argument):
        if event == "call" and not frame.f_code.co_filename.startswith(OWN_FILES):
            module = frame.f_globals.get("__name__", "").partition(".")[0]
            name = f"{module}.{frame.f_code.co_qualname}"
            if module not in OWN_MODULES and not name.startswith(("namedtuple_", *PLUGIN_LOADING)):
                faults.extend([] if is_pythons_work(frame) else [f"ran {name}"])

    gc.disable()  # A collection would run finalisers.
    try:
        for function in map(as_application, functions):
            started = time.process_time()
            sys.setprofile(watch)
            verdict = isolation.judge_function(function)
            holds = verdict.holds()
            sys.setprofile(None)
            counts[verdict.level.name] += 1
            slowest = max(slowest, time.process_time() - started)
            why = verdict.reason.why if verdict.reason else ""
            if not holds or any(each in why for each in FAULTS):
                faults.append(f"{function.__code__}: {why or 'does not hold'}")
            if counts.total() % 2000 == 0:
                gc.collect()
    finally:
        sys.setprofile(None)
        gc.enable()
    return counts, faults, slowest


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        import_all([path for path in sys.path if path.startswith((sys.prefix, sys.base_prefix))])
    counts, faults, slowest = sweep(functions_of())
    print(
        dict(counts),
        f"slowest: {slowest:.2f} s",
        *collections.Counter(faults).most_common(),
        sep="\n",
    )
    sys.exit(bool(faults))
