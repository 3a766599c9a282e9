"""Settings of the whole process, such as the time zone. They are shared data like any other.

Code that depends on one is a reader, if the application has a function that can change it.
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType

from gmploop.isolation import catalogue
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.facts import bytecode, classes, rebinding, survey
from gmploop.isolation.interpret import patches
from gmploop.isolation.interpret.registries import note_change, running_packages
from gmploop.isolation.rules import Rule

_ENVIRONMENT = ("environ", "environb", "putenv", "unsetenv")
_CONSULTED = re.compile(r"(?i).*_proxy|TZ|SSL.*|.*_CA_BUNDLE|NETRC|HOME")
"""The variables that the time zone, TLS and the HTTP clients depend on."""
_CHANGES = frozenset({"update", "clear", "pop", "popitem", "setdefault", "__setitem__"})
_KEEPS = frozenset({"store", "store_cell", "store_global", "set_attribute", "return"})
_STORES = frozenset({"set_item", "delete_item"})


def naming(analysis: Analysis, *names: str) -> list[CodeType]:
    """The functions that use any of these names, in the application that is being analysed."""
    return _naming(analysis, running_packages(analysis), names)


@once()
def _naming(
    analysis: Analysis, packages: frozenset[Hashable], names: tuple[str, ...]
) -> list[CodeType]:
    with survey.lock:
        return [
            code
            for scope in survey.circle_of(packages)
            for source, allowed in scope.items()
            for code in source.naming(names)
            if code in allowed and code.co_name != "<module>"
        ]


def _imported_functions(source: survey.Source) -> dict[tuple[str, str], list[str]]:
    """The globals that hold functions, by the function's own name, with and without its package."""
    found: dict[tuple[str, str], list[str]] = {}
    for name, value in source.namespace().copy().items():
        function = value.__func__ if type(value) is MethodType else value
        if type(function) in (FunctionType, BuiltinFunctionType):
            package = classes.root_module_of(function)
            for key in ("", package.lstrip("_")) if catalogue.is_library(package) else ():
                found.setdefault((key, function.__name__), []).append(name)
    return found


@once()
def _changers(analysis: Analysis, packages: frozenset[Hashable], setters: str) -> list[CodeType]:
    wanted = [each.rpartition(".")[::2] for each in setters.split()]
    rare = tuple(name for module, name in wanted if not module)
    found = list(_naming(analysis, packages, rare))
    with survey.lock:
        members = survey.circle_of(packages).members
        found += rebinding.using_aliases(members, lambda alias: alias.name in rare)
        for module, name in wanted:
            if module:
                found += rebinding.taking(packages, name, id(classes.namespace_named(module)))
        for source in members:
            functions = source.recall(_imported_functions)
            if aliases := [alias for key in wanted for alias in functions.get(key, ())]:
                found += (code for code in source.naming(aliases) if code.co_name != "<module>")
    return found


@dataclass(frozen=True)
class Setting:
    name: str
    setters: str
    """Names, separated by spaces, of which any code that changes it uses one.

    A common word is given with its module, as in "mimetypes.init".
    """

    def can_change(self, analysis: Analysis) -> list[CodeType]:
        return _changers(analysis, running_packages(analysis), self.setters)

    def read(self, analysis: Analysis) -> None:
        for code in self.can_change(analysis)[:1]:
            note_change(analysis, self.name, code)

    def under(self, rule: Rule) -> Rule:
        """The rule for a function that also reads this setting."""
        return rule.after(lambda call: self.read(call.analysis))


LOCAL_TIME = Setting("the time zone or locale", "tzset setlocale")
DIGITS = Setting("the longest integer", "set_int_max_str_digits")


# The environment, and the settings that any package in the process may change.


def _depend_on(analysis: Analysis, name: str) -> None:
    why = f"depends on {name}, which the application can change"
    analysis.reads(name, why, "set it only at the top level of a module")


def _changes_environment(code: CodeType) -> bool:
    """Whether this code may change one of the variables that are consulted."""
    listing = [each for each in bytecode.instructions(code) if each.name != "null"]
    starts = [position[::2] for position in code.co_positions()]
    # An assignment to an item begins where its container does.
    assigned = {starts[each.offset // 2] for each in listing if each.name in _STORES}
    for index, (operation, name, offset) in enumerate(listing):
        if operation not in ("global", "attribute", "method") or name not in _ENVIRONMENT:
            continue
        if name in ("putenv", "unsetenv"):
            return True
        following, key = listing[index + 1], None
        if following.name in _KEEPS or "patch" in code.co_names:
            return True
        if following.name in ("method", "attribute"):
            if following.argument not in _CHANGES:
                continue
            key = listing[index + 2].argument if listing[index + 2].name == "constant" else None
        elif starts[offset // 2] not in assigned:
            continue
        elif following.name == "constant" and listing[index + 2].name in _STORES:
            key = following.argument
        if following.argument == "update" or type(key) is not str or _CONSULTED.fullmatch(key):
            return True
    return False


def _has_changes(source: survey.Source) -> bool:
    codes = [code for code in source.naming(_ENVIRONMENT) if code.co_name != "<module>"]
    return any(map(_changes_environment, codes))


def read_environment(analysis: Analysis) -> None:
    """For a library that finds its proxies, its certificates or the time zone there.

    Many installed tools can set any variable, so only the packages that make this call count.
    """
    calling = {survey.package_of(frame.function.namespace) for frame in analysis.frames}
    with survey.lock:
        sources = survey.sources.values()
        own = [each for each in sources if not each.is_installed or each.package in calling]
        changes = any(source.recall(_has_changes) for source in own)
    if changes:
        _depend_on(analysis, "os.environ")


def read_time_zone(analysis: Analysis) -> None:
    if rebinding.is_mentioned("tzset"):
        _depend_on(analysis, "the time zone")
    read_environment(analysis)


def use_sockets(analysis: Analysis, *modules: str) -> None:
    """Rely on sockets and TLS being the standard library's, and on these modules above them."""
    patches.watch_modules(analysis, "socket", "ssl", *modules)
    if rebinding.is_mentioned("setdefaulttimeout"):
        _depend_on(analysis, "the default timeout of sockets")
