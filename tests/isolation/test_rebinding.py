"""What the application can rebind is shared data, and what it cannot is a constant."""

import copyreg
import gc
import subprocess
import sys
import textwrap
import weakref

import pytest

from gmploop.compat import refcounts
from gmploop.isolation import Level
from gmploop.isolation.facts import rebinding, survey
from isolation.programs import cases, judge, judge_text, load

LIMITS = """
class Limits:
    low = 0
    def lowest(self): return self.low
"""
USES_LIMITS = "---\nreturn Limits().lowest()\n"


@cases("""
## through a table
ALL = {"a": [Limits]}
def change():
    for each in ALL["a"]: each.low = 1
## through a parameter
def fill(target, values):
    for name in values: setattr(target, name, 1)
def change(values): fill(Limits, values)
## through a result
def find(): return Limits
def change(): find().low = 1
## through a tuple
def change():
    for each in (Limits, Exception): each.low = 1
## through a default
def change(target=Limits): target.low = 1
## through a closure
def make(target):
    def change(name): setattr(target, name, 1)
    return change
change = make(Limits)
## through an object
class Editor:
    def change(self): self.target.low = 1
EDITOR = Editor(); EDITOR.target = Limits
## through a global that is set later
TARGET = dict
def choose():
    global TARGET
    TARGET = Limits
def change(): TARGET.low = 1
## through an instance
def change(limits): type(limits).low = 1
## one of two
def change(flag): (Limits if flag else Exception).low += 1
## a computed name
def change(name, value): setattr(Limits, name.lower(), value or 1)
## setattr by another name
put = setattr
def change(name): put(Limits, name, 1)
## setattr in a partial
put = functools.partial(setattr, Limits)
def change(name): put(name, 1)
## a mock as a decorator
from unittest import mock
@mock.patch.object(Limits, "low", 1)
def change(): pass
## setattr as a callback
def change(loop): loop.call_soon(setattr, Limits, "low", 1)
## a deletion
def change(name): delattr(Limits, name)
## the metaclass's method
def change(): type.__setattr__(Limits, "low", 1)
## a base's class method
class Base:
    @classmethod
    def change(this, **values):
        for name in values: setattr(this, name, 1)
class Limits(Base):
    low = 0
    def lowest(self): return self.low
## a method
def change(): Limits.lowest = lambda self: 1
## a lambda in a registry
ACTIONS = {"a": [lambda: setattr(Limits, "low", 1)]}
## a nested function
def outer():
    def change(): Limits.low = 1
## a mock
from unittest import mock
def change():
    with mock.patch.object(Limits, "low", 1): pass
## setattr in a table
ACTIONS = {"set": setattr}
def change(): ACTIONS["set"](Limits, "low", 1)
## setattr in a function's table
def change(action): {"set": setattr}[action](Limits, "low", 1)
## a parser's namespace
def change(parser): parser.parse_args([], namespace=Limits)
## a class found by its path
import pkgutil
def change(path, name): setattr(pkgutil.resolve_name(path), name, 1)
## a text
def change(text): exec(text)
## a class found by its name
def change(name): globals()[name].low = 1
""")
def test_a_class_attribute_that_can_be_rebound_is_read(source):
    assert judge_text(LIMITS + source + USES_LIMITS).level is Level.READING


@cases("""
## an instance's own attribute
class Other:
    def change(self, name): self.low = 1; setattr(self, name, 1); vars(self).update(low=1)
## an object that was just made
def make(name):
    limits = Limits()
    limits.low = 1
    setattr(limits, name, 1)
    return limits
## a class that is never handed over
def fill(target, name): target.low = 1; setattr(target, name, 1)
def check(thing: Limits): return isinstance(thing, (Limits, int)), type(thing).__name__
## another class
class Other:
    @classmethod
    def change(cls, name): setattr(cls, name, 1)
## another name
def change(): setattr(Limits, "high", 1)
## a parser with a namespace of its own
def parse(parser, words): return parser.parse_args(words), Limits
## a reference to a class that is defined later
@dataclass
class Node: following: typing.Optional["Node"] = None
## an error that is kept, with its frame
try: import absent
except ImportError as error: ERROR = error
LOW = 0
Limits.lowest = lambda self: LOW
## a look at the globals
def find(name): return name in globals() and globals()[name]()
""")
def test_a_class_attribute_that_cannot_be_rebound_is_constant(source):
    verdict = judge_text(LIMITS + source + USES_LIMITS)
    assert verdict.level is Level.PRIVATE, verdict.reason


