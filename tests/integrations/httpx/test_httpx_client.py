"""Tasks on every thread use one httpx client, or one each, and it behaves as on asyncio."""

import asyncio
import contextlib
import random
import sys
import threading
from http.cookiejar import CookieJar

import pytest

import gmploop
from gmploop import isolation
from isolation.programs import judge
from support import services
from support.loops import on_gmploop, until
from support.network import tls_contexts

httpx = services.require_library("httpx")

pytestmark = [
    pytest.mark.usefixtures("_no_earlier_verdicts"),
    pytest.mark.skipif(sys.version_info < (3, 14), reason="anyio asks for its task"),
]


@pytest.fixture(autouse=True, scope="module")
def _no_cost_rule():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GMPLOOP_COST_RULE", "off")
        yield


def client_for(server, limit=20, **options):
    options = {"verify": tls_contexts()[1], "trust_env": False, "timeout": 20, **options}
    limits = httpx.Limits(max_connections=limit)
    return httpx.AsyncClient(base_url=server.url, limits=limits, follow_redirects=True, **options)


@contextlib.asynccontextmanager
async def one_connection_left(server):
    async with client_for(server, 2) as client, client.stream("GET", "/echo/"):
        server.paths.clear()
        yield client


def is_away():
    return threading.current_thread().name != "MainThread"


async def fetch(client, path):
    return is_away(), (await client.get(path)).raise_for_status().text


async def browse(client, name, count):
    """Return whether it began away from home, and the paths whose replies were not their own."""
    began, wrong = is_away(), []
    for number in range(count):
        kind = ("echo", "split", "moved", "large")[number % 4]
        path, text = f"/{kind}/{name}-{number}", ""
        async with client.stream("GET", path) as response:
            async for part in response.aiter_text():
                text += part
        if text != (path * 30_000 if kind == "large" else path.replace("moved", "echo")):
            wrong.append(path)
    return began, wrong


async def browse_at_home(client, name, count):
    asyncio.all_tasks()
    return await browse(client, name, count)


async def test_the_limit_holds_for_home_and_workers_together_and_replies_are_not_mixed(either):
    async with client_for(either, 3) as client, asyncio.timeout(60):
        await browse_at_home(client, "early", 1)
        users = [browse(client, name, 8) for name in range(8)]
        outcomes = await asyncio.gather(*users, *(browse_at_home(client, n, 8) for n in "ab"))
        assert outcomes == [(on_gmploop(), [])] * 8 + [(False, [])] * 2
        assert len(either.accepted) == 3
        assert not client._transport._pool._requests


@pytest.mark.gmploop_only
async def test_waiters_are_served_in_order(server):
    async with one_connection_left(server) as client:
        paths = [f"/echo/{number}" for number in range(30)]
        replies = await asyncio.gather(*(fetch(client, path) for path in paths))
        assert replies == [(True, path) for path in paths]
        assert server.paths == paths


async def impatient(client, name):
    began, wrong, dice = is_away(), [], random.Random(name)
    for number in range(15):
        path = f"/split/{name}-{number}"
        try:
            timeout = httpx.Timeout(dice.random() * 0.01, connect=20, pool=20)
            if (await client.get(path, timeout=timeout)).text != path:
                wrong.append(path)
        except httpx.TimeoutException:
            pass
    return began, wrong


async def test_timeouts_at_any_moment_lose_no_connection(server):
    async with client_for(server, 2) as client, asyncio.timeout(60):
        outcomes = await asyncio.gather(*(impatient(client, name) for name in range(5)))
        assert outcomes == [(on_gmploop(), [])] * 5
        assert not client._transport._pool._requests


async def give_up(client, path, **timeouts):
    began = is_away()
    try:
        await client.get(path, timeout=httpx.Timeout(20, read=timeouts["read"], pool=0.05))
    except httpx.ReadTimeout:
        return began, "read", asyncio.current_task().cancelling()
    except httpx.PoolTimeout:
        return began, "pool", asyncio.current_task().cancelling()


async def test_timeouts_and_cancellations_while_reading_and_while_waiting(server):
    async with one_connection_left(server) as client, asyncio.timeout(20):
        assert await asyncio.create_task(give_up(client, "/held/", read=0.05)) == (
            (on_gmploop(), "read", 0)
        )
        tasks = [asyncio.create_task(fetch(client, "/held/")) for _ in range(3)]
        await until(lambda: len(server.paths) == 2)
        assert await asyncio.create_task(give_up(client, "/echo/", read=1)) == (
            (on_gmploop(), "pool", 0)
        )
        for task in reversed(tasks):
            task.cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() for task in tasks)
        assert len(client._transport._pool._requests) == 1


