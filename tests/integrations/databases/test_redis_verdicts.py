"""Which uses of a shared Redis client may leave home. Nothing here connects."""

import contextvars

import pytest

from gmploop.isolation import Level
from isolation.programs import cases, judge, judge_handler, judge_text, load
from support.services import require_library

redis = require_library("redis")

HEAD = """
import redis.asyncio as redis, redis.backoff as backoff
from redis.asyncio.retry import Retry
from redis.credentials import CredentialProvider
BOX = []
client = redis.from_url("redis://127.0.0.1:1")
"""


@cases("""
## commands
---
await client.set("a", json.dumps({"b": 1}), ex=datetime.timedelta(seconds=5))
fields = await client.hgetall("b")
fields["seen"] = await client.incr("c")
return json.loads(await client.get("a")), {key.decode(): int(n) for key, n in fields.items()}
## shared arguments
KEYS = ["a", "b"]
---
return await client.mget(KEYS), await client.zrange("z", 0, -1, score_cast_func=int)
## the constructor's defaults
client = redis.Redis(host="127.0.0.1", port=1, decode_responses=True)
---
return await client.get("a")
## a blocking pool, with retries
pool = redis.BlockingConnectionPool(
    retry=Retry(backoff.ExponentialBackoff(), 3), retry_on_error=[redis.ConnectionError]
)
client = redis.Redis(connection_pool=pool)
---
try:
    return await client.get("a")
except redis.RedisError as error:
    return str(error)
## TLS
client = redis.from_url("rediss://127.0.0.1:1")
---
return await client.get("a")
## a client for each task, on a shared pool
pool = redis.ConnectionPool()
---
async with redis.Redis(connection_pool=pool) as own:
    return await own.get("a")
## pipelines
---
async with client.pipeline(transaction=True) as pipe:
    await pipe.incr("a")
    count, _ = await pipe.incr("a").expire("a", 5).execute()
return count
## watched keys
---
async with client.pipeline() as pipe:
    await pipe.watch("a")
    value = int((await pipe.get("a")).decode())
    pipe.multi()
    pipe.set("a", value + 1)
    return await pipe.execute()
## a transaction's function
async def double(pipe):
    value = int(await pipe.get("a"))
    pipe.multi()
    pipe.set("a", 2 * value)
---
return await client.transaction(double, "a")
## scanning
---
return [key.decode() async for key in client.scan_iter("a*")]
## scripts
script = client.register_script("return 1")
---
pipe = client.pipeline()
await script(keys=["a"], client=pipe)
return await script(args=[1]), await client.register_script("return 2")(), await pipe.execute()
## a repository
class Users:
    def __init__(self, client): self.client = client
    async def find(self, name): return await self.client.hgetall(f"user:{name}")
users = Users(client)
---
return await asyncio.gather(users.find("a"), users.find("b"))
""")
def test_reads(source):
    verdict = judge_text(HEAD + source)
    assert verdict.level is Level.READING, verdict.reason


