"""Programs that use the libraries with entries: ordinary ones, and some that only look so."""

import ast
import os
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from gmploop.compat import runtime
from gmploop.integrations.aiohttp.judging import judge_route
from gmploop.isolation import Level
from gmploop.isolation.entries.holdings import Held
from gmploop.isolation.entries.shipped import ENTRIES
from isolation.libraries.checks import require_home, require_isolated, run
from isolation.programs import cases, judge, judge_handler, load
from support import commands

PRELUDE = """
BOX = []
def note(*given, **named): BOX.append(BOX); return given[-1] if given else ""
"""
SCHEMAS = """
from marshmallow import Schema, ValidationError, fields, post_dump, post_load, validates
@dataclass
class Tag: name: str
class TagSchema(Schema): name = fields.Str()
"""


def program(source):
    source = source.replace("SCHEMAS\n", SCHEMAS)
    for node in ast.walk(ast.parse(source.partition("---")[0])):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in [node.module] if hasattr(node, "module") else [n.name for n in node.names]:
                pytest.importorskip(name)
    return PRELUDE + source


@pytest.fixture(autouse=True)
def default_structlog():
    yield
    if structlog := sys.modules.get("structlog"):
        structlog.reset_defaults()


@cases("""
## a page's links
from bs4 import BeautifulSoup
---
soup = BeautifulSoup("<title>a</title><a href=b class=c>d</a><script>e</script>", "html.parser")
for tag in soup(["script", "style"]): tag.decompose()
soup.a["class"].append("seen")
links = [urllib.parse.urljoin("http://h/", a["href"]) for a in soup.find_all("a", href=True)]
found = soup.find(lambda tag: tag.get("href") == "b").text.strip()
return json.dumps({"title": soup.title.string, "links": links, "found": found})
## own Markdown
import markdown
from markdown.extensions.toc import TocExtension
---
md = markdown.Markdown(extensions=["meta", "codehilite", TocExtension(permalink=True)])
return md.convert("a: b\\n\\n# c\\n\\n    :::python\\n    d = 1"), md.toc, md.Meta["a"]
## own lexer and formatter
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer
---
return highlight("a = 1", PythonLexer(), HtmlFormatter(style="monokai", noclasses=True))
## a lexer through its package
import pygments, pygments.formatters, pygments.lexers
---
lexer = pygments.lexers.get_lexer_by_name("haxe")
return pygments.highlight("#if a", lexer, pygments.formatters.get_formatter_by_name("html"))
## own schema
SCHEMAS
class Checked(TagSchema):
    @validates("name")
    def short(self, value, **named):
        if self.too_long(value): raise ValidationError("too long")
    def too_long(self, value): return len(value) > 3
    @post_load
    def make(self, data, **named): return Tag(**data)
---
try: Checked().load({"name": "long"})
except ValidationError as error: return error.messages, Checked().load({"name": "a"}).name
""")
def test_private(source):
    require_isolated(program(source), Level.PRIVATE, fills_a_cache=True)


