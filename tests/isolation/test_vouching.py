"""The user's word: how far it goes, what overrules it, and what it costs."""

import asyncio
import importlib
import sys
import types

import pytest

from gmploop import isolation
from gmploop.isolation import Level
from gmploop.isolation.facts import marks, mentions, reach
from isolation.programs import cases, judge, judge_handler, judge_text, load

LIBRARY = """
import asyncio, sys
SEEN, QUEUE, later = {}, asyncio.Queue(), None
def render(thing, options=None):
    SEEN[id(thing)] = sys.modules.get("aiohttp"), eval("1")
    return "text"
def push(item): QUEUE.put_nowait(item)
def push_later(item): later.put_nowait(item)
def push_to_app(request): request.app["queue"].put_nowait(1)
class Schema:
    def load(self, thing): return render(thing)
class Sink:
    def __init__(self, queue): self._queue = queue
    def emit(self): self._queue.put_nowait(1)
    def describe(self): return "a sink"
class Request:
    def __init__(self, state): self.scope = {"query": "a", "state": state}
    @property
    def query(self): return self.scope["query"]
    @property
    def state(self): return self.scope["state"]
"""


@pytest.fixture(autouse=True)
def library(tmp_path, monkeypatch):
    """An installed package that gmploop does not know."""
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "stranger.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(marks, "_threadsafe_modules", {})
    marks.overruled.clear()
    yield importlib.import_module("stranger")
    del sys.modules["stranger"]
    marks.overruled.clear()


HEAD = """
import stranger
QUEUE, OPTIONS = asyncio.Queue(), {"names": ["a"]}
"""


def by_go(program, *arguments):
    return judge(program.subject(*arguments), isolation.judge_trusted)


def by_parallel(program, *arguments):
    return judge(program.gmploop.parallel(program.subject)(*arguments))


each_way = pytest.mark.parametrize("vouch", [by_go, by_parallel])


@each_way
@cases("""
## a library that looks at all modules
---
stranger.render(sys.modules)
## a library's object whose queue is not used
SINK = stranger.Sink(QUEUE)
---
stranger.render(SINK.describe())
## a record in a library's object
REQUEST = stranger.Request({"queue": QUEUE})
---
stranger.render(REQUEST.query)
## an attribute that the code does not name
HOLDER = types.SimpleNamespace(queue=QUEUE, size=1)
---
stranger.render(HOLDER.size)
## another key of an application
app = web.Application()
app[web.AppKey("queue")], app[SIZE := web.AppKey("size")] = QUEUE, 1
---
stranger.render(app[SIZE])
""")
def test_the_word_holds(source, vouch):
    verdict = vouch(load(HEAD + source))
    assert (verdict.level, verdict.uses_task) == (Level.PRIVATE, False), verdict.reason


@each_way
@cases("""
## a library's global
---
stranger.push(1)
## inside a library's object
SINK = stranger.Sink(QUEUE)
---
SINK.emit()
## a record in a library's object
REQUEST = stranger.Request({"queue": QUEUE})
---
REQUEST.state["queue"].put_nowait(1)
## a key of an application
app = web.Application()
app[KEY := web.AppKey("queue")] = QUEUE
---
app[KEY].put_nowait(1)
## the end of a long list
ROWS = [{"n": n} for n in range(5000)] + [{"n": QUEUE}]
---
ROWS[-1]["n"].put_nowait(1)
## a bound method
put = QUEUE.put_nowait
---
put(1)
## a method of a future
future = asyncio.Future(loop=types.SimpleNamespace(get_debug=bool))
finish = future.set_result
---
finish(1)
## a constructor
class Job:
    def __init__(self): QUEUE.put_nowait(self)
---
Job()
## an operator
class Job:
    def __add__(self, other): QUEUE.put_nowait(other)
JOB = Job()
---
JOB + 1
## a computed attribute
HOLDER = types.SimpleNamespace(queue=QUEUE)
---
getattr(HOLDER, "que" + str(request)).put_nowait(1)
## a class attribute
class Jobs: queue = QUEUE
---
Jobs.queue.put_nowait(1)
## a default
def put(queue=QUEUE): queue.put_nowait(1)
---
put()
## a cached function
@functools.cache
def get(): return QUEUE
---
get().put_nowait(1)
## a method that a library calls
import html.parser
class Parser(html.parser.HTMLParser):
    def handle_data(self, data): QUEUE.put_nowait(data)
---
Parser().feed("a")
## a thread-safe object of the application
@gmploop.threadsafe
class Hub:
    def __init__(self): self.queue = QUEUE
    def push(self): self.queue.put_nowait(1)
HUB = Hub()
---
HUB.push()
## a lazy import
---
from stranger import QUEUE as queue
queue.put_nowait(1)
""")
def test_a_bound_object_overrules_the_word(source, vouch):
    verdict = vouch(load(HEAD + source))
    assert verdict.level is Level.HOME
    assert "bound to home" in verdict.reason.why


