"""gmploop's own tools for sharing.

Whoever sends an item gives it away. Its receiver may read it as plain data.
"""

from gmploop.isolation import kinds, looks, results
from gmploop.isolation.libraries.asyncio import LOOP
from gmploop.isolation.libraries.functional import context
from gmploop.isolation.results import INERT
from gmploop.isolation.rules import Call, Effect, Kind, Library, Refusal, each, hook
from gmploop.isolation.values import SCALAR, Value


def _send(call: Call) -> Value:
    looks.hand_over(call.analysis, results.rest(call), "sends")
    return SCALAR


def _received(call: Call) -> Value:
    return kinds.foreign(call.analysis)


_WAITS = {"awaitable": True, "effects": Effect.USES_TASK}
CHANNEL = Kind(
    "a channel",
    methods={
        "send": hook(_send, **_WAITS),
        "send_nowait": hook(_send),
        **each("recv __anext__", hook(_received, **_WAITS)),
        "recv_nowait": hook(_received),
        "__aiter__": hook(_received, effects=Effect.USES_TASK),
        "send_blocking": hook(_send, effects=Effect.BLOCKS),
        "recv_blocking": hook(_received, effects=Effect.BLOCKS),
        **each("close __len__", INERT),
    },
    attributes=each("capacity closed", results.scalar),
    threadsafe=True,
)
LOCK = Kind(
    "a gmploop.Lock",
    methods={
        **context(results.scalar),
        **each("acquire __aenter__", hook(results.scalar, **_WAITS)),
        **each("release locked", INERT),
    },
    threadsafe=True,
)
CASE = Kind(
    "a case of select",
    attributes={"chan": CHANNEL, "item": _received, "index": results.scalar},
    threadsafe=True,
)

LIBRARY = Library(
    packages=("gmploop",),
    read_against="this version",
    functions={
        "gmploop.channels:Chan": results.CONVERTS.but(returns=CHANNEL),
        "gmploop.locks:Lock": hook(LOCK),
        "gmploop.selection:Recv": hook(CASE),
        "gmploop.selection:Send": hook(lambda call: _send(call) and CASE(call)),
        "gmploop.selection:select": hook(CASE, **_WAITS),
        "gmploop.selection:select_blocking": hook(CASE, effects=Effect.BLOCKS),
        **each(
            "go at_home",
            Refusal("hands work to another thread", "mark the caller with @gmploop.parallel"),
            "gmploop.explicit",
        ),
    },
    instances={
        "gmploop.channels:Chan": CHANNEL,
        "gmploop.locks:Lock": LOCK,
        "gmploop.selection:Recv": CASE,
        "gmploop.loop:Loop": LOOP,
    },
)
