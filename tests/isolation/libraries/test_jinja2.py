"""Templates are code: what they call and change counts."""

import operator
import os
import sys

import pytest

from gmploop.compat import runtime
from gmploop.integrations.aiohttp.judging import judge_route
from gmploop.isolation import Level
from isolation.libraries.checks import require_home, require_isolated, run
from isolation.programs import cases, judge, judge_handler, load

PRELUDE = """
import jinja2, markupsafe, aiohttp_jinja2
BOX = []
ROWS = [{"name": "b", "n": 2, "tags": ["x"]}, {"name": "<a>", "n": 1, "tags": []}]
@dataclass
class User:
    name: str
    friends: list = field(default_factory=list)
    @property
    def loud(self): return self.name.upper()
    @property
    def counted(self): BOX.append(1)
    def greet(self, word): return f"{word} {self.name}"
class Noisy:
    def __str__(self): BOX.append(1); return ""
class Marked:
    def __html__(self): BOX.append(1); return ""
def note(value=1): BOX.append(1); return value
@jinja2.pass_context
def peek(context, name="user"): return context[name].name
@jinja2.pass_context
def poke(context): context["box"].append(1)
@jinja2.pass_environment
def remember(environment, value): environment.globals["shelf"].append(value)
SITE = User("site")
FILES = {
    "base": "<{% block a %}A{{ user.name }}{% endblock %}{% block b %}{% endblock %}>",
    "macros": "{% set size = 2 %}{% macro m(x, y=1) %}{{ x.name }}{{ y * size }}{% endmacro %}"
              "{% macro push(to) %}{{ to.append(1) }}{% endmacro %}"
              "{% macro box() %}[{{ caller(1) }}]{% endmacro %}",
    "row": "{{ row.name }}",
    "push": "{{ row.append(1) }}",
    "writer": "{{ box.append(1) }}{% block a %}{% endblock %}",
    "frame": "{% for row in [box] %}{% block a scoped %}{% endblock %}{% endfor %}",
}
def environment(page, **options):
    made = jinja2.Environment(
        loader=jinja2.DictLoader(FILES | {"page": page}),
        autoescape=jinja2.select_autoescape(default=True),
        extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"],
        **options,
    )
    made.filters.update(double=lambda n: n * 2, note=note, remember=remember)
    made.tests.update(big=lambda n: n > 1, noted=note)
    made.globals.update(site=SITE, peek=peek, poke=poke, note=note, shelf=BOX)
    return made
"""


def page(text, given="", is_async=False):
    render = "await template.render_async" if is_async else "template.render"
    return f"""{PRELUDE}
ENVIRONMENT = environment({text!r}, enable_async={is_async})
---
template = ENVIRONMENT.get_template("page")
return {render}(rows=ROWS, user=User("u"), key=str(len(ROWS)), {given})
"""


