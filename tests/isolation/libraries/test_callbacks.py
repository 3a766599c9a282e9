"""The application's code that a library finds for itself: by name, in a logger, or as a patch."""

import codecs
import json
import logging
import sys
import types

import jinja2
import pytest

from gmploop import isolation
from gmploop.isolation import Level, results
from gmploop.isolation.interpret import patches
from gmploop.isolation.libraries.logging import emit_through
from gmploop.isolation.rules import Library, hook
from isolation.libraries.checks import require_home, require_isolated
from isolation.programs import cases, judge, load

HANDLER = """
import codecs
BOX = []
def count(error):
    BOX.append(error.start)
    return "?", error.end
def skip(error):
    return "?", error.end
codecs.register_error("test-count", count)
codecs.register_error("test-skip", skip)
NAMES = ["test-count"]
"""


@pytest.fixture(autouse=True)
def stock_handlers():
    stock = {name: codecs.lookup_error(name) for name in ("strict", "replace")}
    yield
    for name, handler in {
        **stock,
        **dict.fromkeys(["test-count", "test-skip"], stock["strict"]),
    }.items():
        codecs.register_error(name, handler)


@pytest.mark.parametrize(
    "use",
    [
        "codecs.decode(b'a\\xff', 'utf-8', 'test-count')",
        "codecs.encode('é', 'ascii', errors=NAMES[0])",
        "io.TextIOWrapper(io.BytesIO(b'\\xff'), 'utf-8', 'test-count').read()",
        "urllib.parse.unquote('%ff', errors='test-count')",
        "urllib.parse.quote('é', '', 'ascii', 'test-count')",
    ],
)
def test_error_handler_that_writes_keeps_its_caller_at_home(use):
    require_home(f"{HANDLER}---\nreturn {use}\n")


@pytest.mark.parametrize(
    ("name", "use"),
    [("strict", "codecs.decode(b'\\xff')"), ("replace", "urllib.parse.unquote('%ff')")],
)
def test_error_handler_under_a_standard_name(name, use):
    earlier = judge(load(f"{HANDLER}---\nreturn {use}\n").subject())
    assert earlier.level is Level.PRIVATE
    source = f"{HANDLER}codecs.register_error({name!r}, count)\n---\nreturn {use}\n"
    assert judge(load(source).subject()).level is Level.HOME
    assert not earlier.holds()


def test_error_handler_that_only_computes_is_isolated():
    program = load(f"{HANDLER}---\nreturn codecs.decode(b'\\xff', 'utf-8', 'test-skip')\n")
    assert judge(program.subject()).level is Level.PRIVATE


def test_computed_encoding_is_isolated_until_a_codec_is_registered():
    source = "import codecs\n---\nreturn codecs.decode(b'a', 'LATIN-1'.lower())\n"
    earlier = require_isolated(source, Level.PRIVATE)
    search = load("def search(name): return None").search
    codecs.register(search)
    try:
        assert not earlier.holds()
        assert judge(load(source).subject()).level is Level.HOME
        require_isolated(source.replace(".lower()", ""), Level.PRIVATE)
    finally:
        codecs.unregister(search)


@pytest.fixture
def judge_library(monkeypatch):
    """Judges a call of a made-up library, whose table does what the test says."""

    def judge_library(rely):
        library = types.ModuleType("chatty")
        exec("def work(): pass", vars(library))
        monkeypatch.setitem(sys.modules, "chatty", library)
        rule = hook(lambda call: rely(call.analysis) or results.scalar(call))
        isolation.register(Library(("chatty",), "chatty 1", {"chatty:work": rule}))
        return lambda: judge(load("import chatty\n---\nchatty.work()\n").subject())

    return judge_library


LOGGING = """
BOX = []
class Keep(logging.Handler):
    def emit(self, record): BOX.append(record)
class Counting(logging.Logger):
    def handle(self, record): BOX.append(record)
def count(record): BOX.append(record)
"""


@pytest.mark.parametrize(
    "change",
    [
        lambda app, patch: patch(logging.root, "handlers", [app.Keep()]),
        lambda app, patch: patch(logging.getLogger("chatty.a.b"), "handlers", [app.Keep()]),
        lambda app, patch: patch(logging.getLogger("chatty.new"), "filters", [app.count]),
        lambda app, patch: patch(logging, "_logRecordFactory", app.count),
        lambda app, patch: patch(logging, "_loggerClass", app.Counting),
        lambda app, patch: patch(logging.Formatter, "converter", app.count),
        lambda app, patch: patch(logging.LogRecord, "getMessage", app.count),
    ],
    ids=["above", "below", "new logger", "factory", "class", "converter", "patch"],
)
def test_what_a_library_logs_through_needs_a_verdict(judge_library, monkeypatch, change):
    logging.getLogger("chatty.a.b")
    verdict_now = judge_library(lambda analysis: emit_through(analysis, "chatty"))
    earlier = verdict_now()
    assert earlier.level is Level.PRIVATE
    logging.getLogger(f"unrelated{id(change)}")
    assert earlier.holds()
    change(load(LOGGING), monkeypatch.setattr)
    assert not earlier.holds()
    assert verdict_now().level is Level.HOME


