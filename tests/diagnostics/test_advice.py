"""Each piece of the report's advice is applied. The work must then leave, with the same result.

A route `/before/NAME` is as a user might write it, and `/after/NAME` does what the report says.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.build import parallel_only
from support.commands import environment, fetch, write
from support.services import free_port, require_library, server_process

pytestmark = [parallel_only, pytest.mark.timeout(600)]

LIBRARY = """
    import sys

    class Parser:
        def __init__(self, size):
            sys._getframe()
            self.result = sum(n * n % 7 for n in range(size))
"""

APP = """
    import asyncio, sqlite3, sys, gmploop, __main__ as here
    from oddlib import Parser
    db, seen, SIZE = sqlite3.connect(":memory:"), [], 150_000
    QUERY = (
        "with recursive t(n) as (select 1 union all select n + 1 from t limit 40000)"
        " select sum(n) from t"
    )

    def pure():
        return sum(n * n % 7 for n in range(SIZE))

    def mixed():
        result = pure()
        seen.append([result])
        db.execute("select 1")
        return result

    async def before_mixed():
        return mixed()

    async def after_mixed():
        result = pure()
        seen.append([result])
        db.execute("select 1")
        return result

    async def before_between():
        db.execute("select 1")
        result = here.pure()
        db.execute("select 2")
        return result

    async def after_between():
        db.execute("select 1")
        result = await asyncio.to_thread(here.pure)
        db.execute("select 2")
        return result

    async def before_library():
        return Parser(SIZE).result

    @gmploop.parallel
    def parse(size):
        return Parser(size).result

    async def after_library():
        return parse(SIZE)

    async def before_query():
        return db.execute(QUERY).fetchone()[0]

    def query():
        own = sqlite3.connect(":memory:")
        try:
            return own.execute(QUERY).fetchone()[0]
        finally:
            own.close()

    async def after_query():
        return await asyncio.to_thread(query)

    async def report():
        return gmploop.report().as_dict()

    import fastapi, uvicorn
    app = fastapi.FastAPI()
    for each in (
        before_mixed, after_mixed, before_between, after_between, before_library, after_library,
        before_query, after_query, report,
    ):
        app.get("/" + each.__name__.replace("_", "/"))(each)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), loop="gmploop:new_event_loop")
"""


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    require_library("fastapi")
    folder, port = tmp_path_factory.mktemp("advice"), free_port()
    library = write(folder, "site-packages/oddlib.py", LIBRARY)
    variables = environment()
    variables["PYTHONPATH"] = f"{library.parent}:{variables.get('PYTHONPATH', '')}"
    with server_process(
        [sys.executable, write(folder, "app.py", APP), str(port)], port, env=variables
    ):
        assert json.loads(fetch(port, "/report"))["usage"] is None
        yield port


def load_until(port, path, find):
    """Return what `find` sees in the live report, and the replies by then."""
    replies, deadline = set(), time.monotonic() + 240
    with ThreadPoolExecutor(4) as pool:
        while True:
            replies.update(pool.map(fetch, [port] * 8, [path] * 8))
            if found := find(report := json.loads(fetch(port, "/report"))):
                return found, replies
            assert time.monotonic() < deadline, report


@pytest.mark.parametrize(
    ("name", "row_after", "words"),
    [
        (
            "mixed",
            "GET /after/mixed",
            ["changes the shared seen", "in a later statement", "the shared db", "of its own"],
        ),
        ("between", "pure", ["line 28, with no wait in between", "to_thread(here.pure, ...)"]),
        ("library", "GET /after/library", ["uses oddlib's Parser", "@gmploop.parallel"]),
        ("query", "query", ["this line is itself the work", "asyncio.to_thread"]),
    ],
)
def test_following_the_advice_frees_the_work(port, name, row_after, words):
    def is_advised(report):
        lines = [str(each) for each in report["lines"] if each["row"] == f"GET /before/{name}"]
        return any(all(word in line for word in words) for line in lines) and report

    def has_left(report):
        rows = (row for row in report["rows"] if row["name"] == row_after and row["seconds_away"])
        return any(row["seconds_away"] > row["seconds_at_home"] for row in rows)

    report, before = load_until(port, f"/before/{name}", is_advised)
    (row,) = [each for each in report["rows"] if each["name"] == f"GET /before/{name}"]
    assert row["seconds_at_home"] > 0 == row["seconds_away"]
    assert "threadsafe" not in str(report["lines"])
    assert load_until(port, f"/after/{name}", has_left)[1] == before
