"""Notices monkeypatched library classes, which their tables no longer describe."""

from collections.abc import Mapping
from types import FunctionType
from typing import Any

from gmploop.isolation import catalogue, classes
from gmploop.isolation.analysis import Analysis
from gmploop.isolation.guards import Snapshot

_ABSTRACT = ("collections.abc", "typing", "abc")

# Used only during an analysis, under the judges' lock.
_known: dict[type, tuple[Snapshot, tuple[str, object] | None]] = {}


def _patch_in(namespace: Mapping[str, Any]) -> tuple[str, object] | None:
    for name, member in list(namespace.items()):
        if type(member) is property:
            member = member.fget
        elif type(member) in (classmethod, staticmethod):
            member = member.__func__
        if callable(member) and not classes.is_class(member) and not catalogue.is_genuine(member):
            return name, member
    return None


def watch(analysis: Analysis, cls: type) -> None:
    """Rely on every method of a library's class being the library's own."""
    if ("watched", id(cls)) in analysis.memory:
        return
    analysis.memory["watched", id(cls)] = cls
    for base in classes.mro(cls):
        if base not in _known and (classes.is_sealed(base) or classes.module_of(base) in _ABSTRACT):
            continue
        if base not in _known or not _known[base][0]():
            namespace = classes.namespace_of(base)
            _known[base] = Snapshot(namespace.values()), _patch_in(namespace)
        unchanged, patch = _known[base]
        analysis.guards.check(unchanged)
        if patch is not None:
            name = f"{classes.name_of(base)}.{patch[0]}"
            if type(patch[1]) is FunctionType and not analysis.frames:
                analysis.subject = patch[1].__code__
            analysis.refuse(name, f"relies on {name}, which is monkeypatched", "remove the patch")
