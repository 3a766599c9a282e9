"""Programs as people write them, which must not be kept home."""

from gmploop.isolation import Level
from isolation.programs import cases, judge_handler, judge_text, load


@cases("""
## body, query and headers
---
data = await request.json()
name = request.match_info.get("name", "nobody").title()
page = int(request.query.get("page", "1"))
tags = request.query.getall("tag", [])
data.setdefault("tags", []).extend(tags)
agent = request.headers.get(aiohttp.hdrs.USER_AGENT, "").split("/")[0]
return web.json_response({**data, "name": name, "page": page, "agent": agent}, status=201)
## form and upload
---
form = await request.post()
upload = form["file"]
return web.Response(text=f"{form.get('name')} {upload.filename} {len(upload.file.read())}")
## multipart
---
size = 0
async for part in await request.multipart():
    while chunk := await part.read_chunk():
        size += len(chunk)
return web.Response(text=str(size))
## errors
---
try:
    number = int(request.match_info["number"])
except (KeyError, ValueError) as error:
    raise web.HTTPBadRequest(text=json.dumps({"error": str(error)})) from error
if number < 0:
    raise web.HTTPFound(request.app.router["index"].url_for().with_query(a=1))
return web.Response(status=http.HTTPStatus.NO_CONTENT)
## cookies and headers
---
response = web.Response(text=request.cookies.get("a", ""), headers={"X-A": "b"})
response.set_cookie("a", secrets.token_hex(8), max_age=60)
response.headers["X-Url"] = str(request.url.with_path("/"))
response.enable_compression()
return response
## dataclasses and enums
class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"
@dataclass(order=True, slots=True)
class Item:
    name: str
    colour: Colour = Colour.RED
    tags: list = field(default_factory=list)
    def __post_init__(self): self.name = self.name.strip()
@dataclass(frozen=True)
class Point:
    x: int
    y: int = 0
---
item = Item(request.query["name"], Colour(request.query["colour"]))
item.tags.append(dataclasses.replace(Point(1), y=2))
rows = [dataclasses.asdict(each) for each in sorted([item, Item("b")])]
names = {each.name: getattr(item, each.name) for each in dataclasses.fields(item)}
return web.json_response([rows, repr(item), item.colour.value, names], dumps=functools.partial(
    json.dumps, default=str))
## error middleware
LOG = logging.getLogger("ordinary")
class Invalid(Exception):
    def __init__(self, field, status=422):
        super().__init__(f"bad {field}")
        self.status = status
@web.middleware
async def errors(request, handler):
    started = time.monotonic()
    try:
        response = await handler(request)
    except web.HTTPException as error:
        response = web.json_response({"error": error.reason}, status=error.status)
    except Invalid as error:
        response = web.json_response({"error": str(error)}, status=error.status)
    except Exception:
        LOG.exception("%s %s failed: %s", request.method, request.path, traceback.format_exc())
        response = web.Response(status=500)
    response.headers["X-Time"] = f"{time.monotonic() - started:.3f}"
    LOG.info("%s %d", request.rel_url, response.status, extra={"peer": request.remote})
    return response
app = web.Application(middlewares=[web.normalize_path_middleware(), errors])
---
raise Invalid("name")
## middleware that looks at the handler
REQUEST_ID = contextvars.ContextVar("request_id", default="-")
def make(secret):
    @web.middleware
    async def check(request, handler):
        REQUEST_ID.set(uuid.uuid4().hex)
        if not getattr(request.match_info.handler, "public", False) and not hasattr(handler, "x"):
            if not hmac.compare_digest(request.headers.get("Key", ""), secret):
                raise web.HTTPUnauthorized()
        request["user"] = {"name": "someone"}
        return await handler(request)
    return check
app = web.Application(middlewares=[make("a"), make("b")])
---
request["user"]["seen"] = REQUEST_ID.get()
return web.json_response(request["user"])
## middleware that looks at the response
@web.middleware
async def tag(request, handler):
    response = await handler(request)
    if isinstance(response, web.Response) and response.body:
        response.headers.add("ETag", hashlib.md5(response.body).hexdigest())
    return response
app = web.Application(middlewares=[tag])
---
return web.Response(text="a")
## decorators
def needs(*names):
    def decorate(handler):
        @functools.wraps(handler)
        async def wrapper(request, *arguments, **keywords):
            if any(name not in request.query for name in names):
                raise web.HTTPBadRequest()
            return await handler(request, *arguments, **keywords)
        return wrapper
    return decorate
def as_json(handler):
    async def wrapper(*arguments):
        return web.json_response(await handler(*arguments))
    return wrapper
@needs("a", "b")
@as_json
async def subject(request): return dict(request.query)
## class-based view
class Base(web.View):
    @property
    def number(self): return int(self.request.match_info["number"])
class subject(Base):
    async def get(self): return web.json_response({"double": self.number * 2})
    async def post(self):
        self.data = await self.request.json()
        return web.json_response(self.data)
## timeout and gather
async def part(number):
    await asyncio.sleep(0.01)
    return {"number": number}
---
async with asyncio.timeout(1):
    parts = await asyncio.gather(*map(part, range(3)), return_exceptions=True)
async with asyncio.TaskGroup() as group:
    task = group.create_task(asyncio.wait_for(part(4), 1))
return web.json_response([*parts, task.result()])
## websocket
---
websocket = web.WebSocketResponse(heartbeat=10)
await websocket.prepare(request)
async for message in websocket:
    if message.type == aiohttp.WSMsgType.TEXT:
        await websocket.send_json({"echo": message.json()})
    elif message.type is web.WSMsgType.ERROR:
        logging.warning("failed: %s", websocket.exception())
return websocket
## streaming
---
response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
await response.prepare(request)
async for chunk in request.content.iter_chunked(1024):
    await response.write(chunk.upper())
await response.write_eof()
return response
## upstream call
---
async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=1)) as session:
    async with session.post("http://127.0.0.1/", json={"a": 1}) as response:
        data = await response.json()
data["seen"] = True
return web.json_response(data)
## JSON encoder
class Encoder(json.JSONEncoder):
    def default(self, thing):
        if isinstance(thing, datetime.datetime | datetime.date):
            return thing.isoformat()
        return super().default(thing)
dumps = functools.partial(json.dumps, cls=Encoder)
---
return web.json_response({"now": datetime.datetime.now(datetime.timezone.utc)}, dumps=dumps)
""")
def test_private_handlers(source):
    verdict = judge_handler(load(source))
    assert verdict.level is Level.PRIVATE, verdict.reason


