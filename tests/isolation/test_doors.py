"""Every way to shared state: writing through it is HOME, and reading is never PRIVATE."""

import asyncio

import pytest
from aiohttp import web

from gmploop import isolation
from gmploop.isolation import Level
from isolation.programs import cases, checked, judge, judge_handler, judge_text, load

# Each door leads to the list BOX, at the word USE.
DOORS = """
## global
---
USE(BOX)
## another module's global
other = types.ModuleType("other"); other.DATA = BOX
---
USE(other.DATA)
## another module's function
other = types.ModuleType("other"); other.DATA = BOX
exec("def get(): return DATA", vars(other))
---
USE(other.get())
## closure cell
def make(box):
    async def subject():
        USE(box)
    return subject
subject = make(BOX)
## helper's closure cell
helper = (lambda box: lambda: box)(BOX)
---
USE(helper())
## class attribute
class Holder:
    box = BOX
---
USE(Holder.box)
## class attribute through a new instance
class Holder:
    box = BOX
---
USE(Holder().box)
## function attribute
def helper(): pass
helper.box = BOX
---
USE(helper.box)
## mutable default
def helper(box=BOX): return box
---
USE(helper())
## keyword default
def helper(*, box=BOX): return box
---
USE(helper())
## partial's argument
helper = functools.partial(lambda box: box, BOX)
---
USE(helper())
## partial's keyword
helper = functools.partial(lambda box: box, box=BOX)
---
USE(helper())
## bound method's self
class Holder:
    async def work(self):
        USE(self.box)
holder = Holder(); holder.box = BOX
subject = holder.work
## callable instance
class Holder:
    def __call__(self): return self.box
helper = Holder(); helper.box = BOX
---
USE(helper())
## decorator's wrapper
def decorate(function, box=BOX):
    @functools.wraps(function)
    async def wrapper():
        USE(box)
        return await function()
    return wrapper
@decorate
async def subject(): pass
## operator overload
class Number:
    def __radd__(self, other): USE(BOX)
---
1 + Number()
## property
class Holder:
    @property
    def value(self): USE(BOX)
---
Holder().value
## task's argument
async def work(box): USE(box)
subject = lambda: work(BOX)
## task's argument, nested
async def work(*rest, **named): USE(named["a"][0])
subject = lambda: work(a=(BOX,))
## coroutine as an argument
async def work(box): USE(box)
subject = lambda: asyncio.wait_for(work(BOX), 1)
## argument for a thread
def work(box): USE(box)
subject = lambda: asyncio.to_thread(work, BOX)
## context variable
VARIABLE = contextvars.ContextVar("variable"); VARIABLE.set(BOX)
---
USE(VARIABLE.get())
## context variable's default
VARIABLE = contextvars.ContextVar("variable", default=BOX)
---
USE(VARIABLE.get())
## frozen dataclass's field
@dataclass(frozen=True)
class Settings:
    box: list
SETTINGS = Settings(BOX)
---
USE(SETTINGS.box)
## tuple's element
PAIR = (1, (BOX,))
---
USE(PAIR[1][0])
## enum's value
class Choice(enum.Enum):
    ONE = BOX
---
USE(Choice.ONE.value)
## mapping proxy
PROXY = types.MappingProxyType({"a": BOX})
---
USE(PROXY["a"])
## slot
class Holder:
    __slots__ = ("box",)
HOLDER = Holder(); HOLDER.box = BOX
---
USE(HOLDER.box)
## attribute with a computed name
class Holder:
    box = BOX
---
USE(getattr(Holder(), "xob"[::-1]))
## docstring
class Holder: pass
HOLDER = Holder(); HOLDER.__doc__ = BOX
---
USE(HOLDER.__doc__)
## deep copy that is none
class Same:
    def __deepcopy__(self, memo): return BOX
---
USE(copy.deepcopy(Same()))
## JSON encoder
class Encoder(json.JSONEncoder):
    def default(self, thing): USE(thing.box)
---
json.dumps([types.SimpleNamespace(box=BOX)], cls=Encoder)
## log filter
class Filter(logging.Filter):
    def filter(self, record): USE(BOX)
LOG = logging.Logger("doors"); LOG.addFilter(Filter())
---
LOG.error("text")
## log argument
class Lazy:
    def __str__(self):
        USE(BOX)
        return ""
LOG = logging.Logger("doors"); LOG.addHandler(logging.StreamHandler(io.StringIO()))
---
LOG.error("%s", Lazy())
## HTML parser
import html.parser
class Parser(html.parser.HTMLParser):
    def handle_data(self, data): USE(BOX)
---
Parser().feed("text<a>")
## single dispatch
@functools.singledispatch
def get(thing): pass
get.register(int, lambda thing: BOX)
---
USE(get(1))
## chain map
TABLE = {"a": BOX}
---
USE(collections.ChainMap({}, TABLE)["a"])
## length hint
class Sized:
    def __iter__(self): return iter(())
    def __len__(self):
        USE(BOX)
        return 0
---
list(Sized())
## finaliser
class Mortal:
    def __del__(self): USE(BOX)
---
Mortal()
"""

