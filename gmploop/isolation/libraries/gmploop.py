"""gmploop's own tools for sharing.

Whoever sends an item gives it away, and so does a coroutine that returns one from `at_home`. Its
receiver may read it as plain data. Whoever blocks on a channel expects other tasks to run, so that
is part of no sequence of blocking calls.
"""

import sys

from gmploop.isolation import results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.values import SCALAR, Own, Value, join
from gmploop.isolation.interpret import escapes, live, lookup, operations
from gmploop.isolation.interpret.blocking import Act, blocks
from gmploop.isolation.libraries.asyncio import FUTURE, LOOP
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.results import INERT, holding
from gmploop.isolation.rules import Call, Effect, Kind, Library, each, hook

# The package imports `go`, `Chan` and the like at first use, and the analysis must find them there.
sys.modules["gmploop"].go  # noqa: B018


def _send(call: Call) -> Value:
    escapes.hand_over(call.analysis, results.rest(call), "sends")
    return SCALAR


def _send_case(call: Call) -> Value:
    _send(call)
    return CASE(call)


def _received(call: Call) -> Value:
    return kinds.foreign(call.analysis)


def _split(call: Call) -> tuple[Value, Value]:
    """The coroutines that were kept out of the analysis, and the results of any others."""
    given = call.arguments.get(0, "coro")
    away = frozenset(atom for atom in given if lookup.kind_of(atom) is kinds.SENT_AWAY)
    return away, operations.wait(call.analysis, given - away)


def _go(call: Call) -> Value:
    away, result = _split(call)
    call.analysis.trusts = True
    return result | live.vouched(call.analysis) if away else result


def _at_home(call: Call) -> Value:
    analysis, (away, result) = call.analysis, _split(call)
    if not away:
        return result
    given = join(analysis.read(atom.given) for atom in away if type(atom) is Own)
    if escapes.own_state(analysis, given):
        why = "gives at_home a mutable object, which home may keep"
        analysis.refuse("at_home", why, "pass immutable values")
    return result | kinds.foreign(analysis)


CHANNEL = Kind(
    "a channel",
    methods={
        "send": hook(_send, awaitable=True),
        "send_nowait": hook(_send),
        **each("recv __anext__", hook(_received, awaitable=True)),
        **each("recv_nowait __aiter__", hook(_received)),
        "send_blocking": blocks(hook(_send), Act.NOTHING),
        "recv_blocking": blocks(hook(_received), Act.NOTHING),
        **each("close __len__", INERT),
    },
    attributes=each("capacity closed", results.scalar),
    threadsafe=True,
)
LOCK = Kind(
    "a gmploop.Lock",
    methods={
        **context(results.scalar),
        **each("acquire __aenter__", hook(results.scalar, awaitable=True)),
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
        "gmploop.sync.channels:Chan": results.CONVERTS.but(returns=CHANNEL),
        "gmploop.sync.locks:Lock": hook(LOCK),
        "gmploop.sync.selection:Recv": hook(CASE),
        "gmploop.sync.selection:Send": hook(_send_case),
        "gmploop.sync.selection:select": hook(CASE, awaitable=True),
        "gmploop.sync.selection:select_blocking": blocks(hook(CASE), Act.NOTHING),
        "gmploop.sync.explicit:go": hook(
            holding(FUTURE, _go), sends_away=True, effects=Effect.USES_TASK
        ),
        "gmploop.sync.explicit:at_home": hook(_at_home, sends_away=True, awaitable=True),
        "gmploop.reports:stats": results.FRESH.but(effects=Effect.VARIES),
    },
    instances={
        "gmploop.sync.channels:Chan": CHANNEL,
        "gmploop.sync.locks:Lock": LOCK,
        "gmploop.sync.selection:Recv": CASE,
        "gmploop.loop:Loop": LOOP,
    },
)
