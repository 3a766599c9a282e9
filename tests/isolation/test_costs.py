"""The analyser does no work that a verdict does not need. Work is counted, and never timed."""

import importlib
import subprocess
import sys

import pytest

from gmploop.compat import runtime, versions
from gmploop.isolation import Level
from gmploop.isolation.facts import rebinding, stores, survey
from isolation.programs import judge, load

MODULE = """
LOW = 0
class Limits:
    def lowest(self): return LOW
def fill(target, name): setattr(target, name, 1)
async def subject(): return Limits().lowest() + abs(min(LOW, 1))
"""


def calls_of(monkeypatch, module, name):
    calls, original = [], getattr(module, name)

    def counted(*arguments, **named):
        calls.append(name)
        return original(*arguments, **named)

    monkeypatch.setattr(module, name, counted)
    return calls


def test_a_later_verdict_does_not_read_the_whole_application_again(tmp_path, monkeypatch):
    (folder := tmp_path / "many_modules").mkdir()
    for number in range(100):
        (folder / f"part{number}.py").write_text(MODULE.replace("Limits", f"Limits{number}"))
    monkeypatch.syspath_prepend(tmp_path)
    parts = [importlib.import_module(f"many_modules.part{number}") for number in range(100)]
    assert judge(parts[0].subject()).level is Level.PRIVATE
    looks = calls_of(monkeypatch, stores, "findings")
    counts = []
    for part in parts[1:4]:  # An import by another thread, or a collection, may spoil one.
        looks.clear()
        assert judge(part.subject()).level is Level.PRIVATE
        counts.append(len(looks))
    assert min(counts) < 20


def load_and_forget(source, monkeypatch):
    """Judge a module's `subject` while it is imported, and then take it out of `sys.modules`."""
    program = load(source)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "program", program)
        judge(program.subject())
    return program


def test_modules_that_had_one_name_in_turn_are_not_one_package(monkeypatch):
    earlier = [load_and_forget(MODULE, monkeypatch) for _ in range(3)]
    survey.refresh()
    members = survey.circle_of(frozenset(["program"])).members
    assert not {survey.sources[id(vars(each))] for each in earlier} & members.keys()


def test_a_module_still_rebinds_its_globals_once_it_is_out_of_sys_modules(monkeypatch):
    source = f"{MODULE}async def other(): return LOW\ndef change():\n    global LOW; LOW = 1\n"
    assert judge(load_and_forget(source, monkeypatch).other()).level is Level.READING


def test_code_that_stays_home_anyway_causes_no_search_for_stores(monkeypatch):
    program = load(f"{MODULE}async def other(): return eval(str(Limits().lowest))")
    searches = calls_of(monkeypatch, rebinding, "_is_stored")
    assert judge(program.other()).level is Level.HOME
    assert searches == []


@pytest.mark.parametrize("change", ["global Limits; Limits = None", "Limits.lowest = None"])
def test_what_was_presumed_of_code_is_checked(change):
    program = load(f"{MODULE}def change():\n    {change}\n")
    assert judge(program.subject()).level is Level.READING


def test_entries_are_loaded_only_once_a_library_could_have_one():
    code = """
import sys
from gmploop import isolation
isolation.judge_function(len)
assert "gmploop.isolation.entries.shipped" not in sys.modules
import idna
assert isolation.judge_function(lambda: idna.encode("a")).level is isolation.Level.PRIVATE
assert "gmploop.isolation.entries.shipped" in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.parametrize(
    ("file", "is_installed"),
    [
        ("my-packages/app.py", False),
        ("shiny/__init__.py", True),
        ("shiny/deep/part.py", True),
        ("single.py", True),
        ("main.py", False),
        ("app/shiny/part.py", False),
        ("../main.py", False),
    ],
)
def test_only_what_an_installer_recorded_is_installed(file, is_installed, tmp_path):
    (folder := tmp_path / "Shiny_Things-1.0.dist-info").mkdir()
    (folder / "RECORD").write_text("shiny/__init__.py,,\nsingle.py,,\n../../bin/shine,,\n")
    assert versions.is_installed(f"{tmp_path}/{file}") is is_installed
    assert runtime.is_applications(f"{tmp_path}/{file}") is not is_installed