HARMLESS = """
{{ user.name }} {{ user.loud }} {{ user.greet("hi") }} {{ site.name }} {{ absent | default("-") }}
{% for row in rows if row.n %}{{ loop.index }}{{ loop.cycle(1, 2) }}{{ row["name"] }}{% endfor %}
{% for row in rows %}{% for k, v in row.items() %}{{ k }}={{ v }}{% endfor %}{% break %}{% endfor %}
{% for u in [user] recursive %}{{ u.name }}{{ loop(u.friends) }}{% else %}none{% endfor %}
{% extends "base" %}{% block a %}{{ super() }}{{ self.b() }}{% endblock %}
{% import "macros" as lib %}{{ lib.m(user, y=2) }}{% call(n) lib.box() %}{{ n }}{% endcall %}
{% from "macros" import m with context %}{{ m(rows[0]) }}{{ rows[0].tags[:1] }}{{ rows[0][key] }}
{% from "macros" import push %}{% set own = [] %}{{ push(own) }}{% do own.append(2) %}{{ own }}
{% for row in rows %}{% include "row" %}{% endfor %}{% include "base" ignore missing %}
{% set ns = namespace(total=0) %}{% for r in rows %}{% set ns.total = ns.total + r.n %}{% endfor %}
{{ rows | sort(attribute="n") | map(attribute="name") | map("upper") | join(", ") }}
{{ rows | selectattr("n", "big") | list | length }}{{ rows | sum(attribute="n") | double }}
{% for n, group in rows | groupby("n") %}{{ n }}{{ (group | first).name | title }}{% endfor %}
{{ rows | tojson }}{{ rows[0] | dictsort }}{{ rows | batch(2) | list }}{{ (rows | last).n is odd }}
{{ "%s" | format(user.name) ~ key }}{{ "{}".format(1) }}{{ 1.25 | round(1) }}{{ range(3) | max }}
{% set c = cycler(1, 2) %}{% set j = joiner() %}{{ c.next() }}{{ j() }}{{ dict(a=1).a }}
{% autoescape false %}{{ rows[1].name }}{% endautoescape %}{% filter upper %}a{% endfilter %}
{% for row in rows %}{{ peek() }}{% endfor %}{% with a = user %}{{ a.name }}{% endwith %}
{% macro any() %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ any(1, class="a") }}
"""
HARMFUL = """
{{ box.append(1) }}
{% do shelf.append(1) %}
{{ box["append"](1) }}
{% set add = box.append %}{{ add(1) }}
{{ (box | attr("append"))(1) }}
{{ box["app" ~ "end" * (key | length)](1) }}
{{ user.counted }}
{{ user["counte" ~ "d" * (key | length)] }}
{{ [user] | map(attribute="counted") | list }}
{{ [user] | sort(attribute="name,counted") | length }}
{{ [user] | selectattr("counted") | list }}
{{ [user] | join(attribute="counted") }}
{{ "{0.counted}".format(user) }}
{{ noisy }}
{{ [noisy] | join }}
{{ marked }}
{{ marked | safe }}
{{ note() }}
{{ key | note }}
{{ key is noted }}
{{ rows | map("note") | list }}
{{ rows | select("noted") | list }}
{{ poke() }}
{{ key | remember }}
{{ ([box] | first).append(1) }}
{{ ([box] | last).append(1) }}
{{ (absent | default(box)).append(1) }}
{{ ({"a": box} | dictsort)[0][1].append(1) }}
{{ ([{"a": 1, "b": box}] | groupby("a"))[0].list[0].b.append(1) }}
{{ ([box] | batch(1) | first | first).append(1) }}
{{ cycler(box).next().append(1) }}
{% for x in [box, 1] %}{% if not loop.first %}{{ loop.previtem.append(1) }}{% endif %}{% endfor %}
{% for x in [[1]] recursive %}{{ loop([box]) if x else x.append(1) if not box }}{% endfor %}
{% set ns = namespace() %}{% set ns.to = box %}{{ ns.to.append(1) }}
{% from "macros" import push %}{{ push(to=box) }}
{% import "macros" as lib %}{{ lib.push(box) }}
{% import "macros" as lib %}{% call(n) lib.box() %}{{ box.append(n) }}{% endcall %}
{% macro m() %}{{ varargs[0].append(1) }}{% endmacro %}{{ m(box) }}
{% macro m() %}{{ kwargs.to.append(1) }}{% endmacro %}{{ m(to=box) }}
{% for row in [box] %}{% include "push" %}{% endfor %}
{% set row = box %}{% include "push" %}
{% set row, other = box, 1 %}{% block a %}{{ row.append(1) }}{% endblock %}
{% extends "writer" %}
{% extends "frame" %}{% block a %}{{ row.append(1) }}{% endblock %}
{% include "wri" ~ "ter" * (key | length) %}
"""
MODES = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


@MODES
@pytest.mark.parametrize("text", HARMLESS.strip().splitlines())
def test_a_template_that_only_reads_is_reading(text, is_async):
    verdict = require_isolated(page(text, is_async=is_async), fills_a_cache=True)
    assert verdict.level is Level.READING


@MODES
@pytest.mark.parametrize("text", HARMFUL.strip().splitlines())
def test_a_template_that_writes_stays_home(text, is_async):
    given = (
        "box=BOX" + ", noisy=Noisy()" * ("noisy" in text) + ", marked=Marked()" * ("mark" in text)
    )
    require_home(page(text, given, is_async))


@cases("""
## template made at start-up
PAGE = jinja2.Template("{% for row in rows %}{{ row.name }}{% endfor %}")
---
return PAGE.render({"rows": ROWS})
## template made in the handler
---
return jinja2.Template("Hello {{ name }}", autoescape=True).render(name="<")
## from a string, in pieces
ENVIRONMENT = environment("")
---
return "".join(ENVIRONMENT.from_string("{{ n | upper }}").generate(n="a"))
## context that is added to
PAGE = jinja2.Template("{{ user.name }}{{ rows | length }}{{ bold }}")
---
context = {"user": User("u")}
context.update(rows=ROWS, bold=markupsafe.Markup("<b>") + markupsafe.escape("<"))
return PAGE.render(**context)
""")
def test_other_ways_to_render(source):
    require_isolated(PRELUDE + source, fills_a_cache=True)


