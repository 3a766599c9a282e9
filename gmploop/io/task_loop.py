"""The loop's tasks and executors, placed where they may run."""

from __future__ import annotations

import threading
from asyncio import Future, Task, futures, tasks
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from gmploop.compat import asyncio_internals as internals
from gmploop.io.base_loop import BaseLoop, from_caller
from gmploop.io.executor import Job, follow
from gmploop.placement import all_tasks
from gmploop.placement.decision import Decision, cost_rule_is_on
from gmploop.placement.gates.gating import Gating
from gmploop.placement.spreading import Placement
from gmploop.scheduler.g import G

T = TypeVar("T")


class TaskLoop(BaseLoop):
    """All of the loop that a server builds on. `Loop` adds the sockets and the servers."""

    __slots__ = ("_unmarked",)
    _default_executor: Any

    def __init__(self, procs: int, prepare_for_threads: Callable[[], bool]) -> None:
        cost_rule_is_on()  # A bad setting is refused before any descriptor is opened.
        super().__init__(procs)
        self.decision = Decision(self.scheduler, prepare_for_threads)
        self.placement = Placement(self.scheduler, self.decision)
        self._unmarked = self.placement.unmarked
        self._gating = Gating(self.decision)
        self._choosing_executor = threading.RLock()  # Guards writes to `_default_executor`.
        self.jobs: set[Job] = set()  # The default executor's. Guarded by its atomic operations.
        all_tasks.install()

    def _run_until_stopped(self) -> None:
        with self._gating.at_home():
            super()._run_until_stopped()

    # Tasks.

    def create_future(self) -> Future[Any]:
        return futures.Future(loop=self)  # Looked up each time, since programs replace it.

    def create_task(self, coro: Any, **options: Any) -> Task[Any]:
        g = self._here.g
        if g is not self._home and not (g.tasks_inside and internals.CURRENT_TASK_PER_THREAD):
            self._note_task_in(g)
        is_unmarked = id(getattr(coro, "cr_code", None)) in self._unmarked
        if not is_unmarked and g is self._home:
            coro = self._gating.prepare(coro)
        if not (options and options.get("eager_start")):
            if options and options.get("context") is not None:
                return self.create_staying_task(coro, **options)
            if not is_unmarked:
                self.placement.announce(coro)
        if self._checked or self._task_factory is not None:
            return from_caller(super().create_task(coro, **options))
        return tasks.Task(coro, loop=self, **options)

    def create_staying_task(self, coro: Coroutine[Any, Any, T], **options: Any) -> Task[T]:
        """Make a task that placement leaves alone."""
        self._note_task_in(self._here.g)
        task: Task[T] = from_caller(super().create_task(coro, **options))
        self.placement.staying.add(task)
        try:
            return task
        finally:
            del task  # The traceback of an eager task's error leads to this frame.

    def _note_task_in(self, g: G) -> None:
        g.note_task()
        if not internals.CURRENT_TASK_PER_THREAD:
            self.scheduler.send_home()

    def set_task_factory(self, factory: Any) -> None:
        if factory is not None and self._here.g is self._home:
            self.scheduler.recall(lambda g: g.permit is not None)
        super().set_task_factory(factory)

    # Executors.

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: object) -> Future[T]:
        if self._checked:
            self._check_closed()
            self._check_callback(func, "run_in_executor")
        pool = self._find_default_executor() if executor is None else executor
        if self._here.m is None:
            job = pool.submit(func, *args)
        else:
            with internals.passing_for_no_daemon():
                job = pool.submit(func, *args)
        if executor is None:
            self.jobs.add(job)
            job.add_done_callback(self.jobs.discard)
        if (g := self._here.g) is self._home:
            return futures.wrap_future(job, loop=self)
        future = self.create_future()
        follow(job, future, g)
        return future

    def _find_default_executor(self) -> Any:
        self._check_default_executor()
        if self._default_executor is None:
            with self._choosing_executor:
                if self._default_executor is None:
                    self._default_executor = ThreadPoolExecutor(thread_name_prefix="asyncio")
        return self._default_executor

    def set_default_executor(self, executor: Any) -> None:
        if type(executor) is not ThreadPoolExecutor and self._here.g is self._home:
            self.scheduler.recall(lambda g: g.permit is not None)  # Its `submit` has no verdict.
        with self._choosing_executor:
            super().set_default_executor(executor)
