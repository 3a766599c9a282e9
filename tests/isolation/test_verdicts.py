"""What a verdict says beside its level, and when it stops holding."""

import asyncio
import contextvars
import gc
import subprocess
import sys
import threading
import weakref

import pytest
from aiohttp import web

from gmploop import isolation
from gmploop.integrations.aiohttp.judging import judge_route
from gmploop.isolation import Level, results
from gmploop.isolation.facts import bytecode
from gmploop.isolation.facts.plain import containers_in, is_immutable
from gmploop.isolation.rules import Library
from isolation.programs import cases, checked, discard, judge, judge_handler, judge_text, load


def test_a_reason_names_the_line_the_calls_and_the_fix():
    source = "HITS = 0\ndef count():\n    global HITS\n    HITS += 1\n---\npass\ncount()\n"
    reason = judge_text(source).reason
    assert (reason.file, reason.line, reason.name) == ("program.py", 4, "HITS")
    assert reason.why == "writes the global HITS"
    assert reason.chain == ("subject (program.py:7)", "count (program.py:4)")
    assert reason.fix


@pytest.mark.parametrize(
    ("body", "flags"),
    [
        ("return 1 + 2", "tiny"),
        ("await asyncio.sleep(1)", "tiny"),
        ("return web.Response(text='a')", "tiny"),
        ("for _ in range(9): pass", ""),
        ("return await subject()", ""),
        ("return 9 ** request", ""),
        ("await asyncio.to_thread(time.sleep, 1)", ""),
        ("await asyncio.open_connection('127.0.0.1', 1)", ""),
        ("await web.StreamResponse().prepare(request)", "uses_connection"),
        ("await web.WebSocketResponse().prepare(request)", "uses_connection uses_task"),
        ("return request['a']", "tiny"),
        ("asyncio.current_task()", "uses_task tiny"),
        ("async with asyncio.timeout(1): pass", "uses_task"),
        ("async with asyncio.TaskGroup(): pass", "uses_task"),
        ("async with aiohttp.ClientSession(): pass", "uses_task"),
        ("await asyncio.wait_for(asyncio.sleep(1), 1)", "uses_task"),
        ("asyncio.create_task(asyncio.sleep(1))", "uses_task spawns"),
        ("asyncio.get_running_loop().call_later(1, id, 1)", "spawns"),
    ],
)
def test_flags(body, flags):
    verdict = judge_handler(load(f"---\n{body}\n"))
    names = ("tiny", "may_block", "uses_task", "uses_connection", "spawns")
    assert verdict.level is Level.PRIVATE
    assert {name for name in names if getattr(verdict, name)} == set(flags.split())


CHANGING = """
BOX, LIMIT = [], 1
TABLE = {"rows": [{"size": 1}]}
class Noisy:
    def __str__(self): BOX.append(1)
class Tool:
    def use(self): return 1
def helper(size=1): return size
def writer(*_): BOX.append(1)
---
return helper(), str(LIMIT), Tool().use(), str(Tool()), [str(row["size"]) for row in TABLE["rows"]]
"""


@pytest.mark.parametrize(
    "change",
    [
        "helper = writer",
        "helper.__code__ = writer.__code__",
        "helper.__defaults__ = (BOX,)",
        "str = writer",
        "LIMIT = Noisy()",
        "Tool.use = writer",
        "Tool.__repr__ = writer",
        "TABLE['rows'].append({'size': Noisy()})",
        "TABLE['rows'][0] = collections.defaultdict(int)",
    ],
)
def test_a_verdict_stops_holding_when_what_it_rests_on_changes(change):
    program = load(CHANGING)
    before = judge(program.subject())
    assert before.level is Level.READING
    exec(change, vars(program))
    assert not before.holds()
    assert judge(program.subject()).level is Level.HOME


def test_a_verdict_outlives_new_values_of_the_same_types():
    program = load(CHANGING)
    before = judge(program.subject())
    program.TABLE["rows"] += [{"size": "large", "other": object()}]
    assert judge(program.subject()) is before


