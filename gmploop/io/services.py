"""A service is what a server runs on its connections. It says where they may run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, NamedTuple

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import refcounts
from gmploop.io.judgement import Judgement
from gmploop.scheduler.cost import Cost
from gmploop.scheduler.permit import Permit

if TYPE_CHECKING:
    from asyncio import Future

    from gmploop.io.listeners import Listener
    from gmploop.io.task_loop import TaskLoop
    from gmploop.isolation import Verdict


class Entry(NamedTuple):
    """One line of a report on where code runs."""

    name: str
    verdict: Verdict
    seconds_at_home: float = 0.0


class Service:
    """The service for any protocol factory. All of its connections have one verdict."""

    def __init__(self, loop: TaskLoop, factory: Callable[[], Any]) -> None:
        self.loop = loop
        self.factory = factory
        self.context = copy_context()
        self.permit: Permit | None = None
        """For new connections. None if they start at home. Written by home, read by listeners."""
        self.listeners: list[Listener] = []  # Those that are open. Home's.
        self._cost = Cost(str(getattr(factory, "__qualname__", type(factory).__qualname__)))
        self._judgement = Judgement(loop, self.context, self._judge, self._cost, self._judged)

    def fits_here(self) -> bool:
        """Say whether the caller's context variables are those that the service was judged with."""
        here = copy_context()
        return len(here) == len(self.context) and all(
            variable in here and here[variable] is value for variable, value in self.context.items()
        )

    def prepare(self) -> None:
        """Import the analyser now. Later a client would be waiting, or no descriptor be left."""
        if internals.CURRENT_TASK_PER_THREAD:
            from gmploop.isolation import catalogue

            catalogue.refresh()
            refcounts.defer(self._cost)
            self.loop.decision.judges.warm_up()

    def protocol_maker(self) -> Callable[[Listener], Any]:
        """Each listener asks once, at home. It calls the result wherever a connection starts."""
        return lambda listener: self.factory()

    def review(self) -> Future[None] | None:
        """Home calls this for a connection that it has to place. Return what that must wait for."""
        return self._judgement.review() if internals.CURRENT_TASK_PER_THREAD else None

    def entries(self) -> Iterable[Entry]:
        """Judge all that has no verdict yet, while home waits."""
        if internals.CURRENT_TASK_PER_THREAD:
            self._judgement.now()
        return self.judged_entries()

    def judged_entries(self) -> Iterable[Entry]:
        verdict = self._judgement.verdict
        return [Entry(self._cost.name, verdict)] if verdict else []

    def _judge(self) -> Verdict:
        from gmploop import isolation  # Here, because many programs never need it.

        return isolation.judge_protocol(self.factory)

    def _judged(self, verdict: Verdict | None) -> None:
        permit = None
        if verdict and not self.loop.decision.obstacle(verdict):
            permit = self.loop.decision.permit_for(verdict, self._cost, self.context)
            refcounts.defer(self, permit)
        self._grant(permit)

    def _grant(self, permit: Permit | None) -> None:
        self.permit = permit
        for listener in self.listeners.copy() if permit else ():
            listener.leave_if_it_may()


class HomeService(Service):
    """A server that is left as it is, for a reason that needs no analysis."""

    def __init__(self, loop: TaskLoop, factory: Callable[[], Any], why: str, fix: str) -> None:
        from gmploop.isolation import Level, Reason, Verdict

        super().__init__(loop, factory)
        self.reason = Reason("", 0, "the server", f"stays home: {why}", fix=fix)
        self._entry = Entry("(any request)", Verdict(Level.HOME, self.reason))

    def prepare(self) -> None:
        pass

    def review(self) -> None:
        pass

    def entries(self) -> Iterable[Entry]:
        return [self._entry]
