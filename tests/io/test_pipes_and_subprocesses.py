"""Pipes and child processes."""

import asyncio
import os
import signal
from subprocess import PIPE

import pytest

from support.network import LARGE, Recorder
from support.places import anywhere


@anywhere
async def test_pipe_carries_more_than_it_holds():
    loop = asyncio.get_running_loop()
    read_end, write_end = os.pipe()
    _, reader = await loop.connect_read_pipe(Recorder, os.fdopen(read_end, "rb", 0))
    transport, writer = await loop.connect_write_pipe(Recorder, os.fdopen(write_end, "wb", 0))
    transport.write(LARGE)
    transport.write_eof()
    assert await asyncio.gather(reader.lost, writer.lost) == [None, None]
    assert reader.data == LARGE
    assert writer.events == ["made", "pause", "resume", "lost"]


@anywhere
async def test_child_can_open_its_pipes_by_name():
    child = await asyncio.create_subprocess_shell(
        "cat /dev/stdin >/dev/stdout; echo done >/dev/stderr", stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    assert await child.communicate(LARGE) == (LARGE, b"done\n")
    assert child.returncode == 0


@pytest.mark.uvloop_too
@anywhere
async def test_each_child_reports_its_own_status():
    async def status_of(command):
        return await (await asyncio.create_subprocess_shell(command)).wait()

    assert await asyncio.gather(*(status_of(f"exit {n}") for n in range(6))) == list(range(6))


@anywhere
async def test_child_survives_a_cancelled_wait_and_can_be_killed():
    child = await asyncio.create_subprocess_exec("sleep", "30")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(child.wait(), 0.005)
    child.kill()
    assert await child.wait() == -signal.SIGKILL


@anywhere
async def test_missing_program_raises(tmp_path):
    with pytest.raises(FileNotFoundError):
        await asyncio.create_subprocess_exec(tmp_path / "absent", stdout=PIPE)
