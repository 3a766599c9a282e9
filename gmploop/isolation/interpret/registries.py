"""Objects that seem constant, but which a function of the application's may change in place."""

from abc import ABCMeta
from collections.abc import Hashable
from types import CodeType

from gmploop.isolation import catalogue
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.facts import classes, rebinding, survey


def running_packages(analysis: Analysis) -> frozenset[Hashable]:
    """Those of the code that is running. An access log, for one, is written outside any frame."""
    namespaces = [frame.function.namespace for frame in analysis.frames]
    return frozenset(map(survey.package_of, namespaces) if namespaces else ["__main__"])


def note_change(analysis: Analysis, setting: str, changer: CodeType) -> None:
    why = f"depends on {setting}, which {changer.co_qualname} may change"
    analysis.reads(setting, why, "set it once, as the program is imported")


def read(analysis: Analysis, target: object, attribute: str, *others: int | None) -> None:
    """Depend on what changes through this attribute, of the target or of `stores.owners`."""
    owners = classes.identity(target), *others
    for code in rebinding.taking(running_packages(analysis), attribute, *owners)[:1]:
        note_change(analysis, classes.name_of(target), code)


def read_subclasses(analysis: Analysis, cls: type) -> None:
    """Abstract classes ask each other, so what is registered with one counts for all."""
    if classes.inherits(type(cls), ABCMeta):
        unknown = [None] if catalogue.is_application_class(cls) else []
        read(analysis, cls, "register", id(ABCMeta), *unknown)