@cases("""
## tags from a list
from bs4 import BeautifulSoup
UNWANTED = ["script"]
---
soup = BeautifulSoup("<p>a</p><script>b</script>", "html.parser")
for tag in soup.find_all(UNWANTED): tag.decompose()
return soup.p.string + ""
## shared schema and rows
SCHEMAS
class Post(Schema):
    id = fields.UUID(dump_default=uuid.UUID(int=1))
    at = fields.DateTime()
    price = fields.Decimal(as_string=True)
    tags = fields.List(fields.Nested("TagSchema2"))
    first = fields.Nested(TagSchema)
    size = fields.Function(lambda post: len(post["tags"]))
class TagSchema2(TagSchema): pass
POSTS = Post(many=True)
ROWS = [{"at": datetime.datetime(2020, 1, 1), "price": 2, "tags": [Tag("a")], "first": Tag("b")}]
---
return json.dumps(POSTS.dump(ROWS))
## structlog with processors
import structlog
def add(logger, method, event): event["app"] = "shop"; return event
processors = structlog.processors
structlog.configure(
    [structlog.contextvars.merge_contextvars, add, processors.add_log_level,
     processors.TimeStamper("iso"), processors.format_exc_info, processors.JSONRenderer()],
    wrapper_class=structlog.make_filtering_bound_logger(20), cache_logger_on_first_use=True)
log = structlog.get_logger()
---
log.bind(user=1).info("served", rows=[1])
## hook that changes its input
SCHEMAS
from marshmallow import pre_load
class Form(Schema):
    colour = fields.Enum(enum.Enum("Colour", "red green"))
    @pre_load
    def lower(self, data, **named): data["colour"] = data["colour"].lower(); return data
FORM = Form()
---
loaded = FORM.load({"colour": "RED"})
loaded["id"] = 1
return FORM.dump(loaded)
## tables with arrays and generators
import numpy as np, pandas as pd
COLUMNS = ["a", "b"]
---
table = pd.concat(pd.DataFrame({"a": ["X"], "b": [n]}) for n in range(2))[COLUMNS]
table["large"] = np.where(table.b > 0, 1, 0)
table = table.assign(small=lambda each: each.a.str.lower())
table.columns = [name.upper() for name in table.columns]
return json.dumps(table.values.tolist())
## structlog's context variables
import structlog, structlog.contextvars
structlog.contextvars.bind_contextvars(request=0)
log = structlog.get_logger()
---
structlog.contextvars.clear_contextvars()
structlog.contextvars.bind_contextvars(request=1)
log.info("served")
## a table
import pandas as pd
NAMES = {"a": "kind"}
---
table = pd.read_csv(io.StringIO("a,n,day\\nx,1,2020-01-02\\ny,2,2020-02-03")).rename(columns=NAMES)
table["month"] = pd.to_datetime(table["day"]).dt.month
table.loc[table["n"] > 1, "n"] *= 2
by_kind = table.astype({"n": float}).groupby("kind").agg(total=("n", "sum")).reset_index()
return round(by_kind["total"].mean(), 2), len(table), by_kind.to_csv(index=False)
## errors of a shared validator
import jsonschema
CHECK = jsonschema.Draft7Validator({"items": {"type": "string"}})
---
errors = sorted(CHECK.iter_errors([1, 2]), key=lambda error: list(error.path))
try: CHECK.validate([1])
except jsonschema.ValidationError as error: first = f"{error.json_path}: {error.message.strip()}"
return first, json.dumps([{"at": "/".join(map(str, e.path)), "why": e.message} for e in errors])
## results of a search
import jmespath
---
names = jmespath.search("[].name", [{"name": "b"}, {"name": "a"}])
return json.dumps(sorted(name.upper() for name in names))
""")
def test_reading(source):
    require_isolated(program(source), fills_a_cache=True)


