"""A verdict, a permit and a ready-made chain of middlewares for each route."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Iterator
from contextvars import Context
from functools import partial, update_wrapper
from typing import Any

import aiohttp
from aiohttp.web_urldispatcher import PrefixedSubAppResource

from gmploop import asyncio_internals as internals
from gmploop import isolation, permits, refcounts
from gmploop.adapters.aiohttp.excursions import Excursions
from gmploop.isolation import Verdict
from gmploop.scheduler.permits import Cost, Permit
from gmploop.scheduler.scheduler import Scheduler
from gmploop.services import Entry, Judgement

Handler = Callable[[Any], Awaitable[Any]]
Apps = tuple[Any, ...]

_FOLDER = os.path.dirname(aiohttp.__file__)


class Route:
    """Home writes the fields. Connections on any thread read `permit`, `chain` and the flag."""

    def __init__(
        self,
        scheduler: Scheduler,
        context: Context,
        name: str,
        handler: Any,
        apps: Apps,
        **surroundings: Any,
    ) -> None:
        self._scheduler = scheduler
        self._context = context
        self.handler = handler
        self.cost = Cost(name)
        self.permit: Permit | None = None  # For the whole connection, during a request.
        self.uses_connection = True  # Written while there is no permit.
        self.requests_at_home = 0
        self.seconds_at_home = 0.0  # An estimate, from a sample of the requests.
        self._apps = apps
        middlewares = middlewares_of(apps)
        judge = partial(isolation.judge_route, handler, apps=apps, **surroundings)
        self._judgement = Judgement(partial(judge, middlewares=middlewares))
        self.excursions = Excursions(scheduler, name, handler, apps) if handler else None
        self.chain: Handler = _chain(handler, handler, middlewares)
        self.home_chain: Handler = self.chain

    def review(self) -> None:
        if not self._context.run(self._judgement.renew):
            return
        verdict, scheduler = self._judgement.verdict, self._scheduler
        assert verdict is not None
        free = internals.CURRENT_TASK_PER_THREAD and permits.may_leave(verdict)
        self.permit = None
        self.uses_connection = verdict.uses_connection
        self.home_chain = self.chain
        if free and (permits.can_gain(verdict) or not scheduler.cost_rule):
            permit = permits.permit_for(verdict, self.cost, self._context)
            permit.lasting = frozenset([permit] if verdict.spawns else [])
            refcounts.defer(self, self.cost, self.chain, permit)
            self.permit = permit
        elif not free and self.excursions and (stand_in := self.excursions.stand_in()):
            middlewares = middlewares_of(self._apps)
            if not middlewares or isolation.accepts_stand_in(middlewares[-1]):
                self.home_chain = _chain(stand_in, self.handler, middlewares)

    def note_step(self, weight: int, started: float, seconds: float) -> None:
        self.seconds_at_home += seconds * weight
        if self.permit is not None:
            self.cost.record(seconds)
        elif self.excursions is not None:
            self.excursions.note_step_at_home(seconds)
        if (trace := self._scheduler.trace) is not None:
            trace.step(self.cost.name, started, seconds)

    @property
    def verdict(self) -> Verdict:
        if self._judgement.verdict is None:
            self.review()
        assert self._judgement.verdict is not None
        return self._judgement.verdict

    def entry(self) -> Entry:
        verdict, excursions = self.verdict, self.excursions
        if excursions is None or self.home_chain is self.chain:
            return Entry(self.cost.name, verdict, self.seconds_at_home)
        alone = excursions.verdict()
        if alone.level is isolation.Level.HOME:
            return Entry(self.cost.name, verdict, self.seconds_at_home, leaves_later=True)
        return Entry(self.cost.name, verdict, self.seconds_at_home, alone)


class HomeRoute(Route):
    """Stands for code that has not been judged."""

    def review(self) -> None:
        pass


def middlewares_of(apps: Apps) -> list[Any]:
    """Outermost first, with those that aiohttp adds itself."""
    if not apps or not apps[0]._run_middlewares:
        return []
    return [each for app in apps for each, _ in reversed(app._middlewares_handlers)]


def _chain(inner: Handler, handler: Any, middlewares: list[Any]) -> Handler:
    """As aiohttp builds it: each middleware sees the attributes of the route's handler."""
    for middleware in reversed(middlewares):
        inner = handler = update_wrapper(partial(middleware, handler=inner), handler)
    return inner


def walk(app: Any, outer: Apps = ()) -> Iterator[tuple[Any, Apps]]:
    """Yield each route with the apps around it, outermost first, and None for each app's 404."""
    apps = (*outer, app)
    yield None, apps
    for resource in app.router.resources():
        if isinstance(resource, PrefixedSubAppResource):
            yield from walk(resource._app, apps)
        else:
            for route in resource:
                yield route, apps


def name_of(route: Any) -> str:
    return f"{route.method} {route.resource.canonical}" if route else "(no route)"


def version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", aiohttp.__version__)[:3]))


def is_aiohttps_own(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return code is not None and code.co_filename.startswith(_FOLDER + os.sep)


def routes_as_stock(app: Any) -> bool:
    """Say whether finding a request's route runs aiohttp's code alone, and never suspends."""
    if app._has_legacy_middlewares or not is_aiohttps_own(app.router.resolve):
        return False
    for resource in app.router.resources():
        rule = getattr(resource, "_rule", None)
        hooks = (
            resource.resolve,
            getattr(resource, "_match", resource.resolve),
            rule.match if rule else resource.resolve,
        )
        if not all(map(is_aiohttps_own, hooks)):
            return False
        if isinstance(resource, PrefixedSubAppResource) and not routes_as_stock(resource._app):
            return False
    return True