@each_way
@pytest.mark.parametrize(
    "change",
    [
        "OPTIONS['names'].append(QUEUE)",
        "HOLDER.queue = QUEUE",
        "stranger.later = QUEUE",
        "GIVEN['jobs'].append(QUEUE)",
        "HOOKS.append(lambda: QUEUE.put_nowait(1))",
    ],
)
def test_a_bound_object_that_turns_up_later_overrules_it(change, vouch):
    program = load(f"""{HEAD}
HOLDER, GIVEN, HOOKS = types.SimpleNamespace(queue=None), {{"jobs": []}}, []
---
stranger.push_later(stranger.render((OPTIONS, HOLDER.queue, request, HOOKS)))
""")
    assert vouch(program, program.GIVEN).level is Level.PRIVATE
    exec(change, vars(program))
    assert vouch(program, program.GIVEN).level is Level.HOME


@each_way
def test_later_calls_read_no_code(vouch, monkeypatch):
    program = load(f"""{HEAD}
RESULTS, count = [], 0
---
global count
count += 1
RESULTS.append(stranger.render(request, OPTIONS))
""")
    assert vouch(program, [{"a": 1}]).level is Level.PRIVATE
    monkeypatch.setattr(reach.Search, "run", None)
    for number in range(3):
        program.count += 1
        program.RESULTS.append(types.SimpleNamespace(a=[number]))
        assert vouch(program, [{"b": number}]).level is Level.PRIVATE


def test_a_large_library_is_not_read_through(library, monkeypatch):
    chain = "".join(f"def step{n}(): step{n + 1}()\n" for n in range(1000))
    exec(compile(chain, library.__file__, "exec"), vars(library))
    read, roughly = [], mentions.roughly
    monkeypatch.setattr(mentions, "roughly", lambda code: read.append(code) or roughly(code))
    assert by_go(load(f"{HEAD}---\nstranger.step0()\n")).level is Level.PRIVATE
    assert 0 < len(read) < 100


def test_one_callback_does_not_count_against_another():
    program = load(f"{HEAD}def put(): QUEUE.put_nowait(1)\ndef add(): pass\n---\nrequest()\n")
    levels = [by_go(program, each).level for each in (program.add, program.put, program.add)]
    assert levels == [Level.PRIVATE, Level.HOME, Level.PRIVATE]


WEB = """
gmploop.threadsafe(stranger)
LOCK = gmploop.threadsafe(threading.Lock())
SCHEMA, SAFE = stranger.Schema(), gmploop.threadsafe([])
app = web.Application()
app._state["queue"] = QUEUE
"""


@pytest.mark.parametrize(
    ("body", "level"),
    [
        ("stranger.render(request)", Level.PRIVATE),
        ("stranger.Schema().load(request)", Level.PRIVATE),
        ("SCHEMA.load(request)", Level.PRIVATE),
        ("with stranger.Schema(), LOCK: raise KeyError", Level.PRIVATE),
        ("stranger.render(request, OPTIONS)", Level.READING),
        ("stranger.render({'a': [QUEUE]})", Level.HOME),
        ("stranger.push(1)", Level.HOME),
        ("stranger.push_to_app(request)", Level.HOME),
        ("SAFE.append(request)", Level.HOME),
    ],
)
def test_a_threadsafe_library_may_be_given_the_request(body, level):
    verdict = judge_handler(load(f"{HEAD}{WEB}---\n{body}\n"))
    assert verdict.level is level, verdict.reason
    assert len(marks.overruled) == (level is Level.HOME)


