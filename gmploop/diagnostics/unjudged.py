"""Says what holds a heavy statement that was never judged, and so has no verdict to say it."""

import ast
import sys
from types import CodeType

from gmploop.compat import recompiled, runtime
from gmploop.diagnostics.findings import Statement
from gmploop.diagnostics.outline import Function
from gmploop.placement.gates import sources, waits
from gmploop.placement.gates.statements import Variables, bound_in, heavy_parts, names_in, own_nodes


def why_unjudged(statement: Statement) -> str:
    """Empty if nothing is known to be in the way."""
    function, node = statement
    assert isinstance(function.node, ast.AsyncFunctionDef)
    if runtime.is_being_covered():
        return "under coverage.py, statements stay with their coroutines"
    if any(isinstance(each, ast.Yield) for each in own_nodes(function.node.body)):
        return f"{function.name} is an async generator"
    variables, used = Variables(function.node), names_in([node])
    stored = () if heavy_parts(node) else bound_in([node])  # Those parts leave before the store.
    if shared := variables.captured.intersection(stored) | (variables.rebound & used):
        return f"a nested function also uses the variable {min(shared)}"
    if "super" in used:
        return "it uses super()"
    code = _code_of(function)
    if code is None or id(code) in waits.gated or recompiled.is_left_alone(code):
        return ""
    if sources.gated(original := recompiled.original(code)) is original:
        return (
            f"gmploop cannot split {function.name} into statements. It does not if a function uses"
            " locals() or eval, or if its file has changed or names marshal, dill or __code__"
        )
    if not any(map(sys.modules.__contains__, waits.LIBRARIES)):
        return "it does not directly follow a wait for I/O. A sleep, a queue or a lock is not one"
    return ""


def _code_of(function: Function) -> CodeType | None:
    found = filter(None, (each() for each in sources.functions_in(function.file)))
    codes = (each.__code__ for each in found)
    return next((each for each in codes if each.co_firstlineno == function.first_line), None)
