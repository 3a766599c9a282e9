"""What asyncio does at the edges of its API, where programs come to rely on it all the same."""

import asyncio
import contextlib
import contextvars
import gc
import os
import socket
import threading
import time
import weakref
from unittest import mock

import pytest

from support.network import Recorder, close_stream, socket_pair
from support.places import anywhere, start_free
from support.services import HOST


async def refuse(reader, writer):
    """Isolated, so that its server's socket leaves home."""
    writer.close()
    raise PermissionError


async def test_timers_that_tie_do_not_compare_their_arguments():
    class Incomparable:
        __hash__ = None

        def __eq__(self, other):
            raise ValueError("the truth of an array is ambiguous")

    loop, fired = asyncio.get_running_loop(), asyncio.Queue()
    when, arguments = loop.time(), [Incomparable() for _ in range(3)]
    for argument in arguments:
        loop.call_at(when, fired.put_nowait, argument)
    assert {id(await fired.get()) for _ in arguments} == set(map(id, arguments))


@pytest.mark.parametrize("replaced", ["the loop's method", "time.monotonic"])
async def test_timers_follow_a_clock_that_is_replaced_during_a_run(replaced):
    loop, real = asyncio.get_running_loop(), time.monotonic
    place = (time, "monotonic") if replaced == "time.monotonic" else (loop, "time")
    timer = asyncio.ensure_future(asyncio.sleep(3000, "rang"))
    await asyncio.sleep(0)
    with mock.patch.object(*place, lambda: real() + 3600):
        assert await timer == "rang"
        assert await start_free(asyncio.sleep(0.001, "rang")) == "rang"


async def test_descriptor_closed_while_watched_does_not_spoil_its_number():
    loop = asyncio.get_running_loop()
    with socket_pair() as (ours, _), socket.socket() as forgotten:
        number = forgotten.fileno()
        loop.add_reader(number, int)
        os.dup2(ours.fileno(), number)
        writable = asyncio.Event()
        with contextlib.suppress(FileNotFoundError):  # asyncio fails once.
            loop.add_writer(number, writable.set)
        loop.add_writer(number, writable.set)
        await writable.wait()
        assert loop.remove_writer(number)
        loop.remove_reader(number)


async def test_closing_a_server_spares_the_client_that_has_connected(loop_errors):
    server = await asyncio.start_server(refuse, HOST, 0)
    for _ in range(2):
        _, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        await close_stream(writer)
    server.close()
    await server.wait_closed()
    await asyncio.sleep(0.05)
    gc.collect()  # Before 3.12, a handler's error is reported only as its task is freed.
    assert [type(record.exc_info[1]) for record in loop_errors] == [PermissionError] * 2
    loop_errors.clear()


async def test_error_of_a_callback_does_not_keep_the_arguments_of_later_ones():
    def fail(future):
        try:
            raise LookupError
        except LookupError as error:
            future.set_exception(error)

    loop, argument = asyncio.get_running_loop(), Recorder()
    failed, survivor = loop.create_future(), weakref.ref(argument)
    loop.call_soon(fail, failed)
    loop.call_soon(id, argument)
    del argument
    await asyncio.wait([failed])
    assert failed.exception()
    assert survivor() is None


def test_bad_descriptors_are_named(loop):
    with socket.socket() as closed:
        pass
    for file, message in (-1, "descriptor: -1"), (closed, "descriptor: -1"), ("0", "object: '0'"):
        with pytest.raises(ValueError, match=f"Invalid file {message}"):
            loop.add_reader(file, print)


@pytest.mark.parametrize("failing", ["recv", "send"])
async def test_any_error_of_a_socket_ends_its_connection(failing, loop_errors):
    def fail(*arguments):
        raise LookupError

    methods = dict.fromkeys(["recv", "recv_into"] if failing == "recv" else ["send"], fail)
    with socket_pair() as (ours, peer):
        faulty = type("Faulty", (socket.socket,), methods)(fileno=ours.detach())
        loop = asyncio.get_running_loop()
        transport, protocol = await loop.create_connection(Recorder, sock=faulty)
        transport.write(b"out")
        peer.send(b"in")
        assert isinstance(await protocol.lost, LookupError)
    assert "Fatal" in loop_errors.pop().getMessage()


@anywhere
async def test_debug_mode_records_the_line_that_made_a_handle_or_a_task():
    loop = asyncio.get_running_loop()
    loop.set_debug(True)
    made = [
        loop.call_soon(int),
        loop.call_soon_threadsafe(int),
        loop.call_later(0, int),
        loop.call_at(0, int),
        loop.create_task(asyncio.sleep(0)),
    ]
    for each in made:
        assert f"created at {__file__}" in repr(each)
    await made[-1]


def test_subclass_sees_every_call_on_the_loops_own_thread(loop):
    threads = set()

    class Counting(type(loop)):
        def call_at(self, *arguments, **options):
            threads.add(threading.get_ident())
            return super().call_at(*arguments, **options)

    async def main():
        await start_free(asyncio.sleep(0.001))

    with asyncio.Runner(loop_factory=Counting) as runner:
        runner.run(main())
    assert threads == {threading.get_ident()}


