"""Finds what `module:name` stands for, without starting a server."""

import contextlib
import dis
import importlib
import inspect
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from gmploop.cli import programs
from gmploop.cli.errors import UsageError, blame, suggest
from gmploop.diagnostics import sources

_LOGGING = "access_log", "access_log_class", "access_log_format", "logger"
_SERVING = {"TCPSite", "UnixSite", "SockSite", "create_server", "serve_forever"}


class _Served(BaseException):
    """Ends a program at its call of `web.run_app`."""


@dataclass
class HeldApp:
    """Stands in for `web.run_app`, and keeps what it was last given."""

    app: object = None
    options: dict[str, Any] = field(default_factory=dict)
    """Those that bear on verdicts."""
    ends_program: bool = False

    def run_app(self, app: object, **options: object) -> None:
        self.app = app
        self.options = {name: options[name] for name in _LOGGING if name in options}
        if self.ends_program:
            raise _Served


def run_until_served(name: str, held: HeldApp) -> object:
    """Run a script or module as `__main__`, and return the app that it would have served."""
    sys.argv[:] = [name]
    with blame(f"running {name}"):
        program = _find_program(name)
        # Any other program might do its real work, or never end.
        if "run_app" in _names_in(program.code):
            held.ends_program = True
            with contextlib.suppress(_Served):
                program.run()
    if held.app is None:
        raise UsageError(
            f"{name} does not call web.run_app: name the app or a task, as module:name"
        )
    return held.app


def _find_program(name: str) -> programs.Program:
    if not (name.endswith(".py") or os.sep in name):
        programs.search_first(os.getcwd())
        return programs.find_module(name)
    path = os.path.abspath(os.path.join(name, "__main__.py") if os.path.isdir(name) else name)
    folder = os.path.dirname(path)
    if not (path.endswith(".py") and os.path.isfile(os.path.join(folder, "__init__.py"))):
        return programs.find_script(name)
    programs.search_first(folder)  # It may import its siblings as a script does, or relatively.
    return programs.find_module(_name_of_file(path))


def load(target: str) -> object:
    """`target` is `package.module:name` or `path/to/file.py:name`."""
    module_name, _, path = target.rpartition(":")
    is_file = module_name.endswith(".py") or os.sep in module_name
    if not path or not (is_file or all(module_name.split("."))):
        raise UsageError(f"expected module:name, such as shop:app, not {target!r}")
    programs.search_first(os.getcwd())
    if is_file:
        module_name = _name_of_file(module_name.removesuffix(".py") + ".py")
    sys.argv[:] = [module_name]
    with blame(f"importing {module_name}"):
        try:
            found: object = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            raise UsageError(f"no module named {module_name}") from None
        for name in path.split("."):
            if not hasattr(found, name):
                raise UsageError(f"{module_name} has no attribute {path}{_advice(found, name)}")
            found = getattr(found, name)
    return found


def _advice(owner: object, name: str) -> str:
    members = getattr(owner, "__dict__", {})
    apps = [key for key, value in members.items() if is_app(value)]
    if apps and not suggest(name, members):
        return f" (did you mean {apps[0]!r}?)"
    return suggest(name, members) or " (if it is made under __main__, leave the name out)"


def _name_of_file(file: str) -> str:
    """Make a file importable, as part of its package if it is in one."""
    if not os.path.isfile(file):
        raise UsageError(f"no file named {file}")
    folder, name = os.path.split(os.path.abspath(file).removesuffix(".py"))
    while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder):
        folder, package = os.path.split(folder)
        name = f"{package}.{name}"
    sys.path.insert(0, folder)
    return name


@contextlib.contextmanager
def apps_held_back() -> Iterator[HeldApp]:
    """Keep the app that is given to `web.run_app`, in place of serving it."""
    held = HeldApp()
    try:
        from aiohttp import web
    except ImportError:
        yield held
        return
    run_app = web.run_app
    vars(web)["run_app"] = held.run_app
    try:
        yield held
    finally:
        web.run_app = run_app


def is_app(value: object) -> bool:
    web = sys.modules.get("aiohttp.web")
    return web is not None and isinstance(value, web.Application | web.AppRunner)


def arguments_for(factory: Any) -> list[object] | None:
    """Return what to call a factory with, or None if it needs what only the program has."""
    try:
        parameters = inspect.signature(factory).parameters.values()
    except (TypeError, ValueError):
        return None
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in variadic]
    if needed == ["argv"]:  # As `python -m aiohttp.web` has it.
        return [[]]
    return None if needed else []


def makes_an_app(function: Any) -> bool:
    """Guess whether an `async def` is a factory. Any other might never end, so it is not run."""
    function = inspect.unwrap(function)
    if type(function) is not FunctionType or arguments_for(function) is None:
        return False
    functions = with_callees(function)
    names = {name for each in functions for name in _names_in(each.__code__)}
    apps = any(is_app(value) for each in functions for value in _named_by(each))
    if not (apps or "Application" in names) or names & _SERVING:
        return False
    return any(
        after.opname == "RETURN_VALUE" and before.opname != "LOAD_CONST"
        for before, after in pairwise(dis.get_instructions(function))
    )


def with_callees(root: FunctionType) -> list[FunctionType]:
    """Return a function, and those of the application that it names, directly or not."""
    found, package = [root], _package_of(root)
    for function in found:
        for value in _named_by(function):
            if type(value) is FunctionType and value not in found:
                file = value.__code__.co_filename
                if _package_of(value) == package or sources.is_applications(file):
                    found.append(value)
    return found


def _package_of(function: FunctionType) -> str:
    return str(function.__module__).partition(".")[0]


def _named_by(function: FunctionType) -> list[object]:
    names = dict.fromkeys(_names_in(function.__code__))
    values = [function.__globals__.get(name) for name in names]
    modules = [vars(value) for value in values if type(value) is ModuleType]
    return values + [module.get(name) for module in modules for name in names]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names_in(constant)