@cases("""
## a computed global
LOW = 0
def change(name): globals()[name] = 1
---
return LOW
## globals that are handed over
LOW = 0
def change(fill): fill(globals())
---
return LOW
## globals that are kept in a global
LOW, NAMES = 0, globals()
def change(name): NAMES[name] = 1
---
return LOW
## globals that an object keeps
class Store:
    def __init__(self, names): self.names = names
    def change(self, name): self.names[name] = 1
LOW, STORE = 0, Store(globals())
---
return LOW
## globals as a default
LOW = 0
def change(names=globals()): names["LOW"] = 1
---
return LOW
## a method of the globals
LOW, change = 0, globals().update
---
return LOW
## a function's keyword defaults
def lowest(*, low=0): return low
def change(): lowest.__kwdefaults__["low"] = 1
---
return lowest()
## a partial's keywords
parse = functools.partial(int, base=2)
def change(): parse.keywords["base"] = 3
---
return parse("1")
## a frozen object that is built again
@dataclass(frozen=True)
class Limits: low: int = 0
LIMITS = Limits()
def change(): LIMITS.__init__(1)
---
return LIMITS.low
## a function's defaults
def lowest(low=0): return low
def change(): lowest.__defaults__ = (1,)
---
return lowest()
## two functions that are swapped
def first(): return 1
def second(): return 2
def change():
    global first, second
    first, second = second, first
---
return first() + second()
## a function's attribute
def rate(): pass
rate.low = 0
def change(name): setattr(rate, name, 1)
---
return rate.low
## a class that a function made
def make():
    class Limits: low = 0
    def change(name): setattr(Limits, name, 1)
    async def subject(): return Limits.low
    return subject
subject = make()
## a frozen field
@dataclass(frozen=True)
class Limits: low: int = 0
LIMITS = Limits()
def change(): object.__setattr__(LIMITS, "low", 1)
---
return LIMITS.low
## a frozen field, through the dictionary
@dataclass(frozen=True)
class Limits:
    low: int = 0
    def change(self, values): self.__dict__.update(values)
LIMITS = Limits()
---
return LIMITS.low
## a variable of a plain function
def make(run=id):
    low = 0
    async def subject(): return low
    run(subject)
    low = 1
    return subject
subject = make()
## a variable whose function is gone
def make():
    low = 0
    def change():
        nonlocal low
        low = 1
    async def subject(): return low
    return subject, change
subject, change = make()
del make
""")
def test_other_names_that_can_be_rebound_are_read(source):
    assert judge_text(source).level is Level.READING


@cases("""
## a frozen field that is set while the object is built
@dataclass(frozen=True)
class Limits:
    low: int = 0
    def __post_init__(self): object.__setattr__(self, "low", 1)
LIMITS = Limits()
def change(other): other.low = 1
---
return LIMITS.low
## a variable that is settled before the closure is made
def make(low=None):
    if low is None:
        low = 1
    async def subject(): return low
    return subject
subject = make()
""")
def test_other_names_that_cannot_be_rebound_are_constant(source):
    verdict = judge_text(source)
    assert verdict.level is Level.PRIVATE, verdict.reason


REGISTRIES = """
import atexit, codecs, copyreg, html.entities, mimetypes
from mimetypes import init as reset
class Shape(abc.ABC): pass
@functools.singledispatch
def size(thing): return 1
def unrelated(database): database.init(); atexit.register(print); pickle.dumps(1)
"""


