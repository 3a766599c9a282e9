"""Fails when asyncio or aiohttp changes a private name that gmploop reads, calls or overrides."""

import ast
import asyncio
import inspect
import sys
import threading
import weakref
from asyncio import base_events, format_helpers, futures
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from aiohttp import client_proto, http_parser, http_writer, web, web_log, web_protocol
from aiohttp.test_utils import TestClient, TestServer

import gmploop
from gmploop.compat import asyncio_internals as internals
from gmploop.integrations.aiohttp import adopted_server, connection, prompt
from gmploop.io.tls import TlsProtocol
from gmploop.io.transports import DatagramTransport, SocketTransport
from gmploop.scheduler import handles
from support.network import Recorder, tls_contexts
from support.services import HOST

PACKAGE = Path(gmploop.__file__).parent


def since(minor, names):
    return f" {names}" if sys.version_info >= (3, minor) else ""


# What a subclass of ours replaces. Any other private name of ours must be unknown to the parent.
OVERRIDDEN = {
    gmploop.Loop: "_add_reader _add_writer _check_thread _current_handle _make_socket_transport "
    "_accept_connection2 _make_datagram_transport "
    "_make_ssl_transport _make_subprocess_transport _ready _remove_reader _remove_writer _run_once "
    "_start_serving _stop_serving _stopping _write_to_self _closed _default_executor",
    SocketTransport: "_buffer _call_connection_lost _force_close _make_empty_waiter _read_ready"
    " _read_ready__on_eof",
    DatagramTransport: "_read_ready",
    TlsProtocol: "_on_handshake_complete _write_appdata _resume_reading _app_reading_paused",
    handles.Handle: "_source_traceback _repr _cancelled _callback _args",
    handles.TimerHandle: "_cancelled _callback _args",
    connection.RequestHandler: "_handle_request _keepalive_handle",
    prompt.RequestHandler: "_handle_request _keepalive_handle _next_keepalive_close_time _waiter",
    adopted_server.Server: "",
}

ASYNCIO = {
    "asyncio": "_enter_task _leave_task _register_task _unregister_task",
    "events": "_get_running_loop _set_running_loop" + since(14, "_ThreadSafeHandle"),
    "futures": "_CFuture _PyFuture _copy_future_state _get_loop _set_result_unless_cancelled",
    "tasks": "_CTask _cancel_and_wait",
    "base_events": "_format_handle _run_until_complete_cb",
    "format_helpers": "_format_callback_source",
    "selector_events": "_SelectorDatagramTransport _SelectorSocketTransport",
    "unix_events": "_UnixDefaultEventLoopPolicy",
    "policy": "_loop_factory",
    "thread": "_daemonic",
    "executor": "_max_workers",
    "loop": "_accept_connection2 _asyncgen_firstiter_hook _asyncgens _check_callback _check_closed "
    "_check_default_executor _debug _ensure_fd_no_transport _selector _task_factory _thread_id"
    + since(14, "_watcher"),
    "timer": "_args _callback _cancelled _context _loop _repr _run _source_traceback _when",
    "task": "_asyncio_future_blocking _callbacks _cancel_message _must_cancel _source_traceback"
    " _fut_waiter",
    "timeout": "_on_timeout _state _task _timeout_handler",
    "server": "_attach _detach" + since(13, "_clients"),
    "transport": "_buffer _closing _conn_lost _empty_waiter _eof _fatal_error _high_water _loop "
    "_protocol _read_ready__get_buffer _read_ready__on_eof _sock _sock_fd",
    "tls_transport": "_ssl_protocol",
    "tls_context": "_msg_callback",
    "tls": "_app_protocol _app_protocol_is_buffer _app_reading_paused _app_transport "
    "_call_eof_received _control_ssl_reading _do_flush _do_read _do_shutdown "
    "_do_write _fatal_error _incoming _outgoing "
    "_app_writing_paused _outgoing_high_water _ssl_reading_paused _ssl_writing_paused "
    "_sslobj _start_shutdown _state _transport _write_backlog",
}
# These are used only on versions that have them.
NEWER = {"_clients", "_ThreadSafeHandle", "_recursion_count", "_watcher"}

