"""Tells whether the application may change a Jinja environment after start-up.

If not, a template may be rendered after other tasks have run. The code of a module's top level is
gone once it has run, so only its source shows what it has handed on.
"""

import ast
import functools
import re
from pathlib import Path
from types import CodeType

from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.facts import rebinding, survey

_PARTS = ("filters", "globals", "loader", "policies", "tests")
_CHANGING_METHODS = (
    "add_extension", "install_gettext_callables", "install_gettext_translations",
    "install_null_translations",
)  # fmt: skip
_OPTIONS = ("autoescape", "finalize", "undefined")
_BEFORE_GLOBALS = {
    **dict.fromkeys(("get_template", "select_template", "get_or_select_template"), 2),
    "from_string": 1,
}
"""For each method that can give a template globals, how many arguments come before those."""
_RELEVANT = re.compile("|".join((*_PARTS, *_OPTIONS, *_BEFORE_GLOBALS, "DictLoader")))


def _gives_a_dictionary(call: ast.Call) -> bool:
    """Whether Jinja may get globals or sources here, which the application can keep or add to."""
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    if name == "DictLoader":
        return list(map(type, call.args)) != [ast.Dict]
    keywords = {each.arg for each in call.keywords}
    if name not in _BEFORE_GLOBALS:
        return "globals" in keywords
    is_spread = None in keywords or ast.Starred in map(type, call.args)
    return is_spread or "globals" in keywords or len(call.args) > _BEFORE_GLOBALS[name]


def _hands_on_a_part(nodes: list[ast.AST]) -> bool:
    """Whether one is used other than on the spot, as it is in `environment.globals["a"] = b`."""
    calls = [each for each in nodes if type(each) is ast.Call]
    on_the_spot = {each.func for each in calls}
    on_the_spot |= {each.value for each in on_the_spot if type(each) is ast.Attribute}
    on_the_spot |= {each.value for each in nodes if type(each) is ast.Subscript}
    return any(map(_gives_a_dictionary, calls)) or any(
        type(each) is ast.Attribute and each.attr in (*_PARTS, *_BEFORE_GLOBALS)
        for each in nodes
        if each not in on_the_spot
    )


def _sets_an_option(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and any(
        type(each) is ast.Attribute and each.attr in _OPTIONS and type(each.ctx) is ast.Store
        for each in ast.walk(node)
    )


@functools.cache
def _may_change(file: str) -> bool:
    try:
        text = Path(file).read_text(errors="replace")
        nodes = list(ast.walk(ast.parse(text))) if _RELEVANT.search(text) else []
    except (OSError, SyntaxError, ValueError):
        return False  # Without the source, `has_a_name` still finds the usual alias.
    return _hands_on_a_part(nodes) or any(map(_sets_an_option, nodes))


def _is_a_template(code: CodeType) -> bool:
    return code.co_varnames[:3] == ("context", "missing", "environment")


@once()
def is_final(analysis: Analysis) -> bool:
    """Whether all environments stay as they are while tasks run."""
    if rebinding.is_mentioned(*_PARTS, *_CHANGING_METHODS, besides=_is_a_template):
        return False
    with analysis.off_the_clock(), survey.lock:
        files = [
            each.namespace().get("__file__")
            for each in survey.applications()
            if not each.is_installed or not each.names.isdisjoint(_BEFORE_GLOBALS)
        ]
        return not any(_may_change(file) for file in files if type(file) is str)


def has_a_name(part: object) -> bool:
    """Whether a global of the application's holds this object."""
    with survey.lock:
        namespaces = [each.namespace() for each in survey.applications()]
    return any(value is part for each in namespaces for value in each.copy().values())
