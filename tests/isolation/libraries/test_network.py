"""What lies under a network call: patches, loggers, TLS contexts and the state of the process."""

import asyncio
import http.client
import logging
import socket
import ssl
import subprocess
import sys
import textwrap

import aiohttp
import pytest
import requests
import urllib3

from gmploop.isolation import Level
from isolation.programs import judge, judge_text, load

HEAD = """
import requests, ssl
URL, ADDRESS = "https://127.0.0.1/", ("127.0.0.1", 1)
class Quiet(asyncio.Protocol): pass
"""
CALLS = {
    "socket": "socket.create_connection(ADDRESS).close()",
    "http.client": "http.client.HTTPSConnection('127.0.0.1').request('GET', '/')",
    "urllib": "urllib.request.urlopen(URL).read()",
    "requests": "requests.get(URL)",
    "streams": "await asyncio.open_connection(*ADDRESS)",
    "protocol": "await asyncio.get_running_loop().create_connection(Quiet, *ADDRESS)",
    "getaddrinfo": "await asyncio.get_running_loop().getaddrinfo(*ADDRESS)",
    "aiohttp": "async with aiohttp.ClientSession() as session: await session.get(URL)",
}
ALL = " ".join(CALLS)


def verdict_on(client):
    return judge_text(f"{HEAD}---\n{CALLS[client]}\n")


def for_each_client(rows):
    cases = [(*row, client) for *row, clients in rows for client in clients.split()]
    return pytest.mark.parametrize(("owner", "name", "client"), cases)


@for_each_client(
    [
        (socket, "getaddrinfo", ALL),
        (socket.socket, "connect", ALL),
        (ssl.SSLContext, "wrap_socket", "http.client urllib requests"),
        (http.client.HTTPConnection, "putrequest", "http.client urllib requests"),
        (urllib3.util.connection, "create_connection", "requests"),
        (urllib3.HTTPConnectionPool, "urlopen", "requests"),
        (requests.adapters.HTTPAdapter, "send", "requests"),
        (asyncio.BaseEventLoop, "getaddrinfo", "streams getaddrinfo aiohttp"),
        (aiohttp.ThreadedResolver, "resolve", "aiohttp"),
        (aiohttp.ClientRequest, "send", "aiohttp"),
    ]
)
def test_a_patch_under_a_call_means_home(monkeypatch, owner, name, client):
    before = verdict_on(client)
    assert before.level is not Level.HOME, before.reason
    monkeypatch.setattr(owner, name, lambda *_: None)
    assert not before.holds()
    assert f"{name}, which is monkeypatched" in verdict_on(client).reason.why


@pytest.mark.parametrize(
    ("logger", "client"),
    [("urllib3.connectionpool", "requests"), ("aiohttp.client", "aiohttp"), ("asyncio", "streams")],
)
def test_what_a_library_logs_reaches_the_applications_handlers(monkeypatch, logger, client):
    program = load("""
        LINES = []
        class Keeping(logging.Handler):
            def emit(self, record): LINES.append(record)
    """)
    monkeypatch.setattr(logging.getLogger(logger), "handlers", [program.Keeping()])
    verdict = verdict_on(client)
    assert verdict.level is Level.HOME
    assert "LINES" in verdict.reason.why


@pytest.mark.parametrize(
    "use",
    [
        "CONTEXT.wrap_socket(socket.socket())",
        "urllib.request.urlopen(URL, context=CONTEXT)",
        "http.client.HTTPSConnection('127.0.0.1', context=CONTEXT)",
        "await asyncio.open_connection(*ADDRESS, ssl=CONTEXT)",
        "await asyncio.get_running_loop().create_connection(Quiet, ssl=CONTEXT)",
        "aiohttp.TCPConnector(ssl=CONTEXT)",
        "await aiohttp.ClientSession().get(URL, ssl=CONTEXT)",
    ],
)
@pytest.mark.parametrize("hook", ["_msg_callback", "sslsocket_class", "sslobject_class"])
def test_an_existing_tls_context_is_shared_data_and_may_call_back(use, hook):
    program = load(f"{HEAD}CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)\n---\n{use}\n")
    before = judge(program.subject())
    assert before.level is Level.READING, before.reason
    setattr(program.CONTEXT, hook, type("Own", (), {}))
    assert not before.holds()
    assert "TLS context" in judge(program.subject()).reason.why


