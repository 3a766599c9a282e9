"""Lets an asyncpg connection pass from one G to another, whichever pool it belongs to.

Besides its socket, a connection has timers for its cached statements. And its statements and
cursors have finalisers that change it, which usually run after it has gone to the next borrower.
"""

import asyncio
import sys
import threading
from collections import deque
from functools import partial
from typing import Any

from gmploop.integrations import pools
from gmploop.integrations.pools import Function
from gmploop.isolation.domain.analysis import Analysis

_asyncpg = sys.modules["asyncpg"]
_ADAPTER = pools.Adapter()
_counting = threading.RLock()  # Guards asyncpg's counter of statement names.


class _Lent:
    """Stands in for the loop of a lent connection's cache, as the connection has no spare slot."""

    def __init__(self, pool: object) -> None:
        self._pool = pool
        self.chores: deque[Function] = deque()  # For the next borrower. Any thread may append.

    def call_later(self, *args: Any) -> Any:
        return pools.keep(self._pool, asyncio.get_running_loop().call_later(*args))


def prepare(analysis: Analysis) -> None:
    _ADAPTER.share(analysis, _asyncpg.Connection, "database connection")


def put_back(pool: object, connection: Any) -> None:
    """Make a connection idle. `pool` is asyncpg's or SQLAlchemy's, and will keep its timers."""
    if not connection.is_closed():
        if type((cache := connection._stmt_cache)._loop) is not _Lent:
            cache._loop = _Lent(pool)
            cache.set_max_lifetime(cache.get_max_lifetime())  # That sets its timers again.
        pools.put_back(connection._transport)


def take(connection: Any) -> None:
    pools.take(connection._transport)
    if connection._transport.is_closing():  # Home may have yet to tell the protocol.
        connection._aborted = True
    elif type(lent := connection._stmt_cache._loop) is _Lent:
        while lent.chores:
            lent.chores.popleft()()


def for_borrower(connection: Any, chore: Function) -> None:
    """Do something to a connection that another G may have."""
    if pools.is_free(connection._transport):
        chore()
    elif pools.is_away() and type(lent := connection._stmt_cache._loop) is _Lent:
        lent.chores.append(chore)
    else:
        pools.at_home(chore)


@_ADAPTER.replace(_asyncpg.prepared_stmt.PreparedStatement, "__del__")
@_ADAPTER.replace(_asyncpg.cursor.CursorFactory, "__del__")
@_ADAPTER.replace(_asyncpg.cursor.BaseCursor, "__del__")
def _finalise(finalise: Function, resource: Any) -> None:
    if type(resource._connection._stmt_cache._loop) is _Lent:
        for_borrower(resource._connection, partial(finalise, resource))
    else:
        finalise(resource)


@_ADAPTER.replace(_asyncpg.Connection, "_get_unique_id")
def _unique_id(next_id: Function, connection: object, prefix: str) -> Any:
    """One counter names the statements of all connections, and must never go back."""
    with _counting:
        return next_id(connection, prefix)
