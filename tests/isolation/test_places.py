"""A verdict watches places and not their present values, keeps nothing alive, and has a budget."""

import asyncio
import codecs
import contextvars
import gc
import itertools
import subprocess
import sys
import weakref

import pytest

from gmploop import isolation
from gmploop.isolation import Level, judges
from gmploop.isolation.domain import clock
from gmploop.isolation.facts.plain import containers_in
from isolation.programs import cases, judge, judge_handler, judge_text, load


def start(coro):
    """Judge a task, and give its level and all that is checked before each of its steps."""
    verdict = isolation.judge_task(coro)
    guard = verdict.guard(coro)
    coro.close()
    return verdict.level, lambda: verdict.holds() and guard()


LATE = """
class Box: slot = None
LATER, BOX, TABLE, EMPTY = None, Box(), {"slot": None}, []
BOX.slot = None
def set_up():
    global LATER
    LATER = {}
"""


@pytest.mark.parametrize("place", ["LATER", "BOX.slot", "TABLE['slot']", "EMPTY[0]"])
@pytest.mark.parametrize(
    "use",
    [
        "{}['n'] += 1",
        "{}.n = 1",
        "del {}[0]",
        "{}.append(1)",
        "{}.execute('')",
        "await {}",
        "with {}: pass",
        "async for _ in {}: pass",
    ],
)
def test_changing_what_is_not_there_yet_means_home(place, use):
    assert judge_text(f"{LATE}---\n{use.format(place)}\n").level is Level.HOME


def test_code_that_was_refused_for_an_empty_place_is_judged_again():
    program = load("""
        class User:
            def name(self): return "a"
        USERS = []
        async def subject(): return [user.name() for user in USERS]
    """)
    assert judge(program.subject()).level is Level.HOME
    program.USERS.append(program.User())
    assert judge(program.subject()).level is Level.READING


@pytest.mark.parametrize("wrap", [lambda coro: coro, lambda coro: asyncio.wait_for(coro, 1)])
@pytest.mark.parametrize("first", [None, [1]])
def test_a_guard_watches_the_cell_of_a_free_variable(first, wrap):
    rows = first

    async def read():
        await asyncio.sleep(0)
        return rows[0]

    def replace(value):
        nonlocal rows
        rows = value

    isolation.judge_function(test_a_guard_watches_the_cell_of_a_free_variable)
    inner = read()
    level, holds = start(wrap(inner))
    inner.close()
    assert level is Level.READING and holds()
    replace("text")
    assert holds()
    replace(load("").collections.defaultdict(int))
    assert not holds()


HOLDING = """
class Job:
    def __init__(self): self.parts = {"a": 1}
    def __iter__(self): return iter(self.parts)
JOBS, VARIABLE = {1: Job(), 2: Job()}, contextvars.ContextVar("a")
def parts():
    job = JOBS[1]
    yield
    yield job.parts["a"]
async def fetch(): return JOBS[1]
async def later(job): return job.parts["a"]
"""


@cases("""
## in a variable
job = JOBS[1]
await asyncio.sleep(0)
return str(job.parts["a"])
## on the stack
return JOBS[1].parts[await asyncio.sleep(0, "a")] + 1
## in an own container
jobs = [JOBS[1]]
await asyncio.sleep(0)
return str(jobs[0].parts)
## behind a view
for part in JOBS[1].parts.values():
    await asyncio.sleep(len(str(part)))
## behind its own iterator
for part in JOBS[1]:
    await asyncio.sleep(len(str(part)))
## in a generator
steps = parts()
next(steps)
await asyncio.sleep(0)
return str(next(steps))
## in another task
asyncio.create_task(later(JOBS[1]))
## in a finished task
job, _ = await asyncio.gather(fetch(), asyncio.sleep(1))
return str(job.parts)
## in a context variable
VARIABLE.set(JOBS[1])
await asyncio.sleep(0)
return str(VARIABLE.get().parts)
""")
@pytest.mark.parametrize("as_route", [False, True])
def test_what_is_held_across_a_wait_must_stay_where_it_was(source, as_route):
    program = load(f"{HOLDING}---\n{source}")
    verdict = judge_handler(program) if as_route else judge(program.subject())
    assert verdict.level is Level.READING, verdict.reason
    program.JOBS[3] = program.Job()
    program.JOBS[1].parts["a"] = "other"
    assert verdict.holds()
    taken = program.JOBS.pop(3)
    assert not verdict.holds(), taken