@cases("""
## key replaced after the display
PAGE = jinja2.Template("{{ own.append(1) }}")
---
context = {"own": [], "shared": BOX}
context["own"] = context["shared"]
PAGE.render(context)
## pairs
PAGE = jinja2.Template("{{ box.append(1) }}")
---
PAGE.render([("box", BOX)])
## template's own globals
PAGE = environment("").from_string("{{ mine.append(1) }}", globals={"mine": BOX})
---
PAGE.render()
## state at the top of an imported template
FILES["state"] = "{% set seen = [] %}{% macro see() %}{{ seen.append(1) }}{% endmacro %}"
ENVIRONMENT = environment('{% import "state" as state %}{{ state.see() }}')
BOX = ENVIRONMENT.get_template("state").module.seen
---
ENVIRONMENT.get_template("page").render()
## attribute that escaping asks for
class Growing:
    def __getattr__(self, name): note(); raise AttributeError(name)
PAGE = environment("{{ it }}").get_template("page")
---
PAGE.render(it=Growing())
## template that is chosen by keyword
ENVIRONMENT = environment("{{ 1 | note }}{{ n | note }}")
---
ENVIRONMENT.get_or_select_template(template_name_or_list="page").render(n=1)
## finalize
PAGE = environment("{{ n }}", finalize=note).get_template("page")
---
PAGE.render(n=1)
## undefined
class Logged(jinja2.Undefined):
    def __str__(self): return str(note())
PAGE = environment("{{ n }}", undefined=Logged).get_template("page")
---
PAGE.render()
## loader
ENVIRONMENT = jinja2.Environment(loader=jinja2.FunctionLoader(note))
---
ENVIRONMENT.get_template("page").render()
## JSON policy
ENVIRONMENT = environment("{{ n | tojson }}")
ENVIRONMENT.policies = ENVIRONMENT.policies | {"json.dumps_kwargs": {"default": lambda _: note()}}
---
ENVIRONMENT.get_template("page").render(n={1})
## filter applied while compiling
ENVIRONMENT = environment("")
---
ENVIRONMENT.from_string("{{ 1 | note }}").render()
## replaced filter of Jinja's
ENVIRONMENT = environment("{{ n | upper }}")
ENVIRONMENT.filters["upper"] = note
---
ENVIRONMENT.get_template("page").render(n=1)
## global added by the handler
ENVIRONMENT = environment("")
BOX = ENVIRONMENT.globals
---
ENVIRONMENT.globals["latest"] = 1
## shared defaultdict
BOX = collections.defaultdict(int)
PAGE = jinja2.Template("{{ counts.absent }}")
---
PAGE.render(counts=BOX)
""")
def test_other_ways_to_write(source):
    require_home(PRELUDE + source)


@pytest.mark.parametrize("text", ["{{ rows | random }}", "{{ lipsum(1) }}"])
def test_the_shared_random_generator_stays_home(text):
    assert judge(load(page(text)).subject()).level is Level.HOME


def test_a_new_filter_or_an_edited_file_ends_the_verdict(tmp_path):
    file = tmp_path / "page"
    file.write_text("{{ n | upper }}")
    program = load(f"""{PRELUDE}
ENVIRONMENT = jinja2.Environment(loader=jinja2.FileSystemLoader({str(tmp_path)!r}))
---
return ENVIRONMENT.get_template("page").render(n="a", box=BOX)
""")
    assert run(program) == "A"
    verdict = judge(program.subject())
    assert verdict.level is Level.READING
    program.ENVIRONMENT.filters["upper"], upper = program.note, program.ENVIRONMENT.filters["upper"]
    assert not verdict.holds()
    program.ENVIRONMENT.filters["upper"] = upper
    assert verdict.holds()
    file.write_text("{{ box.append(1) }}")
    os.utime(file, (0, 0))
    assert not verdict.holds()
    assert judge(program.subject()).level is Level.HOME


@pytest.mark.parametrize(
    "change",
    [
        "ENVIRONMENT.autoescape = False",
        "ENVIRONMENT.variable_start_string = '[['",
        "ENVIRONMENT.filters['upper'] = str.title",
        "ENVIRONMENT.loader.mapping['page'] = 'edited'",
        "ENVIRONMENT.loader = jinja2.DictLoader({'page': 'another'})",
    ],
)
def test_judging_does_not_fix_a_template_before_its_first_use(change):
    source = page("{{ rows[1].name }}{{ 'ab' | upper }}")
    judged, untouched = load(source), load(source)
    judged.ENVIRONMENT.auto_reload = False
    verdict = judge(judged.subject())
    assert verdict.level is Level.READING
    assert not judged.ENVIRONMENT.cache
    for program in judged, untouched:
        exec(change, vars(program))
    assert not verdict.holds()
    assert run(judged) == run(untouched)


