"""`gmploop explain`."""

import json
import sys

import pytest

from support.build import IN_PARALLEL
from support.commands import command, write
from support.services import require_library

SHOP = """
    import asyncio, time
    from aiohttp import web
    hits, PRICES = 0, {"tea": 3}

    def bump():
        global hits
        hits = [hits]  # Line 7.

    async def count(request):
        bump()
        return web.Response()

    async def price(request):
        return web.json_response(PRICES["tea"])

    async def nap(request):
        time.sleep(0.01)
        return web.Response()

    @web.middleware
    async def counting(request, handler):
        bump()
        return await handler(request)

    def make(**options):
        print("making the app")
        app = web.Application(**options)
        app.add_routes([web.get("/count", count), web.get("/price", price), web.get("/nap", nap)])
        return app

    async def make_async():
        return make()

    async def make_unseen():
        return globals()["make"]()

    def make_runner(argv):
        return web.AppRunner(make())

    def serve():
        web.run_app(make_async(), host="127.0.0.1", port=0)

    def counted():
        return make(middlewares=[counting])

    app = make()
"""


@pytest.fixture
def explain(tmp_path):
    def run(*arguments, more="", **options):
        write(tmp_path, "shop.py", SHOP + more)
        return command(tmp_path, "explain", *arguments, **options)

    return run


def rows_of(done):
    return {row["name"]: row for row in json.loads(done.stdout)["rows"]}


@pytest.mark.parametrize(
    "target",
    [
        "shop:app",
        "shop.py:make",
        "shop:make_async",
        "shop:make_unseen --factory",
        "shop:make_runner",
        "shop:serve",
    ],
)
def test_apps_and_factories(explain, target):
    rows = rows_of(explain(*target.split(), "--json"))
    verdicts = [rows[f"GET /{path}"]["verdict"] for path in ("count", "price", "nap")]
    assert verdicts == ["home", "reading", "private"]


def test_table_gives_line_name_chain_and_fix(explain):
    done = explain("shop:app")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[0] == "CODE VERDICT RUNS WHY"
    assert "GET /count home home shop.py:7 writes the global hits" in lines
    assert "reached through: count (shop.py:10) -> bump (shop.py:7)" in lines
    assert any(line.startswith("to free it: ") for line in lines)
    assert "HEAD" not in done.stdout
    assert ("Python code runs on one core" in done.stdout) is not IN_PARALLEL


def test_it_says_what_this_interpreter_will_do(explain):
    rows = rows_of(explain("shop:app", "--json"))
    assert rows["GET /price"]["runs"] == ("workers" if IN_PARALLEL else "home")
    assert rows["GET /nap"]["runs"] == ("workers" if sys.version_info >= (3, 14) else "home")


def test_a_route_behind_a_middleware_that_stays_home_is_not_said_to_leave(explain):
    row = rows_of(explain("shop:counted", "--json"))["GET /nap"]
    assert (row["verdict"], row["runs"]) == ("home", "home")


def test_every_blocker_is_named_and_none_of_the_writes_is_to_be_vouched_for(explain):
    more = """
    import collections, sqlite3
    seen, db = collections.Counter(), sqlite3.connect(":memory:")

    async def several(request):
        seen[request.path] = [request.path]
        db.execute("select 1")
        return web.Response(text=eval(request.path))

    app.router.add_get("", several)
    """
    reason = rows_of(explain("shop:app", "--json", more=more))["GET /"]["reason"]
    fixes = {each["name"]: each["fix"] for each in (reason, *reason["others"])}
    assert fixes.keys() == {"seen", "db", "eval"}
    assert "gmploop." not in fixes["seen"] + fixes["db"]


def test_it_says_what_holds_isolated_code_at_home(explain):
    row = rows_of(explain("shop:app", "--json"))["GET /price"]
    assert row["held_by"] == ("" if IN_PARALLEL else "pure Python gains nothing with the GIL")


@pytest.mark.parametrize("target", ["shop", "shop.py"])
def test_a_program_is_run_up_to_run_app_whose_options_count(explain, target):
    more = """
    class Log(web.AbstractAccessLogger):
        def log(self, request, response, time):
            bump()

    if __name__ == "__main__":
        web.run_app(make_async(), host="127.0.0.1", port=0, access_log_class=Log)
        raise SystemExit("went on")
    """
    assert rows_of(explain(target, "--json", more=more))["GET /nap"]["reason"]["name"] == "hits"


