"""Tells whether the application changes how logging is set up, in a way that could lose a line.

Nearly every program sets logging up in some function, and a line that is logged meanwhile may just
as well have come before or after. Only a change that is undone again can lose a line.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from types import CodeType

from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.facts import bytecode
from gmploop.isolation.facts.bytecode import Instruction
from gmploop.isolation.interpret import registries
from gmploop.isolation.libraries import settings

_LOG_SETTERS = ("disable", "setLevel", "setFormatter", "setStream", "setLogRecordFactory")
_LOG_LISTS = ("addHandler", "removeHandler", "addFilter", "removeFilter")
_LOG_FIELDS = ("disabled", "propagate", "level", "handlers", "filters")


def _operand(code: CodeType, listing: list[Instruction]) -> Hashable:
    """The first name or string in these instructions, which stands for the object."""
    for operation, argument, _ in listing:
        if operation in ("load", "load_cell"):
            return str(bytecode.decode(code).variables[argument])
        if operation in ("global", "attribute", "constant") and type(argument) is str:
            return str(argument)
    return None


def _log_changes(code: CodeType) -> Iterator[tuple[Hashable, Instruction]]:
    """Each change that a function makes to logging. Those of one setting have the same key."""
    listing = bytecode.instructions(code)
    for index, instruction in enumerate(listing):
        operation, name, _ = instruction
        if operation not in ("global", "attribute", "method", "set_attribute"):
            continue
        owner = None if operation == "global" else _operand(code, listing[:index][::-1])
        if operation == "set_attribute":
            if name in _LOG_FIELDS and owner != "self":
                yield (owner, "setLevel" if name == "level" else name), instruction
        elif name in _LOG_LISTS:
            yield (owner, _operand(code, listing[index + 1 :])), instruction
        elif name in _LOG_SETTERS and (name != "disable" or owner in (None, "logging")):
            yield (owner, name), instruction


def _repeats(code: CodeType, places: list[Instruction]) -> bool:
    """Whether one run of a function may pass two of these places."""
    ahead = bytecode.decode(code).ahead
    return any(len({one, *places} & {one, *ahead(one.offset)}) > 1 for one in places)


def _undoes_logging(analysis: Analysis) -> CodeType | None:
    """A function that may change one setting twice, or that shares the job with another."""
    changes: dict[Hashable, dict[CodeType, list[Instruction]]] = defaultdict(dict)
    for code in settings.naming(analysis, *_LOG_SETTERS, *_LOG_LISTS, *_LOG_FIELDS):
        for key, place in _log_changes(code):
            changes[key].setdefault(code, []).append(place)
    for places in changes.values():
        for code in places:
            if len(places) > 1 or _repeats(code, places[code]):
                return code
    for name in {code.co_name for places in changes.values() for code in places}:
        for caller in settings.naming(analysis, name):
            uses = [each for each in bytecode.instructions(caller) if each.argument == name]
            if not name.startswith("__") and _repeats(caller, uses):
                return caller
    return None


def read(analysis: Analysis) -> None:
    """Note that the code depends on the levels, handlers and filters of loggers."""
    if analysis.reads_only_setup:  # Any other read has made the code a reader already.
        _read_from(analysis, registries.running_packages(analysis))


def read_level(analysis: Analysis) -> None:
    """The code asks for a level. It can compute with the answer, so any change counts."""
    read(analysis)
    for code in settings.naming(analysis, "setLevel")[:1]:
        registries.note_change(analysis, "a logger's level", code)


@once()
def _read_from(analysis: Analysis, packages: frozenset[Hashable]) -> None:
    if (code := _undoes_logging(analysis)) is not None:
        registries.note_change(analysis, "how logging is set up", code)
