"""Finds what `module:name` stands for, without starting a server."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gmploop.cli import programs
from gmploop.cli.errors import UsageError, blame, suggest
from gmploop.cli.guesses import is_app, names_in

_LOGGING_OPTIONS = "access_log", "access_log_class", "access_log_format", "logger"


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
        self.options = {name: options[name] for name in _LOGGING_OPTIONS if name in options}
        if self.ends_program:
            raise _Served


def run_until_served(name: str, held: HeldApp) -> object:
    """Run a script or module as `__main__`, and return the app that it would have served."""
    sys.argv[:] = [name]
    with blame(f"running {name}"):
        program = _find_program(name)
        # Any other program might do its real work, or never end.
        if "run_app" in names_in(program.code):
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
