"""aiohttp's cache of header names is used by one parser at a time."""

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from unittest import mock

import pytest
from aiohttp import client_proto, web_protocol
from webtools import AIOHTTP, parallel_only

from gmploop.integrations.aiohttp import parsers

pytestmark = [
    parallel_only,
    pytest.mark.skipif(AIOHTTP < (3, 14, 4), reason="the cache came with aiohttp 3.14.4"),
]

REQUEST = b"GET / HTTP/1.0\r\n%b: 1\r\n\r\n"
REPLY = b"HTTP/1.1 200 OK\r\n%b: 1\r\nContent-Length: 0\r\n\r\n"


@pytest.fixture
def new_parser():
    parsers.install()
    loop = asyncio.new_event_loop()

    def make(replies=False):
        kind = client_proto.HttpResponseParser if replies else web_protocol.HttpRequestParser
        return kind(mock.Mock(), loop, 2**16)

    yield make
    loop.close()


@contextlib.contextmanager
def another_thread_parsing():
    inside, leave = threading.Event(), threading.Event()

    def hold():
        with parsers._lock:
            inside.set()
            leave.wait(20)

    thread = threading.Thread(target=hold)
    thread.start()
    try:
        assert inside.wait(20)
        yield
    finally:
        leave.set()
        thread.join()


@pytest.mark.parametrize("replies", [False, True])
@pytest.mark.parametrize("at_eof", [False, True])
def test_a_parser_waits_for_the_one_that_is_running(new_parser, replies, at_eof):
    parser = new_parser(replies)
    data = (REPLY if replies else REQUEST) % b"X-Name"
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        with another_thread_parsing():
            parsing = pool.submit(parser.feed_eof if at_eof else lambda: parser.feed_data(data))
            assert not concurrent.futures.wait([parsing], 0.1).done
        parsing.result(20)


def test_threads_that_keep_emptying_the_cache_get_their_own_names(new_parser):
    def parse(replies):
        for number in range(1500):
            name = f"X-{number % 700}"
            data = (REPLY if replies else REQUEST) % name.encode()
            [(message, _)], *_ = new_parser(replies).feed_data(data)
            assert next(iter(message.headers)) == name

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(parse, [False, True] * 2))


def test_a_parser_may_be_called_from_a_parser(new_parser):
    with parsers._lock:
        assert parsers._lock.acquire(blocking=False)
        parsers._lock.release()
        assert new_parser().feed_data(REQUEST % b"X-Inner")[0]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_does_not_wait_for_a_parser_of_its_parent():
    with another_thread_parsing():
        if (child := os.fork()) == 0:
            os._exit(0 if parsers._lock.acquire(blocking=False) else 1)
    assert os.waitpid(child, 0)[1] == 0
