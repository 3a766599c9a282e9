"""The kinds of object that the language itself makes.

The analysis ignores when things happen, so the body of a coroutine or generator is interpreted at
the call. The object that the call gives only holds what the body returns or yields.
"""

from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import NOTHING, SCALAR, Own, Shared, Value, join, only
from gmploop.isolation.rules import Call, Kind, each, hook


def receivers(call: Call) -> list[Own]:
    """The receivers of a method whose table knows their insides only if the code made them."""
    for atom in call.first:
        if type(atom) is Shared:
            name = atom.path.name
            call.analysis.refuse(name, f"uses .{call.name} of the shared {name}")
    return [atom for atom in call.first if type(atom) is Own]


def held(call: Call) -> Value:
    """What the receiver holds."""
    return join(call.analysis.read(atom.items) for atom in receivers(call))


def _send(call: Call) -> Value:
    call.analysis.write(call.analysis.sent, call.arguments.everything(1))
    return held(call)


def _throw(call: Call) -> Value:
    if any(type(atom) is not Own for atom in call.arguments.everything(1) - SCALAR):
        call.analysis.refuse(call.name, "throws something other than a new exception")
    call.analysis.write(call.analysis.raised, call.arguments.everything(1))
    return held(call)


COROUTINE = Kind("a coroutine", methods=each("__await__ close", hook(held, tiny=True)), stays=True)
GENERATOR = Kind(
    "a generator",
    methods={
        **each("__iter__ __aiter__ close", hook(held)),
        **each("send __next__", hook(_send)),
        **each("asend __anext__ aclose", hook(_send, awaitable=True)),
        "throw": hook(_throw),
        "athrow": hook(_throw, awaitable=True),
    },
    stays=True,
)
FOREIGN = Kind("data that other code holds too", otherwise_plain=True, read_only=True)
LIBRARY_DATA = Kind("data that a library may share", otherwise_plain=True, read_only=True)
"""The same, but known to have no properties of the application's."""


def refuse_call(call: Call) -> Value:
    call.analysis.refuse(call.name, f"uses {call.name} on something that is not understood")


SENT_AWAY = Kind("a coroutine for another thread", {"__await__": hook(refuse_call)}, stays=True)


def awaitable(analysis: Analysis, result: Value, given: Value = NOTHING, tag: int = 0) -> Value:
    made = analysis.own(("awaitable", tag), kind=COROUTINE)
    analysis.write(made.given, given)
    analysis.write(made.items, result)
    return only(made)


def foreign(analysis: Analysis, kind: Kind = FOREIGN) -> Value:
    """Plain data of any depth, which may be read but not changed."""
    made = analysis.own("foreign", kind=kind)
    analysis.write(made.items, SCALAR | only(made))
    return SCALAR | only(made)
