"""What a spread task raises, returns and was given lives and dies as on asyncio."""

from support.commands import program, write

OPTIONS = {"GMPLOOP_COST_RULE": "off"}


def test_a_cancellation_that_a_task_raises_keeps_its_cause(tmp_path):
    source = """
        import asyncio, gmploop

        async def give_up():
            sum(range(1000))
            raise asyncio.CancelledError("gave up", 504) from TimeoutError("upstream")

        async def main():
            try:
                await asyncio.create_task(give_up())
            except asyncio.CancelledError as error:
                print(error.args, error.__cause__)

        gmploop.run(main())
    """
    assert program(tmp_path, source, **OPTIONS).stdout == "('gave up', 504) upstream\n"


def test_results_leave_a_weak_cache_at_once(tmp_path):
    source = """
        import asyncio, gmploop
        from weakref import WeakSet

        class Page:
            def __init__(self):
                self.total = sum(range(1000))

        async def build():
            return [Page()]

        async def main():
            pages = await asyncio.gather(*(build() for _ in range(4)))
            cache = WeakSet(page for [page] in pages)
            await asyncio.sleep(0.05)
            del pages
            print(len(cache))

        gmploop.run(main())
    """
    assert program(tmp_path, source, **OPTIONS).stdout == "0\n"


def test_a_module_that_is_imported_later_can_rebind_a_setting(tmp_path):
    write(tmp_path, "limits.py", "LIMIT = 1")
    write(tmp_path, "admin.py", "import limits\ndef change():\n    limits.LIMIT = 2")
    source = """
        import asyncio, gmploop, limits

        async def read():
            return sum(range(limits.LIMIT))

        async def main():
            for _ in range(2):
                await asyncio.create_task(read())
                print(gmploop.report().rows[0].verdict)
                import admin

        gmploop.run(main())
    """
    assert program(tmp_path, source, **OPTIONS).stdout == "private\nreading\n"


def test_home_does_not_wait_out_a_slow_analysis(tmp_path):
    source = """
        import asyncio, threading, gmploop
        from gmploop import isolation

        async def first():
            return sum(range(1000))

        async def second():
            return sum(range(1000))

        async def main():
            await asyncio.create_task(first())
            heartbeat = asyncio.get_running_loop().call_later(3600, int)
            with isolation.judges.lock:  # No analysis can end meanwhile.
                print(await asyncio.create_task(second()))

        gmploop.run(main())
    """
    assert program(tmp_path, source).stdout == "499500\n"
