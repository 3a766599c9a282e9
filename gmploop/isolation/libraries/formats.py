"""The standard library's parsers and archives, used in memory."""

from gmploop.isolation import results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.values import SCALAR, Value
from gmploop.isolation.interpret import attributes, calls, lookup, patches
from gmploop.isolation.libraries import standard_table
from gmploop.isolation.libraries.codecs import coding
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.libraries.settings import Setting
from gmploop.isolation.libraries.standard import BUFFER
from gmploop.isolation.results import CONVERTS, INERT
from gmploop.isolation.rules import Call, Effect, Kind, Rule, each

_HTML_EVENTS = """handle_starttag handle_startendtag handle_endtag handle_data handle_comment
    handle_charref handle_entityref handle_decl handle_pi unknown_decl"""


def _feed(call: Call) -> Value:
    """Any method that the application replaces may be called, with text or attributes."""
    analysis = call.analysis
    for atom in call.first:
        assert atom.cls is not None
        for name in lookup.overrides(analysis, atom.cls):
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


def _element(call: Call) -> Value:
    """What an element holds is not tracked, so it may be given nothing but text and elements."""
    for atom in call.seen - call.analysis.scalars:
        if atom.cls not in (None, dict) or calls.is_callable(call.analysis, atom):
            call.analysis.refuse(call.name, f"gives {call.name} something other than text")
    return ELEMENT(call)


def _elements(call: Call) -> Value:
    return call.analysis.container(ELEMENT(call))


def _text_file(call: Call) -> Value:
    if any(lookup.kind_of(atom) is not BUFFER for atom in call.first - call.analysis.scalars):
        call.analysis.refuse(call.name, f"may give {call.name} a file", "use io.BytesIO")
    return BUFFER(call)


_PREFIXES = Setting("the prefixes of XML namespaces", "register_namespace")
_TREES = "xml.etree.ElementTree"
_XML = CONVERTS.but(returns=_element)
ELEMENT = Kind("an XML element", settable=frozenset({"tag", "text", "tail"}))
ELEMENT.methods = {
    **each("find __iter__ set append remove", _XML),
    **each("findall iter iterfind", CONVERTS.but(returns=_elements)),
    **each("get findtext", CONVERTS.but(returns=results.scalar_or_default)),
    **each("keys items itertext", results.SPLITS),
    **each("__len__ __bool__", INERT),
    "__getitem__": CONVERTS.but(returns=lambda call: ELEMENT(call) | _elements(call)),
}
ELEMENT.attributes = {
    **each("tag text tail", results.scalar),
    "attrib": lambda call: kinds.foreign(call.analysis),
}


def _in_memory(kind: Kind, position: int, keyword: str) -> Rule:
    def make(call: Call) -> Value:
        files = call.arguments.get(position, keyword)
        if not files or any(lookup.kind_of(atom) is not BUFFER for atom in files):
            call.analysis.refuse(call.name, f"may give {call.name} a file", "use io.BytesIO")
        return kind(call)

    return _COMPRESSES.but(returns=make)


LIBRARY = standard_table(
    functions=patches.watched(
        {
            "zipfile:ZipFile": _in_memory(ARCHIVE, 0, "file"),
            "gzip:GzipFile": _in_memory(BUFFER, 3, "fileobj"),
            "io:TextIOWrapper": coding(CONVERTS.but(returns=_text_file)),
            **each("XML Element", _XML, _TREES),
            f"{_TREES}:SubElement": _XML.but(mutates=(0,)),
            f"{_TREES}:tostring": _PREFIXES.under(coding(results.PURE)),
        }
    ),
    bases={"html.parser:HTMLParser": HTML_PARSER, "_markupbase:ParserBase": HTML_PARSER},
)
