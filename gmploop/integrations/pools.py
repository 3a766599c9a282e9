"""Lets code on any thread use a client's pool of connections, as in Go.

A shared client is shared data, so code that uses it holds a reader's turn, and home's code has the
client to itself. What is left is to keep the readers apart. The library's own pool code runs as it
is, so its limits hold across threads and its waiters keep their order. Each call of it, or each
step if it is a coroutine, runs under the pool's lock. Whichever thread ends a wait in that code,
the task wakes in its own G.

An adapter names the methods that touch the pool, and says where a connection changes hands:

    ADAPTER = pools.Adapter()
    ADAPTER.lock(Pool, "resize")
    ADAPTER.lock(Holder, "connect", pool_of=attrgetter("pool"))
    ADAPTER.lock(Pool, "close", recalls=True)

    @ADAPTER.around(Pool, "acquire")
    async def _acquire(acquire, pool):
        connection = await acquire(pool)
        pools.take(connection.transport)
        return connection

    @ADAPTER.around(Pool, "release", keeps_timers=True)
    def _release(release, pool, connection):
        release(pool, connection)
        pools.put_back(connection.transport)

    @ADAPTER.when_shared
    def _begin(pool):
        for connection in pool.idle:
            pools.put_back(connection.transport)

A hook of the client's table checks that the live client is stock, and then calls
`ADAPTER.share(analysis, pool)`, before it watches the library for patches. Nothing is replaced
until the first such call, and a pool takes no lock until some code is about to leave home.
"""

from __future__ import annotations

import asyncio
import gc
import inspect
import threading
import types
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, MutableSequence
from contextvars import Context
from dataclasses import dataclass
from functools import partial, wraps
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import refcounts
from gmploop.io.transports import SocketTransport
from gmploop.scheduler.handles import AnyHandle, make_handle
from gmploop.scheduler.scheduler import Scheduler
from gmploop.scheduler.timers import Timers

if TYPE_CHECKING:
    from gmploop.isolation.domain.analysis import Analysis

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

_MOST_LOOKS = 32  # How many idle connections `prefer_near` tries.


def _scheduler() -> Scheduler | None:
    return getattr(internals.running_loop(), "scheduler", None)


def is_away() -> bool:
    return (scheduler := _scheduler()) is not None and scheduler.here.g is not scheduler.home


# For adapters. Each takes a transport, with or without TLS, or None.


def take(transport: Any) -> None:
    """Give an idle transport to the calling G. One that is lent or closing stays where it is."""
    if (raw := _socket_of(transport)) is not None:
        raw.take()


def put_back(transport: Any) -> None:
    """Make a transport idle, if the calling G has it.

    No code of its protocol may be running, and none of its timers or callbacks may be pending.
    """
    if (raw := _socket_of(transport)) is not None:
        raw.put_back()


def prefer_near(idle: MutableSequence[Any], transport_of: Function) -> None:
    """Move a connection that this P used last, which is cheap to take, to the end of a list."""
    if len(idle) > 1 and (scheduler := _scheduler()) and (m := scheduler.here.m):
        poller = m.p.poller
        for back in range(1, min(len(idle), _MOST_LOOKS) + 1):
            raw = _socket_of(transport_of(idle[-back]))
            if raw is not None and raw.is_idle_in(poller):
                idle.append(idle[-back])
                del idle[-back - 1]
                return


def is_free(transport: Any, *, is_in_use: bool = False) -> bool:
    """Say whether the caller may put a transport back now. `is_in_use` if its protocol is running.

    A finalizer in another G may not. Nor may a reader, while the protocol has yet to return.
    """
    if (raw := _socket_of(transport)) is None or (scheduler := raw.owner.scheduler).closed:
        return True
    g = scheduler.here.g
    return raw.owner.current() is g and (g is scheduler.home or not is_in_use)


def when_free(transport: Any, callback: Function) -> None:
    """For a transport that `is_free` denies: have its G call something as soon as it can."""
    raw = _socket_of(transport)
    assert raw is not None
    scheduler = raw.owner.scheduler
    here, handle = scheduler.here, make_handle(scheduler.loop, callback)
    if raw.owner.current() is here.g:  # Before the task that the protocol has woken.
        here.ready.insert(here.m is not None and here.m.is_cut_short, handle)
    else:
        raw.owner.post(handle)


def _socket_of(transport: Any) -> SocketTransport | None:
    while type(transport) is not SocketTransport:
        if (layers := internals.layers_of(transport))[-1] is transport or transport.is_closing():
            return None
        transport = layers[-1]
    return transport


