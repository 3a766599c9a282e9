"""Ways to shared state that lead through a library's settings, hooks and defaults."""

import contextvars
import decimal
import logging

import pytest

from gmploop import isolation
from gmploop.isolation import Level
from isolation.programs import cases, judge, judge_handler, judge_text, load

LOGGER = """
import logging.handlers
BOX = []
log = logging.Logger("own")
"""


@cases("""
## deepcopy's memo
MEMO = {}
---
copy.deepcopy([[1]], MEMO)
## the mapping behind a view
TABLE = {"a": [1]}
---
TABLE.keys().mapping["a"].append(1)
## a row in an own defaultdict
ROWS = [{"n": 1}]
---
groups = collections.defaultdict(list)
groups["a"].append(ROWS[0])
groups["a"][0]["n"] += 1
## a defaultdict's shared default
BOX = []
---
collections.defaultdict(lambda: BOX)["a"].append(1)
## a returned defaultdict with a shared default
BOX = []
---
return collections.defaultdict(lambda: BOX)
## the start of a product
BOX = []
---
math.prod([], start=BOX).append(1)
## a choice by keyword
ROWS = [{}]
---
random.Random().choice(seq=ROWS)["n"] = 1
## a default that comes back
import unicodedata
BOX = []
---
unicodedata.name("a", BOX).append(1)
## identifiers from a shared counter
---
return uuid.uuid1()
## a kind of CancelledError
class Stop(asyncio.CancelledError): pass
---
raise Stop
## an in-place operator as a function
BOX = []
---
operator.iadd(BOX, [1])
## methodcaller
BOX = []
---
operator.methodcaller("append", 1)(BOX)
## an existing encoder's default
BOX = []
ENCODER = json.JSONEncoder(default=BOX.append)
---
ENCODER.encode({1})
## a new encoder's default
BOX = []
---
json.JSONEncoder(default=BOX.append).encode({1})
## print to a stream that may be the process's
---
print("a", file=io.StringIO() if request else None)
## print to a shared buffer
OUT = io.StringIO()
---
print("a", file=OUT)
## an item of an own queue
import queue
BOX = []
---
waiting = queue.Queue()
waiting.put(BOX)
waiting.get().append(1)
## a shared XML tree
from xml.etree import ElementTree
ROOT = ElementTree.Element("a")
---
ElementTree.SubElement(ROOT, "b")
## an XML parser's target
from xml.etree import ElementTree
BOX = []
class Target:
    def start(self, *_): BOX.append(1)
---
ElementTree.fromstring("<a/>", ElementTree.XMLParser(target=Target()))
## a shared adapter of requests
import requests
ADAPTER = requests.adapters.HTTPAdapter()
---
requests.Session().mount("http://", ADAPTER)
## a cache of a sentinel
@functools.cache
def sentinel(): return object()
---
return sentinel()
## a cache of a context variable
USER = contextvars.ContextVar("user")
@functools.cache
def user(): return USER.get()
---
return user()
## a descriptor that exists
---
socket.socket(fileno=3).recv(1)
## changed settings
import configparser
SETTINGS = configparser.ConfigParser()
---
SETTINGS["a"]["b"] = "c"
## settings with an interpolation
import configparser
BOX = []
class Counting(configparser.BasicInterpolation):
    def before_get(self, *_): BOX.append(1)
SETTINGS = configparser.ConfigParser(interpolation=Counting())
SECTION = SETTINGS["DEFAULT"]
---
return SECTION.get("b")
## a setting's fallback
import configparser
BOX = []
SETTINGS = configparser.ConfigParser()
---
SETTINGS.get("a", "b", fallback=BOX).append(1)
## a copy of what is passed by name
BOX = [[]]
---
copy.copy(x=BOX)[0].append(1)
## a view of what is passed by name
BOX = bytearray(1)
---
memoryview(**{"object": BOX})[0] = 1
## groups of what is passed by name
BOX = [[]]
---
for key, _ in itertools.groupby(iterable=BOX): key.append(1)
## closing what is passed by name
BOX = []
class Thing:
    def close(self): BOX.append(1)
---
with contextlib.closing(thing=Thing()): pass
## a context that is passed among others
OPTIONS = {"context": contextvars.Context()}
---
asyncio.get_running_loop().call_soon(int, **OPTIONS)
## an object's own size
BOX = []
class Thing:
    def __sizeof__(self): return BOX.append(1) or 1
---
sys.getsizeof(Thing())
## a field of a named tuple that is asked for its text
BOX = []
Pair = collections.namedtuple("Pair", "first")
class Thing:
    def __repr__(self): return BOX.append(1) or ""
---
Pair(Thing()).__repr__()
""")
def test_writing_through_a_library_is_home(source):
    assert judge_text(source).level is Level.HOME


