"""The application's listeners, from SQLAlchemy's one register of them all."""

import sys
from collections import defaultdict
from operator import itemgetter
from types import FunctionType
from typing import Any

from gmploop.integrations.sqlalchemy.survey import Survey, is_a, is_own, mapper_of, refuse
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.facts import classes

_AT_START_UP = ("_create", "_drop", "_parent_attach", "_configured", "_constructed", "_reflect")
"""No query or flush sets off an event whose name has one of these endings."""
_OF_A_ROW = ("_insert", "_update", "_delete")


class _SameListeners:
    """Says whether the register is as it was. Any thread may ask."""

    def __init__(self, register: dict[Any, Any]) -> None:
        self._register = register
        self._passed = object()  # The state at the last check. Any thread may replace it whole.
        self.keys = self._keys()

    def _keys(self) -> set[Any]:
        return {key for key in list(self._register) if not key[1].endswith(_AT_START_UP)}

    def __call__(self) -> bool:
        try:
            state: object = len(self._register), next(reversed(self._register), None)
        except RuntimeError:  # Building a subquery adds listeners, on any thread.
            state = object()
        if state != self._passed and self.keys != self._keys():
            return False
        self._passed = state
        return True


@once()
def of_rows(analysis: Analysis) -> list[tuple[int, object]]:
    """Return the listeners for flushed rows, as (id of the target, function). Refuse any other."""
    register = vars(sys.modules["sqlalchemy.event.registry"])["_key_to_collection"]
    analysis.guards.check(check := _SameListeners(register))
    found, others = [], defaultdict[str, list[object]](list)
    for key in sorted(check.keys, key=itemgetter(1, 0)):
        target, event, _ = key
        for holder, reference in list(register.get(key, {}).items()):
            if is_a(type(holder()), "_EventsHold"):  # It only passes them on to mapped subclasses.
                continue
            if event.endswith(_OF_A_ROW) and (function := _given_the_instance(reference())):
                found.append((target, function))
            else:
                others[event].append(reference())
    for event, functions in others.items():
        for each in Survey(enters_objects=False).add(*functions):
            if not (mapper_of(each) or "__sa_validators__" in classes.instance_dict(each)):
                refuse(analysis, each, f" on the event {event}")
    return found


def _given_the_instance(listener: object) -> object:
    """The function inside the wrapper that a mapper's events put around it, or else None."""
    cells = classes.closure_of(listener) if type(listener) is FunctionType else {}
    is_wrapper = is_own(listener) and {"fn", "raw", "target_index"} <= cells.keys()
    return cells["fn"].cell_contents if is_wrapper and not cells["raw"].cell_contents else None