@cases("""
## filter of tags
from bs4 import BeautifulSoup
---
BeautifulSoup("<a>", "html.parser").find_all("a", attrs={"b": note})
## shared soup
from bs4 import BeautifulSoup
BOX = BeautifulSoup("<a>b</a>", "html.parser")
---
BOX.a.decompose()
## shared tag moved into an own soup
from bs4 import BeautifulSoup
BOX = BeautifulSoup("<a>b</a>", "html.parser"); TAG = BOX.a
---
BeautifulSoup("", "html.parser").append(TAG)
## list that a tag was given
from bs4 import BeautifulSoup
---
soup = BeautifulSoup("<a>", "html.parser")
soup.a.attrs.update(b=BOX)
soup.find("a")["b"].append(1)
## attributes that a tag was given
from bs4 import BeautifulSoup
BOX = {}
---
tag = BeautifulSoup("<a>", "html.parser").a
tag.attrs = BOX
tag["b"] = "c"
## default that comes back
from bs4 import BeautifulSoup
---
BeautifulSoup("<a>", "html.parser").a.get("b", BOX).append(1)
## subclass of a tag
from bs4 import BeautifulSoup, Tag
class Noted(Tag):
    def setup(self, *given): note(); super().setup(*given)
---
BeautifulSoup("<a>", "html.parser", element_classes={Tag: Noted})
## shared Markdown
import markdown
MD = markdown.Markdown(); BOX = MD.references
---
MD.convert("[a]: b")
## shared extension
import markdown
from markdown.extensions.footnotes import FootnoteExtension
EXTENSIONS = [FootnoteExtension()]; BOX = vars(EXTENSIONS[0])
---
markdown.markdown("a[^1]\\n\\n[^1]: b", extensions=EXTENSIONS)
## own extension
import markdown
class Noted(markdown.Extension):
    def extendMarkdown(self, md): note()
---
markdown.markdown("a", extensions=[Noted()])
## callback in an extension's settings
import markdown
SETTINGS = {"toc": {"slugify": note}}
---
markdown.markdown("# a", extensions=["toc"], extension_configs=SETTINGS)
## references kept in a shared dictionary
from markdown_it import MarkdownIt
BOX = {}
---
MarkdownIt().render("[a]: b", BOX)
## shared output
from pygments import highlight, formatters, lexers
class File:
    def write(self, text): note()
FILE = File()
---
highlight("a", lexers.get_lexer_by_name("c"), formatters.get_formatter_by_name("html"), FILE)
## hook of a schema
SCHEMAS
class Noted(TagSchema):
    @post_dump
    def after(self, data, **named): return note(data)
---
Noted().dump(Tag("a"))
## hook of a nested schema, by name
SCHEMAS
class NotedByName(TagSchema):
    @post_dump
    def after(self, data, **named): return note(data)
class Outer(Schema): tag = fields.Nested("NotedByName")
OUTER = Outer()
---
OUTER.dump({"tag": {}})
## nested schema that counts in itself
SCHEMAS
class Counting(TagSchema):
    @post_dump
    def after(self, data, **named): self.seen = True; return data
class Outer(Schema): tag = fields.Nested(Counting)
OUTER = Outer(); BOX = vars(OUTER.fields["tag"])
---
OUTER.dump({"tag": {}})
## shared schema that counts in itself
SCHEMAS
class Counting(Schema):
    n = fields.Method("count")
    def count(self, tag): self.seen = True
SCHEMA = Counting(); BOX = vars(SCHEMA)
---
SCHEMA.dump({})
## validator of a field
SCHEMAS
class Noted(Schema): name = fields.List(fields.Str(validate=[note]))
---
Noted().load({"name": ["a"]})
## field of the application's
SCHEMAS
class Noting(fields.Str):
    def _serialize(self, *given, **named): note()
class Noted(Schema): name = Noting()
---
Noted().dump(Tag("a"))
## property of a row
SCHEMAS
class Row:
    @property
    def name(self): return note()
---
TagSchema().dump(Row())
## mutable default
SCHEMAS
class Lists(Schema): tags = fields.List(fields.Str(), load_default=BOX)
---
Lists().load({})["tags"].append(1)
## validators that an own schema shares with its class
SCHEMAS
BOX = TagSchema._declared_fields["name"].validators
---
TagSchema().fields["name"].validators.append(1)
## processor of structlog
import structlog
structlog.configure([note, structlog.processors.KeyValueRenderer()])
---
structlog.get_logger().info("a")
## serialiser of a renderer
import structlog
renderer = structlog.processors.JSONRenderer(serializer=note)
log = structlog.wrap_logger(structlog.ReturnLogger(), [renderer])
---
log.info("a")
## text of an exception that is logged
import structlog
class NotedError(Exception):
    def __str__(self): return note()
structlog.configure([structlog.processors.format_exc_info, structlog.processors.JSONRenderer()])
---
try: raise NotedError
except NotedError: structlog.get_logger().error("failed", exc_info=True)
## processor that changes a bound value
import structlog
def stamp(logger, name, event): event["http"]["seen"] = []; return ""
BOX = {}; log = structlog.wrap_logger(structlog.ReturnLogger(), [stamp]).bind(http=BOX)
---
log.info("a")
## processor that changes an initial value
import structlog
def stamp(logger, name, event): event["http"]["seen"] = []; return ""
structlog.configure([stamp])
BOX = {}; log = structlog.get_logger(http=BOX)
---
log.info("a")
## patcher that changes a bound value
from loguru import logger
def stamp(record): record["extra"]["http"]["seen"] = []
BOX = {}; log = logger.bind(http=BOX).patch(stamp)
---
log.info("a")
## processor that counts in its logger
import structlog
def count(logger, name, event): logger.seen = []; return ""
output = structlog.ReturnLogger(); BOX = vars(output)
log = structlog.wrap_logger(output, [count])
---
log.info("a")
## rule that changes the options of a shared parser
from markdown_it import MarkdownIt
def rule(state): state.md.options["seen"] = []
MD = MarkdownIt(); MD.core.ruler.push("rule", rule); BOX = MD.options
---
MD.render("a")
## function that is bound to a shared renderer
from markdown_it import MarkdownIt
def text(self, *given): note(); return ""
MD = MarkdownIt(); MD.add_render_rule("text", text)
---
MD.render("a")
## hook that counts in a shared parser
import mistune
def count(md, state): md.seen = []
MD = mistune.create_markdown(); MD.before_parse_hooks.append(count); BOX = vars(MD)
---
MD("a")
## option of a shared schema that a hook is given
SCHEMAS
class Form(TagSchema):
    @post_load
    def after(self, data, partial, **named): partial.append([]); return data
FORM = Form(partial=BOX)
---
FORM.load({})
## captured lines
import structlog, structlog.testing
capture = structlog.testing.LogCapture(); BOX = capture.entries
structlog.configure([capture])
---
structlog.get_logger().info("a")
## context of a shared logger
import structlog
log = structlog.get_logger().bind(a=1); BOX = structlog.get_context(log)
---
log.new()
## handler behind structlog
import structlog
class Noting(logging.Handler):
    def emit(self, record): note()
logger = logging.Logger("apart"); logger.addHandler(Noting())
log = structlog.wrap_logger(logger, [structlog.processors.KeyValueRenderer()])
---
log.warning("a")
## sink of loguru
import loguru
from loguru._logger import Core, Logger
logger = Logger(Core(), None, 0, False, False, False, False, True, [], {})
logger.add(note)
---
logger.info("a")
## function applied to a column
import pandas as pd
---
pd.Series([1]).to_frame().agg({0: [note]})
## shared table
import pandas as pd
BOX = pd.DataFrame({"a": [1]})
---
BOX["b"] = 2
## table over a shared array
import numpy, pandas as pd
BOX = numpy.zeros((1, 1))
---
pd.DataFrame(BOX, copy=False).iloc[0, 0] = 1
## list in a column
import pandas as pd
---
pd.Series([1]).map({1: BOX}).iloc[0].append(1)
## list from a generator
import pandas as pd
---
pd.Series(BOX for _ in "a").iloc[0].append(1)
## own list that is filled through a library
import jmespath
---
own = []
jmespath.search("a", {"a": own}).append(BOX)
own[0].append(1)
## method of an enumeration's member
SCHEMAS
class Colour(enum.Enum):
    red = 1
    def show(self): note()
class Form(Schema): colour = fields.Enum(Colour)
---
Form().load({"colour": "red"})["colour"].show()
## claims that are changed
from jose import jwt
BOX = {"exp": datetime.datetime(2100, 1, 1)}
---
jwt.encode(BOX, "key")
## part of a shared document
import jmespath
DOCUMENT = {"a": BOX}
---
jmespath.search("a", DOCUMENT).append(1)
## checker of a format
import jsonschema
FORMATS = jsonschema.FormatChecker(); FORMATS.checks("a")(note)
CHECK = jsonschema.Draft7Validator({"format": "a"}, format_checker=FORMATS)
---
CHECK.is_valid("b")
## converter of trafaret
import trafaret as t
FORM = t.Dict(a=t.Int() >> (lambda value: note(value)))
---
FORM.check({"a": 1})
## default of voluptuous
import voluptuous
FORM = voluptuous.Schema({voluptuous.Optional("a", default=BOX): object})
---
FORM({})["a"].append(1)
## argument that an error holds
import jsonschema
BOX = {"required": ["a"]}
---
try: jsonschema.validate({}, BOX)
except jsonschema.ValidationError as error: error.schema["seen"] = []
## part of a shared validator, in an error that it gives
import jsonschema
BOX = ["a"]; CHECK = jsonschema.Draft7Validator({"enum": BOX})
---
for error in CHECK.iter_errors(1): error.validator_value.append([])
## part of a shared validator, in an error that it raises
import jsonschema
BOX = {"enum": ["a"]}; CHECK = jsonschema.Draft7Validator(BOX)
---
try: CHECK.validate(1)
except jsonschema.ValidationError as error: error.schema.setdefault("seen", [])
## literal in the cache of expressions
import jmespath
BOX = jmespath.search("tags || `[]`", {})
---
jmespath.search("tags || `[]`", {}).append([])
## default of an own object
import bleach
BOX = bleach.Cleaner().attributes
---
allowed = bleach.Cleaner().attributes
allowed["a"] = allowed["a"][::-1]
""")
def test_looks_acceptable_and_is_not(source):
    assert "could not be analysed" not in require_home(program(source)).reason.why


