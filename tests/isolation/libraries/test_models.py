"""pydantic, msgspec, ujson and orjson run the application's validators, hooks and properties."""

import sys

import pytest

from gmploop.isolation import Level
from isolation.libraries.checks import require_home, require_isolated, run
from isolation.programs import cases, judge, load

PRELUDE = """
import ipaddress, msgspec, pydantic, ujson
from typing import Annotated, Any, Generic, Literal, TypeVar
from pydantic import *
BOX = []
def note(value=1): BOX.append(1); return value
class Colour(enum.Enum):
    RED = "red"
"""


@cases("""
## validate and dump
class Item(BaseModel):
    name: str = Field(min_length=1)
    tags: list[str] = []
    price: decimal.Decimal | None = None
    colour: Colour = Colour.RED
class Order(BaseModel):
    items: list[Item]
    when: datetime.date
    extra: dict[str, Any] = Field(default_factory=dict)
---
order = Order.model_validate_json('{"items": [{"name": "a"}], "when": "2020-01-02"}')
order.items[0].tags.append("x")
order.extra["n"] = len(order.items)
order.when += datetime.timedelta(1)
copy = order.model_copy(update={"items": []}, deep=True)
dumps = order.model_dump(mode="json"), copy.model_dump_json()
return dumps, repr(order), order == copy, dict(copy)["items"]
## errors
class Item(BaseModel):
    n: int
---
try:
    Item(**json.loads('{"n": "x"}'))
except pydantic.ValidationError as error:
    return error.errors(), error.json(), str(error), error.error_count()
## validators and serialisers
class Item(BaseModel):
    model_config = ConfigDict(validate_assignment=True, extra="allow")
    low: Annotated[int, AfterValidator(abs), Field(lt=10)]
    high: int
    _seen: list = PrivateAttr(default_factory=list)
    @field_validator("high")
    @classmethod
    def check(cls, value, info):
        if value < info.data["low"]: raise ValueError("too low")
        return value
    @field_validator("low", mode="wrap")
    @classmethod
    def wrap(cls, value, handler): return handler(value)
    @model_validator(mode="before")
    @classmethod
    def fill(cls, data): return {"high": 9, **data} if isinstance(data, dict) else data
    @model_validator(mode="after")
    def after(self): self._seen.append(1); return self
    @field_serializer("low")
    def text(self, value): return str(value)
    @computed_field
    @property
    def span(self) -> int: return self.high - self.low
    def model_post_init(self, context): self._seen.append(0)
---
item = Item(low=-1, other=2)
item.high = 5
return item.model_dump(), item.other, item.model_extra, sorted(item.model_fields_set)
## errors sent through another library
class Address(BaseModel):
    city: str
class User(BaseModel):
    name: str
    addresses: list[Address] = []
    @field_validator("name")
    @classmethod
    def check(cls, name): return name.title()
def respond(data): return web.json_response(data, dumps=ujson.dumps).text
---
try:
    user = User(**json.loads('{"name": "a"}'))
except ValidationError as error:
    return respond(error.errors())
return respond([user.model_dump(), sorted({each.city for each in user.addresses})])
## library types
class Item(BaseModel, frozen=True):
    url: HttpUrl
    secret: SecretStr
    address: ipaddress.IPv4Address
    path: pathlib.Path
    numbers: typing.Sequence[int]
---
item = Item(url="http://a.example", secret="s", address="127.0.0.1", path="a/b", numbers=(1,))
parts = item.url.host, item.secret.get_secret_value(), item.path.name
return parts, item.model_dump_json(), item in {item}
## recursive, generic, tagged and root models
import pytest
pytest.importorskip("pydantic", "2.13")  # Before that, RootModel[...] passes for pydantic's own.
# pydantic stores a generic model in its module, so whatever imports that could get hold of one.
sys.modules[__name__] = types.ModuleType(__name__)
T = TypeVar("T")
class Leaf(BaseModel):
    kind: Literal["leaf"]
class Tree(BaseModel):
    kind: Literal["tree"]
    parts: list[Annotated[typing.Union[Leaf, "Tree"], Field(discriminator="kind")]]
class Page(BaseModel, Generic[T]):
    items: list[T]
Trees, Numbers = Page[Tree], RootModel[list[int]]
del sys.modules[__name__]
---
page = Trees(items=[{"kind": "tree", "parts": [{"kind": "leaf"}]}])
return page.model_dump(), Numbers([1]).root
## adapters and dataclasses
@dataclass
class Point:
    x: int
@pydantic.dataclasses.dataclass
class Line:
    ends: list[Point]
POINTS = TypeAdapter(list[Point])
---
points = POINTS.validate_json('[{"x": 1}]')
return POINTS.dump_json(points), POINTS.dump_python(points), Line(points).ends[0].x
## from attributes, with its own constructor
class Row:
    @property
    def width(self): return 1
class Item(BaseModel, from_attributes=True):
    width: int
    def __init__(self, **data): super().__init__(**data)
---
return Item.model_validate(Row()).width, Item(width=2).width
## structs
class Item(msgspec.Struct, frozen=True):
    name: str
    tags: list[str] = []
    colour: Colour | None = None
    parts: list[dict[str, int]] = msgspec.field(default_factory=list)
    def __post_init__(self):
        if not self.name: raise ValueError("no name")
DECODER, ENCODER = msgspec.json.Decoder(list[Item]), msgspec.json.Encoder(enc_hook=str)
---
item = msgspec.json.decode(b'{"name": "a", "colour": "red"}', type=Item)
item.tags.append("x")
items = DECODER.decode(ENCODER.encode([item, Item("b")]))
more = msgspec.msgpack.decode(msgspec.msgpack.encode(items), type=list[Item])
try:
    msgspec.convert({"name": 1}, Item)
except msgspec.ValidationError as error:
    problem = str(error)
changed = msgspec.structs.replace(more[0], name="c")
return msgspec.to_builtins(items), repr(changed), msgspec.structs.asdict(item)["name"], problem
## ujson
---
return ujson.loads(ujson.dumps({"a": [1, {2}]}, default=list, indent=2))
""")
def test_private_data_is_private(source):
    require_isolated(PRELUDE + source, Level.PRIVATE)


