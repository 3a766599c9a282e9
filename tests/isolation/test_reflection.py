"""Metaclasses, local classes, computed attribute names, lazy imports and warnings."""

import subprocess
import sys

import pytest

from gmploop.compat import probes, runtime
from gmploop.isolation import Level
from isolation.programs import cases, judge, judge_handler, judge_text, load

SHARED = """
BOX = []
def spoil(*_, **__): BOX.append(BOX)
class Registry(type):
    known = {}
    def __init__(cls, name, bases, members):
        super().__init__(name, bases, members)
        Registry.known[name] = cls
"""


@cases("""
## a metaclass that registers
class Shape(metaclass=Registry):
    sides = 3
    def __init__(self, size): self.size = size
    @classmethod
    def unit(cls): return cls(1)
---
return Shape(2).size * Shape.unit().sides, isinstance(1, Shape)
## a method and a property of the metaclass
class Meta(abc.ABCMeta):
    def make(cls): return cls()
    @property
    def title(cls): return cls.__name__.upper()
class Thing(metaclass=Meta): pass
---
return Thing.title, repr(Thing.make())
## an existing singleton
class Single(type):
    def __call__(cls):
        spoil()
        return super().__call__()
class Tool(metaclass=Single):
    def double(self, n): return 2 * n
TOOL = Tool()
---
return TOOL.double(1)
## a local class
---
scale = 3
class Point:
    "A point."
    x: int
    origin = 0
    __slots__ = ("_x",)
    def __init__(self, x=1): self._x = x
    def __lt__(self, other): return self.x < other.x
    @property
    def x(self): return self._x * scale
    @x.setter
    def x(self, value): self._x = value
    @classmethod
    def zero(cls): return cls(cls.origin)
    @staticmethod
    def twice(n): return 2 * n
point = Point.zero()
point.x = Point.twice(2)
return min([point, Point()]).x
## a local subclass and a local exception
class Base:
    def size(self): return 1
---
class Stop(Exception): pass
class Larger(Base):
    def size(self): return super().size() + 1
try:
    raise Stop(Larger().size())
except Stop as stop:
    return stop.args[0]
## a local dataclass
---
@dataclass(frozen=True, slots=True, order=True)
class Row:
    name: str
    size: "int" = 1
    tags: list[str] = field(default_factory=list, compare=False)
@dataclass
class Total:
    rows: list = field(default_factory=lambda: [Row("a")])
total = Total()
total.rows[0].tags.append("b")
return repr(sorted(total.rows)), dataclasses.asdict(total)
## hasattr
class Thing:
    def spoil(self): spoil()
---
name = str(request)
return [hasattr(each, name) for each in (Thing(), [], {}, "", ValueError(), io.StringIO())]
## getattr
Row = collections.namedtuple("Row", "a b")
class Colour(enum.Enum):
    RED = 1
class Limits:
    small = 1
---
name = str(request)
found = [getattr(Row(1, 2), name), getattr(types.SimpleNamespace(a=1), name, None)]
return str(found), getattr(Colour, name).name, getattr(Limits, name), getattr(math, name)(2)
## getattr beside a library's object
class Row:
    log, day = logging.getLogger("rows"), datetime.date.min
---
return getattr(Row(), str(request)).isoformat()
## a warning
import warnings
class Old(DeprecationWarning): pass
---
warnings.warn("old", Old, stacklevel=2)
warnings.warn(UserWarning("old"))
## an optional import
---
try:
    import no_such_accelerator as codec
except ImportError:
    import json as codec
return codec.dumps(1)
""")
def test_ordinary_reflection_is_isolated(source):
    verdict = judge_text(SHARED + source)
    assert verdict.level <= Level.READING, verdict.reason


