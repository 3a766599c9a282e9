"""Lists what some code mentions: its globals, variables, attributes, strings and imports."""

from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from types import CodeType, ModuleType
from typing import Any

from gmploop.compat.recompiled import codes_in
from gmploop.isolation.facts import bytecode, classes
from gmploop.isolation.facts.bytecode import Instruction
from gmploop.isolation.facts.classes import special_names
from gmploop.isolation.facts.tracing import Trace

Place = tuple[CodeType, int]
"""An instruction, by its offset."""


ANY = "*"
"""Among the attributes, it stands for one whose name is computed."""

IMPLIED = special_names("call getattr setattr iter next getitem setitem delitem contains len bool")
"""The special methods that nearly any code may run."""
_WAITING = special_names("await aiter anext")


class Mentions:
    """Those of a function and of the functions in it, each with the first place that has it."""

    def __init__(self) -> None:
        self.globals: dict[str, Place] = {}
        self.variables: dict[str, Place] = {}
        self.modules: dict[str, Place] = {}
        self.attributes: set[str] = set()
        self.strings: set[str] = set()


def _strings(code: CodeType) -> Iterator[str]:
    for each in code.co_consts:
        parts = each if type(each) in (tuple, frozenset) else [each]
        yield from (part for part in parts if type(part) is str)


def _by_getattr(code: CodeType) -> Iterator[str]:
    if not {"vars", "__dict__"}.isdisjoint(code.co_names):
        yield ANY
    for _, event in Trace(code).events if "getattr" in code.co_names else ():
        match event:
            case "call", ("global", "getattr"), [_, name, *_], _:
                yield name[1] if name[0] == "constant" else ANY


def roughly(code: CodeType) -> Mentions:
    """Decode nothing. Each name counts as a global and as an attribute, and imports do not."""
    place, found = (code, 0), Mentions()
    found.variables = dict.fromkeys(code.co_varnames + code.co_freevars, place)
    for each in codes_in(code):
        found.globals.update(dict.fromkeys(each.co_names, place))
        found.strings.update(_strings(each))
    found.attributes.update(found.globals, _WAITING, special_names("enter exit aenter aexit"))
    return found


def exactly(outermost: CodeType, namespace: dict[str, Any], values: dict[str, Any]) -> Mentions:
    """Leave out the argument of any `at_home` call. `values` are those of the variables."""
    found = Mentions()
    for code in codes_in(outermost):
        variables, cells = bytecode.decode(code).variables, code.co_cellvars + code.co_freevars
        found.strings.update(_strings(code))
        found.attributes.update(_by_getattr(code))
        for operation, argument, offset in _outside_at_home(code, namespace, values):
            place = code, offset
            if operation == "global":
                found.globals.setdefault(argument, place)
            elif operation in ("attribute", "method", "super", "import_from", "special"):
                found.attributes.add(argument)
            elif operation in ("await", "await_next"):
                found.attributes |= _WAITING
            elif operation == "binary":
                found.attributes.update(f"__{form}{argument[0]}__" for form in ("", "r", "i"))
            elif operation == "load_cell" or (
                operation == "load" and code is outermost and variables[argument] not in cells
            ):
                found.variables.setdefault(variables[argument], place)
            elif operation == "import":
                name, level, wanted = argument
                with suppress(ImportError):
                    name = resolve_name("." * level + name, namespace.get("__package__"))
                found.modules.setdefault(name if wanted else name.partition(".")[0], place)
    return found


def _outside_at_home(
    code: CodeType, namespace: dict[str, Any], values: dict[str, Any]
) -> Iterator[Instruction]:
    explicit = classes.namespace_named("gmploop.sync.explicit")
    at_home = explicit.get("at_home", classes.MISSING)
    variables, positions = bytecode.decode(code).variables, list(code.co_positions())
    current, start, exempt = None, None, False
    for instruction in bytecode.instructions(code):
        operation, argument, offset = instruction
        position = positions[offset // 2]
        if exempt:
            # The call's span is the first that reaches back to where the function was named.
            exempt = not (operation == "call" and _begins_before_end(position, start))
            continue
        if operation == "global":
            current = namespace.get(argument)
        elif operation == "load_cell":
            current = values.get(variables[argument])
        elif operation in ("attribute", "method"):
            current = vars(current).get(argument) if type(current) is ModuleType else None
        elif operation != "null":
            current = None
        if current is at_home and explicit:
            current, start, exempt = None, position, True
        yield instruction


def _begins_before_end(span: Any, other: Any) -> bool:
    """Both are as `co_positions` gives them: line, end line, column, end column."""
    return bool((span[0], span[2] or 0) <= (other[1], (other[3] or 1) - 1))
