"""configparser, for reading settings that were loaded at start-up."""

from gmploop.isolation import catalogue, results
from gmploop.isolation.domain.values import SCALAR, Constant, Value
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import live, patches, special_methods
from gmploop.isolation.libraries import standard_table
from gmploop.isolation.results import CONVERTS
from gmploop.isolation.rules import Call, Kind, Look, Result, Rule, each

_HOOKS = ("_interpolation", "_dict", "optionxform", "get", "getint", "getfloat", "getboolean")


def _require_stock(call: Call, parser: object) -> None:
    state = classes.instance_dict(parser)
    patches.watch(call.analysis, type(parser))
    for name in _HOOKS:
        hook = call.analysis.guards.item(state, name)
        if hook is not classes.MISSING and not catalogue.is_genuine(hook):
            call.analysis.refuse(name, f"reads settings through the application's own {name}")


def _note_read(call: Call) -> None:
    special_methods.look(call.analysis, call.arguments.get(None, "vars"), Look.DEEP)
    for atom in call.first:
        if type(atom) is Constant:
            _require_stock(call, classes.instance_dict(atom.target).get("_parser", atom.target))
            call.analysis.reads(live.label(atom))


def _reading(returns: Result) -> Rule:
    return CONVERTS.but(returns=returns).after(_note_read)


def _sections(call: Call) -> Value:
    """A section has the parser's methods, or fewer."""
    return call.first | SCALAR


def _listed(call: Call) -> Value:
    return call.analysis.plain(call.first)


SETTINGS = Kind(
    "a ConfigParser",
    methods={
        **each("get getint getfloat getboolean", _reading(results.scalar_or_default)),
        **each("has_option has_section __contains__ __iter__ __len__", _reading(results.scalar)),
        **each("sections options keys items", _reading(_listed)),
        "__getitem__": _reading(_sections),
    },
    by_identity=True,
)

LIBRARY = standard_table(
    instances=each("ConfigParser RawConfigParser SectionProxy", SETTINGS, "configparser"),
)