AIOHTTP = {
    "request": "_client_max_size _finish _headers _match_info _message _method _payload "
    "_payload_writer _rel_url _state _task _version",
    "response": "_body _body_length _chunked _compressed_body _compression _cookies _eof_sent "
    "_headers _keep_alive _must_be_empty_body _payload_writer _reason _req _status",
    "writer": "_compress _eof _headers_buf _headers_written _writelines",
    "http_writer": "_serialize_headers",
    "router": "_matched_sub_app_resources",
    "body": "_high_water _low_water _protocol",
    "match": "_apps _current_app _frozen _route",
    "route": "_expect_handler _handler _resource",
    "app": "_has_legacy_middlewares _middlewares_handlers _router _run_middlewares",
    "resource": "_match",
    "subapp_resource": "_app",
    "domain_resource": "_rule",
    "server": "_connections _kwargs",
    "connection": "_handle_request _keepalive_handle _loop _messages _request_count "
    "_request_handler _task_handler _paused _upgraded _close _force_close _keepalive_timeout "
    "_logging_enabled _manager _parser _request_factory _waiter",
    "access_logger": "_cached_tz _cached_tz_expires",
    "web_protocol": "_PAYLOAD_ACCESS_ERROR",
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def missing(table, objects):
    return [
        f"{owner}.{name}"
        for owner, names in table.items()
        for name in names.split()
        if not hasattr(objects[owner], name)
    ]


def defined_in(tree):
    """Yield the names of functions, of class-level fields, and of attributes set on `self`."""
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                yield name
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name
            case ast.ClassDef(body=body):
                for statement in body:
                    match statement:
                        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                            yield name


def used_in(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name):
                yield name
            case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(str(name)), *_]):
                yield name


def names_in_classes(classes):
    trees = [ast.parse(inspect.getsource(cls)) for cls in classes]
    slots = (name for cls in classes for name in vars(cls).get("__slots__", ()))
    return set(filter(is_private, (*slots, *(name for t in trees for name in defined_in(t)))))


def parameters(function):
    return list(inspect.signature(function).parameters)


@pytest.mark.parametrize("cls", OVERRIDDEN, ids=lambda cls: cls.__name__)
def test_subclass_shares_with_its_parents_only_what_it_means_to_override(cls):
    ours = [each for each in cls.__mro__ if each.__module__.startswith("gmploop")]
    theirs = [each for each in cls.__mro__ if each.__module__.startswith(("asyncio", "aiohttp"))]
    assert names_in_classes(ours) & names_in_classes(theirs) == set(OVERRIDDEN[cls].split())


def test_every_foreign_private_name_in_the_package_is_listed_here():
    # The analyser's tables and the clients' adapters have tests of their own.
    clients = [f"integrations/{each.parent.name}/*.py" for each in PACKAGE.glob("*/*/table.py")]
    others = "isolation/**/*.py", "*/aiohttp/connectors.py", "*/aiohttp/tables/client.py", *clients
    others += ("placement/gates/connections.py",)
    files = set(PACKAGE.rglob("*.py")).difference(*map(PACKAGE.glob, others))
    trees = [ast.parse(file.read_text()) for file in files]
    used = {name for tree in trees for name in used_in(tree) if is_private(name)}
    own = {name for tree in trees for name in defined_in(tree)}
    listed = " ".join([*ASYNCIO.values(), *AIOHTTP.values()]).split()
    assert (
        sorted(
            used
            - own
            - {*listed, *NEWER, *dir(sys), "_is_gil_enabled", "_is_immortal", "_replace", "_asdict"}
        )
        == []
    )


def test_asyncio_has_every_listed_name():
    async def look():
        loop = asyncio.get_running_loop()
        server_side, client_side = tls_contexts()
        async with await loop.create_server(Recorder, HOST, 0, ssl=server_side) as listening:
            address = listening.sockets[0].getsockname()
            secure, protocol = await loop.create_connection(Recorder, *address, ssl=client_side)
            _, tls, transport = internals.layers_of(secure)
            assert type(transport) is internals.SocketTransport
            found = missing(
                ASYNCIO,
                vars(asyncio)
                | {"asyncio": asyncio, "loop": loop, "timer": loop.call_later(0, int)}
                | {"task": asyncio.current_task(), "server": listening, "transport": transport}
                | {"tls_transport": secure, "tls": tls, "policy": internals.DefaultPolicy}
                | {"thread": threading.current_thread(), "tls_context": server_side}
                | {"timeout": asyncio.timeout(None), "executor": ThreadPoolExecutor()},
            )
            secure.close()
            await protocol.lost
            return found

    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        assert runner.run(look()) == []


def test_handles_have_no_slot_that_their_makers_leave_empty():
    filled = {"_args", "_callback", "_cancelled", "_context", "_loop", "_repr", "_source_traceback"}
    assert set(asyncio.Handle.__slots__) == {*filled, "__weakref__"}
    assert set(asyncio.TimerHandle.__slots__) == {"_scheduled", "_when"}