@pytest.mark.parametrize("target", ["store", "store/", "store/__main__.py", "store/shop:app"])
def test_a_package_is_found_by_name_or_by_path(tmp_path, target):
    write(tmp_path, "store/__init__.py", "")
    write(tmp_path, "store/shop.py", SHOP)
    write(tmp_path, "store/__main__.py", "from .shop import app, web; web.run_app(app)")
    assert "GET /nap" in command(tmp_path, "explain", target).stdout


JOB = """
    import asyncio, sys, time
    results, limits = [], {}

    async def worker(queue, done):
        done.append(time.sleep(await queue.get()))

    async def typed(seconds: float, unused):
        time.sleep(seconds)

    async def limited(name: str):
        time.sleep(limits[name])

    async def run(count):
        print("ran")
        await asyncio.gather(worker(asyncio.Queue(), results), typed(1, 2), limited("a"))

    def main():
        asyncio.run(run(int(sys.argv[1].removeprefix("--count="))))
"""


@pytest.mark.parametrize("target", ["start.py", "-m start", "job:main"])
def test_a_script_is_given_its_arguments_and_stopped_at_its_loop(tmp_path, target):
    write(tmp_path, "job.py", JOB)
    write(tmp_path, "start.py", "from job import main; main()")
    done = command(tmp_path, "explain", "--json", *target.split(), "--", "--count=3")
    verdicts = {name: row["verdict"] for name, row in rows_of(done).items()}
    expected = {"run": "home", "worker": "unknown", "typed": "private", "limited": "unknown"}
    assert verdicts == {f"task {name}": verdict for name, verdict in expected.items()}
    assert done.stderr == ""


def test_what_depends_on_arguments_does_not_pass(tmp_path):
    write(tmp_path, "job.py", JOB)
    done = command(tmp_path, "explain", "job:worker", "--require-parallel=worker", status=1)
    assert "it depends on queue, done" in done.stdout
    assert done.stderr == "gmploop: task worker is not known to be parallel\n"


@pytest.mark.parametrize("target", ["shop.py", "shop:main"])
def test_a_program_is_run_up_to_its_app_runner(explain, target):
    more = """
    async def main():
        await web.AppRunner(make()).setup()
        print("went on")

    if __name__ == "__main__":
        asyncio.run(main())
    """
    done = explain(target, "--json", more=more)
    assert rows_of(done)["GET /nap"]["verdict"] == "private"
    assert "went on" not in done.stderr


@pytest.mark.parametrize("target", ["api:app", "api.py"])
def test_fastapi(tmp_path, target):
    require_library("fastapi")
    source = """
        import asyncio, fastapi, pydantic, uvicorn
        app, router = fastapi.FastAPI(), fastapi.APIRouter(prefix="/v1")

        @router.get("/sum")
        async def total(limit: int):
            return sum(n * n for n in range(limit))

        @router.post("/echo")
        async def echo(body: dict):
            return body

        @router.get("/tasks")
        async def tasks():
            return len(asyncio.all_tasks())

        class Hit(pydantic.BaseModel):
            name: str

        @router.get("/search")
        async def search(name: str):
            if not name:
                raise fastapi.HTTPException(400)  # FastAPI uses weak references, but not to these.
            return [Hit(name=name)]

        app.include_router(router)
        if __name__ == "__main__":
            uvicorn.run(app, host="127.0.0.1", port=0)
    """
    write(tmp_path, "api.py", source)
    rows = rows_of(command(tmp_path, "explain", target, "--json"))
    verdicts = {name: row["verdict"] for name, row in rows.items()}
    assert verdicts == {
        "GET /v1/sum": "private",
        "POST /v1/echo": "unknown",
        "GET /v1/tasks": "home",
        "GET /v1/search": "unknown",
    }
    assert rows["GET /v1/sum"]["runs"] == ("handler on workers" if IN_PARALLEL else "home")


