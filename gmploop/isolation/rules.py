"""The format of the library tables. Most libraries need only an entry: see `entries`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum, Flag, auto
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from gmploop.isolation.domain.values import NOTHING, Arguments, Value

if TYPE_CHECKING:
    from gmploop.isolation.domain.analysis import Analysis

T = TypeVar("T")
_NO_NAMES: Mapping[str, Any] = MappingProxyType({})


class Effect(Flag):
    NONE = 0
    BLOCKS = auto()
    RELEASES_GIL = auto()
    USES_TASK = auto()
    USES_CONNECTION = auto()
    USES_REQUEST_STATE = auto()
    READS_FILES = auto()
    SPAWNS = auto()
    """It starts something that goes on using the arguments, perhaps after the caller has ended."""
    SETS_CONTEXT = auto()
    VARIES = auto()
    """The same arguments may give another result, as with `uuid4`."""
    READS_CLOCK = auto()
    """Give it together with `VARIES`."""


class Look(Enum):
    """How far a call looks into its arguments, and so which of their special methods it runs."""

    NOTHING = auto()
    TEXT = auto()
    """It converts or formats them, and all that is in them."""
    COMPARE = auto()
    """It compares or hashes them, and all that is in them."""
    DEEP = auto()
    """It may do all of that, and also iterate, subscript, copy and do arithmetic."""


@dataclass(eq=False, repr=False)
class Call:
    """One call of a described function. A method's receiver is its first argument."""

    analysis: Analysis
    arguments: Arguments
    name: str
    target: Any = None
    """The live function or class that is called, unless it is a method of a `Kind`."""
    seen: Value = NOTHING
    """All that the call looked at, and all that its callbacks returned."""

    @property
    def first(self) -> Value:
        return self.arguments.get(0)


Result: TypeAlias = Callable[[Call], Value]
"""Gives a call's result. One from `results`, a `Kind`, or a table's own hook."""


class Rule(NamedTuple):
    """What a library function does. It must touch nothing shared beyond what is said here."""

    returns: Result
    looks: Look = Look.DEEP
    calls_back: bool = True
    """Any callable argument may be called, with anything that the call looked at."""
    mutates: tuple[int | str, ...] = ()
    """Positions and keywords of the arguments that it changes."""
    stores: Result | None = None
    """What it puts into its first argument, which it therefore changes."""
    effects: Effect = Effect.NONE
    awaitable: bool = False
    """The result comes from awaiting what the call returns."""
    tiny: bool = False
    """It takes next to no time. See `Verdict.tiny`."""
    sends_away: bool = False
    """A coroutine made as its first argument runs elsewhere, and is not part of the verdict."""

    def but(self, **changes: Any) -> Rule:
        return self._replace(**changes)

    def after(self, action: Callable[[Call], object]) -> Rule:
        """The same rule, which does this to each call before it works out the result."""

        def returns(call: Call) -> Value:
            action(call)
            return self.returns(call)

        return self.but(returns=returns)


def hook(returns: Result, **settings: Any) -> Rule:
    """A rule that looks at nothing and calls nothing, except as `returns` does."""
    return Rule(returns, **{"looks": Look.NOTHING, "calls_back": False, **settings})


@dataclass(eq=False, repr=False)
class Kind:
    """A described type. Whatever is not listed means home. As a `Result`, it is a new instance.

    Among the methods, `__iter__` and `__aiter__` give the elements and `__await__` the result.
    """

    name: str
    methods: dict[str, Rule] = field(default_factory=dict)
    attributes: dict[str, Result] = field(default_factory=dict)
    settable: frozenset[str] = frozenset()
    """Attributes that may be assigned. The object keeps the value. "*" allows them all."""
    otherwise_plain: bool = False
    """Names that are not listed behave as they do on plain data."""
    read_only: bool = False
    """Other code may hold it too, so changing it means home."""
    stays: bool = False
    """It is tied to the task or connection that made it, and must not be handed to another."""
    threadsafe: bool = False
    """Existing instances may be used from any thread, and are all alike."""
    by_identity: bool = False
    """Existing instances are thread-safe, and hooks need to know which one they have."""
    with_subclasses: bool = False
    """Known by identity, as are instances of subclasses, whose own attributes come first."""
    is_open: bool = False
    """It stands for all that is made with an entry's library, and has any method."""
    shows: Result | None = None
    """What else is reached when something compares, formats or walks an instance."""
    real_class: str = ""
    """The class that it describes, for code that asks whether an attribute exists."""
    name_as_key: Callable[[Any], str] = repr
    """How a message writes an existing instance that is used as a key."""

    def __call__(self, call: Call) -> Value:
        return frozenset((call.analysis.own(self.name, kind=self),))


