"""Finds where a coroutine can suspend, and what CPython's stack holds there. From 3.14 only."""

import dis
import opcode
from enum import Enum, auto
from types import CodeType
from typing import NamedTuple, TypeVar

from gmploop.isolation.facts import bytecode

T = TypeVar("T")


class Slot(Enum):
    """What is known of a place on the stack without running the code."""

    VALUE = auto()
    NULL = auto()
    METHOD = auto()
    """A callable. The slot above holds its first argument, or nothing."""
    RECEIVER = auto()
    OPEN = auto()
    """The state of a loop or of a `with` statement."""


class Wait(NamedTuple):
    """A place where a coroutine suspends for an `await`."""

    resumes_at: int
    below: tuple[Slot, ...]
    """The stack under the awaitable."""


def _stack_after(stack: list[Slot], name: str, number: int, *, jump: bool) -> list[Slot]:
    if name == "SWAP":
        stack = stack.copy()
        stack[-1], stack[-number] = stack[-number], stack[-1]
        return stack
    known = opcode.opmap.get(name)
    change = 0 if known is None else dis.stack_effect(known, number, jump=jump)
    if name == "PUSH_NULL":
        return [*stack, Slot.NULL]
    if name == "LOAD_GLOBAL" and number & 1:
        return [*stack, Slot.VALUE, Slot.NULL]
    stack = stack[: len(stack) + change] + [Slot.VALUE] * change
    if name in ("LOAD_ATTR", "LOAD_SUPER_ATTR") and number & 1:
        return [*stack[:-2], Slot.METHOD, Slot.RECEIVER]
    if name in ("LOAD_SPECIAL", "GET_ITER", "GET_AITER"):
        return [*stack[: -1 - change], *[Slot.OPEN] * (1 + change)]
    return [*stack[:-1], Slot.VALUE] if name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX") else stack


def waits(code: CodeType) -> dict[int, Wait]:
    """Each `await` outside any `for`, `with` or handler, by the offset of its yield."""
    listing = {
        offset: (name, number, end) for name, number, offset, end in bytecode.raw_instructions(code)
    }
    found: dict[int, Wait] = {}
    pending: list[tuple[int, list[Slot], int]] = [(0, [], 0)]
    while pending:
        offset, stack, awaited = pending.pop()
        if offset not in listing:
            continue
        name, number, end = listing.pop(offset)
        awaited = len(stack) if name == "GET_AWAITABLE" else awaited
        operations = bytecode.translate(code, name, number, end)
        for operation, argument in operations:
            if operation in bytecode.JUMPS:
                pending.append((argument[0], _stack_after(stack, name, number, jump=True), 0))
                if name == "SEND" and awaited and Slot.OPEN not in stack[: awaited - 1]:
                    found[end] = Wait(argument[0], tuple(stack[: awaited - 1]))
        if not operations or operations[-1][0] not in bytecode.ENDS:
            pending.append((end, _stack_after(stack, name, number, jump=False), awaited))
    return found


def resumed(result: T, filler: T) -> list[T]:
    """The top of the stack where an `await` resumes."""
    return [result] + [filler] * bytecode.ITERATOR_SLOTS
