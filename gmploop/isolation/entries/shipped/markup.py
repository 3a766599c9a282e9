"""HTML, XML and Markdown."""

from gmploop.isolation.entries.entry import Entry
from gmploop.isolation.entries.shipped import hooks

_SHARED = "belongs to the class, and so to all tasks"
_PYGMENTS_LOCKS = """pygments.lexer:RegexLexerMeta.__call__ RegexLexerMeta.process_tokendef
    pygments.lexers:_load_lexers pygments.lexers.haxe:HaxeLexer.get_tokens_unprocessed
    pygments.lexers.webmisc:XQueryLexer.get_tokens_unprocessed
    pygments.lexers.csound:CsoundOrchestraLexer.get_tokens_unprocessed"""
_PYGMENTS_CACHES = "_lexer_cache _formatter_cache _pattern_cache _looks_like_xml_cache subtypes"
_STATELESS_LEXERS = """pygments.lexers.python:PythonLexer pygments.lexers.data:JsonLexer YamlLexer
    pygments.lexers.javascript:JavascriptLexer TypeScriptLexer pygments.lexers.go:GoLexer
    pygments.lexers.html:HtmlLexer XmlLexer pygments.lexers.css:CssLexer
    pygments.lexers.shell:BashLexer pygments.lexers.sql:SqlLexer pygments.lexers.rust:RustLexer
    pygments.lexers.c_cpp:CLexer CppLexer pygments.lexers.jvm:JavaLexer
    pygments.lexers.diff:DiffLexer pygments.lexers.special:TextLexer"""

