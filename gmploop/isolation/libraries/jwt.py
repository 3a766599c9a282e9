"""PyJWT. Its functions are methods of objects that hold only options and algorithms."""

from gmploop.isolation import catalogue, results
from gmploop.isolation.domain.values import Constant, Value
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import calls, live, patches
from gmploop.isolation.libraries.logging import warn_through
from gmploop.isolation.rules import Call, Effect, Kind, Library, Result, Rule, each

KEY = Kind("a signing key", threadsafe=True)
CODEC = Kind("a PyJWT object", by_identity=True)


def _require_stock_algorithms(call: Call, codec: object) -> None:
    analysis, guards = call.analysis, call.analysis.guards
    signer = guards.item(vars(codec), "_jws")
    if signer is classes.MISSING:
        signer = catalogue.locate("jwt.api_jws:_jws_global_obj")
    for owner in codec, signer:
        patches.watch(analysis, type(owner))
    for state in (vars(codec), vars(signer)):
        guards.contents(guards.item(state, "options"))
    algorithms = guards.item(vars(signer), "_algorithms")
    guards.contents(algorithms)
    for name in map(classes.name_of, list(algorithms.values())):
        if not name.startswith("jwt."):
            analysis.refuse(name, f"may sign or verify with the application's algorithm {name}")


def _coding(returns: Result, effects: Effect) -> Rule:
    def code(call: Call) -> Value:
        for atom in call.first:
            if type(atom) is not Constant:
                call.analysis.refuse(live.label(atom), "uses a subclass of PyJWT")
            _require_stock_algorithms(call, atom.target)
        if any(calls.is_callable(call.analysis, atom) for atom in results.rest(call)):
            call.analysis.refuse("json_encoder", "encodes a token with a JSON encoder of its own")
        warn_through(call.analysis)  # Of a short key.
        return returns(call)

    return Rule(code, effects=effects)


_ENCODES = _coding(results.scalar, Effect.NONE)
_DECODES = _coding(results.fresh, Effect.VARIES)  # A token expires.
CODEC.methods = {"encode": _ENCODES, **each("decode decode_complete", _DECODES)}

LIBRARY = Library(
    packages=("jwt", "cryptography"),
    read_against="PyJWT 2.8 to 2.15, cryptography 42 to 51",
    functions={
        **{f"jwt.api_jwt:PyJWT.{name}": rule for name, rule in CODEC.methods.items()},
        "jwt.api_jws:PyJWS.get_unverified_header": results.FRESH,
    },
    instances={
        "jwt.api_jwt:PyJWT": CODEC,
        "jwt.api_jws:PyJWS": Kind("a PyJWS object", threadsafe=True),
        **{
            f"cryptography.hazmat.bindings._rust:openssl.{family}{half}Key": KEY
            for family in ("rsa.RSA", "ec.EC", "ed25519.Ed25519")
            for half in ("Private", "Public")
        },
    },
)