class LiveRequest(NamedTuple):
    """Describes a framework's request, or a client's response, that a running coroutine holds."""

    is_stock: Callable[[Any], bool]
    """Says whether the application has left it as the table describes it."""
    parts: Callable[[Any], tuple[Hashable, object]]
    """Gives what the verdict depends on, such as its application, and the data stored in it."""
    enter: Callable[[Analysis, Any, Value, str], Value]
    """Gives the request's value, from those two parts and the name of its variable."""
    may_be_shared: bool = True
    """Whether this also holds if other code can see the variable, as a nested function can."""


class Refusal(NamedTuple):
    """A function that means home, with a better explanation than "not described"."""

    why: str
    fix: str


class Library(NamedTuple):
    """One library's table. Names are "module:attribute.attribute", and absent ones are skipped."""

    packages: tuple[str, ...]
    """Top-level packages whose code this table stands for. That code is never analysed."""
    read_against: str
    """The versions that the table holds for, as in "fasthash 1.8 to 2.1, fastcore 3"."""
    functions: Mapping[str, Rule | Refusal] = _NO_NAMES
    """Functions, and classes as constructors. An inner function goes by its `__qualname__`.

    One that `exec` makes goes by "module:<locals>.name".
    """
    instances: Mapping[str, Kind] = _NO_NAMES
    """Classes whose existing instances the code may reach."""
    scalars: tuple[str, ...] = ()
    """Deeply immutable classes, none of whose methods has an effect."""
    scalar_hooks: Mapping[str, Result] = _NO_NAMES
    """For those of `scalars` whose methods read some setting: runs when the code meets one."""
    records: tuple[str, ...] = ()
    """Compiled classes as immutable as a tuple, whose iteration gives all that they hold."""
    bases: Mapping[str, Kind | None] = _NO_NAMES
    """Classes that an application may subclass, each with the kind that describes what is
    inherited, or None if that behaves as plain data."""
    requests: Mapping[str, LiveRequest] = _NO_NAMES
    """A framework's classes of requests."""
    metaclasses: tuple[str, ...] = ()
    """Those of `bases`, if they change nothing about calling a class or getting its attributes."""
    plain_methods: Mapping[str, Rule] = _NO_NAMES
    """Methods of containers and scalars, by name."""
    analysed: tuple[str, ...] = ()
    """Functions, or whole modules, that are simple enough to analyse like the application's."""
    home_bound: tuple[str, ...] = ()
    """Classes whose instances belong to the loop's own thread, whatever the user vouches."""
    blocking_modules: tuple[str, ...] = ()
    """Modules in whose frames a thread waits during the table's blocking calls."""
    families: Mapping[str, Rule | Refusal] = _NO_NAMES
    """Classes as constructors, each with all the subclasses that libraries have of it."""
    refused: Mapping[str, Refusal] = _NO_NAMES
    """Top-level packages, with why those of their functions that no table has must stay home."""


def each(names: str, entry: T, module: str = "") -> dict[str, T]:
    """The same entry for several names, separated by spaces."""
    return {f"{module}:{name}" if module else name: entry for name in names.split()}


def qualified(names: str, module: str) -> tuple[str, ...]:
    """The full names of several members of a module, separated by spaces."""
    return tuple(each(names, None, module))