@cases("""
## a metaclass's __call__
class Meta(type): __call__ = spoil
class Thing(metaclass=Meta): pass
---
Thing()
## a metaclass's __instancecheck__
class Meta(type): __instancecheck__ = spoil
class Thing(metaclass=Meta): pass
---
isinstance(1, Thing)
## a metaclass's __getattr__
class Meta(type): __getattr__ = spoil
class Thing(metaclass=Meta): pass
---
Thing.absent
## a metaclass's __repr__, inherited
class Meta(type): __repr__ = spoil
class Derived(Meta): pass
class Thing(metaclass=Derived): pass
---
f"{type(Thing())}"
## a metaclass's method
class Meta(type): note = spoil
class Thing(metaclass=Meta): pass
---
Thing.note()
## a metaclass's property, which comes first
class Meta(type): size = property(spoil)
class Thing(metaclass=Meta): size = 1
---
Thing.size
## a metaclass's data
class Thing(metaclass=Registry): pass
---
Thing.known.clear()
## a local class with a metaclass
---
class Thing(metaclass=Registry): pass
## a local subclass of a class with a metaclass
class Base(metaclass=Registry): pass
---
class Thing(Base): pass
## a local subclass that its base notes
class Base: __init_subclass__ = classmethod(spoil)
---
class Thing(Base): pass
## a local class's body
---
class Thing: size = spoil()
## a local class's decorator
---
@spoil
class Thing: pass
## a local class's method
---
class Thing:
    def run(self): spoil()
Thing().run()
## a local class's closure
---
box = BOX
class Thing:
    def __len__(self): box.append(box)
bool(Thing())
## a local class's default
---
class Thing:
    def run(self, box=BOX): box.append(box)
Thing().run()
## a local class's setter
---
class Thing:
    @property
    def size(self): return 1
    @size.setter
    def size(self, value): spoil()
Thing().size = 2
## a local class's attribute
---
class Thing: box = BOX
Thing.box.append(BOX)
## a local class's descriptor
class Field: __set_name__ = spoil
---
class Thing: size = Field()
## a local class's finaliser
---
class Thing:
    def __del__(self): spoil()
Thing()
## a local class that carries shared data out
---
box = BOX
class Thing:
    def get(self): return box
return Thing()
## a local class's inherited method
class Base: run = spoil
---
class Thing(Base):
    def run(self): super().run()
Thing().run()
## a local dataclass's field
---
@dataclass
class Row:
    name: str
    box: list
Row("a", BOX).box.append(BOX)
## a local dataclass's factory
---
@dataclass
class Row: box: list = field(default_factory=lambda: BOX)
Row().box.append(BOX)
## a local dataclass's __post_init__
---
@dataclass
class Row:
    def __post_init__(self): spoil()
Row()
## a local dataclass's InitVar
---
@dataclass
class Row:
    box: dataclasses.InitVar[list]
    def __post_init__(self, box): box.append(box)
Row(BOX)
## a local dataclass's annotation
---
@dataclass
class Row: size: spoil()
## an existing class that becomes a dataclass
class Row: size: int
---
dataclass(Row)
## hasattr runs a property
class Thing: size = property(spoil)
---
hasattr(Thing(), str(request))
## hasattr runs __getattr__
class Thing: __getattr__ = spoil
---
hasattr(Thing(), str(request))
## hasattr runs a metaclass's property
class Meta(type): size = property(spoil)
class Thing(metaclass=Meta): pass
---
hasattr(Thing, str(request))
## getattr gives a module's function
tools = types.ModuleType("tools")
tools.spoil = spoil
---
getattr(tools, str(request))()
## getattr gives a library's function
---
getattr(os, str(request))()
## getattr gives a class's data
class Thing: box = BOX
---
getattr(Thing, str(request)).append(BOX)
## getattr gives a field
---
getattr(types.SimpleNamespace(a=BOX), str(request)).append(BOX)
## getattr gives a method of a shared list
---
getattr(BOX, str(request))(BOX)
## getattr gives a method that keeps shared data
---
mine = []
getattr(mine, str(request))(BOX)
mine[0].append(BOX)
## a warning's class
import warnings
class Old(Warning): __init__ = spoil
---
warnings.warn("old", Old)
## an import that runs a module
---
import this
""")
def test_reflection_hides_no_write(source):
    assert judge_text(SHARED + source).level is Level.HOME


def test_a_metaclass_that_gains_a_hook_voids_the_verdict():
    program = load(f"{SHARED}class Thing(metaclass=Registry): pass\n---\nThing()\n")
    verdict = judge(program.subject())
    assert verdict.level is Level.PRIVATE
    program.Registry.__call__ = program.spoil
    assert not verdict.holds()