def test_what_is_taken_out_of_an_argument_is_noticed():
    program = load("---\nrow = request[0]\nawait asyncio.sleep(0)\nreturn str(row['a'])\n")
    rows = [{"a": 1}]
    level, holds = start(program.subject(rows))
    taken, rows[0] = rows[0], {"a": 2}
    assert level is Level.READING and not holds(), taken


@cases("""
## never waits
return str(JOBS[1].parts)
## waits first
await asyncio.sleep(0)
return str(JOBS[1].parts)
## awaits a coroutine that does not wait
return str((await fetch()).parts)
## keeps only a number
total = sum(job.parts["a"] for job in JOBS.values())
await asyncio.sleep(total)
""")
def test_what_is_not_held_may_be_taken_away(source):
    program = load(f"{HOLDING}---\n{source}")
    verdict = judge_handler(program)
    del program.JOBS[2]
    assert verdict.level is Level.READING and verdict.holds()


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


KEPT = """
class Thing:
    def __init__(self): self.size = 1
    def read(self): return self.size
    def write(self): self.size = 2
@dataclass(slots=True)
class Slotted:
    thing: object
    def read(self): return self.thing.size
def closure(thing): return lambda: thing.size
def over_list(things): return lambda: things[0].size
def default(thing): return lambda thing=thing: thing.size
def size(thing): return thing.size
def task(thing):
    async def inner(): return thing.size
    return inner()
async def call(function): return function()
async def first(functions): return functions[0]()
async def named(): return NAMED()
def reset(): Thing.all = None
async def of_class(): return Thing.all[0].size
async def listed(): return LISTED[0].size
"""


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("how", [isolation.judge_task, isolation.judge_trusted])
@pytest.mark.parametrize(
    "task",
    [
        "call(thing.read)",
        "call(thing.write)",
        "call(Slotted(thing).read)",
        "call(closure(thing))",
        "call(over_list([thing]))",
        "call(default(thing))",
        "call(functools.partial(size, thing))",
        "call(functools.partial(size, thing=thing))",
        "call(functools.cache(closure(thing)))",
        "call(gmploop.parallel(closure(thing)))",
        "first([thing.read])",
        "task(thing)",
        "[NAMED := closure(thing), named()][1]",
        "[LISTED := [thing], listed()][1]",
        "[setattr(Thing, 'all', [thing]), of_class()][1]",
    ],
)
def test_a_verdict_keeps_nothing_alive(task, how):
    program = load(KEPT)
    program.thing = program.Thing()
    alive, coro = weakref.ref(program.thing), eval(task, vars(program))
    verdict = how(coro)
    coro.close()
    del coro
    program.thing = program.NAMED = program.LISTED = program.Thing.all = None
    assert alive() is None, verdict


def test_a_verdict_is_not_taken_for_a_new_function_at_the_same_address():
    program = load(KEPT)
    for _ in range(5):
        assert judge(program.call(program.Thing().read)).level is Level.READING
        assert judge(program.call(program.Thing().write)).level is Level.HOME


FINALISED = """
class Lease:
    def __del__(self): pass
class Plain: pass
def watched():
    weakref.finalize(thing := Plain(), int)
    return thing
def over(thing): return lambda: thing
async def deletes(thing): del thing
async def rebinds(thing): thing = None
async def pops(**things): things.clear()
async def keeps(thing): pass
async def outer(inner): await inner
"""


