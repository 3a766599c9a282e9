"""Runs a program as `__main__`, as the `python` command does.

`runpy` would put the old `__main__` back while the program's threads and exit handlers still run.
"""

import builtins
import importlib.util
import marshal
import os
import pkgutil
import sys
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader, SourcelessFileLoader
from types import CodeType, ModuleType
from typing import Any

from gmploop.cli.errors import UsageError


@dataclass(frozen=True)
class Program:
    code: CodeType
    attributes: dict[str, object]

    def run(self) -> None:
        module = sys.modules["__main__"] = ModuleType("__main__")
        vars(module).update(self.attributes, __builtins__=builtins)
        exec(self.code, vars(module))


def set_import_folder(folder: str) -> None:
    """Replace `sys.path[0]`, which Python has set for the `gmploop` command itself."""
    if not sys.flags.safe_path:
        sys.path[0] = folder


def find_script(name: str) -> Program:
    path = os.path.abspath(name)
    if (finder := pkgutil.get_importer(path)) is not None:  # A folder or a zip file.
        if (spec := finder.find_spec("__main__")) is None:
            raise UsageError(f"{name} has no __main__ module")
        set_import_folder(path)
        if sys.flags.safe_path:  # Python adds this path even then.
            sys.path.insert(0, path)
        return _from_spec(spec)
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise UsageError(f"cannot open {name}: {error.strerror}") from None
    set_import_folder(os.path.dirname(os.path.realpath(path)))
    loader: Any
    if path.endswith(".pyc"):
        loader = SourcelessFileLoader("__main__", path)
        code = loader.get_code("__main__")
    else:
        loader = SourceFileLoader("__main__", path)
        # Constants of unmarshalled code have no reference counts to contend for. See `refcounts`.
        code = marshal.loads(marshal.dumps(compile(source, path, "exec", dont_inherit=True)))
    return Program(code, {"__file__": path, "__loader__": loader})


def find_module(name: str) -> Program:
    sys.argv[0] = "-m"  # As with `python -m`, while the parent packages are imported.
    spec = _find(name)
    if spec.submodule_search_locations is not None:
        spec = _find(f"{name}.__main__")
    sys.argv[0] = spec.origin or name
    return _from_spec(spec)


def _find(name: str) -> ModuleSpec:
    spec, package = None, name.rpartition(".")[0]
    if all(name.split(".")) and name != "__main__":
        if package and _find(package).submodule_search_locations is not None:
            __import__(package)
            spec = importlib.util.find_spec(name)
        elif not package:
            spec = importlib.util.find_spec(name)
    if spec is None:
        raise UsageError(f"no module named {name}")
    return spec


def _from_spec(spec: ModuleSpec) -> Program:
    loader: Any = spec.loader
    code = loader.get_code(spec.name) if hasattr(loader, "get_code") else None
    if code is None:
        raise UsageError(f"the module {spec.name} has no code to run")
    attributes = {"__file__": spec.origin, "__loader__": loader, "__package__": spec.parent}
    return Program(code, {**attributes, "__spec__": spec})