@pytest.mark.parametrize(
    ("statement", "why"),
    [
        ("table.to_csv('out.csv')", "may write a file"),
        ("(2 * abs(sum([table, table]))).to_csv(path_or_buf='out.csv')", "may write a file"),
        ("copy.deepcopy(table).a.to_json('out.json')", "may write a file"),
        ("table.pipe(lambda each: each.to_csv('out.csv'))", "may write a file"),
        ("write = table.to_csv; write('out.csv')", "may write a file"),
        ("table.to_pickle('out')", "may write a file"),
        ("table.sample(1)", "generator that all tasks share"),
        ("table.query('a > @n')", "variables of its caller"),
        ("pd.set_option('display.width', 1)", "not known to be safe"),
    ],
)
def test_what_pandas_does_outside_its_tables_stays_home(statement, why):
    source = f"import pandas as pd\n---\ntable = pd.DataFrame({{'a': [1]}})\n{statement}\n"
    assert why in judge(load(program(source)).subject()).reason.why


def test_extension_that_is_named_by_its_module_stays_home(tmp_path, monkeypatch):
    (tmp_path / "own_extension.py").write_text("def makeExtension(): ...")
    monkeypatch.syspath_prepend(tmp_path)
    source = "import markdown\nNAMES = ('toc', 'own_extension')\n---\n"
    source += "markdown.markdown('', extensions=NAMES)"
    assert "own_extension" in judge(load(program(source)).subject()).reason.why


