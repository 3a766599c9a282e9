"""A step may leave home with one blocking call. A sequence of them is atomic, as on asyncio."""

import asyncio
import http.server
import threading
import time
import urllib.request

import pytest

from gmploop.isolation import Level
from isolation.programs import cases, judge, judge_handler, judge_text, load
from support.services import HOST

HELPERS = """
import requests, select, ssl
from urllib.request import Request, urlopen
URL, ADDRESS = "http://127.0.0.1/", ("127.0.0.1", 1)
def read(): return requests.get(URL).text
def write(value=None): return requests.put(URL, data=value).ok
async def write_soon(): return write()
async def nothing(): pass
async def rest(): await asyncio.sleep(1)
def unknown(): return time.time() > 5
"""


def require_sequence(verdict):
    assert verdict.level is Level.HOME
    assert "may block in" in verdict.reason.why, verdict.reason


@cases("""
## a read and a write
---
write(read())
## a write and a read
---
write()
return read()
## two writes
---
requests.post(URL), requests.delete(URL)
## a loop
---
for number in range(3): write(number)
## a comprehension
---
return [write(number) for number in range(3)]
## a request and a sleep
---
read()
time.sleep(1)
## a request and a select
---
write()
select.select([], [], [], 1)
## two datagrams
---
for _ in range(2): socket.socket().sendto(b'!', ADDRESS)
## a wait for an event of its own
---
read()
threading.Event().wait(1)
## a second try
---
try: write()
except OSError: write()
## after a helper has raised
def check():
    if not read(): raise LookupError
    raise KeyError
---
try: check()
except KeyError: write()
## finally
---
try: return read()
finally: write()
## a context manager's class
class Held:
    def __enter__(self): write()
    def __exit__(self, *_): write()
---
with Held(): pass
## a context manager's generator
@contextlib.contextmanager
def held():
    yield
    write()
---
with held():
    await asyncio.sleep(0)
    read()
## a generator that runs later
def writes(): yield write()
---
pending = writes()
await asyncio.sleep(1)
read()
list(pending)
## a coroutine that runs later
---
pending = write_soon()
await asyncio.sleep(1)
read()
await pending
## a sleep that is not awaited yet
---
read()
pause = asyncio.sleep(1)
write()
await pause
## a helper's sleep that runs as a task
---
read()
task = asyncio.create_task(rest())
write()
await task
## an await that does not suspend
---
read()
await nothing()
async with asyncio.Lock(): await write_soon()
## an await that may not suspend
---
read()
await (rest if unknown() else nothing)()
write()
## a wait in one branch
---
read()
if unknown(): await asyncio.sleep(1)
write()
## recursion
def down(number): return number and write() and down(number - 1)
---
down(3)
## recursion before the call
def down(number):
    if number: down(number - 1)
    write()
---
down(3)
## map
---
list(map(write, range(3)))
## map of the library's function
---
list(map(requests.post, [URL, URL]))
## map of a partial
---
list(map(functools.partial(write), range(3)))
## a key
---
sorted(range(3), key=write)
## a special method that a builtin repeats
class Probe:
    def __eq__(self, other): return write()
---
return Probe() in [1, 2, 3]
## a property
class Stock:
    left = property(lambda self: int(read()), lambda self, value: write(value))
---
Stock().left -= 1
## a computed method
---
for _ in range(2): requests.request("GET" if unknown() else "PUT", URL)
## a method that is not known
---
for _ in range(2): requests.Session().request(str(unknown()), URL)
## urllib with data
---
urlopen(URL, urlopen(URL).read())
## urllib's request with data
---
urlopen(Request(URL, data=urlopen(URL).read()))
## urllib's request with a method
---
urlopen(URL), urlopen(Request(URL, method="DELETE"))
## urllib's request that is changed
---
request = Request(URL)
request.data = urlopen(URL).read()
urlopen(request)
## http.client
---
connection = http.client.HTTPConnection("127.0.0.1")
connection.request("GET", "/")
connection.request("PUT", "/", connection.getresponse().read())
## a socket that sends after receiving
---
with socket.create_connection(ADDRESS) as sock:
    sock.sendall(b"GET")
    sock.sendall(sock.recv(9))
## a socket that receives through a file
---
with socket.create_connection(ADDRESS) as sock:
    sock.sendall(sock.makefile("rb").readline())
## a generator that sends while its caller receives
def ask(sock):
    for _ in range(2): yield sock.sendall(b"?")
---
with socket.create_connection(ADDRESS) as sock:
    for _ in ask(sock): sock.recv(9)
## two connections
---
for _ in range(2): socket.create_connection(ADDRESS).sendall(b"!")
## also in a thread
---
await asyncio.to_thread(write)
write(read())
""")
def test_a_sequence_stays_home(source):
    program = load(HELPERS + source)
    require_sequence(judge(program.subject()))
    require_sequence(judge_handler(program))


