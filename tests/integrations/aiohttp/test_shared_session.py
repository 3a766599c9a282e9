"""Tasks and routes on every thread use one ClientSession, which behaves as it does on asyncio."""

import asyncio
import contextlib
import gc
import json
import random
import sys
import warnings
import weakref

import aiohttp
import pytest
from aiohttp import web
from webtools import app_with, away, converse, known_only, on_threads, place, serving

import gmploop
from gmploop import isolation
from isolation.programs import judge
from support import services
from support.loops import on_gmploop, until
from support.network import tls_contexts

pytestmark = [
    known_only,
    pytest.mark.usefixtures("no_cost_rule", "_no_earlier_verdicts"),
    pytest.mark.skipif(sys.version_info < (3, 14), reason="aiohttp asks for the current task"),
]


def session_for(server, jar=None, **options):
    connector = aiohttp.TCPConnector(ssl=tls_contexts()[1], **options)
    return aiohttp.ClientSession(server.url, connector=connector, cookie_jar=jar)


@contextlib.asynccontextmanager
async def one_connection_left(server):
    async with session_for(server, limit=2) as session, session.get("/large/" + "x" * 100):
        server.paths.clear()
        yield session


async def fetch(session, path):
    async with session.get(path) as response:
        return await response.text()


async def fetch_away(session, path):
    return place(), await fetch(session, path)


async def browse(session, name, count):
    """Return where it began, and the paths whose replies were not their own."""
    began, wrong = place(), []
    for number in range(count):
        kind = ("echo", "split", "echo", "moved", "echo", "split", "large")[number % 7]
        path = f"/{kind}/{name}-{number}"
        expected = path * 30_000 if kind == "large" else path.replace("moved", "echo")
        if await fetch(session, path) != expected:
            wrong.append(path)
    return began, wrong


async def browse_at_home(session, name, count):
    asyncio.all_tasks()
    return await browse(session, name, count)


async def test_the_limit_holds_for_home_and_workers_together_and_replies_are_not_mixed(either):
    async with session_for(either, limit=3) as session, asyncio.timeout(60):
        users = [browse(session, name, 14) for name in range(10)]
        users += [browse_at_home(session, name, 14) for name in "ab"]
        outcomes = await asyncio.gather(*users)
        assert outcomes == [(away(), [])] * 10 + [("home", [])] * 2
        assert len(either.accepted) == 3
        assert not session.connector._acquired


async def test_connections_from_before_the_session_was_shared_are_used(either):
    async with session_for(either, limit=2) as session:
        await asyncio.gather(*(browse_at_home(session, name, 2) for name in "ab"))
        outcomes = await asyncio.gather(*(browse(session, name, 7) for name in range(4)))
        assert outcomes == [(away(), [])] * 4
        assert len(either.accepted) == 2


async def test_waiters_are_served_in_order(server):
    async with one_connection_left(server) as session:
        tasks = [asyncio.create_task(fetch_away(session, "/held/0"))]
        await until(lambda: server.paths)
        for number in range(1, 8):
            tasks.append(asyncio.create_task(fetch_away(session, f"/echo/{number}")))
            await until(lambda n=number: sum(map(len, session.connector._waiters.values())) == n)
        server.gate.set()
        assert {where for where, _ in await asyncio.gather(*tasks)} == {away()}
        assert [path[-1] for path in server.paths] == list("01234567")


async def test_tasks_that_start_together_are_served_in_the_order_of_their_making(server):
    async with one_connection_left(server) as session:
        paths = [f"/echo/{number}" for number in range(40)]
        replies = await asyncio.gather(*(fetch_away(session, path) for path in paths))
        assert replies == [(away(), path) for path in paths]
        assert server.paths == paths


class NotingThreads:
    """Awaits a coroutine, and gives the places of all its steps."""

    def __init__(self, coroutine):
        self.coroutine = coroutine

    def __await__(self):
        places = set()
        for yielded in self.coroutine.__await__():
            yield yielded
            places.add(place())
        return places


async def wait_at_home(session, path):
    return await NotingThreads(fetch(session, path))