@pytest.mark.parametrize("task", ["deletes({})", "rebinds({})", "pops(a={})", "outer(keeps({}))"])
@pytest.mark.parametrize(
    "thing", ["[Lease()]", "{'a': (watched(),)}", "[(n for n in 'a')]", "over(Lease())"]
)
def test_an_argument_with_a_finaliser_is_not_dropped_midway(task, thing):
    program = load(FINALISED)
    assert judge(eval(task.format(thing), vars(program))).level is Level.HOME
    assert judge(eval(task.format("[Plain()]"), vars(program))).level is not Level.HOME


def test_setting_a_context_variable_drops_no_finaliser():
    program = load(f"{FINALISED}VARIABLE = contextvars.ContextVar('a')\n---\nVARIABLE.set(1)\n")

    def level_with(value):
        program.VARIABLE.set(value)
        return judge(program.subject()).level

    values = ["a", [program.Lease()], "b"]
    levels = [contextvars.Context().run(level_with, value) for value in values]
    assert levels == [Level.PRIVATE, Level.HOME, Level.PRIVATE]


def test_an_own_object_with_a_finaliser_is_not_handed_over():
    assert judge_text(f"{FINALISED}---\nLease()\n").level is Level.PRIVATE
    assert judge_text(f"{FINALISED}---\nreturn [Lease()]\n").level is Level.HOME


@pytest.mark.parametrize(
    ("body", "level"),
    [
        ("return n if n < 2 else cached(n - 1) + cached(n - 2)", Level.PRIVATE),
        ("return re.sub('a', 'b', str(n))", Level.PRIVATE),
        ("LOG.info('once')", Level.HOME),
        ("logging.info('once')", Level.HOME),
        ("return Settings()", Level.HOME),
        ("return tuple(range(n))", Level.HOME),
    ],
)
def test_a_cache_is_filled_away_from_home_only_if_twice_does_not_show(body, level):
    head = "LOG = logging.getLogger('a')\n@dataclass(frozen=True)\nclass Settings: pass\n"
    assert (
        judge_text(f"{head}@functools.cache\ndef cached(n): {body}\n---\ncached(3)\n").level
        is level
    )


def test_a_cache_stays_home_if_its_statistics_are_asked_for():
    source = "@functools.cache\ndef one(): return 1\ndef report(): one.cache_info()\n---\none()\n"
    assert "statistics" in judge_text(source).reason.why


@cases("""
## a linked list
class Node:
    def __init__(self, rest): self.rest = rest
HEAD = functools.reduce(lambda rest, _: Node(rest), range(3000), None)
---
node = HEAD
while node: node = node.rest
## many tables
A, B, C = ([0] * 100_000 for _ in range(3))
---
return sum(A) + sum(B) + sum(C)
## many functions
ALL = [lambda: 1 for _ in range(30_000)]
---
return len(ALL[0].__name__)
""")
def test_data_that_is_slow_to_check_means_home(source):
    assert "too large or too deep" in judge_text(source).reason.why


def test_shared_parts_are_visited_once():
    program = load("""
        TREE = functools.reduce(lambda below, _: [below] * 50, range(30), [])
        async def subject(): return len(str(TREE))
    """)
    assert judge(program.subject()).level is Level.READING
    assert containers_in(program.TREE)


def test_a_table_is_isolated_until_it_grows_too_large():
    program = load("""
        ROWS = {n: {"id": n, "name": "a", "price": 1.5} for n in range(20_000)}
        async def subject(key): return json.dumps(ROWS[key])
    """)
    verdict = judge(program.subject(1))
    assert verdict.level is Level.READING
    program.ROWS.update(dict.fromkeys(range(20_000, 400_000)))
    assert not verdict.holds()