async def test_patched_method_sees_every_call_on_the_loops_own_thread():
    loop, threads = asyncio.get_running_loop(), set()
    create_future = loop.create_future

    def spy():
        threads.add(threading.get_ident())
        return create_future()

    with mock.patch.object(loop, "create_future", spy):
        await start_free(asyncio.sleep(0.001))
    assert threads == {threading.get_ident()}


def test_closed_loop_is_collected_with_all_that_it_held(loop_factory):
    async def main():
        await start_free(asyncio.sleep(0.001))
        await asyncio.to_thread(int)

    loop, argument = loop_factory(), threading.Event()
    loop.run_until_complete(main())
    loop.call_soon(print, argument)
    loop.call_later(60, print, argument)
    argument = weakref.ref(argument)
    loop.close()
    assert argument() is None
    loop = weakref.ref(loop)
    while loop() is not None:  # An executor thread may still be letting go.
        gc.collect()


def test_finalizer_run_by_close_finds_the_loop_closed(loop):
    errors = []

    class Late:
        def __del__(self):
            try:
                loop.call_soon(print)
            except RuntimeError as error:
                errors.append(str(error))

    loop.call_soon(print, Late())
    loop.close()
    assert errors == ["Event loop is closed"]


def test_forgotten_loop_warns_and_closes_itself(loop_factory):
    loop = loop_factory()
    loop.run_until_complete(asyncio.sleep(0.001))
    with pytest.warns(ResourceWarning, match="unclosed event loop"):
        del loop
        gc.collect()


def test_program_can_exit_without_closing_its_loop(output_of):
    output = output_of("""
        async def main():
            await start(asyncio.sleep(0.001))
            return await asyncio.to_thread(str, "done")

        loop = factory()
        print(loop.run_until_complete(main()))
    """)
    assert output.endswith("done\n")  # A log line about the GIL may come first.


@pytest.mark.gmploop_only
@pytest.mark.parametrize("spare", range(4))
def test_loop_that_runs_out_of_descriptors_keeps_none(output_of, spare):
    output = output_of(f"""
        import gc, resource
        gc.disable()
        resource.setrlimit(resource.RLIMIT_NOFILE, (3 + {spare}, 64))
        try:
            factory()
        except OSError as error:
            print(error.strerror)
        print(len([os.dup(0) for _ in range({spare})]))
        gc.collect()
    """)
    assert output == f"Too many open files\n{spare}\n"


def test_run_once_is_one_round(loop):
    order = []
    loop.call_soon(loop.call_soon, order.append, "second round")
    loop.call_later(0.001, order.append, "timer")
    loop._run_once()
    assert order in ([], ["timer"])
    while len(order) < 2:
        loop._run_once()
    assert sorted(order) == ["second round", "timer"]


def test_subclass_can_wrap_each_round(loop):
    class Counting(type(loop)):
        rounds = 0

        def _run_once(self):
            self.rounds += 1
            super()._run_once()

    async def main():
        for _ in range(10):
            await start_free(asyncio.sleep(0.001))
        return asyncio.get_running_loop().rounds

    with asyncio.Runner(loop_factory=Counting) as runner:
        assert runner.run(main()) >= 30


@pytest.mark.parametrize("when", ["before the run", "during the run"])
def test_nest_asyncio_can_run_the_loop_inside_itself(output_of, when):
    pytest.importorskip("nest_asyncio2")
    output = output_of(f"""
        import nest_asyncio2

        async def inner():
            answers = asyncio.to_thread(int, "1"), start(asyncio.sleep(0.001, 2))
            return await asyncio.gather(*answers)

        async def main():
            earlier = start(asyncio.sleep(0.02, 3))
            await asyncio.sleep(0.001)
            nest_asyncio2.apply(loop)
            print(loop.run_until_complete(inner()), await earlier)

        loop = factory()
        asyncio.set_event_loop(loop)
        if {when!r} == "before the run":
            nest_asyncio2.apply(loop)
        loop.run_until_complete(main())
        loop.close()
    """)
    assert output.splitlines()[-1] == "[1, 2] 3"


def test_finished_task_frees_what_it_closed_over_without_a_collection(loop):
    class Tracked:
        pass

    variable, tracked = contextvars.ContextVar("variable"), Tracked()
    survivor = weakref.ref(tracked)

    async def remember():
        variable.set(tracked)
        loop.call_soon(lambda: None)

    async def main():
        await asyncio.create_task(remember())
        await asyncio.sleep(0.01)

    gc.disable()
    try:
        loop.run_until_complete(main())
        tracked = None
        assert survivor() is None
    finally:
        gc.enable()


async def test_closed_server_is_freed_while_the_loop_goes_on():
    async def greet(reader, writer):
        writer.close()

    server = await asyncio.start_server(greet, HOST, 0)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    assert await reader.read() == b""
    await close_stream(writer)
    server.close()
    await server.wait_closed()
    survivor = weakref.ref(server)
    del server
    for _ in range(50):
        await asyncio.sleep(0.01)
        gc.collect()
        if survivor() is None:
            break
    assert survivor() is None
