"""aiohttp's cache of header names changes only while one parser runs alone."""

import asyncio
import gc
import random
import threading
from unittest import mock

import pytest
from aiohttp import client_proto, web_protocol
from aiohttp.http import HttpProcessingError

from gmploop.compat import runtime
from gmploop.integrations.aiohttp import parsers

pytestmark = [
    pytest.mark.skipif(not runtime.runs_in_parallel(), reason="the GIL guards it"),
    pytest.mark.skipif(not parsers.has_cache(), reason="this aiohttp has no cache"),
]

BROWSER = b"GET / HTTP/1.1\r\nHost: a\r\nSec-Fetch-Mode: cors\r\nX-Request-Id: %d\r\n\r\n"
PAGE = b'HTTP/1.1 200 OK\r\nX-Cache: hit\r\nContent-Length: 15\r\n\r\n{\n  "a": 1\n}\nok'


@pytest.fixture
def new_parser():
    parsers.install()
    loop = asyncio.new_event_loop()

    def make(replies=False):
        kind = client_proto.HttpResponseParser if replies else web_protocol.HttpRequestParser
        return kind(mock.Mock(), loop, 2**16)

    yield make
    loop.close()


@pytest.fixture
def cache():
    """aiohttp's dictionary itself."""
    holders = gc.get_referrers(parsers._cached_name("X-Probe"))
    return next(each for each in holders if type(each) is dict and b"X-Probe" in each)


@pytest.fixture
def alone(monkeypatch):
    calls, parse_alone = [], parsers._Cache.parse_alone
    spy = lambda *args: calls.append(1) or parse_alone(*args)  # noqa: E731
    monkeypatch.setattr(parsers._Cache, "parse_alone", spy)
    return calls


def test_names_that_have_been_seen_are_parsed_in_parallel(new_parser, alone):
    for number in range(9):
        if number == 3:
            alone.clear()
        [(request, _)], *_ = new_parser().feed_data(BROWSER % number)
        [(_, body)], *_ = new_parser(replies=True).feed_data(PAGE)
        assert (request.headers["x-request-id"], body.is_eof()) == (str(number), True)
    assert not alone


def messages(chance, replies):
    def headers():
        names = [b"X-%d" % chance.randrange(chance.choice([3, 3, 3, 3, 3000])) for _ in range(3)]
        return b"".join(name + b": v\r\n" for name in names[: chance.randrange(4)])

    first = b"HTTP/1.1 200 OK\r\n" if replies else b"POST / HTTP/1.1\r\nHost: a\r\n"
    for _ in range(6):
        body = chance.choice([b"", b"ok", b"a\nb\n", b"\nX-0: v\r\n\r\n"])
        if chance.random() < 0.8:
            yield first + headers() + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
        else:
            yield first + b"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n" + headers() + b"\r\n"


def pieces(chance, data):
    cuts = sorted(chance.sample(range(1, len(data)), chance.choice([0, 0, 1, 3, 9])))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def test_the_cache_changes_only_under_all_locks_however_data_is_cut(new_parser, cache, alone):
    chance, shared, streams = random.Random(1), 0, []
    for _ in range(30_000):
        if len(streams) < 4:
            replies = chance.random() < 0.5
            data = [each for whole in messages(chance, replies) for each in pieces(chance, whole)]
            streams.append((new_parser(replies), data[: chance.randrange(1, 30)]))
        parser, data = stream = chance.choice(streams)
        before = len(cache)
        alone.clear()
        try:
            if data:
                parser.feed_data(data.pop(0))
            else:
                streams.remove(stream)
                parser.feed_eof()
        except HttpProcessingError:
            assert not data
        assert alone or len(cache) == before
        shared += not alone
    assert shared > 10_000


def test_a_name_from_before_the_cache_was_emptied_is_not_taken_to_be_in_it(new_parser, cache):
    slow = new_parser()
    slow.feed_data(b"GET / HTTP/1.0\r\nX-Early: 1\r\nX-Late: 1\r\n")
    for number in range(600):
        new_parser().feed_data(b"GET / HTTP/1.0\r\nX-Flood-%d: 1\r\n\r\n" % number)
    slow.feed_data(b"\r\n")
    assert b"X-Early" not in cache
    assert b"X-Early" not in parsers._cache.names


def test_a_new_name_waits_for_the_parsers_that_are_running(new_parser):
    parsed = threading.Event()

    def parse():
        new_parser().feed_data(b"GET / HTTP/1.0\r\nX-Never-Seen: 1\r\n\r\n")
        parsed.set()

    thread = threading.Thread(target=parse)
    with parsers._this_thread.lock:
        thread.start()
        assert not parsed.wait(0.1)
    thread.join()
    assert parsed.is_set()


def test_parsers_that_are_called_from_parsers_do_not_wait_for_each_other(new_parser):
    inside, results = threading.Barrier(2), []

    def parse(number):
        lock = parsers._this_thread.lock
        inside.wait()
        with lock:
            inside.wait()
            results.append(new_parser().feed_data(b"GET / HTTP/1.0\r\nX-In-%d: 1\r\n\r\n" % number))

    threads = [threading.Thread(target=parse, args=(n,), daemon=True) for n in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(10)
    assert len(results) == 2