async def test_a_task_at_home_that_a_worker_wakes_goes_on_at_home(server):
    async with one_connection_left(server) as session:
        first = asyncio.create_task(rest(session, "/held/0"))
        await until(lambda: server.paths)
        second = asyncio.create_task(wait_at_home(session, "/echo/1"))
        await until(lambda: session.connector._waiters)
        server.gate.set()
        assert await second == {"home"}
        first.cancel()


async def repeat(session, count):
    for _ in range(count):
        await fetch(session, "/echo/")


@pytest.mark.gmploop_only
async def test_home_has_no_part_in_a_workers_requests(server):
    async with session_for(server) as session:
        await asyncio.create_task(repeat(session, 1))
        rounds = gmploop.stats().home.rounds
        await asyncio.create_task(repeat(session, 200))
        assert gmploop.stats().home.rounds - rounds < 150


async def test_a_task_that_waited_before_the_session_was_shared_wakes_at_home(server):
    async with one_connection_left(server) as session:
        early = [asyncio.create_task(wait_at_home(session, p)) for p in ("/held/0", "/echo/1")]
        await until(lambda: server.paths)
        late = [asyncio.create_task(fetch_away(session, "/echo/2")) for _ in range(3)]
        await asyncio.sleep(0.01)
        if on_gmploop():
            sites = asyncio.get_running_loop().placement.sites.values()
            assert not any(site.probes for site in sites)
        server.gate.set()
        assert await asyncio.gather(*early) == [{"home"}, {"home"}]
        assert [text for _, text in await asyncio.gather(*late)] == ["/echo/2"] * 3
        assert await asyncio.create_task(fetch_away(session, "/echo/3")) == (away(), "/echo/3")


async def impatient(session, name):
    began, wrong, dice = place(), [], random.Random(name)
    for number in range(25):
        path = f"/split/{name}-{number}"
        try:
            async with asyncio.timeout(dice.random() * 0.02):
                if await fetch(session, path) != path:
                    wrong.append(path)
        except TimeoutError:
            pass
    return began, wrong


async def test_timeouts_and_cancellations_at_any_moment_lose_no_connection(server):
    async with session_for(server, limit=2) as session, asyncio.timeout(60):
        tasks = [asyncio.create_task(impatient(session, name)) for name in range(6)]
        while not all(task.done() for task in tasks):
            victim = asyncio.create_task(browse(session, "victim", 1000))
            await asyncio.sleep(random.random() * 0.01)
            victim.cancel()
            await asyncio.wait([victim])
            assert victim.cancelled()
        assert [task.result() for task in tasks] == [(away(), [])] * 6
        assert not session.connector._acquired
        assert await fetch(session, "/echo/end") == "/echo/end"


@pytest.mark.gmploop_only
async def test_a_waiter_that_is_cancelled_as_it_is_woken_passes_its_turn_on(server):
    async with one_connection_left(server) as session, asyncio.timeout(10):
        await asyncio.create_task(fetch_away(session, "/echo/0"))
        held = await session.get("/large/" + "x" * 100)
        first, second = (asyncio.create_task(browse_at_home(session, n, 1)) for n in "ab")
        await asyncio.sleep(0.01)
        held.close()
        first.cancel()
        assert await second == ("home", [])


async def test_idle_connections_that_the_server_drops_are_closed_and_replaced(either):
    async with session_for(either, limit=4) as session:
        for _ in range(2):
            outcomes = await asyncio.gather(*(browse(session, name, 3) for name in range(4)))
            assert outcomes == [(away(), [])] * 4
            idle = [protocol for each in session.connector._conns.values() for protocol, _ in each]
            either.drop_connections()
            await until(lambda idle=idle: not any(each.is_connected() for each in idle))


async def rest(session, path="/echo/1"):
    await fetch(session, path)
    await asyncio.sleep(3600)


async def test_the_keep_alive_timeout_closes_connections_that_workers_left(either):
    async with session_for(either, keepalive_timeout=0.05) as session:
        tasks = [asyncio.create_task(rest(session)) for _ in range(3)]
        await until(lambda: len(either.paths) == 3)
        await until(lambda: not either.open)
        for task in tasks:
            task.cancel()


