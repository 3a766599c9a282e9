"""Loads the target of `gmploop explain`, and stops it before it serves or starts its work."""

import asyncio
import contextlib
import gc
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CoroutineType, FunctionType
from typing import Any

from gmploop.cli import main_module
from gmploop.cli.errors import UsageError, blame, suggest
from gmploop.cli.explain_guesses import is_app, names_a_server, with_callees
from gmploop.compat import runtime
from gmploop.compat.versions import is_installed
from gmploop.integrations.previews import replacing


class _Stop(BaseException):
    """Ends a program once it has shown what there is to judge."""


@dataclass
class Captured:
    """The app that a program was about to serve, or the coroutine function that it would run."""

    target: object = None
    options: dict[str, Any] = field(default_factory=dict)
    _ends_program: bool = False

    def keep(self, target: object, options: dict[str, Any]) -> None:
        self.target, self.options = target, options
        if self._ends_program:
            raise _Stop

    @contextlib.contextmanager
    def stopping(self, *, at_loops: bool = True) -> Iterator[None]:
        """End the block at an app, or as a loop starts unless the program is seen to serve one."""
        starts = (asyncio.Runner, "run"), (asyncio.BaseEventLoop, "run_until_complete")
        self.target, self._ends_program = None, True
        try:
            with contextlib.ExitStack() as stack:
                for cls, name in starts if at_loops else ():
                    stack.enter_context(replacing(cls, name, self._before(getattr(cls, name))))
                yield
        except BaseException:  # The program may have wrapped `_Stop`, as a TaskGroup does.
            if self.target is None:
                raise
        finally:
            self._ends_program = False

    def _before(self, run: Callable[..., object]) -> Callable[..., object]:
        def run_or_stop(runner: object, main: Any, **options: object) -> object:
            coro = main.get_coro() if isinstance(main, asyncio.Task) else main
            # Only the collector shows a coroutine's function.
            held = gc.get_referents(coro) if type(coro) is CoroutineType else []
            functions = [each for each in held if type(each) is FunctionType][:1]
            codes = [each.__code__ for root in functions for each in with_callees(root)]
            for frame, _ in traceback.walk_stack(sys._getframe()):
                if runtime.is_applications(file := frame.f_code.co_filename) or is_installed(file):
                    codes.append(frame.f_code)
            if self.target is None and not names_a_server(codes):
                if not functions:
                    raise UsageError("the loop is not given a coroutine: name one, as module:name")
                coro.close() if coro is main else main.cancel()
                self.keep(functions[0], {})
            return run(runner, main, **options)

        return run_or_stop


def run_program(name: str, arguments: list[str], captured: Captured, *, is_module: bool) -> object:
    """Run a script or module as `__main__`, and return what it would have served or run."""
    sys.argv[:] = [name, *arguments]
    with blame(f"running {name}", "its own arguments go after --"), captured.stopping():
        _find_program(name, is_module=is_module).run()
    if captured.target is None:
        raise UsageError(f"{name} has ended without starting a loop: name a task, as module:name")
    return captured.target


def _find_program(name: str, *, is_module: bool) -> main_module.Program:
    if is_module or not (name.endswith(".py") or os.sep in name):
        main_module.set_import_folder(os.getcwd())
        return main_module.find_module(name)
    path = os.path.abspath(os.path.join(name, "__main__.py") if os.path.isdir(name) else name)
    folder = os.path.dirname(path)
    if not (path.endswith(".py") and os.path.isfile(os.path.join(folder, "__init__.py"))):
        return main_module.find_script(name)
    # The file may import its siblings as a script does, or relatively.
    main_module.set_import_folder(folder)
    return main_module.find_module(_make_importable(path))


def load(target: str, arguments: list[str]) -> object:
    """`target` is `package.module:name` or `path/to/file.py:name`."""
    module_name, _, path = target.rpartition(":")
    is_file = module_name.endswith(".py") or os.sep in module_name
    if not path or not (is_file or all(module_name.split("."))):
        raise UsageError(f"expected module:name, such as shop:app, not {target!r}")
    main_module.set_import_folder(os.getcwd())
    if is_file:
        module_name = _make_importable(module_name.removesuffix(".py") + ".py")
    sys.argv[:] = [module_name, *arguments]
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
    apps = [f" (did you mean {key!r}?)" for key, value in members.items() if is_app(value)]
    otherwise = apps[0] if apps else " (if it is made under __main__, leave the name out)"
    return suggest(name, members) or otherwise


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