ENTRIES = (
    Entry(
        "bs4",
        "beautifulsoup4 4.13 to 4.15, soupsieve 2.7 to 4.1",
        calls="BeautifulSoup SoupStrainer NavigableString Comment CData Tag UnicodeDammit",
        values=".get_text .getText .text .prettify .decode_contents .has_attr",
        fresh=""".find .find_all .findAll .select .select_one .find_parent .find_parents .find_next
            .find_all_next .find_previous .find_next_sibling .find_next_siblings
            .find_previous_sibling .find_previous_siblings .__call__""",
        shared={"SoupStrainer": ""},
        home={".builder .cdata_list_attributes .interesting_string_types": _SHARED},
        logs="bs4",
        settings="bs4.builder:builder_registry",
        hook=hooks.soup_parser,
        gives_out="",
        sample="""
            from bs4 import BeautifulSoup
            def links(html):
                soup = BeautifulSoup(html, "html.parser")
                soup.p["class"].append("seen")
                return soup.get_text(), [a["href"] for a in soup.select("p > a[href]")], str(soup)
            links(f"<title>{n}</title><p class='x'>&amp; <a href='/{n}'>one<b>two</a>" * 5)
        """,
    ),
    Entry(
        "soupsieve",
        "2.7 to 4.1",
        calls="select select_one iselect match closest filter compile",
        values="escape",
        threadsafe={"SoupSieve": "select select_one iselect match closest filter"},
        gives_out="",
        sample="""
            import bs4, soupsieve
            ITEMS = soupsieve.compile("li:nth-child(odd)")
            str(ITEMS.select(bs4.BeautifulSoup(f"<li>{n}</li>" * 5, "html.parser")))
        """,
    ),
    Entry(
        "lxml",
        "6.2",
        needs_gil=True,
        releases_gil=True,
        calls="""lxml.etree:fromstring XML HTML Element SubElement ElementTree Comment CDATA QName
            XMLParser HTMLParser XPath lxml.html:fromstring document_fromstring fragment_fromstring
            fragments_fromstring HTMLParser""",
        values="lxml.etree:tostring iselement lxml.html:tostring .text_content",
        fresh=".xpath .find .findall .iterfind .iter",
        reads_files="lxml.etree:parse iterparse lxml.html:parse .parse .xinclude",
        writes_files=".write .write_c14n",
        threadsafe={"lxml.etree:XPath": "__call__"},
        home={".parser": "may be the default parser of the thread", "extensions=": "it keeps"},
        # Each of these changes something for one thread alone, or keeps code out of sight.
        unless="""set_default_parser use_global_python_log FunctionNamespace register_namespace
            set_element_class_lookup""",
        caches="_cache",
        gives_out="",
        sample="""
            from lxml import etree, html
            LINKS = etree.XPath("//a/@href")
            LINKS(html.fromstring(f"<p><a href='{n}'>")), etree.tostring(etree.XML(f"<a>{n}</a>"))
        """,
    ),
    Entry(
        "selectolax",
        "1.0",
        calls="selectolax.lexbor:LexborHTMLParser",
        values=".text .html .tag",
        fresh=".css .css_first .tags .strip_tags .unwrap_tags",
        sample="""
            from selectolax.lexbor import LexborHTMLParser
            [a.attributes["href"] for a in LexborHTMLParser(f"<a href={n}>x" * 9).css("a")]
        """,
    ),
    Entry(
        "html5lib webencodings",
        "1.1",
        calls="parse parseFragment",
        values="serialize html5lib.serializer:htmlentityreplace_errors",
        home={"treebuilder=": "may name lxml"},
        caches="charsUntilRegEx CACHE",
        gives_out="",
        sample="""
            import html5lib
            html5lib.serialize(html5lib.parse(f"<table><p>{n}<b>x</p>y"))
        """,
    ),
    Entry(
        "bleach",
        "6.2 to 6.4",
        calls="Cleaner Linker",
        values="""clean linkify .clean .linkify
            bleach._vendor.html5lib.serializer:htmlentityreplace_errors""",
        home={".attributes .callbacks": "may be the default that all tasks share"},
        caches="charsUntilRegEx",
        gives_out="",
        sample="""
            import bleach
            bleach.linkify(bleach.clean(f"<script>{n}</script><b>example.com/{n}", tags={"b"}))
        """,
    ),
    Entry(
        "nh3",
        "0.3",
        values="clean clean_text is_html",
        releases_gil=True,
        sample="""
            import nh3
            nh3.clean(f"<script>1</script><b onclick=x>{n}", tags={"b"})
        """,
    ),
    Entry(
        "markdown htmlparser",
        "Markdown 3.8 to 3.11, Pygments 2.19 to 2.21",
        calls="Markdown markdown.extensions:Extension+",
        values="markdown:markdown .convert",
        home={
            "markdownFromFile .convertFile": "reads and writes files",
            ".build_extension .registerExtensions": "may import any module",
        },
        logs="MARKDOWN",
        plugins="markdown.extensions",
        hook=hooks.markdown_extensions,
        sample="""
            import markdown
            EXTENSIONS = ["extra", "toc", "codehilite", "smarty", "admonition", "sane_lists"]
            PARTS = "# T{0}", "a[^{0}] 'b'", "[^{0}]: d", "```c\\nx = {0}\\n```", "*[T{0}]: e"
            TEXT = "\\n\\n".join(PARTS)
            markdown.markdown(TEXT.format(n), extensions=EXTENSIONS)
        """,
    ),
    Entry(
        "pygments",
        "2.19 to 2.21",
        calls="""pygments.lexer:Lexer+ pygments.formatter:Formatter+ pygments:lex
            pygments.lexers:get_lexer_by_name get_lexer_for_filename get_lexer_for_mimetype
            guess_lexer guess_lexer_for_filename pygments.formatters:get_formatter_by_name""",
        values="pygments:highlight format .get_style_defs",
        shared={
            "pygments.formatters.html:HtmlFormatter": "get_style_defs format",
            _STATELESS_LEXERS: "get_tokens",
        },
        home={
            "cssfile= tagsfile=": "names a file to write or to keep open",
            "pygments.formatters.img:ImageFormatter+": "runs a program to find its fonts",
            ".style .subtypes .parent": _SHARED,
        },
        modules="pygments.lexers:__class__ pygments.formatters:__class__",
        settings="pygments.lexers:_lexer_cache pygments.formatters:_formatter_cache",
        plugins="pygments.lexers pygments.formatters pygments.styles pygments.filters",
        locked=_PYGMENTS_LOCKS,
        caches=f"{_PYGMENTS_CACHES} span_element_openers",
        gives_out="",
        sample="""
            from pygments import highlight
            from pygments.formatters import HtmlFormatter
            from pygments.lexers import get_lexer_by_name
            HTML, NAMES = HtmlFormatter(linenos=True), ("python", "c", "ruby", "cpp")
            highlight(f"if (x) {{ 'a{n}' }} # b\\n", get_lexer_by_name(NAMES[n // 4 % 4]), HTML)
        """,
    ),
    Entry(
        "markdown_it mdurl",
        "markdown-it-py 3.0 to 4.4, mdurl 0.1",
        calls="MarkdownIt",
        values=".render .renderInline",
        shared={"MarkdownIt": "render renderInline parse parseInline"},
        home={".linkify": "belongs to another library"},
        logs="markdown_it",
        locked="""markdown_it.ruler:Ruler.getRules mdurl._encode:get_encode_cache
            mdurl._decode:get_decode_cache""",
        hook=hooks.markdown_environment,
        gives_out="",
        sample="""
            from markdown_it import MarkdownIt
            MD = MarkdownIt("commonmark").enable("table")
            MD.render(f"# {n}\\n\\n[a][b] *c*\\n\\n[b]: /ü{n}\\n\\n|x|\\n|-|\\n|{n}|")
        """,
    ),
    Entry(
        "mistune",
        "3.4",
        fresh="mistune:markdown",
        shared={"Markdown": "__call__"},
        home={"plugins=": "may name any module"},
        caches="_Parser__sc",
        gives_out="",
        sample="""
            import mistune
            mistune.html(f"# {n}\\n\\n~~a~~[^{n}]\\n\\n[^{n}]: b"), mistune.markdown(f"*{n}*")
        """,
    ),
    Entry(
        "feedparser feedparser_sgmllib",
        "6.0",
        calls="FeedParserDict",
        fresh="feedparser.api:parse",
        reads_files="feedparser.api:parse",
        home={"handlers=": "it keeps"},
        settings="feedparser.datetimes:_date_handlers",
        setters="RESOLVE_RELATIVE_URIS SANITIZE_HTML registerDateHandler",
        gives_out="",
        sample="""
            import feedparser, io
            FEED = b"<rss><channel><item><title>%d &lt;b&gt;</title></item>"
            [each.title for each in feedparser.parse(io.BytesIO(FEED % n)).entries]
        """,
    ),
    Entry(
        "xmltodict",
        "1.1",
        calls="parse",
        values="unparse",
        sample="""
            import xmltodict
            xmltodict.unparse(xmltodict.parse(f"<a b='{n}'><c>1</c><c>2</c></a>"))
        """,
    ),
    Entry(
        "defusedxml",
        "0.7",
        calls="defusedxml.ElementTree:fromstring",
        reads_files="defusedxml.ElementTree:parse iterparse",
        writes_files=".write",
        sample="""
            from defusedxml import ElementTree
            [each.text for each in ElementTree.fromstring(f"<a><b>{n}</b></a>").iter("b")]
        """,
    ),
)