def test_what_a_constructor_of_yaml_gives_is_still_shared(monkeypatch):
    module = load(program("import yaml\ndef box(*_): return BOX\n---\nyaml.safe_load('!b').pop()"))
    assert judge(module.subject()).level <= Level.READING
    monkeypatch.setitem(module.yaml.SafeLoader.yaml_constructors, "!b", module.box)
    assert judge(module.subject()).level is Level.HOME


def test_constructor_of_yaml_that_changes_the_class_of_its_loader_stays_home(monkeypatch):
    source = "import yaml\ndef forget(loader, node): loader.yaml_constructors.pop('!b')\n---\n"
    module = load(program(source + "yaml.safe_load('!b')"))
    monkeypatch.setitem(module.yaml.SafeLoader.yaml_constructors, "!b", module.forget)
    assert judge(module.subject()).level is Level.HOME


@pytest.mark.parametrize(
    "call", ["bson.ObjectId()", "bson.ObjectId(None)", "uuid.uuid1()", "uuid.uuid7()"]
)
def test_identifier_from_a_counter_stays_home(call):
    if "uuid7" in call and sys.version_info < (3, 14):
        pytest.skip("Python 3.14 added it")
    assert judge(load(program(f"import bson\n---\nreturn {call}")).subject()).level is Level.HOME


@pytest.mark.parametrize(
    "call",
    [
        "bson.ObjectId({}.get('_id'))",
        "bson.ObjectId(oid=request.query.get('id'))",
        """bson.json_util.loads('{"$oid": null}')""",
    ],
)
def test_identifier_that_may_come_from_a_counter_is_a_write(call):
    module = load(program(f"import bson.json_util\n---\nreturn web.Response(text=str({call}))"))
    assert judge_handler(module).level >= Level.WRITING


def test_line_of_loguru_is_not_written_during_a_step_at_home():
    module = load(program("from loguru import logger\n---\nlogger.info('a')"))
    assert judge(module.subject()).level is Level.READING


def test_verdict_ends_when_a_shared_schema_gains_a_callback():
    module = load(program("SCHEMAS\nSCHEMA = TagSchema()\n---\nSCHEMA.load({})"))
    verdict = judge(module.subject())
    assert verdict.level is Level.READING
    module.SCHEMA.fields["name"].validators.append(module.note)
    assert not verdict.holds()