@cases("""
## a function that only seems to use a queue
HOLDER = types.SimpleNamespace(size=1)
@gmploop.parallel
def size(debug=False):
    return QUEUE.qsize() if debug else 1
---
return size()
## the same, beside one that needs the word
@gmploop.parallel
def size(debug=False):
    return QUEUE.qsize() if debug else 1
---
return size(), RENDER(1)
## a table that is given a shared key
TABLE = gmploop.threadsafe({})
---
return TABLE.get("a", OPTIONS) is None
## a class that is given shared data
@gmploop.threadsafe
class Tool:
    def count(self, options): return len(options)
TOOL = Tool()
---
return TOOL.count(OPTIONS)
## a callback that is not called
def spoil(): QUEUE.put_nowait(1)
@gmploop.parallel
def name_of(function): return function.__name__
---
return name_of(spoil)
""")
def test_the_word_never_keeps_code_at_home(source):
    verdict = judge_text(f"{HEAD}RENDER = gmploop.parallel(stranger.render)\n{source}")
    assert verdict.level <= Level.READING, verdict.reason
    assert not marks.overruled


HUB = """
class Hub:
    def __init__(self): self.queue, self.count = QUEUE, 0
    def push(self): self.queue.put_nowait(1)
    def add(self): self.count = [eval("1")]
class Bridge(Hub):
    def push(self): self.loop.call_soon_threadsafe(self.queue.put_nowait, 1)
"""


@pytest.mark.parametrize("declared", ["threadsafe({}())", "threadsafe({})()", "parallel({})()"])
@pytest.mark.parametrize(("method", "stays"), [("add", False), ("push", True)])
def test_a_method_of_a_vouched_for_class_is_searched(declared, method, stays):
    source = f"{HEAD}{HUB}hub = gmploop.{declared.format('Hub')}\n---\nhub.{method}()\n"
    assert (judge_text(source).level is Level.HOME) == stays
    assert len(marks.overruled) == stays


def test_a_threadsafe_object_may_call_the_loop():
    source = f"{HEAD}{HUB}hub = gmploop.threadsafe(Bridge())\n---\nhub.push()\n"
    assert judge_text(source).level is Level.PRIVATE


def test_a_parallel_view_is_searched():
    source = "@gmploop.parallel\nclass subject(web.View):\n    async def get(self): {}\n"
    assert judge_handler(load(HEAD + source.format("eval('1')"))).level is Level.PRIVATE
    assert judge_handler(load(HEAD + source.format("QUEUE.put_nowait(1)"))).level is Level.HOME


def test_the_word_covers_the_finalisers_of_arguments():
    program = load("class Table:\n    def __del__(self): pass\n---\nrequest = request.copy()\n")
    assert by_parallel(program, program.Table()).level is Level.PRIVATE


def test_a_table_still_says_what_a_threadsafe_module_changes():
    source = f"{HEAD}gmploop.threadsafe(heapq)\n---\nheapq.heappush(OPTIONS['names'], [])\n"
    try:
        assert judge_text(source).level > Level.READING
    finally:
        marks._threadsafe.pop(id(sys.modules["heapq"]))


@pytest.mark.parametrize(
    ("body", "uses_connection"),
    [
        ("return web.Response(text=stranger.render(request.query))", False),
        ("await web.StreamResponse().prepare(request)", True),
        ("request.transport.close()", True),
    ],
)
def test_a_parallel_handler_uses_what_it_names_of_the_request(body, uses_connection):
    program = load(f"{HEAD}---\n{body}\n")
    program.gmploop.parallel(program.subject)
    verdict = judge_handler(program)
    assert (verdict.level, verdict.uses_connection) == (Level.PRIVATE, uses_connection)


def test_vouching_for_a_new_closure_voids_no_verdict():
    verdict = judge_text("---\nreturn 1\n")
    isolation.trust(lambda: asyncio)
    assert verdict.holds()


def test_go_raises_nothing_for_an_object_that_cannot_be_searched():
    program = load("""
        class Unhashable(type): __hash__ = None
        class Thing(metaclass=Unhashable): pass
        THING = Thing()
        ---
        return THING
    """)
    assert by_go(program).level is Level.HOME
