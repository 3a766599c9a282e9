"""What a few entries need beyond their lists. The analyser is imported late, as it imports them."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gmploop.isolation.domain.values import Constant, Literal, Shared
from gmploop.isolation.facts import classes
from gmploop.isolation.rules import Effect, Look

if TYPE_CHECKING:
    from gmploop.isolation.rules import Call


def _strings_near(call: Call) -> Iterator[str]:
    """Those that the calling code spells or names, and those in the shared data that it reads."""
    found: list[Any] = [each for path in call.analysis.paths() for each in path.objects[:100]]
    for frame in call.analysis.frames:
        found += (*frame.code.co_consts, *map(frame.function.namespace.get, frame.code.co_names))
    found += [part for each in found if type(each) in (tuple, list) for part in each[:100]]
    return (each for each in found if type(each) is str)


def _source_of(module: str) -> str:
    """Find a module without importing the packages above it."""
    search, origin = None, None
    for part in module.split("."):
        if (found := PathFinder.find_spec(part, search)) is None:
            return ""
        search, origin = list(found.submodule_search_locations or ()), found.origin
    with suppress(OSError, ValueError):
        return Path(origin or "").read_text()
    return ""


def markdown_extensions(call: Call) -> None:
    """Markdown imports an extension that is given by the name of its module."""
    if not (call.arguments.get(None, "extensions") or call.name == "registerExtensions"):
        return
    if any(type(atom) is Shared for atom in call.arguments.get(None, "extensions")):
        call.analysis.reads("the extensions")
    for name in set(_strings_near(call)):
        match = re.fullmatch(r"(\w+(?:\.\w+)*)(:\w+)?", name)
        if match and not name.startswith("markdown.") and match[1] != "markdown":
            source = _source_of(match[1])
            if (f"class {match[2][1:]}" if match[2] else "def makeExtension") in source:
                call.analysis.refuse(name, f"may have Markdown load the extension {name}")


def soup_parser(call: Call) -> None:
    """Without a parser's name, BeautifulSoup prefers lxml."""
    if call.name != "bs4.BeautifulSoup" or "lxml.etree" not in sys.modules:
        return
    given = call.arguments.get(1, "features")
    names = {atom.value if type(atom) is Literal else None for atom in given}
    if not (names and names <= {"html.parser", "html5lib"}):
        from gmploop.isolation.interpret import calls

        parse = call.analysis.constant(vars(sys.modules["lxml.etree"])["HTMLParser"])
        calls.call_with(call.analysis, frozenset((parse,)))


def _set_variables(call: Call) -> None:
    """Make each variable now, since two threads could each make one of the same name."""
    from gmploop.isolation.interpret import calls, live

    analysis, known = call.analysis, vars(sys.modules["structlog.contextvars"])["_CONTEXT_VARS"]
    if call.arguments.named:
        analysis.refuse(call.name, "binds names that are computed", "write them out")
    analysis.affect(Effect.SETS_CONTEXT)
    for key, value in call.arguments.keywords.items():
        name = f"structlog_{key}"
        variable = known.setdefault(name, ContextVar(name, default=...))
        calls.call_method(analysis, live.constant(analysis, variable, name), "set", value)


def logged_line(call: Call) -> None:
    """A logger shares its stream with home's code. It finds the current exception by itself."""
    from gmploop.isolation.interpret import special_methods

    asked = call.arguments.get(None, "exc_info") | call.arguments.get(None, "exception")
    if asked or call.name == "exception":
        special_methods.look(call.analysis, call.analysis.caught(), Look.TEXT)
    call.analysis.visible_calls += 1
    call.analysis.reads("sys.stdout", "logs to a stream that other code may use too")


def structlog_output(call: Call) -> None:
    from gmploop.isolation.libraries.logging import emit_through

    analysis = call.analysis
    if call.name.startswith("structlog.contextvars."):
        _set_variables(call)
    logged_line(call)
    factory = analysis.guards.item(vars(sys.modules["structlog._config"]._CONFIG), "logger_factory")
    if classes.module_of(factory) == "structlog.stdlib":  # It finds a logger's name at run time.
        analysis.guards.size(logging.root.manager.loggerDict)
        names = {name.partition(".")[0] for name in logging.root.manager.loggerDict.copy()}
        emit_through(analysis, "", *sorted(names))


def passlib_backends(call: Call) -> None:
    """A scheme chooses its backend at its first use, and a second thread would fail meanwhile."""
    for atom in call.first:
        if type(atom) is not Constant:
            continue
        schemes = [atom.target]
        if classes.name_of(atom.target) == "passlib.context.CryptContext":
            schemes = atom.target.schemes(resolve=True)
        for scheme in schemes:
            if classes.module_of(scheme).startswith("passlib.") and hasattr(scheme, "get_backend"):
                with call.analysis.off_the_clock(), suppress(Exception):
                    scheme.get_backend()


def markdown_environment(call: Call) -> None:
    """markdown-it notes a document's references in its second argument."""
    from gmploop.isolation.interpret import operations

    if call.name in ("render", "renderInline", "parse", "parseInline"):
        operations.change(call.analysis, call.arguments.get(2, "env"))


def new_object_id(call: Call) -> None:
    """Given None, `ObjectId` takes the next number of a counter, so sorting shows who came first.

    Only a string that the code spells is known not to be None. In JSON, an `$oid` may be null.
    """
    from gmploop.isolation.interpret import writes

    given = call.arguments.get(0, "oid")
    is_spelled = bool(given) and all(type(atom) is Literal and atom.value for atom in given)
    if call.name.endswith(".loads") or (call.name.endswith("ObjectId") and not is_spelled):
        why = "may make a new ObjectId, from a counter that all tasks share"
        call.analysis.affect(Effect.VARIES | Effect.READS_CLOCK)
        writes.note(call.analysis, "<ObjectId>", call.name, why, "leave it at home")
