"""Relies on a shared client's settings holding nothing of the application's that it could call."""

import ssl
from collections.abc import Iterable
from functools import partial
from types import MethodType
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import patches
from gmploop.isolation.libraries import settings
from gmploop.isolation.libraries.system import use_tls_context


def read(analysis: Analysis, owner: object, name: str) -> Any:
    """Read an entry of a dictionary or an attribute of a library's object, and rely on it."""
    if isinstance(owner, dict):
        return analysis.guards.item(owner, name)
    if type(classes.find(type(owner), name)) in classes.SLOTS:
        return analysis.guards.attribute(owner, name) if hasattr(owner, name) else None
    return analysis.guards.item(classes.instance_dict(owner), name)


def rely_on(analysis: Analysis, owner: object, label: str, *names: str) -> None:
    """Rely on these settings of the owner's, and on none of its methods being replaced."""
    namespace = owner if isinstance(owner, dict) else classes.instance_dict(owner)
    if not isinstance(owner, dict):
        patches.watch(analysis, type(owner))
        for name in namespace:
            if type(classes.find(type(owner), name)) in classes.METHODS:
                patches.refuse(analysis, f"{classes.name_of(type(owner))}.{name}", namespace[name])
    if namespace:
        analysis.guards.size(namespace)
    for name in sorted(names):
        _rely_on_value(analysis, read(analysis, owner, name), label, name.strip("_"))


@once(lambda value, label, name: id(value))
def _rely_on_value(analysis: Analysis, value: Any, label: str, name: str) -> None:
    cls = type(value)
    inside: Iterable[object] = ()
    if isinstance(value, ssl.SSLContext):
        use_tls_context(analysis, value)
    if cls is partial:
        inside = (value.func, value.args, value.keywords)
    elif not catalogue.is_genuine(value if callable(value) else cls) or cls is MethodType:
        analysis.refuse(label, f"uses {label} whose {name} is the application's own code")
    elif cls in (tuple, frozenset):
        inside = value
    elif isinstance(value, dict | list):
        analysis.guards.contents(value)
        inside = list(value.values() if isinstance(value, dict) else value)
    elif not (callable(value) or catalogue.is_scalar(cls)):
        slots = [name for base in classes.mro(cls) for name in vars(base).get("__slots__", ())]
        inside = [classes.instance_dict(value), *(read(analysis, value, name) for name in slots)]
    for each in inside:
        _rely_on_value(analysis, each, label, name)


def forbid_names(analysis: Analysis, label: str, names: str) -> None:
    """Refuse if the application calls these methods, except in code that was interpreted."""
    for code in settings.naming(analysis, *names.split()):
        if id(code) not in analysis.codes:
            name = next(filter(code.co_names.__contains__, names.split()))
            analysis.refuse(label, f"uses {label}, to which {code.co_qualname} may apply {name}()")