@pytest.mark.parametrize(
    ("setup", "use", "word"),
    [
        ("", "await client.pubsub().subscribe('a')", "pubsub"),
        ("", "await client.lock('a').acquire()", "lock"),
        ("", "await client.aclose()", "aclose"),
        ("", "await client.connection_pool.disconnect()", "disconnect"),
        ("", "client.set_response_callback('GET', int)", "set_response_callback"),
        ("", "return client.pipeline()", "belongs to this task"),
        ("", "await client.zrange('z', 0, 1, score_cast_func=lambda n: n)", "function"),
        ("", "await client.transaction(lambda pipe: BOX.append(pipe))", "BOX"),
        ("", "await redis.Redis().get('a')", "of its own"),
        ("pipe = client.pipeline()", "pipe.get('a')", "pipe"),
        ("client = redis.Redis(single_connection_client=True)", "", "one connection"),
        ("client = redis.Sentinel([('127.0.0.1', 1)]).master_for('a')", "", "no plain pool"),
        ("client = redis.RedisCluster('127.0.0.1', 1)", "", "RedisCluster"),
        ("class Own(redis.Redis): pass\nclient = Own()", "", "Own"),
        ("client.set_response_callback('GET', lambda reply: BOX)", "", "response_callbacks"),
        ("client.execute_command = lambda *words: BOX.append(words)", "", "monkeypatched"),
        ("client.connection_pool.release = lambda it: BOX.append(it)", "", "monkeypatched"),
        ("client = redis.Redis(redis_connect_func=lambda it: 0)", "", "redis_connect_func"),
        (
            "class Own(CredentialProvider): pass\nclient = redis.Redis(credential_provider=Own())",
            "",
            "credential_provider",
        ),
        (
            "class Own(backoff.NoBackoff): pass\nclient = redis.Redis(retry=Retry(Own(), 1))",
            "",
            "retry",
        ),
        (
            "class Own(redis.Connection): pass\n"
            "client = redis.Redis(connection_pool=redis.ConnectionPool(connection_class=Own))",
            "",
            "connection_class",
        ),
        ("def hook(it): it.register_connect_callback(BOX.append)", "", "register_connect"),
        (
            "script = redis.Redis(single_connection_client=True).register_script('')",
            "await script()",
            "one connection",
        ),
    ],
)
def test_stays_home(setup, use, word):
    verdict = judge_text(f"{HEAD}{setup}\n---\n{use or 'await client.get(1)'}\n")
    assert verdict.level is Level.HOME
    assert word in verdict.reason.why


@pytest.mark.parametrize(
    "change",
    [
        lambda client, patch: client.set_response_callback("GET", lambda reply: reply),
        lambda client, patch: client.get_connection_kwargs().update(redis_connect_func=print),
        lambda client, patch: patch.setattr(client, "parse_response", lambda *_: None),
        lambda client, patch: patch.setattr(type(client), "execute_command", lambda *_: None),
        lambda client, patch: patch.setattr(redis.asyncio.Connection, "connect", lambda _: None),
    ],
)
def test_a_later_change_voids_the_verdict(change, monkeypatch):
    program = load(HEAD + "---\nawait client.get('a')\n")
    verdict = contextvars.Context().run(judge, program.subject())
    assert verdict.level is Level.READING
    change(program.client, monkeypatch)
    assert not verdict.holds()


def test_sessions_that_a_middleware_keeps_in_redis():
    """The storage is shared, and lies beside the session in the request and in a message."""
    program = load(
        HEAD
        + """
class Session(collections.abc.MutableMapping):
    def __init__(self, data): self.data = data
    def __getitem__(self, key): return self.data[key]
    def __setitem__(self, key, value): self.data[key] = value
    def __delitem__(self, key): del self.data[key]
    def __iter__(self): return iter(self.data)
    def __len__(self): return len(self.data)
class Storage:
    async def load(self): return Session(json.loads(await client.get("session")))
storage = Storage()
@web.middleware
async def sessions(request, handler):
    request["storage"], request["session"] = storage, await storage.load()
    try:
        return await handler(request)
    except web.HTTPException as error:
        return error
app = web.Application(middlewares=[sessions])
---
return web.Response(text="{!r} has {!r}".format(storage, request.get("session")))
"""
    )
    verdict = judge_handler(program)
    assert verdict.level is Level.READING, verdict.reason


def test_an_apps_key_is_not_taken_for_part_of_a_caught_response():
    source = """
CACHE, app = web.AppKey("cache"), web.Application()
app[CACHE] = client
---
session = json.loads(await request.app[CACHE].get("session"))
try:
    raise web.HTTPFound("/")
except web.HTTPException as response:
    return web.json_response(session, headers=dict(response.headers))
"""
    verdict = judge_handler(load(HEAD + source))
    assert verdict.level is Level.READING, verdict.reason