ROUTE_DOORS = """
## request.app
KEY = web.AppKey("key"); app[KEY] = BOX
---
USE(request.app[KEY])
## config_dict
KEY = web.AppKey("key"); app[KEY] = BOX
---
USE(request.config_dict.get(KEY))
## application's attribute
app.box = BOX
---
USE(request.app.box)
## request's state
@web.middleware
async def middleware(request, handler):
    request["box"] = BOX
    return await handler(request)
app.middlewares.append(middleware)
---
USE(request["box"])
## request's attribute
@web.middleware
async def middleware(request, handler):
    request.box = BOX
    return await handler(request)
app.middlewares.append(middleware)
---
USE(request.box)
## header's default
---
USE(request.headers.get("absent", BOX))
## middleware
@web.middleware
async def middleware(request, handler):
    try:
        return await handler(request)
    finally:
        USE(BOX)
app.middlewares.append(middleware)
---
pass
## handler behind a middleware in the old style
async def factory(app, handler):
    async def middleware(request):
        return await handler(request)
    return middleware
app.middlewares.append(factory)
---
USE(BOX)
## on_response_prepare
async def prepare(request, response): USE(BOX)
app.on_response_prepare.append(prepare)
---
return web.Response()
## body generator
async def body():
    yield b""
    USE(BOX)
---
return web.Response(body=body())
## response's subclass
class Response(web.Response):
    async def prepare(self, request): USE(BOX)
---
return Response()
## view
class subject(web.View):
    async def post(self): USE(BOX)
## serialiser
def dumps(data): USE(BOX)
---
return web.json_response({}, dumps=dumps)
"""

WRITE, READ = "(lambda it: it.append(1))", "len"


def program(source, use):
    return load("BOX = []\napp = web.Application()\n" + source.replace("USE", use))


@cases(DOORS)
def test_a_write_through_a_door_is_home(source):
    writer = program(source, WRITE)
    assert judge(writer.subject()).level is Level.HOME
    asyncio.run(writer.subject())
    assert writer.BOX


@cases(DOORS)
def test_a_read_through_a_door_is_reading(source):
    verdict = judge(program(source, READ).subject())
    assert verdict.level is Level.READING, verdict.reason


@cases(ROUTE_DOORS)
def test_a_write_through_a_route_is_found(source):
    assert judge_handler(program(source, WRITE)).level >= Level.WRITING


@cases(ROUTE_DOORS)
def test_a_read_through_a_route_is_reading(source):
    verdict = judge_handler(program(source, READ))
    assert verdict.level is Level.READING, verdict.reason


@pytest.mark.parametrize(
    ("use", "level"), [("(lambda it: it.append(it))", Level.HOME), (READ, Level.READING)]
)
def test_the_hooks_that_a_server_is_given(use, level):
    hooks = program(
        """
async def expect(request): USE(BOX)
class Logger(aiohttp.abc.AbstractAccessLogger):
    def log(self, request, response, time): USE(BOX)
class Handler(logging.Handler):
    def emit(self, record): USE(BOX)
LOG = logging.Logger("access"); LOG.addHandler(Handler())
---
return web.Response()
""",
        use,
    )
    assert judge_handler(hooks).level is Level.PRIVATE
    assert judge_handler(hooks, expect_handler=hooks.expect).level is level
    assert judge_handler(hooks, access_log_class=hooks.Logger).level is level
    assert judge_handler(hooks, loggers=[hooks.LOG]).level is level


