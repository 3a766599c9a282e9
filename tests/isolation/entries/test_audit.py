"""A user's entry, its mistakes, and the audit that finds them."""

import os
import subprocess
import sys
import textwrap

import pytest

from gmploop.isolation import Entry, EntryError

LIBRARY = """
__version__ = "2.1"
import time
_last = []
class Hasher:
    def __init__(self): self.seen = []
    def digest(self, text): return text.upper()
    def remember(self, text): self.seen.append(text); return text
def digest(text): return text.upper()
def racy(text):
    _last[:] = [text]
    time.sleep(0.001)
    return _last[0]
"""


def audit(*subjects, cwd=None):
    command = [sys.executable, "-m", "gmploop", "audit", *subjects]
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=280
    )


def test_audit_passes_a_true_entry_and_names_each_mistake(tmp_path):
    entries = {
        "true": ("'2.1', values='digest'", "lib.digest(str(n))", "ok, the sample is private"),
        "old": ("'1.0', values='digest'", "n", "old 2.1 is installed, and the entry is for only"),
        "typo": ("'2.1', values='digets'", "n", "does not exist; did you mean digest?"),
        "short": ("'2.1'", "lib.digest(str(n))", "stays home: it calls short.digest"),
        "racing": ("'2.1', values='racy'", "lib.racy(str(n))", "one thread gives"),
        "keeping": (
            "'2.1', shared={'Hasher': 'remember'}",
            "H = lib.Hasher()\nH.remember(str(n))",
            "the sample changes H.seen[...]",
        ),
        "broken": ("'2.1'", "x = n = 1", "needs a last line that is an expression"),
    }
    lines = ["from gmploop.isolation import Entry, register"]
    for name, (fields, sample, _) in entries.items():
        (tmp_path / f"{name}.py").write_text(LIBRARY)
        sample = f"import {name} as lib\n{sample}"
        lines.append(f"register(Entry({name!r}, {fields}, sample={sample!r}))")
    (tmp_path / "own_entries.py").write_text("\n".join(lines))
    done = audit("own_entries.py", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    reports = done.stdout.replace("\n    ", " ").splitlines()
    for report, (name, (_, _, expected)) in zip(reports, entries.items(), strict=True):
        assert report.startswith(f"{name}: {'ok' if name == 'true' else 'FAILED'}")
        assert expected in report


def test_audit_of_an_unknown_name_suggests_one():
    done = audit("marshmalow")
    assert done.returncode == 2
    assert "did you mean marshmallow?" in done.stderr


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"packages": "fast-hash"}, "packages needs the names of top-level packages"),
        ({"versions": ">=2"}, "versions has '>=2'"),
        ({"calls": ["digest"]}, "calls needs one string"),
        ({"calls": "digest, other"}, "calls has 'digest,', which is not a name"),
        ({"calls": "slowhash:digest"}, "in none of the entry's packages"),
        ({"shared": "Hasher"}, "shared needs a dictionary"),
        ({"settings": ".options"}, "settings has '.options', where it needs 'module:name'"),
        ({"calls": "seed", "home": {"seed": "why"}}, "which the entry also allows"),
    ],
)
def test_mistake_is_named(fields, message):
    with pytest.raises(EntryError, match="in the entry for fast") as caught:
        Entry(**{"packages": "fasthash", "versions": "2.1", **fields})
    assert message in str(caught.value)


def test_own_module_with_a_librarys_name_is_analysed(tmp_path):
    (tmp_path / "lz4.py").write_text("def twice(n): return 2 * n")
    source = """
        import lz4
        from gmploop import isolation
        print(isolation.judge_function(lz4.twice).level.name)
    """
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(
        command, cwd=tmp_path, env={"PYTHONPATH": path}, capture_output=True, text=True, timeout=60
    )
    assert done.stdout == "PRIVATE\n", done.stderr
