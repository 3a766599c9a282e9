"""Abstract values. A value is the set of atoms that an expression may evaluate to.

Atoms are numbered in the order of their making, and hash as that number. Sets of them are then
fast and iterate in the same order on every run, which keeps verdicts and reasons repeatable.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from gmploop.isolation.domain.shared import Path
    from gmploop.isolation.rules import Kind


class Atom(int):
    cls: type | None = None
    """The class, if the atom stands for instances of a class that is known."""


Value: TypeAlias = frozenset[Atom]

NOTHING: Value = frozenset()
SCALAR: Value = frozenset({Atom(1)})
"""Any deeply immutable value of a described type: a string, a date, a tuple of those."""
NULL: Value = frozenset({Atom(2)})
"""CPython's filler beside a callable."""
SOME_CLASS: Value = frozenset({Atom(3)})
"""The class of a builtin or described value. It can be named and compared, but not called."""
SLICE: Value = frozenset({Atom(4)})
FIRST_SERIAL = 5


def join(values: Iterable[Value]) -> Value:
    return NOTHING.union(*values)


class Cell:
    """A place in the abstract heap. It holds everything that is ever stored there."""

    __slots__ = ("read_in", "value")

    def __init__(self) -> None:
        self.value = NOTHING
        self.read_in = 0
        """The last pass that read the cell. Growth after a read calls for another pass."""


class Literal(Atom):
    """A string, a truth value or None, known exactly."""

    value: str | bool | None


class Constant(Atom):
    """A live object known by identity: a function, class, module or thread-safe object."""

    target: Any


class Shared(Atom):
    """The live objects of one type that a path from a global, cell or argument leads to."""

    path: Path
    cls: type


class Own(Atom):
    """All the objects that the analysed code makes at one place.

    With `cls` they are instances of an application's class; with `kind`, of a described type.
    With neither they are plain: builtin containers and library objects whose methods touch only
    their receiver and arguments.
    """

    items: Cell
    keys: Cell
    fields: dict[str, Cell]
    """By attribute name. The field "*" stands for every name."""
    kind: Kind | None = None
    shape: tuple[Cell, ...] | None = None
    """The elements by position, for a tuple of known length."""
    entries: dict[str | None, Cell] | None = None
    """The values by key, for a dictionary display. Once None has a value, any key may have any."""
    is_dict = False
    is_frozen = False
    """A tuple or a frozenset."""
    given: Cell
    """What a coroutine or generator was made from, and may still use."""
    keeps: Cell
    """What else it may refer to: a generator's variables, or the source of a library's iterator."""


class Function(Atom):
    @cached_property
    def stands_for(self) -> Cell:
        """The functions whose attributes it has, as after `functools.wraps`."""
        return Cell()


class Closure(Function):
    """A function to interpret: a live one, or one that the analysed code makes."""

    live: Any = None
    """The function object, if it existed before the code ran."""
    code: CodeType
    namespace: dict[str, Any]
    cells: tuple[Value, ...] = ()
    defaults: Cell


class Variable(Atom):
    """A closure variable: one of the analysed code's own, or one that existed before it ran."""

    cell: Cell
    load: Callable[[], Value] | None = None


class Bound(Atom):
    """A callable with its first argument supplied."""

    function: Atom
    receiver: Atom


class Method(Atom):
    """A method of a plain or described object, which the tables know by name."""

    receiver: Atom
    name: str


class Native(Function):
    """A callable that a table models with code of its own."""

    run: Callable[[Arguments], Value]
    wraps: Value = NOTHING
    """What it keeps."""


class Super(Atom):
    after: type
    receiver: Atom


@dataclass(eq=False, repr=False)
class Arguments:
    positional: tuple[Value, ...] = ()
    keywords: Mapping[str, Value] = field(default_factory=dict)
    more: Value = NOTHING
    """Further positional arguments, of unknown number."""
    named: Value = NOTHING
    """Further keyword arguments, of unknown names."""

    def get(self, position: int | None, name: str = "") -> Value:
        """What may be passed at this position or by this name, or by any name if none is given."""
        if position is not None and position < len(self.positional):
            return self.positional[position]
        if name in self.keywords:
            return self.keywords[name]
        unnamed = NOTHING if position is None else self.more
        return unnamed | (self.named if name else self.by_name())

    def unnamed(self, start: int = 0) -> Value:
        return self.more.union(*self.positional[start:])

    def by_name(self) -> Value:
        return self.named.union(*self.keywords.values())

    def everything(self, start: int = 0) -> Value:
        return self.more.union(self.named, *self.positional[start:], *self.keywords.values())

    def after(self, first: Value) -> Arguments:
        return Arguments((first, *self.positional), self.keywords, self.more, self.named)

    def then(self, later: Arguments) -> Arguments:
        """These arguments and then some more, as `functools.partial` joins them."""
        keywords, named = {**self.keywords, **later.keywords}, self.named | later.named
        if later.named:
            keywords = {name: value | later.named for name, value in keywords.items()}
        if self.more:
            return Arguments(self.positional, keywords, self.more | later.unnamed(), named)
        return Arguments(self.positional + later.positional, keywords, later.more, named)

    def without(self, count: int) -> Arguments:
        return Arguments(self.positional[count:], self.keywords, self.more, self.named)


def only(atom: Atom) -> Value:
    return frozenset((atom,))
