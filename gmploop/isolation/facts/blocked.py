"""Tells whether a running frame is waiting in a blocking call."""

from types import FrameType, ModuleType
from typing import Any

from gmploop.compat import recompiled
from gmploop.isolation import catalogue
from gmploop.isolation.facts import bytecode, classes
from gmploop.isolation.facts.bytecode import Instruction
from gmploop.isolation.rules import Effect, Rule

_NAMING = ("global", "attribute", "method")


def is_blocked(lines: set[tuple[int, int]], trusts: bool, frame: FrameType) -> bool:
    """`lines` has the code and line of each blocking call. With `trusts`, there may be others."""
    if (id(recompiled.original(frame.f_code)), frame.f_lineno) in lines or (
        trusts and is_at_blocking_call(frame)
    ):
        return True
    return bool(lines) and frame.f_globals.get("__name__") in catalogue.blocking_modules


def is_at_blocking_call(frame: FrameType) -> bool:
    """Whether a frame of code that was not analysed is at a line that names a blocking call."""
    code, namespace = recompiled.original(frame.f_code), frame.f_globals
    if namespace.get("__name__") in catalogue.blocking_modules:
        return True
    listing = bytecode.instructions(code)
    for index, (operation, _, offset) in enumerate(listing):
        if operation in _NAMING and bytecode.line_at(code, offset) == frame.f_lineno:
            rule = catalogue.rule_for(_resolve(listing, index, namespace))
            if type(rule) is Rule and Effect.BLOCKS in rule.effects:
                return True
    return False


def _resolve(listing: list[Instruction], index: int, namespace: dict[str, Any]) -> Any:
    """The live object that a dotted name, or a local alias of one, stands for."""
    operation, argument, _ = listing[index]
    if operation == "global":
        return namespace.get(argument, classes.MISSING)
    if operation in ("attribute", "method"):
        owner = _resolve(listing, index - 1, namespace)
        if type(owner) is ModuleType:
            return vars(owner).get(argument, classes.MISSING)
        if classes.is_class(owner):
            return classes.find(owner, argument)
    if operation == "load":
        for earlier in range(index - 1, 0, -1):
            if listing[earlier][:2] == ("store", argument):
                return _resolve(listing, earlier - 1, namespace)
    return classes.MISSING