@cases("""
## settings
class Database(BaseModel):
    hosts: list[str] = ["a"]
class Settings(BaseModel, extra="allow"):
    database: Database = Database()
    _key: str = "k"
SETTINGS = Settings(more=[1])
---
return SETTINGS.database.hosts[0], SETTINGS._key, len(SETTINGS.more), SETTINGS.model_dump_json()
## a dump of shared models is a copy
class Item(BaseModel):
    tags: list[str]
ITEMS = [Item(tags=["a"])]
---
dumps = [item.model_dump() for item in ITEMS]
dumps[0]["tags"].append("b")
return dumps
## shared input
class Item(BaseModel):
    tags: list[str]
ROW = {"tags": ["a"]}
---
item = Item(**ROW)
item.tags.append("b")
return item.tags
## shared structs
class Item(msgspec.Struct):
    tags: list[str]
ITEMS = [Item(["a"])]
---
return msgspec.json.encode(ITEMS), ITEMS[0].tags[0]
""")
def test_shared_data_is_reading(source):
    assert require_isolated(PRELUDE + source).level is Level.READING


FIELDS = """
Annotated[int, AfterValidator(note)]
Annotated[int, BeforeValidator(note)]
Annotated[int, PlainValidator(note)]
Annotated[int, WrapValidator(lambda value, handler: handler(note()))]
Annotated[int, PlainSerializer(note)]
Annotated[int, WrapSerializer(lambda value, handler: handler(note()))]
Annotated[int, Field(exclude_if=lambda _: note(False))]
Annotated[int, __import__("annotated_types").Predicate(note)]
Annotated[Annotated[int, Tag("1")] | Annotated[str, Tag("2")], Discriminator(lambda v: note("1"))]
"""