@pytest.mark.parametrize(
    ("owner", "name"),
    [(json, "detect_encoding"), (json.decoder, "scanstring"), (json.JSONDecoder, "raw_decode")],
)
def test_patch_inside_a_watched_module(judge_library, monkeypatch, owner, name):
    verdict_now = judge_library(lambda analysis: patches.watch_modules(analysis, "json"))
    earlier = verdict_now()
    assert earlier.level is Level.PRIVATE
    monkeypatch.setattr(owner, name, lambda *_: None)
    assert not earlier.holds()
    assert f"{name}, which is monkeypatched" in verdict_now().reason.why


@pytest.mark.parametrize(
    ("use", "patched"),
    [
        ("uuid.uuid4()", "os.urandom"),
        ("json.dumps(1)", "json._default_encoder"),
        ("json.loads('1')", "json.JSONDecoder.raw_decode"),
        ("urllib.parse.urljoin('a', 'b')", "urllib.parse._coerce_args"),
        ("gzip.compress(b'')", "zlib.compress"),
        ("textwrap.fill('a')", "textwrap.TextWrapper._split"),
    ],
)
def test_patch_below_a_described_function(monkeypatch, use, patched):
    program = load(f"class Patch:\n    def __call__(self): pass\n---\nreturn {use}\n")
    earlier = judge(program.subject())
    assert earlier.level is Level.PRIVATE
    with monkeypatch.context() as patching:
        patching.setattr(patched, program.Patch())
        holds, later = earlier.holds(), judge(program.subject())
    assert not holds
    assert "monkeypatched" in later.reason.why


ANSWER = """
BOX = []
class Answer:
    def __bool__(self): BOX.append(1); return True
    def __lt__(self, other): return bool(self)
"""


@cases("""
## comparison
---
sorted([1, 2], key=functools.cmp_to_key(lambda a, b: Answer()))
## exit of a stack
class Manager:
    def __enter__(self): pass
    def __exit__(self, *error): return Answer()
---
with contextlib.ExitStack() as stack:
    stack.enter_context(Manager())
    raise ValueError
## exit of an async stack
class Manager:
    async def __aenter__(self): pass
    async def __aexit__(self, *error): return Answer()
---
async with contextlib.AsyncExitStack() as stack:
    await stack.enter_async_context(Manager())
    raise ValueError
## condition
---
async with (condition := asyncio.Condition()):
    await condition.wait_for(Answer)
## filter of a logger
LOG = logging.Logger("answers")
LOG.addHandler(logging.NullHandler())
LOG.addFilter(lambda record: Answer())
---
LOG.error("")
""")
def test_a_library_tests_what_a_callback_returns(source):
    require_home(ANSWER + source)


def test_jinja_tests_what_autoescape_returns():
    try:
        use = "jinja2.Template('a', autoescape=lambda name: Answer()).render()"
        require_home(f"{ANSWER}import jinja2\n---\n{use}\n")
    finally:
        jinja2.clear_caches()  # Jinja has kept an environment with that function.


@cases("""
## descriptor for select
import select
class File:
    def fileno(self): BOX.append(1); return 1
---
select.select([], [File()], [], 0)
## file to digest
class File:
    def getbuffer(self): BOX.append(1); return b""
---
hashlib.file_digest(File(), "md5")
## maker of hashes
class Hashes:
    def new(self, data=b""): BOX.append(1); return hashlib.md5(data)
---
hmac.new(b"key", b"text", Hashes())
## buffers of a pickle
import numpy
---
pickle.dumps(numpy.arange(3), 5, buffer_callback=lambda buffer: BOX.append(1))
## converter of a section
import configparser
PARSER = configparser.ConfigParser(converters={"int": BOX.append})
PARSER.read_dict({"a": {"b": "1"}})
SECTION = PARSER["a"]
---
SECTION.getint("b")
## variables of a setting
import configparser
PARSER = configparser.ConfigParser()
PARSER.read_dict({"a": {"b": "1"}})
class Variables:
    def items(self): BOX.append(1); return []
---
PARSER.get("a", "b", vars=Variables())
""")
def test_a_library_calls_what_it_is_given(source):
    require_home(f"BOX = []\n{source}")


def test_upload_of_the_applications_own_kind_of_file_stays_home():
    program = load("""
        import requests
        class File:
            def tell(self): return 0
        ---
        requests.post("http://localhost", data=File())
    """)
    assert "whose tell is not followed" in judge(program.subject()).reason.why


def test_methods_of_immutable_objects_that_have_effects():
    require_home("BOX, PAIR = bytearray(2), struct.Struct('H')\n---\nPAIR.pack_into(BOX, 0, 1)\n")
    require_isolated(
        "---\nown = bytearray(2)\nstruct.Struct('H').pack_into(own, 0, 1)\nreturn own\n"
    )
    for use in ("statistics.NormalDist().samples(3)", "zoneinfo.ZoneInfo.clear_cache()"):
        assert judge(load(f"import zoneinfo\n---\n{use}\n").subject()).level is Level.HOME
