"""Vouched-for code leaves home through a gate, although its caller has to stay."""

import gated
import pytest

import gmploop
from gmploop.isolation.facts import marks
from gmploop.placement import overruling

HELPER = """
import gmploop
QUEUE = asyncio.Queue()
def unknown(): return eval("heavy(10_000)")
@gmploop.parallel
def parse(line=None): return unknown()
@gmploop.parallel
def enqueue():
    QUEUE.put_nowait(1)
    return unknown()
def record(place): log.append(eval("place"))
"""


@pytest.fixture(autouse=True)
def _no_earlier_warnings(monkeypatch):
    monkeypatch.setattr(overruling, "warned_of", {})
    marks.overruled.clear()


def warnings_in(caplog):
    return [each for each in caplog.messages if "@parallel" in each]


def serve(folder, *statements):
    body = "".join(f"        {each}\n" for each in statements)
    loop = "    for _ in range(60):\n        line = await reader.readline()\n"
    _, program = gated.run(folder, f"{HELPER}async def user(reader, number):\n{loop}{body}")
    return set(program["log"])


def test_a_helper_leaves_after_a_wait(tmp_path, caplog):
    assert "away" in serve(tmp_path, "place = parse(line)", "record(place)")
    assert not warnings_in(caplog)


def test_a_helper_that_uses_a_queue_stays_with_one_warning(tmp_path, caplog):
    assert serve(tmp_path, "place = enqueue()", "record(place)") == {"home"}
    [warning] = warnings_in(caplog)
    assert "uses QUEUE" in warning


def test_a_helper_between_two_writes_stays_with_one_warning(tmp_path, caplog):
    assert serve(tmp_path, "record('home')", "place = parse(line)", "record(place)") == {"home"}
    [warning] = warnings_in(caplog)
    assert "cannot leave" in warning


def test_a_helper_starts_before_its_task(tmp_path):
    source = """
async def job():
    place = parse()
    log.append(record(place))
async def main():
    for _ in range(10):
        await asyncio.gather(*(job() for _ in range(20)))
"""
    program = gated.load(tmp_path, HELPER + source)
    gmploop.run(program["main"]())
    assert "away" in program["log"]


FASTAPI = """
import fastapi, httpx
app, hits = fastapi.FastAPI(), []

@app.get("/whole")
@gmploop.parallel
async def whole(request: fastapi.Request, size: int = 1):
    hits.append([request.query_params.get("size"), size])
    if size < 0:
        raise fastapi.HTTPException(400)
    return fastapi.responses.JSONResponse(unknown())

@app.get("/helper")
async def helper():
    hits.append(record("home"))
    return parse()

@app.get("/queue")
@gmploop.parallel
async def queue(request: fastapi.Request):
    return request.app.state.queue.put_nowait(1) or unknown()

app.state.queue = QUEUE

async def main(path, leaves):
    transport = httpx.ASGITransport(app)
    async with httpx.AsyncClient(transport=transport, base_url="http://app") as client:
        places = set()
        for _ in range(2000 if leaves else 40):
            replies = await asyncio.gather(client.get(path), client.get(path))
            places.update(each.json() for each in replies)
            if "away" in places:
                break
        return places
"""


@pytest.mark.parametrize(
    ("path", "leaves"), [("/whole", True), ("/helper", True), ("/queue", False)]
)
def test_a_handler_of_fastapi(path, leaves, tmp_path, caplog):
    pytest.importorskip("fastapi")
    pytest.importorskip("httpx")
    program = gated.load(tmp_path, HELPER + FASTAPI)
    assert ("away" in gmploop.run(program["main"](path, leaves))) == leaves
    assert len(warnings_in(caplog)) == (not leaves), warnings_in(caplog)
