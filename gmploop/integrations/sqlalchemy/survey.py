"""Finds the application's functions, classes and objects that SQLAlchemy's objects refer to."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, filterfalse, starmap
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, MethodWrapperType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from gmploop.isolation import catalogue
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.facts import classes
from gmploop.isolation.facts.graphs import PLAIN_CONTAINERS, TooLargeError

_DEAD_ENDS = """registry MetaData ClassManager LRUCache AsyncAdaptedQueue _Dispatch _class_resolver
    _JoinedDispatcher _RelationshipArgs _AttributeOptions"""
"""These lead to all other models, to other tasks' data, or to code that runs only at start-up."""
_WRAPPERS = (MethodType, MethodWrapperType, partial)
_MOST_OBJECTS = 1_000_000

_names: WeakKeyDictionary[type, frozenset[str]] = WeakKeyDictionary()  # Under the judges' lock.


def is_a(cls: type, names: str) -> bool:
    """Whether a class is, or inherits from, one of SQLAlchemy's with these names."""
    if cls not in _names:
        _names[cls] = frozenset(base.__name__ for base in classes.mro(cls) if is_own(base))
    return not _names[cls].isdisjoint(names.split())


def is_own(target: object) -> bool:
    return classes.module_of(target).partition(".")[0] == "sqlalchemy"


def mapper_of(target: object) -> Any:
    """The mapper of a mapped class, or else None."""
    names = classes.namespace_of(target) if classes.is_class(target) else {}
    return classes.instance_dict(names.get("_sa_class_manager")).get("mapper")


def rely_on(analysis: Analysis, owner: object, name: str) -> Any:
    """Read an attribute and guard its value. If possible, the guard holds the owner weakly."""
    return analysis.guards.value(partial(_attribute, analysis.guards.source_of(owner), name))


def _attribute(owner: Callable[[], object], name: str) -> object:
    return getattr(owner(), name)


def refuse(analysis: Analysis, target: object, role: str = "") -> NoReturn:
    name = classes.name_of(target)
    analysis.refuse(name, f"uses SQLAlchemy, which may call {name}{role}")


class Survey:
    """What can be reached from some of SQLAlchemy's objects.

    Without `enters_objects`, only what a callable wraps. Any function but SQLAlchemy's is foreign.
    """

    def __init__(self, *, enters_objects: bool = True) -> None:
        self._enters_objects = enters_objects
        self._seen: dict[int, object] = {}
        self._dead_ends = catalogue.simple_scalars.copy()
        self.foreign: list[Any] = []
        """What is not the code of a known library, or is an instance of such code."""
        self.mappers: list[Any] = []
        self.columns: list[Any] = []
        self.has_mutable_values = False
        """Whether a statement has a value, such as a dictionary, that an instance may be given."""

    def add(self, *level: object) -> list[Any]:
        """Return what is new among the foreign."""
        seen, dead_ends, known = self._seen, self._dead_ends, len(self.foreign)
        while level:
            groups: dict[type, list[Any]] = defaultdict(list)
            for each in level:
                if type(each) not in dead_ends and id(each) not in seen:
                    seen[id(each)] = each
                    groups[type(each)].append(each)
            if len(seen) > _MOST_OBJECTS:
                raise TooLargeError
            level = tuple(chain.from_iterable(starmap(self._inside, groups.items())))
        return self.foreign[known:]

    def _inside(self, cls: type, new: list[Any]) -> Iterable[object]:
        """Note these objects of one type, and give what they lead to."""
        if cls in PLAIN_CONTAINERS or cls is CellType:
            return gc.get_referents(*new)
        if classes.inherits(cls, type):
            self.foreign += filterfalse(catalogue.is_genuine, new)
            return map(mapper_of, new if self._enters_objects else ())
        if cls is FunctionType or cls is BuiltinFunctionType:
            is_known = catalogue.is_genuine if self._enters_objects else is_own
            self.foreign += filterfalse(is_known, new)
            return gc.get_referents(*new) if cls is BuiltinFunctionType else _closures(new)
        if not catalogue.is_genuine(cls):
            self.foreign += new
        elif catalogue.is_scalar(cls) or is_a(cls, _DEAD_ENDS):
            self._dead_ends.add(cls)
            return ()
        if is_a(cls, "Mapper"):
            self.mappers += new
        elif is_a(cls, "Column"):
            self.columns += new
        elif is_a(cls, "BindParameter"):
            values = (each.value for each in new if not each.expanding)
            self.has_mutable_values |= not all(catalogue.is_scalar(type(each)) for each in values)
        elif is_a(cls, "PickleType"):  # It may make any object.
            self.foreign.append(cls)
        is_wrapper = cls in _WRAPPERS or classes.container_base(cls)
        return (
            gc.get_referents(*new) if is_wrapper or (self._enters_objects and _names[cls]) else ()
        )


def _closures(functions: list[FunctionType]) -> list[object]:
    """What others' functions hold is for the analysis to find, or is their library's affair."""
    return [each.__closure__ for each in functions if is_own(each)]
