"""aiohttp's client, httpx and nginx against an aiohttp server on the same loop."""

import asyncio
import hashlib

import pytest

from support import services
from support.network import LARGE, tls_contexts

aiohttp = services.require_library("aiohttp")

from aiohttp import web  # noqa: E402
from chat_server import make_app  # noqa: E402

DIGEST = hashlib.sha256(LARGE).hexdigest()


@pytest.fixture(params=["http", "https"])
async def url(request):
    runner = web.AppRunner(make_app())
    await runner.setup()
    context = tls_contexts()[0] if request.param == "https" else None
    await web.TCPSite(runner, services.HOST, 0, ssl_context=context).start()
    yield f"{request.param}://{services.HOST}:{runner.addresses[0][1]}"
    await runner.cleanup()
    await asyncio.sleep(0.02)  # aiohttp does not wait for TLS connections to finish closing.


@pytest.fixture
async def session(url):
    connector = aiohttp.TCPConnector(ssl=tls_contexts()[1], limit=8)
    async with aiohttp.ClientSession(url, connector=connector) as session:
        yield session


async def text_of(request):
    async with request as response:
        response.raise_for_status()
        return await response.text()


async def test_aiohttp_client_mixes_routes_on_pooled_connections(session):
    async def browse():
        assert await text_of(session.post("/digest", data=LARGE)) == DIGEST
        assert await text_of(session.get("/count")) == "0\n1\n2\n3\n4\n"
        return [int(await text_of(session.get("/visit"))) for _ in range(10)]

    visits = await asyncio.gather(*(browse() for _ in range(12)))
    assert sorted(number for numbers in visits for number in numbers) == list(range(1, 121))


async def test_chat_room_delivers_every_message_whole_and_in_order(session):
    padding = "x" * 20_000  # aiohttp sends a frame of this size in two writes.
    members = [await session.ws_connect("/chat") for _ in range(5)]
    assert [await member.receive_str() for member in members] == ["welcome"] * 5

    async def speak(name, member):
        for number in range(10):
            await member.send_json([name, number, padding])

    async def listen(member):
        return [await member.receive_json() for _ in range(50)]

    speaking = asyncio.gather(*(speak(name, member) for name, member in enumerate(members)))
    transcripts = await asyncio.gather(*map(listen, members))
    await speaking
    await asyncio.gather(*(member.close() for member in members))
    expected = [[name, number, padding] for name in range(5) for number in range(10)]
    for transcript in transcripts:
        assert sorted(transcript, key=lambda message: message[0]) == expected


async def test_httpx(url):
    httpx = services.require_library("httpx")
    async with httpx.AsyncClient(base_url=url, verify=tls_contexts()[1], trust_env=False) as client:
        responses = await asyncio.gather(*(client.post("/digest", content=LARGE) for _ in range(5)))
        assert [response.text for response in responses] == [DIGEST] * 5
        async with client.stream("GET", "/count") as response:
            assert [line async for line in response.aiter_lines()] == list("01234")


async def test_behind_nginx(url):
    with services.nginx(f"location / {{ proxy_pass {url}; }}") as proxy:
        async with aiohttp.ClientSession(proxy) as session:
            uploads = [text_of(session.post("/digest", data=LARGE)) for _ in range(5)]
            assert await asyncio.gather(*uploads) == [DIGEST] * 5
