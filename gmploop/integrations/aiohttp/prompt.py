"""Starts a light request in the callback that reads it, without waking the connection's task.

Only a connection on a P does so: there it is as if the request had come a moment earlier. If the
request ends at once and the connection goes on, that task sleeps through it. Otherwise the task is
woken and takes the request over, and sees to errors, cancellation and closing as it always does.

With this shortcut, the hello benchmark serves 1.12 times as many requests.
"""

from __future__ import annotations

from asyncio import Task
from typing import TYPE_CHECKING, Any

from aiohttp import http, web_protocol

from gmploop.integrations.aiohttp import connection, replies
from gmploop.integrations.aiohttp.originals import is_aiohttps_own
from gmploop.placement import granting

if TYPE_CHECKING:
    from gmploop.integrations.aiohttp.routes import Handler
    from gmploop.scheduler.handles import AnyHandle

_REST = 32  # After a failed attempt, this many requests start as usual, since attempts cost time.
_module: Any = web_protocol


def suits() -> bool:
    """Say whether the connection's task is the one that this module was written against."""
    return replies.KNOWN and is_aiohttps_own(web_protocol.RequestHandler.start)


class RequestHandler(connection.RequestHandler):
    __slots__ = ("_gmp_begun", "_gmp_rest_until")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._gmp_begun: tuple[Any, Task[Any]] | None = None  # A request to take over.
        self._gmp_rest_until = 1  # A count of requests. The first is often the only one.

    def data_received(self: Any, data: bytes) -> None:
        here, waiter = self._gmp_here, self._waiter
        if here.m is None or waiter is None or self._request_count < self._gmp_rest_until:
            super().data_received(data)
            return
        self._waiter = None  # As during any request, or closing the connection would cancel it.
        last = here.ready[-1]
        try:
            super().data_received(data)
            if len(self._messages) == 1 and not waiter.done():
                if self._answer(*self._messages[0]):
                    self._messages.clear()
                else:
                    self._gmp_rest_until = self._request_count + _REST
        finally:
            self._waiter = waiter
            if self._messages and not waiter.done():
                self._wake_after(last)

    def _answer(self: Any, message: Any, payload: Any) -> bool:
        """Say whether the request has been dealt with to its end."""
        if type(message) is not http.RawRequestMessage or self._upgraded or not payload.is_eof():
            return False
        loop, trial = self._loop, self._gmp_service.decision.trial
        if trial.stays_home:
            return False
        started = loop.time() if self._logging_enabled else None
        writer = _module.StreamWriter(self, loop)
        try:
            request = self._request_factory(message, payload, self, writer, self._task_handler)
        except Exception:  # The connection's task meets it again, where aiohttp expects it.
            return False
        route, chain = self._gmp_service.dispatcher.resolve(request, self._request_handler)
        permit = route.permit
        if permit is None or permit.may_block or route.uses_connection or not permit.cost.light:
            return False
        if permit is not self._gmp_permit:
            here = self._gmp_here
            if not here.m.admission.admit(here.g, terms := granting.for_next_code(here.g, permit)):
                return False
            here.g.take_on(terms)
            self._gmp_permit = permit
        trial.count()
        # This callback's own context is that of whichever request last resumed the reading.
        context = self._task_handler.get_context().copy()
        try:
            handling = _module.RequestHandler._handle_request(self, request, started, chain)
            task = Task(handling, loop=loop, context=context, eager_start=True)
        except BaseException:  # The handler means to end the program.
            self._messages.clear()
            self.force_close()
            raise
        if not task.done() or task.cancelled() or task.exception() or not self._goes_on(task):
            self._gmp_begun = request, task
            return False
        self._parser.message_consumed()
        self._manager.requests_count += 1
        self._next_keepalive_close_time = loop.time() + self._keepalive_timeout
        payload.set_exception(_module._PAYLOAD_ACCESS_ERROR)
        request._task = None
        return True

    def _goes_on(self, task: Task[Any]) -> bool:
        response, reset = task.result()
        closing = reset or self._close or self._force_close or not response.keep_alive
        return self._keepalive_handle is not None and not closing

    def _wake_after(self: Any, last: AnyHandle) -> None:
        """Wake the connection's task ahead of all that the request has scheduled."""
        ready = self._gmp_here.ready
        self._waiter.set_result(None)
        wake, index = ready.pop(), len(ready)
        while ready[index - 1] is not last:
            index -= 1
        ready.insert(index, wake)

    def _handle_request(
        self, request: Any, start_time: float | None, handler: Handler
    ) -> connection.Handling:
        if (begun := self._gmp_begun) is None:
            return super()._handle_request(request, start_time, handler)
        self._gmp_begun = None
        return _take_over(*begun)


async def _take_over(request: Any, task: Task[Any]) -> Any:
    try:
        return await task
    finally:
        request._task = None
        del task  # A traceback may keep this frame.
