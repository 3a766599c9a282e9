"""Which writes to shared data may leave home, and what the lock around them covers."""

import pytest
from aiohttp import web

from gmploop.isolation import Level
from gmploop.isolation.domain import written
from isolation.programs import cases, judge_handler, judge_text, load
from support.build import parallel_only

pytestmark = parallel_only


@cases("""
## a global
hits = 0
async def subject(request):
    global hits
    hits += 1
## a closure variable
def make():
    hits = 0
    async def subject(request):
        nonlocal hits
        hits += 1
    return subject
subject = make()
## an attribute, through a method
class Stats:
    def __init__(self):
        self.count, self.times = 0, []
    def add(self, seconds):
        self.count += 1
        self.times.append(seconds)
stats = Stats()
---
stats.add(time.monotonic())
## a counter in the app
app, STATS = web.Application(), web.AppKey("stats")
app[STATS] = {"hits": 0, "paths": collections.Counter()}
---
request.app[STATS]["hits"] += 1
request.app[STATS]["paths"][request.path] += 1
## a defaultdict of numbers
counts = collections.defaultdict(int)
---
counts[request.method, request.path] += 1
## check, then fill
names = {}
---
if request.path not in names:
    names[request.path] = request.path.upper()
## a set and a bounded queue
seen, last = set(), collections.deque(maxlen=5)
---
seen.add(request.path)
last.append((request.path, 1))
## a new record at the end of a list
@dataclass
class Visit:
    path: str
log = []
---
log.append(Visit(request.path))
log.append({"path": request.path})
## lists in a defaultdict
times = collections.defaultdict(list, {"/": [1.0]})
---
times[request.path].append(time.monotonic())
## a count
numbers = itertools.count(1)
---
return web.Response(text=str(next(numbers)))
## random, in a generator
---
return web.Response(text="".join(random.choice("abc") for _ in range(8)))
## random
COLOURS = ["red", "blue"]
---
return web.Response(text=random.choice(COLOURS) + random.choices(COLOURS, [1, random.random()])[0])
""")
def test_plain_writes_leave_home(source):
    assert judge_handler(load(source)).level is Level.WRITING


@cases("""
## a mutable value in a dictionary
sessions = {}
---
sessions[request.path] = {"user": "x"}
## a mutable value in a global
last = None
async def subject(request):
    global last
    last = [request.path]
## a mutable value inside a tuple
last = {}
---
last["x"] = (1, [])
## a function
hooks = {}
---
hooks["x"] = len
## the request
seen = []
---
seen.append(request)
## another shared object
rows, seen = [1], []
---
seen.append(rows)
## an object that the code goes on changing after a wait
log = []
---
entry = {}
log.append(entry)
await asyncio.sleep(1)
entry["done"] = True
## a list of new records that the code also reads
log = []
---
log.append({"n": 1})
return web.Response(text=str(log[0]["n"]))
## the old value may have a finaliser
class File:
    def __del__(self): pass
files = {"a": File()}
---
files[request.path] = 1
## the same, by a method
class File:
    def __del__(self): pass
files = [File()]
---
files.clear()
## one of many containers
users = {"a": {"visits": 0}, "b": {"visits": 0}}
---
users[request.path]["visits"] += 1
## a factory of the program's
counts = collections.defaultdict(lambda: [])
---
counts[request.path]
## a deletion
hits = 0
async def subject(request):
    global hits
    del hits
## a setter that writes more
class Box:
    @property
    def value(self): return 1
    @value.setter
    def value(self, new): self.history = [new]
box = Box()
---
box.value = 2
## a list in a defaultdict that has another name too
first = []
times = collections.defaultdict(list, {"/": first})
---
times[request.path].append(1)
## another use of such a list
times = collections.defaultdict(list)
---
times[request.path].sort()
## a write in a function whose results are cached
calls = []
@functools.cache
def square(n):
    calls.append(n)
    return n * n
---
square(3)
## a write under the lock of a log handler
lines = []
class Keeper(logging.Handler):
    def emit(self, record): lines.append(record.msg)
log = logging.Logger("kept"); log.addHandler(Keeper())
---
log.error("x")
## a write in a callback
seen = set()
---
sorted("ab", key=seen.add)
## a view that is read after a wait
counts = {}
---
counts["a"] = 1
for name, count in counts.items():
    await asyncio.sleep(0)
## a write in an executor
seen = set()
---
await asyncio.to_thread(lambda: seen.add(1))
## a write and a blocking call
seen = set()
---
seen.add(1)
time.sleep(1)
## print to a replaced stream
---
print("x", file=sys.stderr)
""")
def test_other_writes_stay_home(source):
    assert judge_handler(load(source)).level is Level.HOME


def test_a_task_writes_away_from_home_only_if_it_waits_for_io():
    task = "seen = []\n---\nawait asyncio.{}\nseen.append(1)\n"
    assert judge_text(task.format("sleep(1)")).level is Level.HOME
    assert judge_text(task.format("open_connection('localhost', 1)")).level is Level.WRITING