@pytest.mark.parametrize("place", ["CONTEXTS['a']", "request"])
def test_a_tls_context_in_shared_data_or_an_argument_may_call_back(place):
    use = f"await asyncio.open_connection(*ADDRESS, ssl={place})"
    program = load(f"{HEAD}CONTEXTS = {{}}\n---\n{use}\n")
    for callback, level in (None, Level.READING), (print, Level.HOME):
        context = program.CONTEXTS["a"] = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context._msg_callback = callback
        assert judge(program.subject(context)).level is level


def test_the_tls_context_that_aiohttps_sessions_share_may_call_back(monkeypatch):
    before = verdict_on("aiohttp")
    context = vars(aiohttp.connector)["_SSL_CONTEXT_VERIFIED"]  # Naming it would make it shared.
    monkeypatch.setattr(context, "_msg_callback", print)
    assert not before.holds()
    assert verdict_on("aiohttp").level is Level.HOME


@pytest.mark.parametrize(
    "start", ["writer.start_tls(context)", "loop.start_tls(writer.transport, None, context)"]
)
def test_starting_tls_on_an_open_connection_stays_home(start):
    verdict = judge_text(f"""{HEAD}---
loop, context = asyncio.get_running_loop(), ssl.create_default_context()
_, writer = await asyncio.open_connection(*ADDRESS)
await {start}
""")
    assert verdict.level is Level.HOME
    assert "start_tls" in verdict.reason.why


@pytest.mark.parametrize(("key", "stays"), [("no_proxy", True), ("https", False)])
def test_requests_writes_no_proxy_into_the_environment(key, stays):
    verdict = judge_text(f"{HEAD}---\nrequests.get(URL, proxies={{'{key}': URL}})\n")
    assert (verdict.level is Level.HOME) is stays


def test_a_file_that_is_opened_with_the_applications_error_handler_stays_home():
    for use in "open('a', errors='counted')", "pathlib.Path('a').read_text('ascii', 'counted')":
        verdict = judge_text(f"""
            import codecs
            SEEN = []
            codecs.register_error("counted", lambda error: SEEN.append(1))
            ---
            {use}
        """)
        assert "SEEN" in verdict.reason.why


@pytest.mark.parametrize(
    ("elsewhere", "call", "level"),
    [
        ("pass", "time.localtime(), requests.get(URL)", "PRIVATE"),
        ("os.environ.get('TZ'), os.environ['TZ'], dict(os.environ)", "time.ctime()", "PRIVATE"),
        ("os.environ['MODE'] = os.environ.setdefault('A', '')", "requests.get(URL)", "PRIVATE"),
        ("os.environ['TZ'] = 'UTC'", "time.strftime('%H')", "READING"),
        ("os.environ[URL[:4] + '_proxy'] = URL", "requests.get(URL)", "READING"),
        ("os.environ.update(HTTPS_PROXY=URL)", "requests.get(URL)", "READING"),
        ("del os.environ['HTTPS_PROXY']", "urllib.request.urlopen(URL).read()", "READING"),
        ("kept = os.environ; kept.clear()", "requests.get(URL)", "READING"),
        ("time.tzset()", "time.localtime()", "READING"),
        ("socket.setdefaulttimeout(1)", "socket.create_connection(ADDRESS).close()", "READING"),
    ],
)
def test_process_state_is_shared_data_if_the_application_can_change_it(elsewhere, call, level):
    """In a process of its own, since any function of the tests may change such state."""
    program = textwrap.dedent(f"""
        import os, socket, time, urllib.request
        from gmploop import isolation
        def elsewhere(): {elsewhere}
        def subject(): {call}
        print(isolation.judge_function(subject).level.name)
    """)
    command = [sys.executable, "-c", "import asyncio" + HEAD + program]
    assert subprocess.check_output(command, text=True, timeout=60).strip() == level