def test_a_verdict_may_be_checked_while_its_data_changes():
    program = load("TABLE = {0: [0]}\n---\nreturn json.dumps(TABLE)\n")
    verdict, answers = judge(program.subject()), []
    checker = threading.Thread(target=lambda: answers.extend(verdict.holds() for _ in range(500)))
    checker.start()
    while checker.is_alive():
        program.TABLE.update({key: [key] for key in range(50)})
        program.TABLE.clear()
    checker.join()
    assert len(answers) == 500


def test_repeats_do_not_stop_the_other_threads(monkeypatch):
    program = load("TABLE = types.MappingProxyType({'a': [1]})\n---\nreturn str(TABLE['a'])\n")
    first = judge(program.subject([{"a": 1}]))
    monkeypatch.delattr(gc, "get_referents")
    assert judge(program.subject([{"b": 2}])) is first


def test_each_task_is_judged_with_its_own_arguments():
    program = load("---\nreturn [row['a'] for row in request]\n")
    tables = [{"a": 1}, program.collections.defaultdict(int)] * 2
    levels = [judge(program.subject([table])).level for table in tables]
    assert levels == [Level.READING, Level.HOME] * 2
    assert judge(program.subject(())).level is Level.PRIVATE


def test_a_guard_watches_one_tasks_arguments():
    program, rows = load("---\nreturn [row['a'] for row in request]\n"), [{"a": 1}]
    coro = program.subject(rows)
    verdict = isolation.judge_task(coro)
    guard = verdict.guard(coro)
    coro.close()
    assert verdict.shares_arguments and guard()
    rows.append(program.collections.defaultdict(int))
    assert verdict.holds() and not guard()


def test_each_task_is_judged_in_its_own_context():
    program = load("VARIABLE = contextvars.ContextVar('a')\n---\nreturn VARIABLE.get()[0]\n")

    def level_with(value):
        program.VARIABLE.set(value)
        return judge(program.subject()).level

    values = ["a", program.collections.defaultdict(int), ["a"]]
    levels = [contextvars.Context().run(level_with, value) for value in values]
    assert levels == [Level.PRIVATE, Level.HOME, Level.READING]


def test_a_large_argument_is_not_checked_for_ever():
    program, table = load("---\nreturn sum(request)\n"), [0] * 5000
    together = [program.subject(table) for _ in range(20)]
    assert {isolation.judge_task(coro).level for coro in together} == {Level.READING}
    for coro in together:
        coro.close()
    assert [judge(program.subject(table)).level for _ in range(9)][-1] is Level.HOME


def test_code_that_differs_at_every_call_is_not_analysed_every_time():
    program = load("---\nreturn request()\n")
    levels = [judge(program.subject(lambda: 1)).level for _ in range(200)]
    assert 10 < levels.count(Level.PRIVATE) < 30


def test_a_verdict_keeps_no_argument_alive():
    program = load("class Job: size = 1\n---\nreturn request.size\n")
    job = program.Job()
    alive = weakref.ref(job)
    assert judge(program.subject(job)).level is Level.READING
    del job
    gc.collect()
    assert alive() is None


def test_only_a_new_native_coroutine_is_judged():
    started, finished = asyncio.sleep(0), asyncio.sleep(0)
    started.send(None)
    finished.close()
    for other in (started, finished, started.__await__(), None):
        assert isolation.judge_task(other).level is Level.HOME
    started.close()


def test_an_unknown_instruction_means_home(monkeypatch):
    monkeypatch.delitem(bytecode._FIXED, "UNARY_INVERT")
    assert "UNARY_INVERT" in judge_text("---\nreturn ~request\n").reason.why


def test_too_much_code_or_data_means_home():
    calls = "".join(f"def f{n}(): return f{n + 1}()\n" for n in range(500))
    assert "more code" in judge_text(f"{calls}---\nf0()\n").reason.why
    large = load("TABLE = [0] * 300_000\n---\nreturn sum(TABLE)\n")
    assert "threadsafe" in judge(large.subject()).reason.fix
    isolation.declare_threadsafe(large.TABLE)
    assert judge(large.subject()).level is Level.PRIVATE