@pytest.mark.parametrize("annotation", FIELDS.strip().splitlines())
@pytest.mark.parametrize("name", ["default", "metadata"])
def test_a_callback_deep_in_a_model_counts(annotation, name):
    pytest.importorskip("pydantic", "2.12" if "exclude_if" in annotation else None)
    require_home(f"""{PRELUDE}
class Inner(BaseModel):
    {name}: {annotation}
class Outer(BaseModel):
    parts: dict[str, list[Inner | None]]
---
Outer(parts={{"a": [{{"{name}": 1}}]}}).model_dump()
""")


@cases("""
## default factory
class Item(BaseModel):
    n: int = Field(default_factory=note)
---
Item()
## factory that gives shared data
class Item(BaseModel):
    box: list = Field(default_factory=lambda: BOX)
---
Item().box.append(1)
## private attribute's factory
class Item(BaseModel):
    _n: int = PrivateAttr(default_factory=note)
---
Item()
## field of any type keeps its input
class Item(BaseModel):
    box: Any
---
Item.model_validate({"box": BOX}).box.append(1)
## unvalidated field keeps its input
class Item(BaseModel):
    box: list[int]
---
Item.model_construct(box=BOX).box.append(1)
## bare list keeps its items
class Item(BaseModel):
    boxes: list
---
Item(boxes=[BOX]).boxes[0].append(1)
## extra field
class Item(BaseModel, extra="allow"):
    pass
---
Item(box=BOX).box.append(1)
## instance passes through
class Inner(BaseModel):
    n: int = 0
class Outer(BaseModel):
    inner: Inner
BOX = Inner()
---
Outer(inner=BOX).inner.n += 1
## shallow copy
class Item(BaseModel):
    tags: list[int] = []
BOX = Item()
---
BOX.model_copy().tags.append(1)
## shared model's private attribute
class Item(BaseModel):
    _seen: list = []
ITEM = Item(); BOX = ITEM._seen
---
ITEM._seen.append(1)
## shared model's cached property
class Item(BaseModel):
    @computed_field
    @functools.cached_property
    def n(self) -> int: return 1
ITEM = Item(); BOX = vars(ITEM)
---
ITEM.model_dump()
## computed field in repr
class Item(BaseModel):
    @computed_field
    @property
    def n(self) -> int: return note()
---
f"{Item()}"
## field in repr
class Noisy:
    def __repr__(self): return str(note())
class Item(BaseModel):
    part: Any
---
repr(Item(part=Noisy()))
## validator changes its input
class Item(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def fill(cls, data): data["n"] = 1; return data
BOX = {}
---
Item.model_validate(BOX)
## validation context
class Item(BaseModel):
    n: int
    @field_validator("n")
    @classmethod
    def count(cls, value, info): info.context.append(value)
---
Item.model_validate({"n": 1}, context=BOX)
## assignment is validated
class Item(BaseModel, validate_assignment=True):
    n: Annotated[int, AfterValidator(lambda n: n and note())] = 0
TEMPLATE = Item()
---
TEMPLATE.model_copy().n = 1
## nested constructor
class Inner(BaseModel):
    def __init__(self, **data): note(); super().__init__(**data)
class Outer(BaseModel):
    inner: Inner
---
Outer.model_validate_json('{"inner": {}}')
## post-init
class Item(BaseModel):
    def model_post_init(self, context): note()
---
Item.model_validate({})
## property read from attributes
class Row:
    @property
    def other(self): return note()
class Item(BaseModel):
    n: int = Field(alias="other")
---
Item.model_validate(Row(), from_attributes=True)
## error holds its input
class Item(BaseModel):
    n: int
---
try:
    Item(n=BOX)
except ValidationError as error:
    error.errors()[0]["input"].append(1)
## model inside a field of any type
class Inner(BaseModel):
    @model_serializer
    def dump(self): return note()
class Outer(BaseModel):
    part: Any
---
Outer(part=[Inner()]).model_dump_json()
## enumeration's _missing_
class Size(enum.Enum):
    ONE = 1
    @classmethod
    def _missing_(cls, value): return cls(note())
SIZES = TypeAdapter(Size)
---
SIZES.validate_python(2)
## dataclass's post-init
@dataclass
class Point:
    def __post_init__(self): note()
POINTS = TypeAdapter(list[Point])
---
POINTS.validate_json("[{}]")
## struct's post-init
class Item(msgspec.Struct):
    def __post_init__(self): note()
---
Item()
## struct named in an expression
class Item(msgspec.Struct):
    def __post_init__(self): note()
---
msgspec.json.decode(b'{"a": [{}]}', type=dict[str, list[Item]])
## struct in a union
class Item(msgspec.Struct):
    def __post_init__(self): note()
---
msgspec.json.decode(b"{}", type=Item | None)
## nested struct's factory
class Inner(msgspec.Struct):
    n: int = msgspec.field(default_factory=note)
class Outer(msgspec.Struct):
    inner: Inner | None
DECODER = msgspec.json.Decoder(Outer)
---
DECODER.decode(b'{"inner": {}}')
## struct keeps its argument
class Item(msgspec.Struct):
    box: list
---
Item(BOX).box.append(1)
## convert keeps its input
class Item(msgspec.Struct):
    box: Any
---
msgspec.convert({"box": BOX}, Item).box.append(1)
## shared struct
class Item(msgspec.Struct):
    n: int
BOX = Item(0)
---
BOX.n += 1
## encoder's hook
ENCODER = msgspec.json.Encoder(enc_hook=lambda _: note())
---
ENCODER.encode([object()])
## decoder's hook
DECODER = msgspec.json.Decoder(complex, dec_hook=lambda cls, value: note(1j))
---
DECODER.decode(b"1")
## ujson's toDict
class Item:
    def toDict(self): return note({})
---
ujson.dumps([Item()])
## ujson's default
---
ujson.dumps({1}, default=lambda _: note())
## ujson to a shared file
class File:
    def write(self, text): note()
---
ujson.dump(1, File())
""")
def test_what_writes_stays_home(source):
    require_home(PRELUDE + source)


