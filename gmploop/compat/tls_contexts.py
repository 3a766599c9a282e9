"""Tells whether an `ssl.SSLContext` may call the application's code."""

import gc
from asyncio import sslproto
from typing import Any

_ssl: Any = vars(sslproto)["ssl"]  # None if Python was built without it.


def is_stock(context: Any) -> bool:
    """Say whether open connections with this context run none of the application's code."""
    used = type(context), context.sslobject_class, context.sslsocket_class
    return (
        all(getattr(cls, "__module__", None) == "ssl" for cls in used)
        and not any(map(callable, vars(context).copy().values()))
        and context._msg_callback is None
    )


def shows_no_callbacks(context: Any) -> bool:
    """Say whether a context, if there is one, shows no callback. Any thread may ask."""
    return context is None or (
        isinstance(context, _ssl.SSLContext) and is_stock(context) and context.sni_callback is None
    )


def has_no_callbacks(context: Any) -> bool:
    """Also find callbacks for pre-shared keys, which have no getter. This pauses all threads."""
    return shows_no_callbacks(context) and not any(
        callable(each) and each is not type(context) for each in gc.get_referents(context)
    )