@cases("""
## one write
---
response = requests.post(URL, json={"a": 1})
response.raise_for_status()
return response.json()
## one write in helpers
def traced(function):
    @functools.wraps(function)
    async def wrapper(): return await function()
    return wrapper
save = traced(write_soon)
---
await save()
## one write through a partial
---
functools.partial(write, 1)()
## reads
---
socket.gethostbyname("localhost"), requests.head(URL), requests.request("get", URL)
urlopen(URL, None), urlopen(Request(URL, headers={"a": "b"}, method="HEAD"))
return [read() for _ in range(3)], list(map(requests.get, [URL])) and None
## sleeps
---
for _ in range(3): time.sleep(1)
## branches
---
if unknown(): write()
elif unknown(): time.sleep(1)
else: read()
## an early return
---
if unknown(): return write()
return read()
## either function
---
(read if unknown() else write)()
## an error that is handled
---
try: write()
except OSError: return False
## a sleep between
---
value = read()
await asyncio.sleep(0)
write(value)
## a helper's sleep in a loop
---
while True:
    await write_soon()
    await rest()
## a request between
---
async with aiohttp.ClientSession() as session:
    read()
    async with session.get(URL): write()
## one for each line of a stream
---
reader, writer = await asyncio.open_connection(*ADDRESS)
async for line in reader: write(line)
## in a thread
---
write()
await asyncio.to_thread(lambda: write(read()))
write()
## local files
---
with open("settings") as file: write(file.read())
os.listdir(".")
## one exchange on a socket
---
context = ssl.create_default_context()
with context.wrap_socket(socket.create_connection(ADDRESS)) as sock:
    sock.sendall(b"head")
    sock.sendall(b"body")
    while select.select([sock], [], []) and sock.recv(9): pass
## one exchange with http.client
---
connection = http.client.HTTPConnection("127.0.0.1")
connection.connect()
connection.request("POST", "/")
connection.getresponse().read()
connection.close()
## the user's word
@gmploop.parallel
def buy(): write(read())
---
buy(), buy()
## channels
CHANNEL = gmploop.Chan()
---
for _ in range(3): CHANNEL.send_blocking(CHANNEL.recv_blocking() and 1)
""")
def test_what_adds_up_to_one_call_may_leave(source):
    program = load(HELPERS + source)
    for verdict in judge(program.subject()), judge_handler(program):
        assert verdict.level is not Level.HOME, verdict.reason
        assert verdict.may_block


@pytest.mark.parametrize("before", ["pass", "read()"])
@pytest.mark.parametrize(
    "handler",
    [
        "async def subject(request): write(); return web.Response()",
        "class subject(web.View):\n async def post(self): write(); return web.Response()",
    ],
)
def test_a_middleware_is_part_of_its_routes_sequence(handler, before):
    program = load(f"""{HELPERS}{handler}
@web.middleware
async def around(request, handler):
    {before}
    return await handler(request)
app = web.Application(middlewares=[around])
""")
    verdict = judge_handler(program)
    assert (verdict.level is Level.HOME) is (before != "pass"), verdict.reason


def test_a_coroutine_that_is_an_argument_is_part_of_the_sequence():
    program = load(f"{HELPERS}async def after_reading(coroutine): read(); await coroutine")
    require_sequence(judge(program.after_reading(program.write_soon())))


def test_the_reason_names_both_calls_and_points_at_the_second():
    source = "import requests\n---\ntime.sleep(1)\nrequests.post('http://127.0.0.1/')\n"
    reason = judge_text(source).reason
    assert reason.why.startswith("may block in time.sleep and then in requests.api.post")
    assert (reason.file, reason.line) == ("program.py", 4)


class Counter(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.count)

    def do_POST(self):
        self.server.count = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, *_):
        pass


async def count_up(url):
    with urllib.request.urlopen(url) as response:
        count = int(response.read())
    with urllib.request.urlopen(url, b"%d" % (count + 1)) as response:
        response.read()


async def test_no_update_of_a_remote_counter_is_lost():
    with http.server.HTTPServer((HOST, 0), Counter) as server:
        server.count = b"0"
        server.socket.listen(64)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            for _ in range(4):
                url = f"http://{HOST}:{server.server_port}/"
                await asyncio.gather(*(count_up(url) for _ in range(20)))
        finally:
            server.shutdown()
    assert server.count == b"80"


PRICES = {"tea": 0}


async def see_price_change():
    before = PRICES["tea"]
    time.sleep(0.01)
    return PRICES["tea"] != before


async def test_shared_data_does_not_change_while_a_reader_blocks():
    async def raise_prices():
        for _ in range(100):
            PRICES["tea"] += 1
            await asyncio.sleep(0.001)

    writer = asyncio.create_task(raise_prices())
    while not writer.done():
        assert not any(await asyncio.gather(*(see_price_change() for _ in range(3))))
