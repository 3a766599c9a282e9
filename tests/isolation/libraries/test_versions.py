"""A table holds only for the versions of its library that were read."""

import subprocess
import sys
import textwrap
import types

import pytest

from gmploop import isolation
from gmploop.compat import versions
from gmploop.isolation import Level, catalogue, results
from gmploop.isolation.facts.plain import is_immutable
from gmploop.isolation.rules import Library
from isolation.programs import judge, load


@pytest.fixture
def install(monkeypatch):
    """Puts a made-up library among the modules, and later takes its table away."""
    catalogue.refresh()
    monkeypatch.setattr(catalogue, "_in_force", catalogue._in_force.copy())
    monkeypatch.setattr(catalogue, "_unread", {})

    def install(name, source="", **names):
        module = types.ModuleType(name)
        vars(module).update(names)
        exec(source, vars(module))
        monkeypatch.setitem(sys.modules, name, module)
        return module

    return install


@pytest.mark.parametrize(
    ("stated", "inside", "outside"),
    [
        ("2.1", "2.1 2.1.0 2.1.17 2.1rc1 2.1.3+local", "2 2.0.9 2.10 2.2 12.1 unknown"),
        ("3.13.3 to 3.14", "3.13.3 3.13.10 3.14 3.14.99", "3.13 3.13.2 3.15.0a1 4.0"),
        ("4.0 to 5", "4 4.0.1 5.9", "3.99 6"),
    ],
)
def test_ranges_are_inclusive_and_go_by_prefix(install, stated, inside, outside):
    for version in inside.split():
        install("made_up", __version__=version)
        assert versions.unread(f"absent 1, Made-Up {stated}") is None
    for version in outside.split():
        install("made_up", __version__=version)
        sentence = f"Made-Up {version} is installed, and gmploop knows only {stated}"
        assert versions.unread(f"absent 1, Made-Up {stated}") == sentence


def test_version_is_found_beside_a_package_that_does_not_say(install, tmp_path):
    (tmp_path / "Made_Up-1.4.dist-info").mkdir()
    install("made_up", __file__=str(tmp_path / "made_up" / "__init__.py"))
    assert versions.unread("made-up 1.4") is None
    assert "made-up 1.4 is installed" in versions.unread("made-up 1.5")


def test_library_without_any_version_is_unread(install):
    install("made_up")
    assert "of an unknown version" in versions.unread("made_up 1")


@pytest.mark.parametrize(
    "stated", ["", "made_up", "made_up 2 and other 3", "made_up >=2", "made_up 3 to 2", "other 1"]
)
def test_register_rejects_a_bad_statement(stated):
    with pytest.raises(ValueError, match="read_against"):
        isolation.register(Library(("made_up",), stated))


def test_other_version_is_neither_described_nor_analysed(install):
    install("late_hash", "def digest(text): return text\nclass Sum: pass", __version__="3.0")
    functions = {"late_hash:digest": results.PURE}
    isolation.register(
        Library(("late_hash",), "late_hash 2.1", functions, scalars=("late_hash:Sum",))
    )
    verdict = judge(load("import late_hash\n---\nreturn late_hash.digest('a')\n").subject())
    assert verdict.level is Level.HOME
    assert "late_hash 3.0 is installed, and gmploop knows only 2.1" in verdict.reason.why
    assert not is_immutable(sys.modules["late_hash"].Sum())


def test_table_is_withdrawn_when_an_unread_dependency_is_imported(install):
    library = install("outer", "def digest(text): return text\nclass Sum: pass", __version__="1")
    functions = {"outer:digest": results.PURE}
    isolation.register(Library(("outer",), "outer 1, inner 1", functions, scalars=("outer:Sum",)))
    program = load("import outer\n---\nreturn outer.digest('a')\n")
    earlier = judge(program.subject())
    assert earlier.level is Level.PRIVATE
    assert is_immutable(library.Sum())
    install("inner", __version__="2")
    catalogue.refresh()
    assert not earlier.holds()
    assert judge(program.subject()).level is Level.HOME
    assert not is_immutable(library.Sum())


def test_explain_names_the_version(tmp_path):
    pytest.importorskip("jinja2")
    source = """
        import jinja2
        from aiohttp import web
        jinja2.__version__ = "4.0.0"
        PAGE = jinja2.Template("hello")
        async def index(request):
            return web.Response(text=PAGE.render())
        app = web.Application()
        app.router.add_get("/", index)
    """
    (tmp_path / "site_app.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "-m", "gmploop", "explain", "site_app:app"]
    found = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    shown = " ".join(found.stdout.split())
    assert "Template: Jinja2 4.0.0 is installed, and gmploop knows only 3.1" in shown, found