@pytest.mark.parametrize(
    ("text", "setting"),
    [
        ("{{ 2 | twice }}", "filters['twice'] = spy"),
        ("{{ 2 is twice }}", "tests['twice'] = spy"),
        ("{{ 2 }}", "finalize = spy"),
        ("{{ 2 }}", "autoescape = spy"),
        ("{{ 2 }}", "bytecode_cache = jinja2.FileSystemBytecodeCache(folder)"),
    ],
)
def test_template_whose_compiling_shows_is_isolated_after_its_first_use(text, setting, tmp_path):
    program, called = load(page(text)), []
    exec(
        f"def spy(value): return value\nENVIRONMENT.{setting}",
        vars(program),
        {"folder": str(tmp_path)},
    )
    sys.setprofile(lambda frame, event, _: called.append(frame.f_code.co_name))
    try:
        verdict = judge(program.subject())
    finally:
        sys.setprofile(None)
    assert verdict.level is Level.HOME
    assert "spy" not in called
    assert not list(tmp_path.iterdir())
    run(program)
    assert not verdict.holds()
    assert judge(program.subject()).level is Level.READING


def test_judging_makes_no_default_environment():
    program = load(f"{PRELUDE}jinja2.clear_caches()\n---\nreturn jinja2.Template('a').render()\n")
    assert judge(program.subject()).level is Level.READING
    # Code that names this method would keep the callers of every cache at home.
    statistics_of = operator.methodcaller("cache_info")
    assert not statistics_of(program.jinja2.environment.get_spontaneous_environment).currsize


HANDLERS = """
## decorator
@aiohttp_jinja2.template("page")
async def subject(request):
    return {"rows": ROWS, "user": User("u")}
## decorator on a view
class subject(web.View):
    @aiohttp_jinja2.template("page")
    async def get(self):
        if "away" in self.request.query:
            return web.Response(status=302)
        return {"rows": ROWS}
## render_template
async def subject(request):
    response = aiohttp_jinja2.render_template("page", request, {"rows": ROWS}, status=201)
    response.headers["Content-Language"] = "en"
    return response
## render_string
async def subject(request):
    return web.Response(text=aiohttp_jinja2.render_string("page", request, dict(rows=ROWS)))
"""


def judge_page(source, text, processed="{'shelf': BOX}"):
    return judge_handler(
        load(f"""{PRELUDE}
async def processor(request): return {processed}
app = web.Application()
app["settings"] = {{"title": "T"}}
aiohttp_jinja2.setup(
    app,
    loader=jinja2.DictLoader({{"page": {text!r}}}),
    context_processors=[processor, aiohttp_jinja2.request_processor],
)
{source}""")
    )


# A template can reach the state of an application only under a key that is a string.
@pytest.mark.filterwarnings("ignore::aiohttp.web_exceptions.NotAppKeyWarning")
@cases(HANDLERS)
def test_aiohttp_pages(source):
    text = """{{ url("a", id=1) }}{{ static("a.css") }}{{ request.path }}{{ app.settings.title }}
        {{ request.app["settings"].title }}{{ request.query.get("q") }}{{ request.user }}
        {{ app.router["a"].url_for() }}
        {% for row in rows %}{{ row.name }}{% endfor %}"""
    verdict = judge_page(source, text)
    assert verdict.level is Level.READING, verdict.reason
    for harmful in ("rows.pop()", "shelf.append(1)", "app.settings.clear()", "request.app.clear()"):
        assert judge_page(source, f"{{{{ {harmful} }}}}").level is Level.HOME, harmful
    assert judge_page(source, "", "{'n': note()}").level >= Level.WRITING


@pytest.mark.skipif(not runtime.runs_in_parallel(), reason="with the GIL, writes stay home")
def test_rendering_takes_the_lock_once_other_code_writes_a_global():
    """Jinja copies all the globals, also those that the template does not name."""
    program = load(f"""{PRELUDE}
ENVIRONMENT = environment("a")
PAGE, NAMES = ENVIRONMENT.get_template("page"), ENVIRONMENT.globals
async def visit(request): NAMES["visitor"] = request.path
---
return PAGE.render()
""")
    assert judge_route(program.visit, apps=(program.web.Application(),)).level is Level.WRITING
    assert judge(program.subject()).locking is not None