@cases("""
## settings by key
app = web.Application(); KEY = web.AppKey("settings"); app[KEY] = {"size": 3, "names": ["a"]}
---
settings = request.app[KEY]
return web.json_response({"names": settings["names"][: settings["size"]], "all": settings})
## handler object
class Shop:
    def __init__(self): self.prices, self.log = {"a": 1.5}, logging.getLogger("shop")
    def price(self, name): return self.prices.get(name, 0)
    async def show(self, request):
        self.log.info("asked")
        return web.json_response(self.price(request.query["name"]))
subject = Shop().show
## lookup table
@dataclass
class Product:
    name: str
    price: float
PRODUCTS = {number: Product(str(number), number) for number in range(50)}
---
found = [each for each in PRODUCTS.values() if request.query["q"] in each.name]
found.sort(key=operator.attrgetter("price"))
return web.json_response([dataclasses.asdict(each) for each in found])
## copy of a table
ROWS = [{"id": 1, "tags": ["a"]}]
---
rows, row = copy.deepcopy(ROWS), dict(ROWS[0])
rows[0]["tags"].append("b")
row["id"] = 2
return web.json_response([rows, row])
## file
---
return web.FileResponse(pathlib.Path("static") / "index.html")
## application's subclass
with __import__("warnings").catch_warnings(action="ignore"):
    class Application(web.Application):
        def title(self): return self.settings["title"]
app = Application(); app.settings = {"title": "a"}
---
return web.Response(text=request.app.title())
""")
def test_reading_handlers(source):
    verdict = judge_handler(load(source))
    assert verdict.level is Level.READING, verdict.reason


