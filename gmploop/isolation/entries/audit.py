"""Checks entries against the real libraries.

    gmploop audit [PACKAGE | FILE.py]...

A package names one of gmploop's own entries, and a file has the entries that it registers. With
neither, all of gmploop's are audited. Each audit has a process of its own, since a library may turn
the GIL on, and since its first use is the likeliest to race.
"""

import ast
import difflib
import importlib
import importlib.util
import multiprocessing
import runpy
import sys
import sysconfig
import textwrap
import threading
import traceback
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

from gmploop.compat import versions
from gmploop.isolation import Level, catalogue, judge_function
from gmploop.isolation.entries import holdings, locks, state
from gmploop.isolation.entries.entry import Entry, EntryError
from gmploop.isolation.entries.shipped import ENTRIES
from gmploop.isolation.facts import classes

T = TypeVar("T")

_THREADS, _RUNS, _MORE_RUNS = 4, 48, 4
_SECONDS = 60
_HAS_NO_GIL = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
_gil_is_on = getattr(sys, "_is_gil_enabled", lambda: True)


class Outcome(NamedTuple):
    faults: list[str]
    summary: str = ""


def _apart(work: Callable[[], T]) -> T | str:
    """Do some work in a copy of this process. A string says why it gave no result."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run() -> None:
        try:
            sender.send(work())
        except EntryError as error:
            sender.send(str(error))
        except Exception:
            sender.send(f"the audit raised an exception:\n{traceback.format_exc(limit=-3)}")

    process = context.Process(target=run)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process.start()
    sender.close()
    with receiver:
        try:
            if not receiver.poll(_SECONDS):
                return f"the sample did not end within {_SECONDS} s"
            result: T = receiver.recv()
            return result
        except EOFError:
            process.join()
            return f"the sample crashed its process, with status {process.exitcode}"
        finally:
            process.kill()
            process.join()


def _load(entry: Entry) -> types.ModuleType:
    """Run the sample as a module, with its last line as the function `sample(n)`."""
    try:
        tree = ast.parse(textwrap.dedent(entry.sample))
    except SyntaxError as error:
        raise entry.mistake("sample", f"is not Python: {error}") from None
    if not tree.body or not isinstance(last := tree.body.pop(), ast.Expr):
        raise entry.mistake("sample", "needs a last line that is an expression of n")
    tree.body += ast.parse(f"def sample(n): return {ast.unparse(last.value)}").body
    module = sys.modules["sample"] = types.ModuleType("sample")
    exec(compile(tree, "sample.py", "exec"), vars(module))
    return module


def _suggest(name: str, known: Any) -> str:
    close = difflib.get_close_matches(name, [each for each in known if type(each) is str], 1)
    return f"; did you mean {close[0]}?" if close else ""


def _missing_names(entry: Entry) -> Iterator[str]:
    for part, name in entry.everything():
        module, _, path = name.removesuffix("+").partition(":")
        if not path or "<locals>" in path:
            continue
        try:
            names = vars(importlib.import_module(module))
        except ImportError:
            yield f"{part} has {name}, but {module} cannot be imported"
            continue
        target = holdings.locate(name)
        if target is classes.MISSING:
            yield f"{part} has {name}, which does not exist{_suggest(path, names)}"
        elif part in ("shared", "threadsafe", "immutable") and not classes.is_class(target):
            yield f"{part} has {name}, which is not a class"
    for name, methods in entry.methods.items():
        cls = holdings.locate(name)
        if classes.is_class(cls) and methods:
            known = {each for member in (cls, *type.__subclasses__(cls)) for each in dir(member)}
            if known.isdisjoint(methods.split()) and "__getattr__" not in known:
                yield f"{name} has none of the methods {methods}{_suggest(methods, known)}"


def _result(sample: Callable[[int], object], n: int) -> str:
    try:
        return repr(sample(n))
    except Exception as error:
        return f"raises {error!r}"


def _in_turn(entry: Entry) -> list[str]:
    sample = _load(entry).sample
    return [repr(sample(n)) for n in range(_RUNS)]


def _together(sample: Callable[[int], object]) -> list[str]:
    """Each thread starts each of its runs at the same moment as the others do."""
    start = threading.Barrier(_THREADS)

    def run(n: int) -> str:
        start.wait()
        return _result(sample, n)

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(run, range(_RUNS)))


def _import(entry: Entry) -> list[str]:
    """Import the library, and give the mistakes that show without running it."""
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module(entry.name)
        if why := versions.unread(entry.read_against, trust_unversioned=True):
            return [why.replace("gmploop knows", "the entry is for")]
        faults = list(_missing_names(entry))
    others = [e for e in ENTRIES if e.needs_gil and e.name != entry.name and e.name in sys.modules]
    if _HAS_NO_GIL and sys.flags.gil is None and not others and _gil_is_on() != entry.needs_gil:
        truth = "turns the GIL on" if _gil_is_on() else "leaves the GIL off"
        faults.append(f"importing it {truth}, so needs_gil must be {not entry.needs_gil}")
    return faults


def _check(entry: Entry) -> Outcome:
    if entry.unsafe:
        return Outcome([], f"stays home, since it {entry.unsafe}")
    if faults := _import(entry):
        return Outcome(faults)
    expected = _apart(partial(_in_turn, entry))
    if isinstance(expected, str):
        return Outcome([expected])
    module = _load(entry)
    verdict = judge_function(module.sample)
    summary = f"the sample is {verdict.level.name.lower()}"
    if verdict.reason and verdict.level is Level.HOME:
        summary = f"the sample stays home: it {verdict.reason.why}"
        if not (_HAS_NO_GIL and entry.needs_gil) and "warning filters" not in summary:
            faults.append(summary)
    locks.install(entry)
    for n, (alone, found) in enumerate(zip(expected, _together(module.sample), strict=True)):
        if alone != found:
            faults.append(f"for n = {n}, one thread gives {alone:.200}, and several {found:.200}")
            break
    take = partial(state.take, entry, holdings.modules_of(entry), vars(module))
    before = take()
    for n in range(_RUNS, _RUNS + _MORE_RUNS):
        _result(module.sample, n)
    for way in state.changes(before, take())[:5]:
        faults.append(f"the sample changes {way}; if no result depends on that, list it in caches")
    return Outcome(faults, summary)


def audit(entry: Entry) -> Outcome | None:
    """Check an entry that is in force. None means that its library is not installed."""
    if entry.name not in sys.modules and importlib.util.find_spec(entry.name) is None:
        return None
    outcome = _apart(partial(_check, entry))
    return Outcome([outcome]) if isinstance(outcome, str) else outcome


def _entries(subject: str) -> list[Entry]:
    if not subject.endswith(".py"):
        named = {entry.name: entry for entry in ENTRIES}
        if subject not in named:
            raise EntryError(f"gmploop has no entry for {subject}{_suggest(subject, named)}")
        return [named[subject]]
    count = len(catalogue.registered)
    sys.path.insert(0, "")
    try:
        runpy.run_path(subject)
    except OSError as error:
        raise EntryError(f"cannot read {subject}: {error.strerror}") from None
    if len(catalogue.registered) == count:
        raise EntryError(f"{subject} registers no entry")
    return catalogue.registered[count:]


def run(subjects: Sequence[str]) -> int:
    """Audit these packages and files, and print what is found. Give the exit status."""
    try:
        entries = [entry for subject in subjects for entry in _entries(subject)] or ENTRIES
    except EntryError as error:
        print(error, file=sys.stderr)
        return 2
    judge_function(lambda: None)  # Each audit's process then finds the analyser ready.
    failed = False
    for entry in entries:
        outcome = audit(entry)
        if outcome is None:
            print(f"{entry.name}: not installed", flush=True)
            failed |= bool(subjects)
        elif outcome.faults:
            faults = textwrap.indent("\n".join(outcome.faults), "    ")
            print(f"{entry.name}: FAILED\n{faults}", flush=True)
            failed = True
        else:
            print(f"{entry.name}: ok, {outcome.summary}", flush=True)
    return int(failed)