def test_no_code_of_the_program_is_run():
    program = load("""
        CALLS = []
        def trap(*arguments): CALLS.append(arguments)
        class Meta(type):
            __getattribute__ = __getattr__ = __instancecheck__ = __bool__ = __repr__ = trap
        NAMES = "getattr getattribute bool len iter eq hash repr str get call".split()
        TRAPS = {f"__{name}__": trap for name in NAMES} | {"__class__": property(trap)}
        OBJECTS = [meta("Trap", (base,), TRAPS) for meta in (type, Meta) for base in (object, dict)]
        OBJECTS += [type.__call__(each) for each in OBJECTS]
        async def subject(thing):
            return [str(each) for each in (thing, ONE, OBJECTS)], thing.a, ONE()
    """)
    program.CALLS.clear()
    for thing in program.OBJECTS:
        vars(program).update(ONE=thing)
        assert judge(program.subject(thing)).level is Level.HOME
        judge(program.subject(thing), isolation.judge_trusted)
        isolation.judge_function(thing)
        judge_route(thing, apps=(), middlewares=[thing])
        assert containers_in([thing]) is None
    assert len(program.CALLS) == 0


def test_the_analyser_imports_no_other_package():
    code = """
import sys
before = set(sys.modules)
from gmploop import isolation
from gmploop.integrations.aiohttp.judging import judge_route
isolation.judge_function(len)
added = {name.partition(".")[0] for name in set(sys.modules) - before}
assert {name for name in added - sys.stdlib_module_names if name[0] != "_"} == {"gmploop"}, added
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.parametrize(
    ("value", "plain", "immutable"),
    [
        (1.5, True, True),
        (("a", frozenset({(1,)})), True, True),
        (("a", []), True, False),
        ({"a": [{1}]}, True, False),
        ([object()], False, False),
        ((len,), False, False),
        (type("Text", (str,), {})(), False, False),
    ],
)
def test_plain_and_immutable_values(value, plain, immutable):
    assert (containers_in(value) is not None, is_immutable(value)) == (plain, immutable)


def test_a_cycle_is_plain():
    cycle = []
    cycle.append((cycle,))
    assert containers_in(cycle)


def test_routes_without_a_handler_or_an_application():
    program = load("""
        BOX = []
        @web.middleware
        async def count(request, handler): BOX.append(1)
        async def subject(request): return web.Response(text=request.path)
    """)
    app = web.Application()
    assert checked(judge_route(None, apps=(app,))).level is Level.PRIVATE
    missing = judge_route(None, apps=(app,), middlewares=[program.count])
    assert checked(missing).level >= Level.WRITING
    assert judge_handler(program, apps=()).level is Level.PRIVATE


def test_static_files_are_read(tmp_path):
    app = web.Application()
    route, *_ = app.router.add_static("/", tmp_path)
    assert checked(judge_route(route.handler, apps=(app,))).level is Level.READING


@pytest.mark.parametrize(("extra", "level"), [("pass", Level.PRIVATE), ("print()", Level.HOME)])
async def test_protocols_and_stream_callbacks(extra, level, monkeypatch):
    program = load(f"""
        class Lines(asyncio.Protocol):
            def connection_made(self, transport): self.transport, self.buffer = transport, b""
            def data_received(self, data):
                *lines, self.buffer = (self.buffer + data).split(b"\\n")
                self.transport.writelines(lines)
            def connection_lost(self, error): {extra}
        async def echo(reader, writer):
            async for line in reader:
                writer.write(line + str(writer.get_extra_info("peername")).encode())
            {extra}
    """)

    async def judge_factory(factory, *arguments):
        return checked(isolation.judge_protocol(factory))

    monkeypatch.setattr(asyncio.get_running_loop(), "create_server", judge_factory)
    assert (await asyncio.start_server(program.echo)).level is level
    assert (await judge_factory(program.Lines)).level is level
    assert (await judge_factory(lambda: program.Lines())).level is level


def test_a_table_can_be_added_from_outside(monkeypatch):
    library = load("__name__ = 'fasthash'\nCACHE = {}\ndef digest(data): CACHE[data] = 1\n")
    monkeypatch.setitem(sys.modules, "fasthash", library)
    program = load("import fasthash\n---\nreturn fasthash.digest('a')\n")
    assert judge(program.subject()).level is Level.HOME
    isolation.register(Library(("fasthash",), "1.0", {"fasthash:digest": results.PURE}))
    assert judge(program.subject()).level is Level.PRIVATE


SHARING = """
BOX, QUEUE = [], asyncio.Queue()
async def record(item):
    BOX.append(item)
    return len(BOX)
