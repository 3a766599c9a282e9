"""The settings of the whole process, which are shared data if the application can change them."""

import re
from types import CodeType

from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.facts import rebinding, survey
from gmploop.isolation.interpret import bytecode, patches

_NAMES = ("environ", "environb", "putenv", "unsetenv")
_CONSULTED = re.compile(r"(?i).*_proxy|TZ|SSL.*|.*_CA_BUNDLE|NETRC|HOME")
"""The variables that the time zone, TLS and the HTTP clients depend on."""
_CHANGES = frozenset({"update", "clear", "pop", "popitem", "setdefault", "__setitem__"})
_KEEPS = frozenset({"store", "store_cell", "store_global", "set_attribute", "return"})
_STORES = frozenset({"set_item", "delete_item"})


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
        if operation not in ("global", "attribute", "method") or name not in _NAMES:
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
    if _changes_environment not in source.memory:
        codes = [code for code in source.naming(_NAMES) if code.co_name != "<module>"]
        source.memory[_changes_environment] = any(map(_changes_environment, codes))
    return bool(source.memory[_changes_environment])


def read_environment(analysis: Analysis) -> None:
    """For a library that finds its proxies, its certificates or the time zone there.

    Many installed tools can set any variable, so only the packages that make this call count.
    """
    calling = {survey.package_of(frame.function.namespace) for frame in analysis.frames}
    with survey.lock:
        sources = survey.sources.values()
        own = [each for each in sources if not each.is_installed or each.package in calling]
        changes = any(map(_has_changes, own))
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
