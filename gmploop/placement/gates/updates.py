"""Finds the plain updates of shared data among a run's statements, such as `hits += 1`.

Those do not block. So the rest of the run shows whether its step makes more than one blocking call,
and whether it reads anything that another task could change during that call.
"""

from __future__ import annotations

import ast
import copy
from typing import Any

from gmploop.placement.gates.statements import Statements, bound_in

_ADDING = frozenset({"add", "append", "appendleft", "discard", "extend", "remove", "update"})


def _updated_by(node: ast.AST) -> ast.expr | None:
    """The variable, attribute or container that a statement stores into."""
    match node:
        case ast.AugAssign(target=target) | ast.Assign(targets=[target]) | ast.Delete([target]):
            if isinstance(target, ast.Name | ast.Attribute | ast.Subscript):
                return target.value if isinstance(target, ast.Subscript) else target
        case ast.Expr(ast.Call(ast.Attribute(owner, name), [_], [])) if name in _ADDING:
            return owner
    return None


class _WithoutUpdates(ast.NodeTransformer):
    def __init__(self, own: set[str], only_variables: bool) -> None:
        self._own, self._only_variables = own, only_variables

    def visit(self, node: Any) -> Any:
        place, value = _updated_by(node), getattr(node, "value", None)
        match node:
            case ast.Expr(ast.Call(ast.Name("print"), operands, [])):
                pass
            case _ if place is None or getattr(_root(place), "id", "") in self._own:
                return self.generic_visit(node)
            case _ if self._only_variables and not _assigns_a_variable(node):
                return node
            case ast.Expr(ast.Call(args=operands)):
                pass
            case _:
                (target,) = getattr(node, "targets", None) or [node.target]
                is_item = isinstance(target, ast.Subscript)
                operands = [value] if value else []
                operands += [target.slice] if is_item else []
        evaluated = ast.copy_location(ast.Expr(ast.Tuple(operands, ast.Load())), node)
        return ast.fix_missing_locations(evaluated)


def _assigns_a_variable(node: Any) -> bool:
    targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
    return isinstance(targets[0], ast.Name)


def _root(node: ast.expr) -> ast.expr:
    return _root(node.value) if isinstance(node, ast.Attribute | ast.Subscript) else node


def without_updates(statements: Statements, *, only_variables: bool) -> list[ast.stmt]:
    """The run, with each update replaced by what it evaluates. Its own new objects keep theirs.

    Only the analyser can tell whether another update is plain: a setter may make a request.
    """
    own = statements.variables.own.intersection(bound_in(statements.body))
    remover = _WithoutUpdates(own, only_variables)
    return [remover.visit(copy.deepcopy(each)) for each in statements.body]
