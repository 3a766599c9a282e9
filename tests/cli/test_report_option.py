"""`gmploop run --report`, and what `gmploop run` says when it is not in use."""

import html.parser
import signal
import subprocess
import sys

import pytest

from support.build import IN_PARALLEL
from support.commands import command, complaints, environment, write
from support.services import require_library

BUSY = """
    import asyncio, sys, time; from gmploop.diagnostics.observer import Observer

    def spin():
        while time.thread_time() < until: "</td><script>alert(1)</script>\x1b[2J"

    async def main():
        global until
        while sum(each.looks for each in Observer.sampler.samples().periods) < 40:
            until = time.thread_time() + 0.04
            await asyncio.sleep(0, spin()); "<b>\x1b[31m"
        print(sys.argv[1:], flush=True)
        for _ in range(600 * ("stay" in sys.argv)):
            await asyncio.sleep(0.2)  # A signal that comes just before a wait is handled after it.

    asyncio.run(main())
    sys.exit(3)
"""


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.text += text


def test_the_report_names_the_line_and_the_programs_text_stays_text(tmp_path):
    name = "<i>bü\x1bsy.py"
    write(tmp_path, name, BUSY)
    done = command(tmp_path, "run", "--report", "out.html", name, "--report", "a.html", status=3)
    assert done.stdout == "['--report', 'a.html']\n"
    assert r"<i>bü\x1bsy.py:10 in task main" in done.stderr
    assert ("asyncio.gather()" if IN_PARALLEL else "cannot be freed") in done.stderr
    page = Page(tmp_path / "out.html")
    assert "\x1b" not in done.stderr + page.text
    assert "</td><script>alert(1)</script>" in page.text
    assert "svg" in page.tags
    assert not page.tags & {"script", "b", "link", "img"}
    links = {value for name, value in page.attributes if name in ("href", "src")}
    assert links <= {f"#{value}" for name, value in page.attributes if name == "id"}


def test_sigusr1_reports_and_goes_on_and_sigterm_reports_and_ends(tmp_path):
    start = [sys.executable, "-m", "gmploop", "run", "--report", write(tmp_path, "a.py", BUSY)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*start, "stay"], env=environment(), **pipes) as process:
        try:
            process.stdout.readline()
            for number in signal.SIGUSR1, signal.SIGTERM:
                process.send_signal(number)
                assert any("a.py:10 in task main" in line for line in process.stderr)
            assert process.wait(90) == -signal.SIGTERM
        finally:
            process.kill()


def test_a_program_without_a_loop_is_said_to_have_none(tmp_path):
    write(tmp_path, "plain.py", "")
    assert "no gmploop loop has run" in command(tmp_path, "run", "--report", "plain.py").stderr


def test_a_page_that_cannot_be_written_is_refused_before_the_program_runs(tmp_path):
    write(tmp_path, "plain.py", "print('ran')")
    done = command(tmp_path, "run", "--report", "absent/out.html", "plain.py", status=2)
    assert (done.stdout, "cannot write the report" in done.stderr) == ("", True)


@pytest.mark.parametrize("loop", ["uvloop.new_event_loop", "asyncio.SelectorEventLoop"])
def test_another_loop_is_named_once(tmp_path, loop):
    require_library(package := loop.partition(".")[0])
    source = f"""
        import asyncio, {package}
        for _ in range(2):
            with asyncio.Runner(loop_factory={loop}) as runner:
                runner.run(asyncio.sleep(0))
    """
    write(tmp_path, "other.py", source)
    (line,) = complaints(command(tmp_path, "run", "other.py"))
    assert line.startswith(f"gmploop: not in use: the program chose {package}'s loop")


def test_a_server_that_spawns_workers_is_told_at_once(tmp_path):
    write(tmp_path, "sanic.py", "")
    source = """
        import multiprocessing, sanic
        if __name__ == "__main__":
            (worker := multiprocessing.get_context("spawn").Process(target=int)).start()
            worker.join()
    """
    write(tmp_path, "server.py", source)
    assert "--single-process" in command(tmp_path, "run", "server.py").stderr
