"""Lets a task send the cookies that it has just been given, though others share its jar.

On asyncio nothing comes between storing a response's cookies and the redirect that sends them. Here
another thread may. So until a task next waits, it stores its cookies again before each use.
An adapter runs both functions under the jar's lock.
"""

import asyncio
from collections.abc import Callable

from gmploop.integrations import pools

# By task and jar. Guarded by its atomic operations, and only the task's own G uses its lists.
_stores: dict[tuple[object, int], list[Callable[[], object]]] = {}


def store(jar: object, action: Callable[[], object]) -> None:
    """Call something that stores cookies, and remember it for the rest of this step."""
    action()
    if pools.is_away():
        if (key := (asyncio.current_task(), id(jar))) not in _stores:
            asyncio.get_running_loop().call_soon(_stores.pop, key)  # Before the task's next step.
        _stores.setdefault(key, []).append(action)


def store_again(jar: object) -> None:
    if _stores and pools.is_away():
        for action in tuple(_stores.get((asyncio.current_task(), id(jar)), ())):
            action()