@pytest.mark.gmploop_only
async def test_a_waiter_that_gives_up_as_it_gets_a_new_connection_frees_its_place(server):
    async with client_for(server, 2) as client, asyncio.timeout(20):
        await asyncio.create_task(fetch(client, "/echo/"))
        pool = client._transport._pool
        async with client.stream("GET", "/echo/"), client.stream("GET", "/echo/") as unread:
            waiter = asyncio.create_task(browse_at_home(client, "late", 1))
            await until(lambda: len(pool._requests) == 3)
            pool._requests[-1]._connection_acquired.set = waiter.cancel
            await unread.aclose()
            await asyncio.wait([waiter])
        assert not pool.connections


async def test_idle_connections_that_the_server_drops_are_replaced(either):
    async with client_for(either) as client:
        for _ in range(2):
            outcomes = await asyncio.gather(*(browse(client, name, 2) for name in range(3)))
            assert outcomes == [(on_gmploop(), [])] * 3
            either.drop_connections()
            await until(lambda: not either.open)


async def test_closing_ends_the_connections_that_are_lent(either):
    async with asyncio.timeout(20):
        async with client_for(either) as client:
            tasks = [asyncio.create_task(fetch(client, "/held/")) for _ in range(4)]
            await until(lambda: len(either.paths) == 4)
        errors = await asyncio.gather(*tasks, return_exceptions=True)
        assert {type(error) for error in errors} == {httpx.ReadError}


async def test_cookies_from_every_thread_reach_the_one_jar(server):
    async with client_for(server) as client:
        await asyncio.gather(*(fetch(client, f"/login/user{number}") for number in range(12)))
        began, sent = await asyncio.create_task(fetch(client, "/cookies/"))
        assert began == on_gmploop()
        assert sorted(sent.split("; ")) == sorted(f"user{number}=1" for number in range(12))


async def enter(client, name):
    return [await fetch(client, f"/enter/{name}") for _ in range(10)]


async def test_a_redirect_is_sent_with_the_cookie_that_came_with_it(server):
    async with client_for(server) as client:
        replies = await asyncio.gather(*(enter(client, name) for name in range(16)))
        assert replies == [[(on_gmploop(), f"user={name}")] * 10 for name in range(16)]


async def test_the_users_of_a_single_connection_stay_home(server):
    async with client_for(server, 1) as client:
        assert "only one connection" in judge(fetch(client, "/echo/")).reason.why


async def test_requests_that_are_tasks_themselves(server):
    async with client_for(server) as client:
        paths = [f"/echo/{number}" for number in range(8)]
        responses = await asyncio.gather(*(client.post(path, content=b"!") for path in paths))
        assert [response.text for response in responses] == [f"{path}!" for path in paths]
        assert not on_gmploop() or gmploop.stats().steps_away


async def alone(url, context, name):
    async with httpx.AsyncClient(base_url=url, verify=context, trust_env=False) as client:
        return await fetch(client, f"/echo/{name}")


async def test_a_client_for_each_task(either):
    replies = await asyncio.gather(*(alone(either.url, tls_contexts()[1], n) for n in range(4)))
    assert replies == [(on_gmploop(), f"/echo/{name}") for name in range(4)]


seen = {}


def note(request):
    seen["last"] = [request]
    return request


class Jar(CookieJar):
    pass


class Auth(httpx.Auth):
    def auth_flow(self, request):
        yield note(request)


AUTH, JAR = Auth(), CookieJar()


async def chunks():
    yield note(b"")


async def with_auth(client):
    await client.get("/", auth=AUTH)


async def with_trace(client):
    await client.get("/", extensions={"trace": note})


async def with_a_generator(client):
    await client.post("/", content=chunks())


async def with_a_shared_jar(client):
    async with httpx.AsyncClient(cookies=JAR) as own:
        await own.get("/")


async def with_a_header(client):
    client.headers["X-Name"] = "value"


def level_of(coroutine):
    try:
        return isolation.judge_task(coroutine).level.name
    finally:
        coroutine.close()


@pytest.mark.gmploop_only
@pytest.mark.parametrize(
    "options",
    [
        {"event_hooks": {"request": [note]}},
        {"auth": note},
        {"auth": AUTH},
        {"cookies": Jar()},
        {"default_encoding": note},
        {"transport": httpx.MockTransport(note)},
        {"mounts": {"http://": httpx.MockTransport(note)}},
    ],
)
async def test_a_client_that_would_call_the_application_stays_home(server, options):
    async with client_for(server, **options) as client:
        assert level_of(fetch(client, "/")) == "HOME"


@pytest.mark.gmploop_only
@pytest.mark.parametrize(
    "code", [with_auth, with_trace, with_a_generator, with_a_shared_jar, with_a_header]
)
async def test_a_request_that_reaches_shared_state_stays_home(server, code):
    async with client_for(server) as client:
        assert level_of(fetch(client, "/")) == "READING"
        assert level_of(code(client)) == "HOME"
