"""A handler makes a blocking call, and the server goes on answering other requests."""

import asyncio
import time

from aiohttp import ClientSession, web

import gmploop

REQUESTS = 20
BLOCK_SECONDS = 0.1


async def report(request: web.Request) -> web.Response:
    time.sleep(BLOCK_SECONDS)  # As a call through requests or urllib would.
    return web.Response(text="done")


async def fetch(session: ClientSession) -> str:
    async with session.get("/report") as response:
        return await response.text()


async def main() -> None:
    app = web.Application()
    app.router.add_get("/report", report)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        host, port = runner.addresses[0]
        async with ClientSession(f"http://{host}:{port}") as session:
            started = time.perf_counter()
            answers = await asyncio.gather(*(fetch(session) for _ in range(REQUESTS)))
            seconds = time.perf_counter() - started
    finally:
        await runner.cleanup()
    print(f"{answers.count('done')} requests done in {seconds:.2f} s")
    print(f"One after another, they would block for {REQUESTS * BLOCK_SECONDS:.2f} s")


if __name__ == "__main__":
    gmploop.run(main())