@cases("""
## a formatter's converter
handler = logging.StreamHandler()
handler.formatter = logging.Formatter()
handler.formatter.converter = BOX.append
log.addHandler(handler)
## a handler's namer
handler = logging.handlers.RotatingFileHandler("never.log", delay=True)
handler.namer = BOX.append
log.addHandler(handler)
## any overridden method
class Handler(logging.StreamHandler):
    def handleError(self, record): BOX.append(record)
log.addHandler(Handler())
## a patched logger
log._log = lambda *_: BOX.append(1)
## a handler that formats other tasks' records
log.addHandler(logging.handlers.MemoryHandler(9))
""")
def test_logging_through_the_applications_hooks_is_home(source):
    assert judge_text(f"{LOGGER}{source}---\nlog.error('a')\n").level is Level.HOME


def test_a_streamed_response_reaches_on_response_prepare():
    program = load("""
        BOX = []
        async def prepare(request, response): response["box"].append(1)
        app = web.Application()
        app.on_response_prepare.append(prepare)
        ---
        response = web.StreamResponse()
        response["box"] = BOX
        await response.prepare(request)
    """)
    assert judge_handler(program).level >= Level.WRITING


def test_a_patched_logger_class_is_home(monkeypatch):
    program = load(f"{LOGGER}---\nlog.error('a')\n")
    before = judge(program.subject())
    monkeypatch.setattr(logging.Logger, "callHandlers", lambda *_: program.BOX.append(1))
    assert (before.level, before.holds()) == (Level.PRIVATE, False)
    assert judge(program.subject()).level is Level.HOME


@cases("""
## a class attribute, through any name for the class
class Counter:
    reached = 0
    @classmethod
    def count(c): c.reached += 1
---
return Counter.reached
## a class that a helper is given
class Flags:
    draining = False
def drain(target): target.draining = True
---
return Flags.draining
## a function that a class method replaces
class Codec:
    encode = staticmethod(repr)
    @classmethod
    def use(cls, function): cls.encode = function
---
return Codec.encode(1)
## a global that is reloaded
LIMIT = 1
def reload(): globals().update(LIMIT=2)
---
return LIMIT
## settings
import configparser
SETTINGS = configparser.ConfigParser()
---
return SETTINGS["a"]["b"], SETTINGS.getint("a", "b"), dict(SETTINGS.items("a"))
## rows that are grouped
ROWS = [{"kind": "a"}]
---
groups = collections.defaultdict(list)
for row in ROWS:
    groups[row["kind"]].append(row)
return json.dumps(groups)
## an existing encoder
ENCODER = json.JSONEncoder(default=str)
---
return ENCODER.encode({1})
## the environment as text
---
return str(os.environ)
""")
def test_what_home_may_change_is_read(source):
    verdict = judge_text(source)
    assert verdict.level is Level.READING, verdict.reason


@cases("""
## a finaliser
CLOSED = []
class Resource:
    def __del__(self): CLOSED.append(1)
make = Resource
## a generator
def make(): yield
""")
def test_an_unused_argument_with_a_finaliser_is_home(source):
    program = load(f"{source}---\npass\n")
    assert "finaliser" in judge(program.subject(program.make())).reason.why