def recall() -> None:
    """At home, bring all readers home, and so every connection that is lent."""
    if (scheduler := _scheduler()) and scheduler.here.g is scheduler.home:
        scheduler.recall(lambda g: g.permit is not None and g.permit.reads)


def is_shared(pool: object) -> bool:
    return id(pool) in _shared


def lock_of(pool: object) -> threading.RLock:
    """The pool's lock, for a library whose own code can be given one to take."""
    return _shared[id(pool)].lock


def at_home(callback: Function, *args: object) -> None:
    """Call something now if this is home, and otherwise have home call it soon."""
    if is_away():
        internals.running_loop().scheduler.home.call(callback, *args)
    else:
        callback(*args)


def keep(pool: object, timer: Any) -> Any:
    """Replace one of the calling G's timers, or None, by one of the pool's."""
    if timer is None or timer.cancelled() or timer.timers is None:
        return timer
    callback, context = internals.call_of(timer)
    when, args = timer.when(), internals.arguments_of(timer, callback)
    timer.cancel()
    loop = asyncio.get_running_loop()
    call_at = partial(loop.call_at, context=context)
    return _shared[id(pool)].keeping_timers(call_at, when, callback, *args)


class _Housekeeping(Timers):
    """A pool's timers. Any G sets and cancels them, and they run at home.

    Home has one alarm, which is never later than the earliest. So a timer that is set and cancelled
    for each query does not wake it.
    """

    __slots__ = ("_alarm", "_due", "_lock", "_loop")

    def __init__(self, lock: threading.RLock) -> None:
        super().__init__()
        self._lock = lock  # Guards the heap, `_due` and `_loop`.
        self._due = inf
        self._loop: Any = None
        self._alarm: asyncio.TimerHandle | None = None  # Home's.

    def add(self, timer: AnyHandle) -> None:
        super().add(timer)
        if timer._when < self._due or timer._loop is not self._loop:
            self._due, self._loop = timer._when, timer._loop
            self._loop.scheduler.home.post(make_handle(self._loop, self._set_alarm, (), Context()))

    def note_cancelled(self) -> None:
        with self._lock:
            super().note_cancelled()

    def _set_alarm(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        with self._lock:
            self._due = due = self.earliest()
        self._alarm = self._loop.call_at(due, self._ring, due) if due < inf else None

    def _ring(self, due: float) -> None:
        with self._lock:
            for timer in self.take_due(max(due, self._loop.time())):
                internals.run_unless_cancelled(timer)
        self._set_alarm()


class _Relay(internals.ForeignFuture):
    """Stands between a task and a future of a pool, which any G may complete."""

    def __init__(self, future: asyncio.Future[Any], lock: threading.RLock) -> None:
        self._future = future
        self._lock = lock

    def get_loop(self) -> Any:
        return self._future.get_loop()

    def add_done_callback(self, wake: Function, *, context: Context) -> None:
        loop = self.get_loop()
        here = loop.scheduler.here
        g = here.g

        def pass_on(future: asyncio.Future[Any]) -> None:
            if g.current() is here.g:
                context.run(wake, future)
            else:
                g.post(make_handle(loop, wake, (future,), context))

        with self._lock:
            self._future.add_done_callback(pass_on, context=Context())

    def cancel(self, msg: object = None) -> bool:
        with self._lock:
            return self._future.cancel(msg)


class _Turn(internals.ForeignFuture):
    """Suspends a task of a batch until the steps before its own have taken effect."""

    def __init__(self, loop: Any, put_off: list[AnyHandle]) -> None:
        self._loop = loop
        self._put_off = put_off

    def __await__(self) -> Generator[Any, None, None]:
        yield self

    def get_loop(self) -> Any:
        return self._loop

    def add_done_callback(self, wake: Function, *, context: Context) -> None:
        (done := self._loop.create_future()).set_result(None)
        self._put_off.append(make_handle(self._loop, wake, (done,), context))

    def cancel(self, msg: object = None) -> bool:
        return False


def turn_to_join() -> Awaitable[None] | None:
    """What to await before joining a pool's queue, if anything, so as to keep asyncio's order."""
    if (scheduler := _scheduler()) is None or (ordered := scheduler.here.g.ordered) is None:
        return None
    return None if ordered.is_first else _Turn(scheduler.loop, ordered.put_off)


def after_the_batch(pool: object, callback: Function) -> bool:
    """If a batch may yet join a pool's queue, have this G call something afterwards, and say so.

    On asyncio no reply would have been read by now, so none of the batch could jump the queue.
    """
    scheduler = _scheduler()
    if not (scheduler and is_away() and _shared[id(pool)].joined_in == scheduler.home.rounds):
        return False
    scheduler.home.call(scheduler.here.g.call, callback)
    return True


class _Shared:
    """What is kept for a pool that code away from home may use. It does not keep the pool."""

    def __init__(self, adapter: Adapter, pool: object) -> None:
        self.adapter = adapter
        self.pool = weakref.ref(pool, partial(_forget, id(pool)))
        self.lock = threading.RLock()
        self.timers = _Housekeeping(self.lock)
        self.joined_in = -1  # Home's round. Only the steps of that round's batches write it.
        # These two are written by home. Calls that began before the pool was shared go on without
        # the lock, so nothing leaves until they have ended.
        self._early_calls: list[weakref.ref[Any]] | None = None
        self._is_ready = False
        refcounts.defer(self, self.lock, self.timers)

    def begin(self) -> None:
        """For home: from now on, the pool's methods take the lock."""
        if (pool := self.pool()) is not None:
            _shared[id(pool)] = self
            self._early_calls = self.adapter.calls_under_way()

    def holds(self) -> bool:
        """The guard of a verdict that needs the pool. Any thread may ask."""
        if self._is_ready or (scheduler := _scheduler()) is None:
            return True  # An analysis asks too, but runs no code.
        if scheduler.here.g is not scheduler.home:
            scheduler.home.call(prepare_for_threads if self._early_calls is None else self.holds)
            return False
        if self._early_calls is None or (pool := self.pool()) is None:
            return True  # Home calls `prepare_for_threads` before it sends any code away.
        if not self.is_held_up():
            self.adapter.begin(pool)
            self._is_ready = True
        return self._is_ready

    def is_held_up(self) -> bool:
        return any(self.adapter.is_under_way(call()) for call in self._early_calls or ())

    def keeping_timers(self, function: Function, *args: Any) -> Any:
        scheduler = _scheduler()
        with self.lock:
            if scheduler is None or (g := scheduler.here.g) is scheduler.outside:
                return function(*args)
            own, g.timers = g.timers, self.timers
            try:
                return function(*args)
            finally:
                g.timers = own


# By the id of the pool. Each is guarded by its atomic operations.
_shared: dict[int, _Shared] = {}
_wanted: dict[int, _Shared] = {}  # Needed by a verdict, but not locked until code leaves home.


def _forget(key: int, _: object) -> None:
    _wanted.pop(key, None)
    _shared.pop(key, None)


def prepare_for_threads() -> bool:
    """Share the pools that new verdicts need. False if one of those cannot be used yet."""
    if not _wanted:
        return True
    if is_away():
        at_home(prepare_for_threads)
        return False
    new = _wanted.copy()
    for key, shared in new.items():
        shared.begin()
        _wanted.pop(key, None)
    return all([shared.holds() for shared in new.values()])  # noqa: C419 (ask each)


@dataclass
class _Method:
    cls: type
    name: str
    around: Function | None
    pool_of: Function | None = lambda pool: pool
    """Gives the pool for the method's `self`: any object that takes a weak reference, or None."""
    keeps_timers: bool = False
    """The timers that it sets are the pool's: they run at home, and any G may cancel them."""
    recalls: bool = False
    """It touches lent connections. So at home, it first brings all readers home."""
    in_order: bool = False
    """It joins a queue. So tasks that are still in asyncio's order call it in that order."""
    original: Any = None
    wrapper: Any = None

    def run(self, shared: _Shared, function: Function, *args: Any) -> Any:
        """Make a plain call, or take one step of a coroutine."""
        if self.recalls:
            recall()
        if self.keeps_timers:
            return shared.keeping_timers(function, *args)
        with shared.lock:
            return function(*args)

    def install(self, original: Function) -> None:
        pool_of = self.pool_of
        inner = original if self.around is None else types.MethodType(self.around, original)

        def call(this: object, /, *args: Any, **options: Any) -> Any:
            if pool_of is None:
                return inner(this, *args, **options)
            if (shared := _shared.get(id(pool_of(this)))) is None:
                return original(this, *args, **options)
            if self.recalls or self.keeps_timers:
                return self.run(shared, partial(inner, this, *args, **options))
            with shared.lock:
                return inner(this, *args, **options)

        async def wait(this: object, /, *args: Any, **options: Any) -> Any:
            if pool_of is None:
                return await inner(this, *args, **options)
            shared, scheduler = _shared.get(id(pool_of(this))), _scheduler()
            if shared is None or scheduler is None:
                return await original(this, *args, **options)
            if self.in_order and scheduler.here.g.ordered:
                shared.joined_in = scheduler.home.rounds
                if (turn := turn_to_join()) is not None:
                    await turn
            return await _steps(self, shared, inner(this, *args, **options))

        self.original = inspect.unwrap(original)
        self.wrapper = wraps(original)(wait if inspect.iscoroutinefunction(self.original) else call)
        refcounts.defer(self, inner)
        setattr(self.cls, self.name, self.wrapper)


@types.coroutine
def _steps(
    method: _Method, shared: _Shared, coro: Coroutine[Any, Any, Any]
) -> Generator[Any, None, Any]:
    step: Function = coro.send
    given: BaseException | None = None
    while True:
        try:
            yielded = method.run(shared, step, given)
        except StopIteration as stop:
            return stop.value
        finally:
            given = None  # Its traceback leads to this frame.
        if isinstance(yielded, asyncio.Future) and internals.claim_future(yielded):
            yielded = _Relay(yielded, shared.lock)
        try:
            yield yielded
            step = coro.send
        except GeneratorExit:
            with shared.lock:
                coro.close()
            raise
        except BaseException as thrown:
            step, given = coro.throw, thrown
        yielded = None


class Adapter:
    """The methods of one library that touch its pools."""

    def __init__(self) -> None:
        self._methods: list[_Method] = []
        self._awaited: list[Function] = []
        self.begin: Function = id

    def lock(self, cls: type, names: str, **options: Any) -> None:
        """Have some methods that a class defines run under the lock. See `_Method` for options."""
        self._methods += [_Method(cls, name, None, **options) for name in names.split()]

    def around(self, cls: type, name: str, **options: Any) -> Callable[[F], F]:
        """Like `lock`, but a function runs instead. Its first argument is the original method."""

        def add(function: F) -> F:
            self._methods.append(_Method(cls, name, function, **options))
            return function

        return add

    def replace(self, cls: type, name: str) -> Callable[[F], F]:
        """Like `around`, but for every instance, and without the lock."""
        return self.around(cls, name, pool_of=None)

    def await_calls(self, function: Function) -> None:
        """Keep code at home until the calls of this coroutine function that have begun are over."""
        self._awaited.append(function)

    def when_shared(self, begin: F) -> F:
        """Have home call this once for each pool, before code that uses it leaves.

        It calls `put_back` for the idle connections, and `keep` for the timers that are set.
        """
        self.begin = begin
        return begin

    def share(
        self, analysis: Analysis, pool: object, name: str = "client", limits: Iterable[object] = ()
    ) -> None:
        """For a table's hook: the code uses this pool. Analyses run one at a time.

        `limits` are those on the number of its connections.
        """
        from gmploop.isolation import catalogue
        from gmploop.isolation.interpret import patches

        if 1 in limits:  # On asyncio, each user runs on to its next wait before the next begins.
            why = f"uses a {name} with only one connection, which puts its users in order"
            analysis.refuse(name, why, "allow two connections or more")
        for method in self._methods:
            if (found := vars(method.cls).get(method.name)) is not method.wrapper:
                if type(found) is not types.FunctionType or not catalogue.is_genuine(found):
                    analysis.guards.item(vars(method.cls), method.name)
                    patches.refuse(analysis, f"{method.cls.__name__}.{method.name}", found)
                method.install(found)
        for method in self._methods:
            analysis.guards.item(vars(method.cls), method.name)
        if (shared := _wanted.get(id(pool)) or _shared.get(id(pool))) is None:
            if is_away():  # Then the pool may be a task's own, in use without a reader's turn.
                analysis.guards.check(is_away)
                analysis.refuse(name, f"uses a {name} that was made away from home", "")
            shared = _wanted[id(pool)] = _Shared(self, pool)
        if shared.is_held_up():
            analysis.guards.check(shared.is_held_up)
            analysis.refuse(name, f"uses a {name} for which a task is still waiting", "")
        analysis.guards.check(shared.holds)
        analysis.reads(name, f"uses a shared {name}", "none is needed")

    # Only the collector can safely look into coroutines that other threads may be running.

    def calls_under_way(self) -> list[weakref.ref[Any]]:
        holders = gc.get_referrers(*functions) if (functions := self._coroutine_functions()) else ()
        return [weakref.ref(each) for each in holders if type(each) is types.CoroutineType]

    def is_under_way(self, call: object) -> bool:
        held = map(id, () if call is None else gc.get_referents(call))
        return not set(map(id, self._coroutine_functions())).isdisjoint(held)

    def _coroutine_functions(self) -> list[Function]:
        locked = (method.original for method in self._methods if method.pool_of is not None)
        return [*filter(inspect.iscoroutinefunction, locked), *self._awaited]
