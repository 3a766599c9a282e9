"""Assigns to and deletes attributes of abstract values, through properties and descriptors."""

from __future__ import annotations

import opcode
from types import ModuleType
from typing import Any

from gmploop.isolation.domain.analysis import HAND_BACK, Analysis
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Atom,
    Constant,
    Method,
    Own,
    Shared,
    Value,
    Variable,
    only,
)
from gmploop.isolation.facts import classes, marks, rebinding
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.interpret import (
    attributes,
    calls,
    live,
    lookup,
    operations,
    special_methods,
    vouching,
    writes,
)
from gmploop.isolation.rules import Look


def put_global(
    analysis: Analysis, namespace: dict[str, Any], name: str, stack: list[Value]
) -> None:
    """Assign the top of the stack to a global. Deleting one means home."""
    frame = analysis.frames[-1]
    is_store = frame.code.co_code[frame.offset] == opcode.opmap["STORE_GLOBAL"]
    _put_entry(analysis, namespace, name, stack.pop() if is_store else None)


def _put_entry(
    analysis: Analysis, namespace: dict[str, Any], name: str, value: Value | None
) -> None:
    reason = name, f"writes the global {name}", HAND_BACK
    if value is None or name not in namespace or not rebinding.is_rebound(namespace, name):
        analysis.refuse(*reason)
    writes.replace(analysis, name, live.entry(analysis, namespace, name), value, *reason)


def put_variable(analysis: Analysis, variable: Variable, name: str, value: Value) -> None:
    """Assign to a closure variable. No value means that it is deleted."""
    if variable.load is None:
        analysis.write(variable.cell, value)
        return
    reason = name, f"writes the closure variable {name}", HAND_BACK
    if not value:
        analysis.refuse(*reason)
    writes.replace(analysis, name, variable.load(), value, *reason)


def put_any(analysis: Analysis, owner: Value, value: Value) -> None:
    """Assign to an attribute whose name is only known at run time."""
    attributes.require_no_special_name(analysis)
    for atom in operations.change(analysis, owner):
        cls = attributes.require_undescribed(analysis, atom)
        calls.call_special(analysis, atom, "__setattr__", SCALAR, value)
        for name in (*lookup.declared(analysis, cls), "*"):
            if not name.startswith("__"):
                put(analysis, only(atom), name, value, hooks=False)


def put(
    analysis: Analysis, owner: Value, name: str, value: Value | None, hooks: bool = True
) -> None:
    """Assign to an attribute, or delete it if the value is None.

    Without `hooks`, pass by the class's own `__setattr__`, as `object.__setattr__` does.
    """
    given = () if value is None else (value,)
    for atom in owner - analysis.scalars:
        cls = atom.cls
        if live.is_vouched(atom) or (type(atom) is Constant and marks.is_threadsafe(atom.target)):
            vouching.use(analysis, Arguments(given))
            continue
        if type(atom) in (Own, Shared) and cls is not None:
            hook = attributes.special(analysis, atom, "__setattr__" if given else "__delattr__")
            if hook and hooks:
                calls.call_with(analysis, hook, analysis.literal(name), *given)
                continue
            found, is_applications = lookup.find(analysis, cls, name)
            if is_applications and type(found) is property:
                setter = live.constant(analysis, found.fset if given else found.fdel, name)
                calls.call_with(analysis, setter, only(atom), *given)
                continue
            method = "__set__" if given else "__delete__"
            is_descriptor = classes.find(type(found), method) is not MISSING
            if (
                is_applications
                and is_descriptor
                and type(found) not in (*classes.SLOTS, classes.TUPLE_FIELD)
            ):
                descriptor = live.constant(analysis, found, name)
                calls.call_method(analysis, descriptor, method, only(atom), *given)
                continue
        put_field(analysis, atom, name, value or NOTHING)


def put_field(analysis: Analysis, atom: Atom, name: str, value: Value) -> None:
    """Write straight into an instance, past any descriptor."""
    if type(atom) is Method:
        return
    if type(atom) is Shared and value and name != "*":
        writes.put_attribute(analysis, atom, name, value)
        return
    if type(atom) is Constant and type(atom.target) is ModuleType and value:
        _put_entry(analysis, vars(atom.target), name, value)
        return
    if type(atom) in (Shared, Constant):
        live.refuse_write(analysis, atom, f".{name}")
    if type(atom) is not Own or name in ("__class__", "__dict__") or (atom.kind and atom.is_frozen):
        attributes.refuse(analysis, atom, name)
    operations.change(analysis, only(atom))
    if atom.kind is not None:
        if not atom.kind.settable & {name, "*"}:
            attributes.refuse(analysis, atom, name)
        special_methods.look(analysis, value, Look.DEEP)
    if name in attributes.CAUSES:
        analysis.write(analysis.raised, value)
    analysis.write(analysis.field(atom, name), value)