@pytest.mark.parametrize(
    ("change", "use"),
    [
        ("mimetypes.add_type('a/b', '.b')", "mimetypes.guess_type('a.b')"),
        ("mimetypes.init()", "mimetypes.guess_type('a.b')"),
        ("reset()", "mimetypes.guess_type('a.b')"),
        ("size.register(int, abs)", "size(1)"),
        ("codecs.register_error('replace', print)", "'a'.encode('ascii', 'replace')"),
        ("Shape.register(int)", "isinstance(1, Shape)"),
        ("collections.abc.Sequence.register(int)", "isinstance(1, collections.abc.Sized)"),
        ("copyreg.pickle(Shape, print)", "copy.copy(Shape())"),
        ("json.JSONEncoder.item_separator = ','", "json.dumps([1, 2])"),
        ("urllib.parse.uses_relative.append('s3')", "urllib.parse.urljoin('s3://a/b', 'c')"),
        ("html.entities.html5['a;'] = 'b'", "html.unescape('&a;')"),
        ("string.digits = '1'", "string.digits"),
        ("yaml.SafeLoader.add_constructor('!a', print)", "yaml.safe_load('a')"),
    ],
)
def test_a_registry_is_read_only_if_a_function_changes_it(change, use):
    start = REGISTRIES
    if "yaml" in use:
        start += f"import {pytest.importorskip('yaml').__name__}\n"
    assert judge_text(f"{start}---\nreturn {use}").level is Level.PRIVATE
    assert judge_text(f"{start}def change(): {change}\n---\nreturn {use}").level is Level.READING


def test_a_registered_reducer_keeps_a_copy_at_home(monkeypatch):
    program = load(f"{LIMITS}---\nreturn copy.copy(Limits())")
    monkeypatch.setitem(copyreg.dispatch_table, program.Limits, print)
    assert judge(program.subject()).level is Level.HOME


@pytest.mark.parametrize(("later", "level"), [("pass", "PRIVATE"), ("low = 2", "READING")])
def test_a_closure_is_known_after_its_code_was_copied(later, level):
    program = load(f"""
        def make():
            low = 1
            async def subject(): return low + 123456.5
            {later}
            return subject
        subject = make()
    """)
    refcounts.share_constants([program.make, program.subject])
    assert judge(program.subject()).level.name == level


def test_the_survey_keeps_nothing_alive():
    program = load(f"{LIMITS}def change(name): setattr(Limits, name, 1)\n")
    survey.include(vars(program), program.change.__code__)
    assert rebinding.is_rebound_on_class(program.Limits, "low")
    references = [weakref.ref(each) for each in (program, program.Limits, program.change)]
    del program
    gc.collect()
    assert [each() for each in references] == [None] * 3