def test_patched_library_stays_home(monkeypatch):
    module = load(program("import bs4\n---\nbs4.BeautifulSoup('', 'html.parser').get_text()"))
    verdict = judge(module.subject())
    monkeypatch.setattr(module.bs4.Tag, "get_text", module.note)
    assert not verdict.holds()
    assert "monkeypatched" in judge(module.subject()).reason.why


def test_reason_repeats_why_a_library_is_not_safe():
    verdict = judge(load(program("import sentry_sdk\n---\nsentry_sdk.set_tag('a', 1)")).subject())
    assert "is part of sentry_sdk, which changes scopes" in verdict.reason.why


def test_nested_schema_is_not_seen_before_it_is_complete():
    """marshmallow publishes it, and only then takes out the fields that are excluded."""
    source = """SCHEMAS
class Slow(tuple):
    def __iter__(self): time.sleep(0.02); return super().__iter__()
class Outer(Schema): tag = fields.Nested(TagSchema(), exclude=("name",))
OUTER = Outer()
---
return OUTER.dump({"tag": Tag("secret")})
"""
    module = load(program(source))
    assert judge(module.subject()).level is Level.READING
    module.OUTER.fields["tag"].exclude = module.Slow(("name",))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, [module] * 4)) == [{"tag": {}}] * 4


def test_shared_schema_that_is_changed_shows_to_a_span_that_has_read_it():
    module = load(program("SCHEMAS\nSCHEMA = TagSchema()"))
    entry = next(each for each in ENTRIES if each.name == "marshmallow")
    search = Held(entry, [module.SCHEMA].copy)
    state = search.state()
    assert search.state() is state
    module.SCHEMA.fields["name"].data_key = "label"
    assert search.state() is not state


def test_accessor_that_is_added_to_pandas_stays_home(monkeypatch):
    module = load(program("import pandas as pd\n---\npd.DataFrame().noted"))
    monkeypatch.setattr(module.pd.DataFrame, "noted", None, raising=False)
    module.pd.DataFrame.noted = module.pd.core.accessor.Accessor("noted", module.note)
    assert "monkeypatched" in judge(module.subject()).reason.why


def test_lexer_that_is_registered_by_hand_counts_for_markdown(monkeypatch):
    source = """import markdown, pygments.lexer, pygments.lexers
class Noted(pygments.lexer.Lexer):
    def get_tokens_unprocessed(self, text): note(); return ()
---
markdown.markdown("", extensions=["codehilite"])
"""
    module = load(program(source))
    monkeypatch.setitem(module.pygments.lexers._lexer_cache, "Noted", module.Noted)
    assert judge(module.subject()).level is Level.HOME


def test_variable_of_a_library_that_a_function_changes_is_shared_data():
    source = "import bleach\n{}\n---\nbleach.clean('a')"
    change = "def allow(): bleach.ALLOWED_ATTRIBUTES['img'] = ['src']"
    assert judge(load(program(source.format(""))).subject()).level is Level.PRIVATE
    assert judge(load(program(source.format(change))).subject()).level is Level.READING


def test_setting_of_one_thread_that_a_module_made_keeps_the_library_home(tmp_path):
    pytest.importorskip("humanize")
    source = """
        import humanize
        from gmploop import isolation
        humanize.activate("de_DE")
        def show(n): return humanize.intword(n)
        def why(): return isolation.judge_function(show).reason.why
    """
    (tmp_path / "texts.py").write_text(textwrap.dedent(source))
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    done = commands.program(tmp_path, "import texts; print(texts.why())", PYTHONPATH=path)
    assert "a program that uses activate" in done.stdout


@pytest.mark.skipif(not runtime.runs_in_parallel(), reason="with the GIL, writes stay home")
def test_list_that_a_schema_reads_is_locked_once_other_code_writes_it():
    source = """SCHEMAS
from marshmallow import validate
CHOICES = ["a"]
class Form(Schema): name = fields.Str(validate=validate.OneOf(CHOICES))
FORM = Form()
async def add(request): CHOICES.append("b")
---
FORM.load({"name": "a"})
"""
    module = load(program(source))
    assert judge_route(module.add, apps=(module.web.Application(),)).level is Level.WRITING
    assert judge(module.subject()).locking is not None