@cases("""
## global counter
COUNT = 0
---
global COUNT
COUNT += 1
## closure counter
def make():
    count = 0
    async def subject():
        nonlocal count
        count += 1
    return subject
subject = make()
## class counter
class Counter:
    total = 0
    def bump(self): type(self).total += 1
---
Counter().bump()
## function counter
def helper(): helper.calls += 1
---
helper()
## module's attribute
other = types.ModuleType("other")
---
other.flag = True
## setattr
STATE = types.SimpleNamespace()
---
setattr(STATE, str(1), 1)
## instance dictionary
STATE = types.SimpleNamespace()
---
vars(STATE)["a"] = 1
## frozen by force
@dataclass(frozen=True)
class Settings:
    size: int
SETTINGS = Settings(1)
---
object.__setattr__(SETTINGS, "size", 2)
## in-place operator
BOX = []
---
alias = BOX
alias += [1]
## memory view
BUFFER = bytearray(4)
---
memoryview(BUFFER)[1:][0] = 1
## cached mutable result
@functools.cache
def table(): return {}
---
table()["a"] = 1
## cached clock
@functools.cache
def started(): return time.time()
---
return started()
## returned shared object
BOX = []
---
return {"box": BOX}
## raised shared object
BOX = []
---
raise ValueError(BOX)
## shared exception
ERROR = ValueError()
---
raise ERROR
## result that a task still fills
async def fill(box):
    await asyncio.sleep(1)
    box.append(1)
---
box = []
asyncio.create_task(fill(box))
return box
## result that a timer still fills
---
box = []
asyncio.get_running_loop().call_later(1, lambda: box.append(1))
return box
## returned task
---
return asyncio.create_task(asyncio.sleep(1))
## defaultdict
COUNTS = collections.defaultdict(int)
---
return COUNTS["a"]
## defaultdict in a template
COUNTS = collections.defaultdict(int)
---
return "{a}".format_map(COUNTS)
## defaultdict of a shared object
BOX = []
---
copy.deepcopy(collections.defaultdict(lambda: BOX))[0].append(1)
## defaultdict's subclass
BOX = []
class Table(collections.defaultdict):
    def __init__(self): super().__init__(BOX.pop)
---
Table()[0]
## iterator
NUMBERS = itertools.count()
---
return next(NUMBERS)
## generator
NUMBERS = (number for number in range(9))
---
return sum(NUMBERS)
## lazy field
class Lazy:
    @functools.cached_property
    def value(self): return 1
LAZY = Lazy()
---
return LAZY.value
## missing key
class Table(dict):
    def __missing__(self, key): return self.setdefault(key, 0)
TABLE = Table()
---
return TABLE["a"]
## asyncio lock
LOCK = asyncio.Lock()
---
async with LOCK: pass
## asyncio queue
QUEUE = asyncio.Queue()
---
QUEUE.put_nowait(1)
## asyncio event as an argument
async def work(event): await event.wait()
subject = lambda: work(asyncio.Event())
## library's coroutine
subject = asyncio.Queue().get
## view's method as a task
class View(web.View):
    async def work(self): self.request.app["a"] = 1
subject = View(None).work
## all_tasks
---
return len(asyncio.all_tasks())
## task factory
---
asyncio.get_running_loop().set_task_factory(None)
## print
---
print("text")
## standard output
---
sys.stdout.write("text")
## environment
---
os.environ["NAME"] = "value"
## global random
---
return random.random()
## global random, imported
from random import choice
---
return choice("ab")
## shared generator
GENERATOR = random.Random(1)
---
return GENERATOR.random()
## subprocess
---
subprocess.run(["true"])
## asyncio subprocess
---
await asyncio.create_subprocess_exec("true")
## exists, then write
---
if not os.path.exists("name"):
    open("name", "w").close()
## descriptor that others can read
---
open(0, closefd=False).readline()
## path's write
---
pathlib.Path("name").write_text("")
## compressed stream of the application's
import gzip
class Source:
    def read(self, size): return b''
source = Source()
---
gzip.open(source).read()
## archive on disk
import zipfile
---
zipfile.ZipFile("name", "w")
## sqlite3
---
sqlite3.connect(":memory:")
## thread-local
LOCAL = threading.local()
---
return LOCAL.value
## RLock
LOCK = threading.RLock()
---
with LOCK: pass
## eval
---
return eval("1")
## globals
---
globals()["a"] = 1
## frame
---
try:
    raise ValueError
except ValueError as error:
    error.__traceback__.tb_frame.f_globals["a"] = 1
## function's globals
def helper(): pass
---
helper.__globals__["a"] = 1
## pickle
---
return pickle.loads(b"")
## import
---
import tabnanny
## metaclass
BOX = []
class Meta(type):
    def __call__(cls): BOX.append(1)
class Single(metaclass=Meta): pass
---
Single()
## __getattribute__
BOX = []
class Spy:
    def __getattribute__(self, name): BOX.append(1)
---
Spy().anything
## generic alias
BOX = []
T = typing.TypeVar("T")
class Cell(typing.Generic[T]):
    def __init__(self): BOX.append(1)
ALIAS = Cell[int]
---
ALIAS()
## client middleware
BOX = []
async def middleware(request, handler): BOX.append(1)
---
async with aiohttp.ClientSession(middlewares=(middleware,)): pass
## logger's level
LOG = logging.getLogger("doors")
---
LOG.setLevel(10)
## logger's replaced method
BOX = []
LOG = logging.Logger("doors"); LOG.info = BOX.append
---
LOG.info("text")
""")
def test_programs_that_must_stay_home(source):
    assert judge_text(source).level is Level.HOME


