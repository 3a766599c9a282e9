"""Tells which code was compiled again with gates in it or with other constants, and from what.

That changes nothing that the code does, so whoever reads code reads the original.
"""

from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType

# Each is guarded by its atomic operations. Entries are never removed, and keep their code alive.
_originals: dict[int, tuple[CodeType, CodeType]] = {}  # By the id of the new code.
_identities: dict[int, int] = {}  # The same, as ids.
_left_alone: dict[int, CodeType] = {}
listeners: list[Callable[[CodeType], object]] = []
"""Each is given all new code that stands for an original, before that code can run."""


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of all the functions and classes in it."""
    yield code
    for each in code.co_consts:
        if type(each) is CodeType:
            yield from codes_in(each)


def note(new: CodeType, code: CodeType) -> None:
    """Call this before the new code can run."""
    code = original(code)
    _originals[id(new)], _identities[id(new)] = (code, new), id(code)
    for listener in listeners:
        listener(new)


def versions(code: CodeType) -> list[CodeType]:
    """List some code, and all that may run in its place."""
    return [code, *(each for _, each in _originals.copy().values() if original(each) is code)]


def original(code: CodeType) -> CodeType:
    entry = _originals.get(id(code))
    return code if entry is None else entry[0]


def identities(objects: Iterable[object]) -> list[int]:
    """The id of each object. For code, it is that of the original."""
    own = list(map(id, objects))
    return list(map(_identities.get, own, own))


def is_left_alone(code: CodeType) -> bool:
    return id(original(code)) in _left_alone


def leave_alone(functions: Iterable[FunctionType]) -> bool:
    """Take the gates out of functions that need none, for good. Say whether any had them."""
    had_gates = False
    for function in functions:
        if (code := original(function.__code__)) != function.__code__:
            function.__code__, had_gates = code, True
        _left_alone[id(code)] = code
    return had_gates