@pytest.mark.gmploop_only
async def test_a_worker_closes_the_expired_connection_that_it_finds(either):
    async with session_for(either, keepalive_timeout=3600) as session:
        for _ in range(3):
            assert await asyncio.create_task(fetch_away(session, "/echo/")) == (away(), "/echo/")
            session.connector._keepalive_timeout = 0
        await until(lambda: len(either.open) == 1)
        assert len(either.accepted) == 3


async def until_closed(session):
    began = place()
    try:
        while True:
            async with session.post("/echo/1") as response:  # A GET would connect again.
                await response.read()
    except (RuntimeError, aiohttp.ClientError):
        return began


def is_connecting(session):
    """aiohttp does not wait for a connection that is made after it has closed."""
    return any(each.transport is None for each in session.connector._acquired)


async def test_closing_under_load_ends_every_task_and_connection(either):
    async with asyncio.timeout(10):
        async with session_for(either) as session:
            tasks = [asyncio.create_task(until_closed(session)) for _ in range(8)]
            await until(lambda: len(either.paths) > 30 and not is_connecting(session))
        await asyncio.wait(tasks)
        assert {task.result() for task in tasks} == {away()}
        await until(lambda: not either.open)


async def pause_and_fetch(session):
    await fetch(session, "/held/")
    return await fetch_away(session, "/echo/")


async def test_closing_an_idle_session_leaves_the_users_of_another_where_they_are(server):
    async with session_for(server) as session:
        user = asyncio.create_task(pause_and_fetch(session))
        async with session_for(server) as other:
            await asyncio.create_task(fetch_away(other, "/echo/"))
        await until(lambda: len(server.paths) == 2)
        server.gate.set()
        assert await user == (away(), "/echo/")


async def test_cookies_from_every_thread_reach_the_one_jar(server):
    async with session_for(server, aiohttp.CookieJar(unsafe=True)) as session:
        logins = [fetch_away(session, f"/login/user{number}") for number in range(20)]
        assert {where for where, _ in await asyncio.gather(*logins)} == {away()}
        _, sent = await asyncio.create_task(fetch_away(session, "/cookies/"))
        assert sorted(sent.split("; ")) == sorted(f"user{number}=1" for number in range(20))


async def enter(session, name):
    return [await fetch_away(session, f"/enter/{name}") for _ in range(20)]


async def test_a_redirect_is_sent_with_the_cookie_that_came_with_it(server):
    async with session_for(server, aiohttp.CookieJar(unsafe=True)) as session:
        replies = await asyncio.gather(*(enter(session, name) for name in range(20)))
        assert replies == [[(away(), f"user={name}")] * 20 for name in range(20)]


async def enter_and_return(session):
    await fetch(session, "/enter/old")
    await fetch(session, "/held/")
    return await fetch_away(session, "/cookies/")


async def test_a_task_that_has_waited_sends_the_newest_cookie(server):
    async with session_for(server, aiohttp.CookieJar(unsafe=True)) as session:
        task = asyncio.create_task(enter_and_return(session))
        await until(lambda: "/held/" in server.paths)
        await fetch(session, "/enter/new")
        server.gate.set()
        assert await task == (away(), "user=new")


@pytest.mark.parametrize("limit", ["limit", "limit_per_host"])
async def test_the_users_of_a_single_connection_stay_home(server, limit):
    async with session_for(server, **{limit: 1}) as session:
        assert "only one connection" in judge(fetch(session, "/echo/")).reason.why


async def test_one_look_up_of_a_name_serves_all_that_wait_for_it(server):
    url = server.url.replace(services.HOST, "localhost")
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(family=2)) as session:
        paths = [f"/echo/{number}" for number in range(12)]
        replies = await asyncio.gather(*(fetch_away(session, url + path) for path in paths))
        assert replies == [(away(), path) for path in paths]
        assert not session.connector._throttle_dns_futures