def test_a_model_that_builds_itself_later_is_judged_again_then():
    program = load(f"""{PRELUDE}
class Item(BaseModel, defer_build=True):
    n: int
---
return Item(n=1).n
""")
    verdict = judge(program.subject())
    assert (verdict.level, run(program)) == (Level.HOME, 1)
    assert not verdict.holds()
    assert judge(program.subject()).level is Level.PRIVATE


def test_orjson():
    pytest.importorskip("orjson", reason="orjson has no build for this interpreter")
    source = f"""{PRELUDE}
import orjson
@dataclass
class Item:
    tags: set
---
return orjson.loads(orjson.dumps(Item({{1}}), default=DEFAULT, option=orjson.OPT_INDENT_2))
"""
    require_isolated(source.replace("DEFAULT", "list"), Level.PRIVATE)
    require_home(source.replace("DEFAULT", "lambda _: note()"))


def test_yaml_until_the_application_registers_a_constructor(monkeypatch):
    source = f"""{PRELUDE}
import yaml
---
return yaml.safe_dump(yaml.safe_load("a: [1, 2020-01-02]"), sort_keys=False)
"""
    verdict = require_isolated(source, Level.PRIVATE)
    program = load(source)
    monkeypatch.setitem(program.yaml.SafeLoader.yaml_constructors, "!note", program.note)
    assert not verdict.holds()
    assert judge(program.subject()).level is Level.HOME


@pytest.mark.parametrize(
    ("limit", "level"), [("msgspec.Meta(ge=0)", Level.PRIVATE), ("limit()", Level.HOME)]
)
def test_judging_runs_nothing_in_a_structs_annotations(monkeypatch, limit, level):
    program = load(f"""
        import msgspec
        BOX = []
        def limit(): BOX.append(1); return msgspec.Meta(ge=0)
        class Inner(msgspec.Struct):
            n: "typing.Annotated[int, {limit}]"
        class Outer(msgspec.Struct):
            parts: list["Inner"]
        ---
        return msgspec.json.decode(b'{{"parts": []}}', type=Outer).parts
    """)
    monkeypatch.setitem(sys.modules, "program", program)
    assert judge(program.subject()).level is level
    assert not program.BOX