def wrap(function):
    async def wrapper(): return await function(1)
    return wrapper
"""


@cases("""
## parallel
gmploop.parallel(record)
---
return await record(1)
## parallel wrapper
subject = gmploop.parallel(wrap(record))
## threadsafe object
gmploop.threadsafe(BOX)
---
return await record(1)
## threadsafe class
@gmploop.threadsafe
class Counter:
    def add(self): BOX.append(1)
COUNTER = Counter()
---
COUNTER.add()
## at_home
---
count = await gmploop.at_home(record("a"))
await gmploop.at_home(QUEUE.put(count))
return f"{count}"
## go
---
return await asyncio.gather(*[gmploop.go(record(n), name="a") for n in range(3)])
""")
def test_the_users_word_frees_code(source):
    verdict = judge_text(SHARING + source)
    assert verdict.level is Level.PRIVATE, verdict.reason


@cases("""
## another wrapper of the same decorator
trusted = gmploop.parallel(wrap(abs))
subject = wrap(record)
## parallel, with an object that is bound to home
@gmploop.parallel
async def subject(): await QUEUE.get()
## shared object for a threadsafe one
SAFE = gmploop.threadsafe([])
---
SAFE.append(BOX)
## own object for home
---
await gmploop.at_home(record([]))
## argument of a call for home
---
await gmploop.at_home(record(BOX.pop()))
## plain function that makes the coroutine
def make():
    BOX.append(1)
    return record(1)
---
await gmploop.at_home(make())
## coroutine that is awaited here after all
---
gmploop.go(await record(1))
## result from home
---
(await gmploop.at_home(record(1))).append(1)
""")
def test_the_users_word_goes_no_further(source):
    assert judge_text(SHARING + source).level is Level.HOME


@pytest.mark.parametrize(
    ("body", "level", "uses_task"),
    [
        ("await record(1)", Level.PRIVATE, False),
        ("async with asyncio.timeout(1): pass", Level.PRIVATE, True),
        ("await gmploop.at_home(QUEUE.get())", Level.PRIVATE, False),
        ("await QUEUE.get()", Level.HOME, False),
        ("await request.queue.get()", Level.HOME, False),
    ],
)
def test_go_is_refused_only_objects_that_are_bound_to_home(body, level, uses_task):
    program = load(f"{SHARING}---\n{body}\n")
    for _ in range(2):
        coro = program.subject(program.types.SimpleNamespace(queue=program.QUEUE))
        verdict = isolation.judge_trusted(coro)
        discard(coro)
        assert (verdict.level, verdict.uses_task) == (level, uses_task)


def test_go_notices_a_global_that_becomes_bound_to_home():
    program = load("TARGET = None\n---\nreturn TARGET\n")
    assert judge(program.subject(), isolation.judge_trusted).level is Level.PRIVATE
    program.TARGET = asyncio.Queue()
    assert "TARGET" in judge(program.subject(), isolation.judge_trusted).reason.why


@pytest.mark.parametrize(
    ("body", "level"),
    [
        ("return web.Response(text=request.query['a'].upper())", Level.PRIVATE),
        ("return web.json_response(request.app[LIST].copy())", Level.READING),
        ("request.app[LIST].append(request)", Level.HOME),
    ],
)
def test_a_handler_behind_a_parallel_middleware_is_still_judged(body, level):
    source = """
@gmploop.parallel
@web.middleware
async def count(request, handler):
    BOX.append(1)
    return await handler(request)
app, LIST = web.Application(middlewares=[count]), web.AppKey("list")
app[LIST] = []
"""
    verdict = judge_handler(load(f"{SHARING}{source}---\n{body}\n"))
    assert verdict.level is level, verdict.reason