def test_the_survey_is_out_of_date_after_an_import(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("def change(thing): thing.rare_name()\n")
    monkeypatch.syspath_prepend(tmp_path)
    survey.refresh()
    holds = survey.guard()
    assert (holds(), rebinding.is_mentioned("rare_name")) == (True, False)
    __import__("imported_late")
    assert not holds()
    survey.refresh()
    assert (survey.guard()(), rebinding.is_mentioned("rare_name")) == (True, True)


SCRIPT = """
import sys, time
sys.path.insert(0, "site-packages")
import prices
from gmploop import isolation
LOW = 0
async def subject():
    time.sleep(0)
    return LOW + prices.LOW + prices.Limits().lowest()
def show():
    coro = subject()
    print(isolation.judge_task(coro).level.name)
    coro.close()
"""


def level_in_a_script(folder, admin="", before="", after=""):
    """The application is installed, and the code that is judged never enters `admin`."""
    packages = folder / "site-packages"
    packages.mkdir()
    (packages / "prices.py").write_text(f"LOW = 0\n{LIMITS}")
    (packages / "admin.py").write_text(textwrap.dedent(admin))
    (folder / "main.py").write_text(f"{SCRIPT}import admin\n{before}\nshow()\n{after}\n")
    command = [sys.executable, "main.py"]
    return subprocess.check_output(command, cwd=folder, text=True, timeout=60).strip()


@cases("""
## an attribute of the module
import prices
def change(): prices.LOW = 1
## an import in the function
def change(values):
    import prices
    vars(prices).update(values)
## a reload
import prices
from importlib import reload as again
def change(): again(prices)
## a module found by its name
import sys, prices
def change(module, name): setattr(sys.modules[module], name, 1)
## a mock
from unittest import mock
import prices
def change(): mock.patch("prices.Limits.low", 1).start()
## a mock that is ready
from unittest import mock
import prices
PATCH = mock.patch("prices.LOW", 1)
## a function that only the interpreter holds
import signal, prices
signal.signal(signal.SIGTERM, lambda *_: setattr(prices, "LOW", 1))
## a coroutine whose function is gone
import prices
async def change(): prices.LOW = 1
RUNNING = change()
del change
__import__("atexit").register(RUNNING.close)
## objects that are hidden from the collector
import gc, prices
def change(): prices.LOW = 1
gc.freeze()
""")
def test_an_installed_application_can_rebind(source, tmp_path):
    assert level_in_a_script(tmp_path, source) == "READING"


def test_an_installed_helper_can_rebind_what_it_is_given(tmp_path):
    admin = "def fill(target, name): setattr(target, name, 1)"
    before = "def change(name): admin.fill(prices, name)"
    assert level_in_a_script(tmp_path, admin, before) == "READING"


@pytest.mark.parametrize("statement", ["LOW = 1", "prices.LOW = 1", "exec('LOW = 1')"])
@pytest.mark.parametrize(("place", "level"), [("before", "PRIVATE"), ("after", "READING")])
def test_only_the_rest_of_a_script_can_rebind(statement, place, level, tmp_path):
    assert level_in_a_script(tmp_path, **{place: statement}) == level


def test_libraries_that_use_reflection_rebind_nothing(tmp_path):
    before = """
import aiohttp.web, attr, pytest, hypothesis
def fill(row, values):
    for name in values: setattr(row, name, 1)
"""
    assert level_in_a_script(tmp_path, before=before) == "PRIVATE"


@pytest.mark.parametrize("depth", [1, 7, 200])
@pytest.mark.parametrize("wrap", ["[BOX]", "{'a': BOX}", "Box(BOX)", "(lambda box=BOX: box)"])
@pytest.mark.parametrize(("kept", "level"), [("globals()", Level.READING), ("{}", Level.PRIVATE)])
def test_globals_are_found_at_any_depth_of_the_applications_data(depth, wrap, kept, level):
    source = f"""
class Box:
    def __init__(self, inner): self.inner = inner
LOW, BOX = 0, {kept}
for _ in range({depth}): BOX = {wrap}
---
return LOW
"""
    assert judge_text(source).level is level


DISPATCHES = "@functools.singledispatch\ndef show(value): return 1\n"
ALIASED = [
    (DISPATCHES, "show.register", "show(1)"),
    ("class Shape(abc.ABC): pass\n", "Shape.register", "isinstance(1, Shape)"),
]


@pytest.mark.parametrize(("setup", "setter", "use"), ALIASED, ids=["dispatch", "abc"])
@cases("""
## a global
add = SETTER
def change(): add(int)
## a partial
add = functools.partial(SETTER, int)
def change(): add()
## a table
HOOKS = {"add": [SETTER]}
def change(): HOOKS["add"][0](int)
## a default
def change(add=SETTER): add(int)
## an attribute of a class
class Plugins: add = staticmethod(SETTER)
def change(): Plugins.add(int)
""")
def test_a_registry_can_be_changed_through_an_alias(source, setup, setter, use):
    body = f"---\nreturn {use}\n"
    assert judge_text(f"{setup}unused = {setter}\n{body}").level is Level.PRIVATE
    assert judge_text(setup + source.replace("SETTER", setter) + body).level is Level.READING


@cases("""
## the keywords of a partial
parse = functools.partial(int, base=10)
OPTIONS = parse.keywords
## the defaults of a function
def parse(text, *, base=10): return int(text, base)
OPTIONS = parse.__kwdefaults__
""")
def test_a_callable_can_be_changed_through_an_alias_of_its_options(source):
    source += "def change(): OPTIONS['base'] = 16\n---\nreturn parse('10')\n"
    assert judge_text(source).level is Level.READING


def test_an_alias_in_another_module_counts_as_a_mention(tmp_path):
    script = """
import sys, clock
from gmploop.isolation import catalogue
from gmploop.isolation.facts import rebinding, survey
def change(): clock.apply_zone()
catalogue.refresh(), survey.refresh()
sys.exit(not rebinding.is_mentioned("tzset"))
"""
    (tmp_path / "clock.py").write_text("from time import tzset as apply_zone")
    (tmp_path / "main.py").write_text(script)
    subprocess.run([sys.executable, tmp_path / "main.py"], check=True, timeout=60)
