"""The standard library's parsers and archives, used in memory."""

from gmploop.isolation import attributes, results
from gmploop.isolation.libraries.functional import context
from gmploop.isolation.libraries.standard import BUFFER
from gmploop.isolation.results import CONVERTS, INERT
from gmploop.isolation.rules import Call, Effect, Kind, Library, Rule, each
from gmploop.isolation.values import SCALAR, Value

_HTML_EVENTS = """handle_starttag handle_startendtag handle_endtag handle_data handle_comment
    handle_charref handle_entityref handle_decl handle_pi unknown_decl"""


def _feed(call: Call) -> Value:
    """Any method that the application replaces may be called, with text or attributes."""
    analysis = call.analysis
    for atom in call.first:
        assert atom.cls is not None
        for name in attributes.overrides(analysis, atom.cls):
            method = attributes.defined(analysis, atom.cls, name, atom)
            results.invoke(call, method or SCALAR, SCALAR, results.fresh(call))
    return SCALAR


HTML_PARSER = Kind(
    "an HTML parser",
    methods={
        **each("__init__ reset feed close", CONVERTS.but(returns=_feed, mutates=(0,))),
        **each(f"{_HTML_EVENTS} getpos get_starttag_text", INERT),
    },
)

_COMPRESSES = CONVERTS.but(effects=Effect.RELEASES_GIL)
ARCHIVE = Kind(
    "an archive",
    methods={
        **context(results.first),
        **each("writestr read testzip close", _COMPRESSES),
        "namelist": results.SPLITS,
    },
)


def _in_memory(kind: Kind, position: int, keyword: str) -> Rule:
    def make(call: Call) -> Value:
        files = call.arguments.get(position, keyword)
        if not files or any(attributes.kind_of(atom) is not BUFFER for atom in files):
            call.analysis.refuse(call.name, f"may give {call.name} a file", "use io.BytesIO")
        return kind(call)

    return _COMPRESSES.but(returns=make)


LIBRARY = Library(
    packages=(),
    read_against="CPython 3.11 to 3.15",
    functions={
        "zipfile:ZipFile": _in_memory(ARCHIVE, 0, "file"),
        "gzip:GzipFile": _in_memory(BUFFER, 3, "fileobj"),
    },
    bases={"html.parser:HTMLParser": HTML_PARSER, "_markupbase:ParserBase": HTML_PARSER},
)
