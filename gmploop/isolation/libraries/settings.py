"""Settings of the whole process, such as the time zone. They are shared data like any other.

Code that depends on one is a reader, if the application has a function that can change it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from types import CodeType

from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import Value
from gmploop.isolation.facts import survey
from gmploop.isolation.interpret import bytecode
from gmploop.isolation.interpret.bytecode import Instruction
from gmploop.isolation.rules import Call, Rule

_LOG_SETTERS = ("disable", "setLevel", "setFormatter", "setStream", "setLogRecordFactory")
_LOG_LISTS = ("addHandler", "removeHandler", "addFilter", "removeFilter")
_LOG_FIELDS = ("disabled", "propagate", "level", "handlers", "filters")
_NAMING = ("global", "attribute", "constant", "load", "load_cell")


def _packages(analysis: Analysis) -> frozenset[Hashable]:
    """Those of the code that is running. An access log, for one, is written outside any frame."""
    namespaces = [frame.function.namespace for frame in analysis.frames]
    return frozenset(map(survey.package_of, namespaces) if namespaces else ["__main__"])


def naming(analysis: Analysis, *names: str) -> list[CodeType]:
    """The functions that use any of these names, in the application that is being analysed."""
    packages = _packages(analysis)
    key = "naming", packages, names
    if key not in analysis.memory:
        with survey.lock:
            analysis.memory[key] = [
                code
                for scope in survey.circle_of(packages)
                for source, allowed in scope.items()
                for code in source.naming(names)
                if code in allowed and code.co_name != "<module>"
            ]
    found: list[CodeType] = analysis.memory[key]
    return found


def _note(analysis: Analysis, setting: str, changer: CodeType) -> None:
    why = f"depends on {setting}, which {changer.co_qualname} may change"
    analysis.reads(setting, why, "set it once, as the program is imported")


@dataclass(frozen=True)
class Setting:
    name: str
    setters: str
    """Names, separated by spaces, of which any code that changes it uses one."""

    def can_change(self, analysis: Analysis) -> list[CodeType]:
        return naming(analysis, *self.setters.split())

    def read(self, analysis: Analysis) -> None:
        for code in self.can_change(analysis)[:1]:
            _note(analysis, self.name, code)

    def under(self, rule: Rule) -> Rule:
        """The rule for a function that also reads this setting."""

        def returns(call: Call) -> Value:
            self.read(call.analysis)
            return rule.returns(call)

        return rule.but(returns=returns)


LOCAL_TIME = Setting("the time zone or locale", "tzset setlocale")
DIGITS = Setting("the longest integer", "set_int_max_str_digits")


# Nearly every program sets logging up in some function, and a line that is logged meanwhile may
# just as well have come before or after. Only a change that is undone again can lose a line.


def _operand(code: CodeType, listing: list[Instruction]) -> Hashable:
    """The first name or string in these instructions, which stands for the object."""
    for operation, argument, _ in listing:
        if operation in ("load", "load_cell"):
            return str(bytecode.decode(code).variables[argument])
        if operation in _NAMING and type(argument) is str:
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
    for code in naming(analysis, *_LOG_SETTERS, *_LOG_LISTS, *_LOG_FIELDS):
        for key, place in _log_changes(code):
            changes[key].setdefault(code, []).append(place)
    for places in changes.values():
        for code in places:
            if len(places) > 1 or _repeats(code, places[code]):
                return code
    for name in {code.co_name for places in changes.values() for code in places}:
        for caller in naming(analysis, name):
            uses = [each for each in bytecode.instructions(caller) if each.argument == name]
            if not name.startswith("__") and _repeats(caller, uses):
                return caller
    return None


def read_logging(analysis: Analysis) -> None:
    """Note that the code depends on the levels, handlers and filters of loggers."""
    key = "logging", _packages(analysis)
    if key not in analysis.memory and analysis.reading is None:
        analysis.memory[key] = True
        if (code := _undoes_logging(analysis)) is not None:
            _note(analysis, "how logging is set up", code)