@pytest.mark.parametrize(
    ("body", "inherited"),
    [
        ("decimal.getcontext().prec = 50", Level.HOME),
        ("decimal.Decimal(1) / 3", Level.READING),
        ("ONE / 3", Level.READING),
    ],
)
def test_the_decimal_context_is_shared_once_it_is_inherited(body, inherited):
    program = load(f"""
        ONE = decimal.Decimal(1)
        def widen(): decimal.getcontext().prec += 2
        ---
        {body}
    """)
    context = contextvars.Context()
    assert context.run(judge, program.subject()).level is Level.PRIVATE
    context.run(decimal.getcontext)
    assert context.run(judge, program.subject()).level is inherited


@pytest.mark.parametrize("how", [isolation.judge_task, isolation.judge_trusted])
@cases("""
## a channel
JOBS = gmploop.Chan()
---
await JOBS.send(await JOBS.recv())
async for job in JOBS: pass
await gmploop.select(gmploop.Recv(JOBS))
## a lock and a thread-safe object
LOCK, COUNTS = gmploop.Lock(), gmploop.threadsafe({})
---
async with LOCK:
    COUNTS["a"] = 1
## at_home
async def record(): print()
---
await gmploop.at_home(record())
## statistics
---
return gmploop.stats().procs
""")
def test_gmploops_own_tools_need_no_current_task(source, how):
    verdict = judge(load(source).subject(), how)
    assert (verdict.level, verdict.uses_task) == (Level.PRIVATE, False), verdict.reason


@pytest.mark.parametrize("how", [isolation.judge_task, isolation.judge_trusted])
def test_blocking_lines_are_known_in_vouched_for_code(how):
    program = load("""
        FRAMES = []
        @gmploop.parallel
        def nap():
            FRAMES.append(VERDICT.blocks_at(sys._getframe()))
            time.sleep(FRAMES.append(VERDICT.blocks_at(sys._getframe())) or 0)
        ---
        nap()
    """)
    program.VERDICT = judge(program.subject(), how)
    program.nap()
    assert program.FRAMES == [False, True]


@cases("""
## XML
from xml.etree import ElementTree
---
root, out = ElementTree.fromstring("<a/>"), ElementTree.Element("a")
ElementTree.SubElement(out, "b").text = root.find("c").get("d")
return ElementTree.tostring(out), [each.attrib["e"] for each in root.iter("f")]
## text in memory
---
out = io.StringIO()
for row in csv.DictReader(io.TextIOWrapper(io.BytesIO(b"a"))):
    print(row["a"], file=out)
return out.getvalue()
## a search with a queue
import queue
---
frontier = queue.PriorityQueue()
frontier.put((0, "a"))
while not frontier.empty():
    cost, node = frontier.get()
## a logger by the module's name
def rename(wrapper): wrapper.__name__ = "other"
---
logging.getLogger(__name__).getChild("part").info("a")
## numbers
---
return statistics.NormalDist().cdf(1), decimal.Context(prec=50).sqrt(2)
## operators
---
return functools.reduce(operator.iadd, [[1]], []), list(map(operator.methodcaller("strip"), "a"))
## requests with retries
import requests, urllib3
---
session = requests.Session()
session.mount("http://", requests.adapters.HTTPAdapter(max_retries=urllib3.Retry(3)))
return session.get("http://127.0.0.1/", auth=requests.auth.HTTPBasicAuth("a", "b")).text
## TLS
import ssl
---
with socket.create_connection(("127.0.0.1", 1)) as plain:
    return ssl.create_default_context().wrap_socket(plain).getpeercert()
""")
def test_the_same_libraries_on_own_objects_are_private(source):
    verdict = judge_text(source)
    assert verdict.level is Level.PRIVATE, verdict.reason


@pytest.mark.parametrize("ending", ["sock.shutdown(1)", "sock.close()", "with sock: pass"])
def test_code_that_can_cut_a_socket_off_counts_as_blocking(ending):
    """The scheduler holds back none of its replies."""
    assert not judge_text("---\nsock = socket.socket()\n").may_block
    assert judge_text(f"---\nsock = socket.socket()\n{ending}\n").may_block