@cases("""
## sieve
---
flags = bytearray([1]) * 1000
for number in range(2, math.isqrt(1000) + 1):
    flags[number * number :: number] = bytes(len(flags[number * number :: number]))
return [number for number, flag in enumerate(flags) if flag]
## recursion and a cache
@functools.lru_cache(maxsize=None)
def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
---
return fibonacci(30)
## matrices
---
a = [[row * column for column in range(9)] for row in range(9)]
return [[sum(x * y for x, y in zip(row, column)) for column in zip(*a)] for row in a]
## graph search
---
graph = collections.defaultdict(list)
graph[0].append((1, 2.0))
distances, heap, queue = {0: 0}, [(0, 0)], collections.deque([0])
while heap:
    distance, node = heapq.heappop(heap)
    for other, weight in graph[node]:
        if distance + weight < distances.get(other, math.inf):
            distances[other] = distance + weight
            heapq.heappush(heap, (distances[other], other))
return distances, queue.popleft()
## classes
class Shape(abc.ABC):
    sides = 0
    @abc.abstractmethod
    def area(self): ...
    @classmethod
    def unit(cls): return cls(1)
    def __lt__(self, other): return self.area() < other.area()
class Square(Shape):
    def __init__(self, side):
        super().__init__()
        self.side = side
    def area(self): return self.side**2
class Node:
    __slots__ = ("key", "left")
    def __init__(self, key): self.key, self.left = key, None
    def __iter__(self):
        if self.left:
            yield from self.left
        yield self.key
class Bag:
    def __init__(self, **values):
        for name, value in values.items():
            setattr(self, name, value)
---
root = Node(Square.unit())
root.left = Node(Square(2))
return max(root).area(), vars(Bag(a=1))
## named tuples and typed dictionaries
class Point(typing.NamedTuple):
    x: int
    y: int = 0
class Row(typing.TypedDict):
    point: Point
Pair = collections.namedtuple("Pair", "a b")
Name = typing.NewType("Name", str)
ORIGIN = Point(0)
---
def shift(point: typing.Optional[Point], by: list[int] | None = None) -> typing.Dict[str, int]:
    return point._replace(x=1)._asdict()
return Row(point=Point(*Pair(1, 2))), shift(ORIGIN), Name("a")
## match
@dataclass
class Add:
    left: object
    right: object
def evaluate(tree):
    match tree:
        case Add(left, right): return evaluate(left) + evaluate(right)
        case {"value": int(number), **others}: return number
        case [first, *rest] if rest: return evaluate(first)
        case _: return 0
---
return evaluate(Add({"value": 1}, [1, 2]))
## text
WORD = re.compile(r"\\w+", re.IGNORECASE)
STOP = frozenset({"a", "the"})
BY_COUNT = operator.itemgetter(1)
find = WORD.findall
---
counts = collections.Counter(word for word in find("a b") if word not in STOP)
text = WORD.sub(lambda match: match.group(0).upper(), html.escape("a"))
text += "{} {name:>4}".format(1, name="b") + "%s" % (text,) + textwrap.fill(text)
text = text.translate(str.maketrans("", "", string.punctuation))
return sorted(counts.items(), key=BY_COUNT), string.Template("$a").substitute(a=text)
## numbers and dates
RATE = decimal.Decimal("0.2")
---
day = datetime.datetime.strptime("2020", "%Y") + datetime.timedelta(days=1)
total = (RATE * 3).quantize(decimal.Decimal("0.01"), rounding=decimal.ROUND_HALF_UP)
return day.isoformat(), total, fractions.Fraction(1, 3), statistics.median([1]), complex(1, 2)
## iteration
---
pairs = itertools.product(range(3), repeat=2)
totals = itertools.accumulate(itertools.starmap(operator.mul, pairs))
groups = {key: list(group) for key, group in itertools.groupby(totals, key=bool)}
return functools.reduce(operator.add, groups.values(), []), bisect.bisect([1], 1)
## bytes
---
data = base64.b64encode(gzip.compress(struct.pack("!I", zlib.crc32(b""))))
output = io.StringIO()
csv.writer(output).writerows(csv.reader(["a,b"]))
digest = hmac.new(b"key", data, hashlib.sha256).hexdigest()
return digest, output.getvalue(), urllib.parse.urlencode({"a": 1}), array.array("i", [1])
## own random generator
SYSTEM = random.SystemRandom()
---
generator = random.Random(1)
cards = list(range(9))
generator.shuffle(cards)
return generator.sample(cards, 2), generator.random(), SYSTEM.randint(1, 2)
## context managers
@contextlib.contextmanager
def timed(times):
    started = time.perf_counter()
    try:
        yield
    finally:
        times.append(time.perf_counter() - started)
@contextlib.asynccontextmanager
async def opened(): yield []
---
times = []
with timed(times), contextlib.suppress(KeyError):
    async with opened() as box:
        box.append(1)
return times
## exception groups
---
try:
    raise ExceptionGroup("all", [ValueError()])
except* ValueError as group:
    count = len(group.exceptions)
## where it runs
---
return threading.get_ident(), threading.current_thread().name, os.getpid(), time.time()
## connection
---
reader, writer = await asyncio.open_connection("127.0.0.1", 1)
writer.write(b"a")
await writer.drain()
line = await reader.readline()
writer.close()
await writer.wait_closed()
return line
## own queue and workers
async def worker(queue, limit):
    async with limit:
        return await queue.get() * 2
---
queue, limit = asyncio.Queue(), asyncio.Semaphore(2)
queue.put_nowait(1)
tasks = [asyncio.create_task(worker(queue, limit)) for _ in range(2)]
done, pending = await asyncio.wait(tasks, timeout=1)
for task in pending:
    task.cancel()
return [task.result() for task in done] + [await each for each in asyncio.as_completed(tasks)]
## results of its own tasks
async def part(number): return {"number": number}
---
return await asyncio.gather(*(part(number) for number in range(3)))
## coroutine as an argument
async def work(number): return sum(range(number))
async def timed(coro):
    started = time.monotonic()
    return await coro, time.monotonic() - started
subject = lambda: timed(asyncio.wait_for(work(9), 1))
## closure of a coroutine
def make(size):
    async def subject(): return sum(range(size))
    return subject
subject = make(9)
## channels
from gmploop.sync.channels import Chan, ChanClosed
from gmploop.sync.locks import Lock
from gmploop.sync.selection import Received, Recv, Send, TimedOut, select
JOBS, LOCK = Chan(), Lock()
---
own = Chan[int](1)
async with LOCK:
    match await select(Recv(JOBS), Send(own, 1), timeout=1):
        case Received(item=item): return item + 1
        case TimedOut(): return len(JOBS)
## formats
import html.parser, zipfile
class Links(html.parser.HTMLParser):
    def __init__(self):
        super().__init__()
        self.links = []
    def handle_starttag(self, tag, attributes): self.links.append(dict(attributes).get("href"))
---
parser, buffer = Links(), io.BytesIO()
parser.feed("<a>")
with zipfile.ZipFile(buffer, "w") as archive:
    archive.writestr("name", pickle.dumps(parser.links))
return buffer.getvalue(), secrets.choice(string.ascii_letters), sys.version_info >= (3, 11)
## dispatch
@functools.singledispatch
def size(thing): return 1
size.register(str, len)
---
return size("a")
## disabled debugging
DEBUG = False
---
if DEBUG:
    print("here")
## constants
class Settings:
    SIZE = 3
    NAMES = ("a", "b")
class Access(enum.IntFlag):
    READ = 1
    WRITE = 2
@dataclass(frozen=True)
class Limits:
    sizes: tuple = (1, 2)
LIMITS = Limits()
---
return Settings.NAMES[: Settings.SIZE], Access.READ | Access.WRITE, max(LIMITS.sizes), list(Access)
""")
def test_private_tasks(source):
    verdict = judge_text(source)
    assert verdict.level is Level.PRIVATE, verdict.reason