@pytest.mark.parametrize(
    ("write", "read"),
    [
        ("global hits; hits += 1", "hits"),
        ("table['a'] = 1", "table.get('b')"),
        ("table['a'] = 1", "len(nested[0])"),
        ("table['a'] = 1", "json.dumps(outer)"),
        ("box.count = 1", "box.count"),
        ("box.count = 1", "vars(box)"),
    ],
)
def test_a_reader_takes_the_lock_once_its_data_is_written(write, read):
    program = load(
        "class Box: pass\n"
        "hits, table, box = 0, {}, Box()\n"
        "nested, outer, box.count = (table,), {'in': [table]}, 0\n"
        f"async def writer(request): {write}\n"
        f"async def reader(request): str({read})\n"
    )
    program.subject = program.reader
    assert (before := judge_handler(program)).locking is None
    program.subject = program.writer
    assert judge_handler(program).level is Level.WRITING
    assert not before.holds()
    program.subject = program.reader
    assert judge_handler(program).locking is not None


def test_a_verdict_is_stale_once_home_has_moved_a_written_container():
    program = load("""
        counts, slots = {}, {"now": {}}
        async def writer(request): counts["a"] = 1
        async def reader(request): slots["now"].get("a")
        async def other(request): slots["now"]["a"] = 1
    """)
    program.subject = program.writer
    judge_handler(program)
    program.subject = program.reader
    reader = judge_handler(program)
    unwritten, program.slots["now"] = program.slots["now"], program.counts
    assert not reader.holds()
    program.subject = program.other
    other = judge_handler(program)
    program.slots["now"] = unwritten
    assert not other.holds()


def lines_under_the_lock(source):
    """Run a route with its probes, and list the marks that it passes while it holds the lock."""
    from gmploop.placement import probed_lock

    program = load(source)
    section = probed_lock.section_for(judge_handler(program).locking)
    program.mark = lambda name: locked.append(name) if written.lock.held.mode else None
    locked, handler = [], program.subject
    for middleware in getattr(program, "app", web.Application()).middlewares:
        handler = lambda request, m=middleware, h=handler: m(request, h)  # noqa: E731
    section.enter()
    try:
        coro = handler(None)
        with pytest.raises(StopIteration):
            while True:
                coro.send(None)
    finally:
        section.leave()
    return "".join(locked)


def test_a_tight_loop_loses_its_probes_and_keeps_the_lock(monkeypatch):
    from gmploop.placement import probed_lock

    monkeypatch.setattr(probed_lock, "_PROBE_SECONDS", 1)
    reviews, review = [], probed_lock._review_probe
    monkeypatch.setattr(probed_lock, "_review_probe", lambda *a: reviews.append(review(*a)))
    handler = "async def subject(request):\n for _ in range(50_000): counts['a'] += 1\n mark('z')"
    assert lines_under_the_lock(MARKED + handler) == "z"
    assert len(reviews) == 1


MARKED = """
def mark(name): pass
counts = collections.Counter()
def count(name):
    counts[name] += 1
"""
COUNTING = """
@web.middleware
async def counting(request, handler):
    global active
    active += 1
    try:
        return await handler(request)
    finally:
        active -= 1
active, app = 0, web.Application(middlewares=[counting])
"""


@pytest.mark.parametrize(
    ("source", "locked"),
    [
        ("---\nmark('a'); counts['x'] += 1; mark('b'); counts['y'] += 1; mark('c')", "b"),
        ("---\nmark('a'); count('x'); mark('b'); count('y')", "b"),
        ("---\nn = counts['x']\nfor each in 'ab': mark(each)\ncounts['x'] = n\nmark('c')", "ab"),
        ("---\ncounts['x'] += 1; mark('a'); await asyncio.sleep(0); mark('b'); count('y')", ""),
        ("async def idle(): mark('a')\n---\ncount('x'); await idle(); mark('b'); count('y')", "ab"),
        ("---\ncounts['x'] += 1\ntry: mark('a')\nexcept OSError: counts['y'] += 1\nmark('b')", "a"),
        ("---\nmark('a'); now = time.time(); mark('b'); counts['x'] = now; mark('c')", "b"),
        ("def now(): return time.time()\n---\nt = now(); mark('a'); counts['x'] = t", "a"),
        ("---\ntime.time(); mark('a'); await asyncio.sleep(0); mark('b'); counts['x'] = 1", ""),
        (COUNTING + "---\nmark('a'); counts['x'] += 1; mark('b')", ""),
        (COUNTING + "---\nmark('a'); active > 1; mark('b')", "a"),
    ],
)
def test_the_lock_is_held_from_the_first_use_to_the_last_between_waits(source, locked):
    assert lines_under_the_lock(MARKED + source + "\n") == locked