def test_a_large_argument_does_not_keep_small_ones_at_home():
    program = load("---\nreturn sum(request)\n")
    levels = [judge(program.subject([0] * size)).level for size in (3 * 10**6, 3, 3 * 10**6)]
    assert levels == [Level.HOME, Level.READING, Level.HOME]


def test_an_analysis_gives_up_when_its_time_is_spent(monkeypatch):
    monkeypatch.setattr(clock, "thread_time", itertools.count().__next__)
    assert "more code" in judge_text("---\n" + "request = [request]\n" * 500).reason.why


def test_an_analysis_that_trips_over_changing_data_does_not_stand():
    def run(_):
        raise RuntimeError("dictionary changed size during iteration")

    verdict = judges.conclude(None, run).verdict
    assert verdict.level is Level.HOME and not verdict.holds()


@cases("""
## a computed name that may be special
class Thing: pass
THING = Thing()
---
return len(str(getattr(THING, f"__{request}__")))
## a key that compares with side effects
SEEN = []
class Key(str):
    __hash__ = str.__hash__
    def __eq__(self, other): SEEN.append(other)
TABLE = {Key("a"): 1}
---
return TABLE["a"]
""")
def test_hidden_calls_mean_home(source):
    assert judge_text(source).level is Level.HOME


ON_A_FUTURE_PYTHON = """
import asyncio, collections.abc, opcode, sys, threading, gmploop
version, sys.version_info = sys.version_info, (3, 99, 0)
opcode._nb_ops.append(("NB_NEW", "??"))
del opcode.opmap["DELETE_NAME"]
import gmploop.isolation
sys.version_info = version

async def where():
    return threading.get_ident()

class Foreign(collections.abc.Coroutine):
    throw = __await__ = None
    def send(self, value):
        raise StopIteration(threading.get_ident())

async def main():
    threads = await asyncio.gather(gmploop.go(where()), gmploop.go(Foreign()), where())
    assert set(threads) == {threading.get_ident()}

gmploop.run(main())
assert gmploop.isolation.judge_trusted(Foreign()).level is gmploop.isolation.Level.HOME
assert not gmploop.isolation.facts.bytecode._programs
"""


def test_go_stays_home_and_decodes_nothing_on_an_unknown_python():
    command = [sys.executable, "-c", ON_A_FUTURE_PYTHON]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 0, done.stderr
    assert "bytecode is not known" in done.stderr


@pytest.mark.parametrize(
    "call",
    [
        "b'a'.decode('utf-8', {})",
        "'a'.encode(errors={})",
        "str(b'a', 'ascii', {})",
        "bytes('a', 'ascii', {})",
    ],
)
def test_an_error_handler_is_the_applications_code(call):
    program = load(f"""
        SEEN = []
        def handler(error): SEEN.append(1)
        async def custom(): {call.format("'noting'")}
        async def stock(): {call.format("'replace'")}
    """)
    codecs.register_error("noting", program.handler)
    try:
        assert judge(program.custom()).level is Level.HOME
        assert judge(program.stock()).level is Level.PRIVATE
    finally:
        codecs.register_error("noting", codecs.strict_errors)  # It cannot be unregistered.


def test_what_a_request_keeps_for_its_access_logger_is_held():
    program = load(f"""{HOLDING}
class Logger(aiohttp.abc.AbstractAccessLogger):
    def log(self, request, response, time): str(request["job"].parts)
---
request["job"] = JOBS[1]
""")
    verdict = judge_handler(program, access_log_class=program.Logger)
    taken = program.JOBS.pop(1)
    assert verdict.level is Level.READING and not verdict.holds(), taken


def test_what_a_body_generator_keeps_is_held():
    program = load(f"""{HOLDING}
async def body():
    for part in JOBS[1]:
        yield str(part).encode()
---
return web.Response(body=body())
""")
    verdict = judge_handler(program)
    taken = program.JOBS.pop(1)
    assert verdict.level is Level.READING and not verdict.holds(), taken
