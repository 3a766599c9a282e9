"""An async lock for tasks on any thread or loop."""

from typing import Literal

from gmploop.sync.channels import Chan, ChanEmpty, ChanFull
from gmploop.sync.parking import park_task


class Lock:
    """Like `asyncio.Lock`, across threads: first come, first served, and not reentrant."""

    def __init__(self) -> None:
        # Holding the lock is having an item in this buffer. Taking it out moves the oldest
        # waiter's item in, so a newcomer cannot jump the queue.
        self._slot: Chan[None] = Chan(1)

    def __repr__(self) -> str:
        return f"<Lock {'locked' if self.locked() else 'unlocked'}>"

    def locked(self) -> bool:
        """Whether some task holds the lock."""
        return len(self._slot) > 0

    async def acquire(self) -> Literal[True]:
        """Wait for the lock. If this raises, the caller does not hold it."""
        try:
            self._slot.send_nowait(None)
        except ChanFull:
            pass  # Waiting in this clause would chain the error to a cancellation.
        else:
            return True
        await park_task((self._slot._sending(None),), undo=self.release)
        return True

    def release(self) -> None:
        """Pass the lock to the oldest waiter, or free it. Any thread may call this."""
        try:
            self._slot.recv_nowait()
        except ChanEmpty:
            raise RuntimeError("release of a Lock that is not held") from None

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *exception: object) -> None:
        self.release()