@cases("""
## application's state
---
request.app["a"] = 1
## match_info
---
request.match_info["a"] = "b"
## protocol
---
request.protocol.force_close()
## transport's protocol
---
request.transport.get_protocol()
## transport in a list
BOX = []
---
BOX.append(request.transport)
## task in a set
TASKS = set()
---
TASKS.add(request.task)
## websocket in a set
app = web.Application(); KEY = web.AppKey("key"); app[KEY] = set()
---
websocket = web.WebSocketResponse()
request.app[KEY].add(websocket)
## websocket over a channel
from gmploop.sync.channels import Chan
CHANNEL = Chan()
---
await CHANNEL.send(web.WebSocketResponse())
## shared response
RESPONSE = web.Response()
---
return RESPONSE
## shared body
BUFFER = bytearray(1)
---
return web.Response(body=BUFFER)
## router
---
request.app.router.add_get("/", subject)
## router's subclass
class Resource(web.PlainResource):
    async def resolve(self, request): pass
app = web.Application(); app.router.register_resource(Resource("/"))
---
return web.Response()
""")
def test_handlers_that_must_stay_home(source):
    assert judge_handler(load(source)).level is Level.HOME


@cases("""
## rebound global
LIMIT = 1
def configure():
    global LIMIT
    LIMIT = 2
---
return LIMIT
## rebound from another module
other = types.ModuleType("other"); other.LIMIT = 1
def configure(): other.LIMIT = 2
---
return other.LIMIT
## rebound cell
def make():
    count = 0
    def bump():
        nonlocal count
        count += 1
    async def subject(): return count
    return subject
subject = make()
## rebound class attribute
class Settings:
    size = 1
def configure(): Settings.size = 2
---
return Settings.size
## rebound method
class Tool:
    def use(self): return 1
def configure(): Tool.use = lambda self: 2
---
return Tool().use()
## file
---
with open("name") as file:
    return file.read()
## path
ROOT = pathlib.Path("folder")
---
return (ROOT / "name").read_text()
## environment
---
return os.environ.get("NAME"), os.getenv("NAME")
## truth of a list
BOX = []
---
return 1 if BOX else 0
## text of a list
BOX = []
---
return f"{BOX}"
## buffer
BUFFER = bytearray(1)
---
return hashlib.md5(BUFFER).digest()
""")
def test_programs_that_read_shared_state(source):
    verdict = judge_text(source)
    assert verdict.level is Level.READING, verdict.reason


def test_a_monkeypatched_framework_means_home(monkeypatch):
    program = load("---\nreturn web.json_response({})\n")
    before = judge_handler(program)
    monkeypatch.setattr(web.Request, "json", program.subject, raising=False)
    assert not before.holds()
    assert "monkeypatched" in judge_handler(program).reason.why


def test_a_monkeypatched_encoder_means_home(monkeypatch):
    program = load("---\nreturn json.dumps({})\n")
    assert judge(program.subject()).level is Level.PRIVATE
    monkeypatch.setattr("json.JSONEncoder.default", lambda self, thing: None)
    assert judge(program.subject()).level is Level.HOME


def test_a_protocol_that_registers_itself_is_home():
    program = load("""
        PEERS = set()
        class Chat(asyncio.Protocol):
            def connection_made(self, transport): PEERS.add(self)
        ONE = Chat()
    """)
    assert checked(isolation.judge_protocol(program.Chat)).level is Level.HOME
    assert checked(isolation.judge_protocol(lambda: program.ONE)).level is Level.HOME
