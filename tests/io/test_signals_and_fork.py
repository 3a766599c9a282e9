"""Signals, Ctrl-C, fork and inspection from outside. What could end pytest runs in a child."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time

import pytest


def interrupt_at(child, line):
    assert child.stdout.readline() == line + "\n"
    time.sleep(0.05)  # Let the loop fall asleep, so that the signal has to wake it.
    child.send_signal(signal.SIGINT)


async def test_signal_handler_runs_at_home_whichever_thread_is_signalled():
    loop = asyncio.get_running_loop()
    calls = asyncio.Queue()
    loop.add_signal_handler(signal.SIGUSR1, lambda: calls.put_nowait(threading.get_ident()))
    await asyncio.to_thread(signal.raise_signal, signal.SIGUSR1)
    os.kill(os.getpid(), signal.SIGUSR1)
    assert [await calls.get(), await calls.get()] == [threading.get_ident()] * 2
    assert loop.remove_signal_handler(signal.SIGUSR1)
    assert not loop.remove_signal_handler(signal.SIGUSR1)
    with pytest.raises(RuntimeError, match="cannot be caught"):
        loop.add_signal_handler(signal.SIGKILL, print)


def test_close_removes_signal_handlers(loop):
    loop.add_signal_handler(signal.SIGUSR1, print)
    loop.close()
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL


def test_ctrl_c_wakes_an_idle_loop_on_every_run(program):
    child = program("""
        async def use_a_worker():
            return await start(asyncio.sleep(0.001, "usable"))

        loop = factory()
        for _ in range(2):
            loop.call_soon(print, "idle")
            try:
                loop.run_forever()
            except KeyboardInterrupt:
                print(loop.run_until_complete(use_a_worker()))
        loop.close()
    """)
    for _ in range(2):
        interrupt_at(child, "idle")
        assert child.stdout.readline() == "usable\n"
    assert child.wait(10) == 0


def test_first_ctrl_c_cancels_the_main_task(program):
    child = program("""
        async def wait():
            try:
                print("waiting")
                await asyncio.sleep(60)
            finally:
                print("cleaned up")

        async def main():
            await start(wait())

        run(main())
    """)
    interrupt_at(child, "waiting")
    assert child.wait(10) == -signal.SIGINT
    assert child.stdout.read() == "cleaned up\n"


@pytest.mark.parametrize("stuck", ["time.sleep(60)", "while True: pass"])
@pytest.mark.parametrize("starter", ["asyncio.create_task", "start"])
def test_second_ctrl_c_gets_out_of_a_stuck_step(program, starter, stuck):
    child = program(f"""
        async def stick():
            await asyncio.sleep(0.001)
            os.write(1, b"stuck\\nstill stuck\\n")
            {stuck}

        async def main():
            await {starter}(stick())

        run(main())
    """)
    interrupt_at(child, "stuck")
    interrupt_at(child, "still stuck")
    assert child.wait(5) == -signal.SIGINT


@pytest.mark.parametrize("fork", ["fork()", "run(fork_while_running())"])
def test_parent_and_forked_child_both_go_on(program, fork):
    child = program(f"""
        async def work():
            await asyncio.get_running_loop().getaddrinfo("localhost", 80)
            return sum(await asyncio.gather(*(start(asyncio.sleep(0.001, n)) for n in range(5))))

        def fork():
            if pid := os.fork():
                return os.waitpid(pid, 0)[1]
            signal.alarm(10)
            print("child", run(work()))
            os._exit(0)

        async def fork_while_running():
            await work()
            return fork()

        loop = factory()
        loop.run_until_complete(work())
        print("status", {fork})
        print("parent", loop.run_until_complete(work()))
        loop.close()
    """)
    assert child.communicate(timeout=20)[0] == "child 10\nstatus 0\nparent 10\n"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="asyncio ps is new in 3.14")
def test_asyncio_ps_lists_every_task(program):
    child = program("""
        async def waits_elsewhere():
            await asyncio.sleep(0.001)
            await asyncio.sleep(60)

        async def main():
            task = start(waits_elsewhere())
            asyncio.get_running_loop().call_later(0.05, print, "ready")
            await task

        run(main())
    """)
    assert child.stdout.readline() == "ready\n"
    command = [sys.executable, "-m", "asyncio", "ps", str(child.pid)]
    listing = subprocess.run(command, capture_output=True, text=True, timeout=20, check=False)
    if "permission" in (listing.stdout + listing.stderr).lower():
        pytest.skip("this system does not let one process read another")
    for name in ("main", "waits_elsewhere"):
        assert name in listing.stdout