async def echo_socket(request):
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for message in socket:
        await socket.send_str(message.data)
    return socket


async def talk(session, url, name):
    async with session.ws_connect(url) as socket:
        await socket.send_str(name)
        return place(), await socket.receive_str()


async def test_websockets():
    async with serving(app_with(echo=echo_socket)) as port, aiohttp.ClientSession() as session:
        url = f"http://{services.HOST}:{port}/echo"
        replies = await asyncio.gather(*(talk(session, url, name) for name in "abcd"))
        assert replies == [(away(), name) for name in "abcd"]


SESSION = web.AppKey("session", aiohttp.ClientSession)


async def proxy(request):
    text = await fetch(request.app[SESSION], request.query["path"])
    return web.Response(text=f"{place()} {text}")


async def test_a_proxy_route_in_front_of_nginx_that_closes_connections():
    with services.nginx("keepalive_requests 7; location / { return 200 $uri; }") as url:
        connector = aiohttp.TCPConnector(limit=3)
        async with aiohttp.ClientSession(url, connector=connector) as session:
            app = app_with(proxy=proxy)
            app[SESSION] = session
            async with serving(app) as port:
                paths = [[f"/{client}-{n}" for n in range(30)] for client in range(6)]
                calls = [(converse, port, [f"/proxy?path={p}" for p in each]) for each in paths]
                replies = [[text.split() for _, text in each] for each in await on_threads(*calls)]
    assert [[path for _, path in each] for each in replies] == paths
    assert away() in {where for each in replies for where, _ in each}


async def test_a_session_that_is_dropped_is_freed_and_its_connections_are_closed(
    server, loop_errors
):
    session = session_for(server)
    assert await asyncio.create_task(fetch_away(session, "/echo/1")) == (away(), "/echo/1")
    connector = weakref.ref(session.connector)
    with warnings.catch_warnings(action="ignore"):
        del session
        await until(lambda: gc.collect() >= 0 and connector() is None)
    await until(lambda: not server.open)
    loop_errors.clear()


async def hook(*_):
    pass


class Jar(aiohttp.CookieJar):
    pass


class Response(aiohttp.ClientResponse):
    pass


class Resolver(aiohttp.ThreadedResolver):
    pass


seen = {}


def noting_dumps(data):
    seen["last"] = [data]
    return json.dumps(data)


async def post(session):
    await session.post("/echo/", json={"a": 1})


def level_of(session):
    coroutine = post(session)
    try:
        return isolation.judge_task(coroutine).level.name
    finally:
        coroutine.close()


@pytest.mark.gmploop_only
@pytest.mark.parametrize(
    "options",
    [
        lambda: {"trace_configs": [aiohttp.TraceConfig()]},
        lambda: {"middlewares": [hook]},
        lambda: {"raise_for_status": hook},
        lambda: {"cookie_jar": Jar()},
        lambda: {"response_class": Response},
        lambda: {"json_serialize": noting_dumps},
        lambda: {"fallback_charset_resolver": noting_dumps},
        lambda: {"connector": aiohttp.TCPConnector(resolver=Resolver())},
        lambda: {"connector": aiohttp.TCPConnector(socket_factory=noting_dumps)},
    ],
)
async def test_a_session_that_would_call_the_application_stays_home(options):
    async with aiohttp.ClientSession(**options()) as session:
        assert level_of(session) == "HOME"


@pytest.mark.gmploop_only
async def test_a_hook_that_is_added_later_ends_the_verdict():
    async with aiohttp.ClientSession(json_serialize=lambda data: json.dumps(data)) as session:
        assert level_of(session) == "READING"
        session.trace_configs.append(aiohttp.TraceConfig())
        assert level_of(session) == "HOME"


async def test_go_on_a_shared_session_gives_the_right_replies(server):
    start = gmploop.go if on_gmploop() else asyncio.create_task
    async with session_for(server, limit=2) as session, asyncio.timeout(30):
        outcomes = await asyncio.gather(*(start(browse(session, name, 7)) for name in range(4)))
        assert [wrong for _, wrong in outcomes] == [[]] * 4