def test_asyncio_calls_and_is_called_with_the_expected_arguments():
    stock, context = asyncio.SelectorEventLoop, since(15, "context")
    tls = "ssl_handshake_timeout ssl_shutdown_timeout"
    expected = {
        stock._add_reader: "self fd callback args" + context,
        stock._add_writer: "self fd callback args" + context,
        stock._remove_reader: "self fd",
        stock._remove_writer: "self fd",
        stock._run_once: "self",
        stock._check_callback: "self callback method",
        stock._start_serving: f"self protocol_factory sock sslcontext server backlog {tls}"
        + context,
        stock._stop_serving: "self sock",
        stock._accept_connection2: f"self protocol_factory conn extra sslcontext server {tls}"
        + context,
        stock._make_socket_transport: "self sock protocol waiter extra server" + context,
        stock._make_ssl_transport: "self rawsock protocol sslcontext waiter server_side "
        f"server_hostname extra server {tls}{context}",
        internals.SocketTransport: "loop sock protocol waiter extra server" + context,
        internals.SocketTransport._fatal_error: "self exc message",
        asyncio.Server._detach: "self" + since(13, "transport"),
        base_events._format_handle: "handle",
        futures._copy_future_state: "source dest",
    }
    assert {call: " ".join(parameters(call)) for call in expected} == expected
    assert parameters(format_helpers._format_callback_source)[:2] == ["func", "args"]


@pytest.mark.gmploop_only
async def test_steps_and_waiters_of_a_task_can_be_told():
    loop = asyncio.get_running_loop()
    task = loop.create_staying_task(asyncio.sleep(0))
    step = internals.find_first_step(task, loop.scheduler.here.ready)
    assert internals.task_of_first_step(step) is task
    assert not internals.is_awaited_by_the_loop(task)
    assert internals.is_awaited_by_the_loop(asyncio.current_task())
    await task


@pytest.mark.gmploop_only
def test_run_forever_is_told_from_other_callers_of_run_once(loop):
    loop.run_until_complete(asyncio.sleep(0))
    assert loop.scheduler.home.rounds
    assert loop.is_stock()


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs 3.14")
def test_all_tasks_walks_the_set_of_foreign_tasks():
    class Foreign:
        def get_loop(self):
            return self

        def done(self):
            return False

    task, tasks = Foreign(), internals.FOREIGN_TASKS
    assert isinstance(tasks, weakref.WeakSet)
    tasks.add(task)
    assert asyncio.all_tasks(task) == {task}


def test_aiohttp_has_every_listed_name():
    found = []

    async def look(request):
        resource, subapp, domain = request.app.router.resources()
        objects = {
            "request": request,
            "body": request.content,
            "app": request.app,
        }
        objects |= {"match": request.match_info, "route": request.match_info.route}
        objects |= {"resource": resource, "subapp_resource": subapp, "domain_resource": domain}
        objects |= {"server": request.protocol._manager, "connection": request.protocol}
        objects |= {"response": web.Response(), "writer": request.writer}
        objects |= {"web_protocol": web_protocol, "access_logger": web_log.AccessLogger}
        objects |= {"http_writer": http_writer, "router": request.app.router}
        found.append(missing(AIOHTTP, objects))
        assert "requests_count" in vars(objects["server"])
        return web.Response()

    async def main():
        app = web.Application()
        app.router.add_post("/", look)
        app.add_subapp("/sub", web.Application())
        app.add_domain("localhost", web.Application())
        async with TestClient(TestServer(app, host=HOST)) as session:
            assert (await session.post("/", data=b"body")).ok

    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(main())
    assert found == [[]]


def test_aiohttp_calls_and_is_called_with_the_expected_arguments():
    handler = web_protocol.RequestHandler
    assert parameters(handler._handle_request) == [
        "self",
        "request",
        "start_time",
        "request_handler",
    ]
    assert parameters(handler)[0] == "manager"
    assert issubclass(web_protocol.HttpRequestParser, http_parser.HttpRequestParserC)
    assert issubclass(client_proto.HttpResponseParser, http_parser.HttpResponseParserC)


def test_aiohttp_asks_its_server_for_nothing_that_a_manager_would_get_wrong():
    tree = ast.parse(inspect.getsource(web_protocol))
    written = {
        node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value).endswith("manager")
    }
    assert written == {"requests_count"}