def test_an_optional_module_that_turns_up_voids_the_verdict(tmp_path, monkeypatch):
    verdict = judge_text("---\ntry: import late_arrival\nexcept ImportError: pass\n")
    assert verdict.level is Level.PRIVATE
    monkeypatch.setattr(sys, "path", sys.path)
    monkeypatch.syspath_prepend(tmp_path)
    assert not verdict.holds()


STATIC = """
BOX = []
class Files(web.StaticResource):
    {}
app = web.Application()
app.router.register_resource(files := Files("/files", ".", name="files"))
"""


@pytest.mark.parametrize(
    ("member", "body", "is_isolated"),
    [
        ("pass", "request.protocol.logger.info('a')", True),
        ("pass", "request.protocol.force_close()", False),
        ("pass", "aiohttp.helpers.parse_mimetype(request.content_type).parameters.get('a')", True),
        ("async def _handle(self, request): BOX.append(BOX)", "pass", True),
        ("async def resolve(self, request): BOX.append(BOX)", "pass", False),
        ("def url_for(self, **_): BOX.append(BOX)", "pass", True),
        ("def url_for(self, **_): BOX.append(BOX)", "request.app.router['files'].url_for()", False),
    ],
)
def test_a_handler_beside_a_static_resource(member, body, is_isolated):
    program = load(f"{STATIC.format(member)}---\n{body}\n")
    verdict = judge_handler(program, loggers=[program.aiohttp.log.server_logger])
    assert (verdict.level is not Level.HOME) == is_isolated, verdict.reason


@pytest.mark.parametrize(
    ("member", "is_isolated"),
    [
        ("pass", True),
        ("async def _handle(self, request): return await super()._handle(request)", True),
        ("async def _handle(self, request): BOX.append(BOX)", False),
        ("def _resolve_path_to_response(self, path): BOX.append(BOX)", False),
    ],
)
def test_the_route_of_a_static_resource(member, is_isolated):
    verdict = judge_handler(load(f"{STATIC.format(member)}subject = files._handle\n"))
    assert (verdict.level is not Level.HOME) == is_isolated, verdict.reason


@pytest.mark.parametrize(
    ("body", "level"),
    [
        ("return bool(request or sys.stderr)", Level.PRIVATE),
        ("return sys.stderr.isatty(), sys.stderr.encoding", Level.READING),
        ("print('a', file=sys.stderr)", Level.WRITING),
        ("sys.stderr.write('a')", Level.WRITING),
        ("print('a', file=OTHER)", Level.HOME),
        ("OTHER.write('a')", Level.HOME),
        ("return list(OTHER)", Level.HOME),
        ("return json.load(OTHER)", Level.HOME),
        ("json.dump(1, OTHER)", Level.HOME),
        ("csv.writer(OTHER).writerow([1])", Level.HOME),
        ("list(csv.reader(OTHER))", Level.HOME),
        ("next(OTHER)", Level.HOME),
        ("with OTHER: pass", Level.HOME),
        ("traceback.print_exc(file=OTHER)", Level.HOME),
        ("sys.stderr.close()", Level.HOME),
    ],
)
def test_standard_error_is_shared_data(body, level, tmp_path, monkeypatch):
    program = load(f"---\n{body}\n")
    with open(tmp_path / "a", "w") as error, open(tmp_path / "b", "w+") as program.OTHER:
        monkeypatch.setattr(sys, "stderr", error)
        verdict = judge_handler(program)
    can_lock = runtime.runs_in_parallel() and probes.are_available()
    assert verdict.level is (level if can_lock or level < Level.WRITING else Level.HOME)


def test_a_standard_module_may_be_imported_late():
    source = """
import sys
from gmploop import isolation
def convert():
    from colorsys import rgb_to_hsv
    return rgb_to_hsv(1, 2, 3)
assert "colorsys" not in sys.modules
verdict = isolation.judge_function(convert)
assert verdict.level is isolation.Level.PRIVATE and verdict.holds(), verdict.reason
"""
    subprocess.run([sys.executable, "-c", source], check=True, timeout=60)