def test_require_parallel(explain):
    explain("shop:app", "--require-parallel", "GET /nap", "--require-parallel", "/price")
    done = explain(
        "shop:app", "--require-parallel", "/nap", "--require-parallel=GET /count", status=1
    )
    assert done.stderr.endswith("making the app\ngmploop: GET /count is not parallel\n")


def test_a_module_that_serves_as_it_is_imported_is_not_left_to(explain):
    more = '\n    web.run_app(app, host="127.0.0.1", port=0)\n'
    assert "GET /nap" in explain("shop:app", more=more).stdout


def test_a_coroutine_function_is_judged_with_its_tasks_and_never_run(explain):
    more = """
    async def work(size: int):
        time.sleep(size)

    async def main():
        print("ran", await asyncio.gather(work(1), work(2)))
    """
    done = explain("shop:main", "--json", more=more)
    rows = rows_of(done)
    assert (rows["task main"]["verdict"], rows["task work"]["runs"]) == ("home", "workers")
    assert "ran" not in done.stderr


def test_start_up_runs_and_is_undone_unless_it_is_skipped(explain):
    more = """
    async def resource(app):
        print("opened")
        yield
        print("closed")

    app.cleanup_ctx.append(resource)
    """
    assert explain("shop:app", more=more).stderr.endswith("opened\nclosed\n")
    done = explain("shop:app", "--no-startup", more=more)
    assert done.stderr == "making the app\n"
    assert "Start-up was skipped" in done.stdout


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (
            """
    class Router(web.UrlDispatcher):
        async def resolve(self, request):
            return await super().resolve(request)

    app = make(router=Router())
    """,
            "custom router",
        ),
        (
            """
    async def old_style(app, handler):
        return handler

    app = make(middlewares=[old_style])
    """,
            "old-style middleware",
        ),
        ("\n    import aiohttp; aiohttp.__version__ = '3.12.0'", "aiohttp 3.12.0 is installed"),
        (
            "\n    import aiohttp.web_runner; aiohttp.web_runner.aiofastnet = time",
            "aiofastnet is installed",
        ),
    ],
    ids=["router", "middleware", "version", "aiofastnet"],
)
def test_what_keeps_a_whole_app_home_is_named(explain, more, cause):
    assert cause in explain("shop:app", "--require-parallel", "/nap", more=more, status=1).stdout


def test_control_characters_in_names_stay_text(explain):
    more = '\n    count.__code__ = count.__code__.replace(co_qualname="red\\x1b[31m\\n")'
    assert r"red\x1b[31m\n (shop.py:10)" in explain("shop:app", more=more).stdout


@pytest.mark.parametrize(
    ("arguments", "more", "message"),
    [
        ("shop", "", "shop has ended without starting a loop"),
        ("absent", "", "no module named absent"),
        ("absent.py", "", "cannot open absent.py"),
        ("shop.py", "raise ValueError('a\\nb')", "raised ValueError at shop.py:47: a b"),
        ("shop:", "", "expected module:name"),
        ("shop:application", "", "did you mean 'app'?"),
        ("shop:app --require-parallel /naps", "", "did you mean '/nap'?"),
        (".shop:app", "", "expected module:name"),
        ("absent.part:app", "", "no module named absent.part"),
        ("absent.py:app", "", "no file named absent.py"),
        ("shop:absent", "", "shop has no attribute absent"),
        ("shop:hits", "", "shop:hits is of type int; explain takes a web app"),
        ("shop:bump", "", "shop:bump gave a result of type NoneType"),
        ("shop:other", "def other(settings): pass", "needs arguments"),
        ("shop:app", "import absent", "importing shop raised ModuleNotFoundError at shop.py:47"),
        ("shop:app", "raise SystemExit(0)", "importing shop raised SystemExit"),
        ("shop:other", "def other(): 1 / 0", "calling shop:other raised ZeroDivisionError"),
        ("shop:app", "app.on_startup.append(lambda app: 1 / 0)", "--no-startup skips that"),
        ("shop:app --require-parallel /typo", "", "no route or task '/typo'"),
    ],
)
def test_mistakes_get_one_line(explain, arguments, more, message):
    done = explain(*arguments.split(), more=f"    {more}\n", status=2)
    (line,) = done.stderr.removeprefix("making the app\n").splitlines()
    assert message in line
    assert not done.stdout