@cases("""
## list
async def work(numbers): return statistics.mean(numbers), sorted(numbers)[:3], max(numbers)
subject = lambda: work([1, 2, 3])
## long list
async def work(numbers): return functools.reduce(operator.add, numbers)
subject = lambda: work(list(range(300_000)))
## dictionaries
async def work(rows, *, weights): return {row["id"]: row["x"] * weights["x"] for row in rows}
subject = lambda: work([{"id": 1, "x": 2}], weights={"x": 2})
## matrices
async def work(a, b): return [[sum(map(operator.mul, r, c)) for c in zip(*b)] for r in a]
subject = lambda: work([[1]], [[2]])
## object
class Job:
    def __init__(self): self.size, self.parts = 3, [types.SimpleNamespace(cost=1)]
    async def run(self): return sum(part.cost for part in self.parts) * self.size
subject = Job().run
## tree
class Tree:
    def __init__(self, *children): self.children = children
    def size(self): return 1 + sum(child.size() for child in self.children)
async def work(tree): return tree.size()
subject = lambda: work(Tree(Tree(Tree()), Tree()))
## merge sort
def ordered(items):
    if len(items) < 2:
        return items[:]
    return list(heapq.merge(ordered(items[::2]), ordered(items[1::2])))
async def work(items): return ordered(items)
subject = lambda: work([3, 1, 2])
""")
def test_tasks_that_read_their_arguments(source):
    verdict = judge_text(source)
    assert verdict.level is Level.READING, verdict.reason


@cases("""
## sleep
---
time.sleep(1)
## urllib
---
with urllib.request.urlopen("http://127.0.0.1/", timeout=1) as response:
    return response.status, json.load(response)
## requests
import requests
---
response = requests.get("http://127.0.0.1/", params={"a": 1}, timeout=1)
response.raise_for_status()
return response.json()["a"], response.headers["b"]
## http.client
---
connection = http.client.HTTPConnection("127.0.0.1")
connection.request("GET", "/")
return connection.getresponse().read()
## socket
---
with socket.create_connection(("127.0.0.1", 1)) as connection:
    connection.sendall(b"a")
    return connection.recv(1)
## DNS
---
return socket.getaddrinfo("localhost", 80)[0][4]
""")
def test_blocking_tasks(source):
    verdict = judge_text(source)
    assert (verdict.level, verdict.may_block) == (Level.PRIVATE, True), verdict.reason
    assert not verdict.uses_task


@cases("""
## hashlib
---
return hashlib.pbkdf2_hmac("sha256", b"a", b"b", 9), hashlib.sha256(b"a").hexdigest()
## zlib
---
return zlib.compress(b"a")
## bcrypt
import bcrypt
---
return bcrypt.checkpw(b"a", bcrypt.hashpw(b"a", bcrypt.gensalt()))
""")
def test_tasks_that_release_the_gil(source):
    verdict = judge_text(source)
    assert (verdict.level, verdict.releases_gil) == (Level.PRIVATE, True), verdict.reason
    assert not verdict.may_block
