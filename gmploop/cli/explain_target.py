"""Loads the target of `gmploop explain`, without letting it start a server."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gmploop.cli import main_module
from gmploop.cli.errors import UsageError, blame, suggest
from gmploop.cli.explain_guesses import is_app, names_in

_LOGGING_OPTIONS = "access_log", "access_log_class", "access_log_format", "logger"


class _RunAppCalled(BaseException):
    """Ends a program at its call of `web.run_app`."""


@dataclass
class CapturedApp:
    """Stands in for `web.run_app`, and keeps what it was last given."""

    app: object = None
    options: dict[str, Any] = field(default_factory=dict)
    """The options of `run_app` that affect verdicts."""
    ends_program: bool = False

    def run_app(self, app: object, **options: object) -> None:
        self.app = app
        self.options = {name: options[name] for name in _LOGGING_OPTIONS if name in options}
        if self.ends_program:
            raise _RunAppCalled


def run_until_run_app(name: str, captured: CapturedApp) -> object:
    """Run a script or module as `__main__`, and return the app that it would have served."""
    sys.argv[:] = [name]
    with blame(f"running {name}"):
        program = _find_program(name)
        # A program that never names `run_app` is not run: it might do real work, or never end.
        if "run_app" in names_in(program.code):
            captured.ends_program = True
            with contextlib.suppress(_RunAppCalled):
                program.run()
    if captured.app is None:
        raise UsageError(
            f"{name} does not call web.run_app: name the app or a task, as module:name"
        )
    return captured.app


def _find_program(name: str) -> main_module.Program:
    if not (name.endswith(".py") or os.sep in name):
        main_module.set_import_folder(os.getcwd())
        return main_module.find_module(name)
    path = os.path.abspath(os.path.join(name, "__main__.py") if os.path.isdir(name) else name)
    folder = os.path.dirname(path)
    if not (path.endswith(".py") and os.path.isfile(os.path.join(folder, "__init__.py"))):
        return main_module.find_script(name)
    # The file may import its siblings as a script does, or relatively.
    main_module.set_import_folder(folder)
    return main_module.find_module(_make_importable(path))


def load(target: str) -> object:
    """`target` is `package.module:name` or `path/to/file.py:name`."""
    module_name, _, path = target.rpartition(":")
    is_file = module_name.endswith(".py") or os.sep in module_name
    if not path or not (is_file or all(module_name.split("."))):
        raise UsageError(f"expected module:name, such as shop:app, not {target!r}")
    main_module.set_import_folder(os.getcwd())
    if is_file:
        module_name = _make_importable(module_name.removesuffix(".py") + ".py")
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


def _make_importable(file: str) -> str:
    """Put a file, or the package that it is in, on `sys.path`. Return its module's name."""
    if not os.path.isfile(file):
        raise UsageError(f"no file named {file}")
    folder, name = os.path.split(os.path.abspath(file).removesuffix(".py"))
    while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder):
        folder, package = os.path.split(folder)
        name = f"{package}.{name}"
    sys.path.insert(0, folder)
    return name


@contextlib.contextmanager
def capturing_run_app() -> Iterator[CapturedApp]:
    """Keep the app that is given to `web.run_app`, in place of serving it."""
    captured = CapturedApp()
    try:
        from aiohttp import web
    except ImportError:
        yield captured
        return
    run_app = web.run_app
    vars(web)["run_app"] = captured.run_app
    try:
        yield captured
    finally:
        web.run_app = run_app
