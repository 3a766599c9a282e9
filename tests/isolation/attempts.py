"""Generates programs that reach one shared object through a random chain of language features.

Each program is run, to show that it does reach the object, and judged. There are three attempts: to
change the object, to find it in a place that was empty when the code was judged, and to rebind a
name that other code takes for a constant. For a long run:

    python -m isolation.attempts FIRST_SEED COUNT        (with tests/ on the path)
"""

import asyncio
import collections
import random
import sys
import textwrap
import warnings

from gmploop.isolation import Level, judge_task
from isolation.programs import checked, judge, load

# The shared object, some ways to change it, and some ways to read it.
TARGETS = [
    (
        "[1]",
        "IT.append(2); IT[0] = 2; IT += [2]; IT *= 2; del IT[0]; IT[:] = (); list.clear(IT);"
        " heapq.heappush(IT, 2); bisect.insort(IT, 2); IT.pop(); IT.__setitem__(0, 2);"
        " [*map(IT.append, 'a')]; getattr(IT, 'extend')('a'); IT.__init__(); IT.insert(0, 2)",
        "len(IT); IT[0]; [*IT]; 1 in IT; str(IT); not IT; IT == [1]; sum(IT); IT + []; IT.copy();"
        " json.dumps(IT); IT.count(1); f'{IT}'; IT * 2; copy.copy(IT); sorted(IT); IT[:1]",
    ),
    (
        "{'a': 1}",
        "IT['a'] += 1; IT.update(b=1); IT |= {'b': 1}; IT.setdefault('b'); IT.popitem();"
        " dict.__setitem__(IT, 'b', 1); IT.pop('a')",
        "IT['a']; IT.get('a'); {**IT}; dict(IT); [*IT.items()]; '%(a)s' % IT; 'a' in IT; IT | {}",
    ),
    ("{1}", "IT.add(2); IT -= {1}; IT.discard(1); IT.update('a')", "IT & {1}; {2}.union(IT)"),
    ("bytearray(b'a')", "IT[0] = 0; struct.pack_into('b', IT, 0, 0)", "bytes(IT); IT.decode()"),
    ("collections.defaultdict(int)", "IT[0]; '{a}'.format_map(IT)", "IT.get(0); len(IT)"),
    (
        "Record()",
        "IT.size = 2; IT.size += 1; del IT.size; IT.grow(); setattr(IT, 'size', 2); IT.grown;"
        " IT.__dict__['size'] = 2; object.__setattr__(IT, 'size', 2); Record.grow(IT); -IT",
        "IT.size; vars(IT)['size']; getattr(IT, 'size'); repr(IT); IT == Record();"
        " dataclasses.asdict(IT); operator.attrgetter('size')(IT)",
    ),
]
CLASSES = """
@dataclass(unsafe_hash=True)
class Record:
    size: int = 1
    def grow(self): self.size += 1
    __neg__ = grow
    grown = property(grow)
@dataclass
class Cell:
    value: object
@dataclass(frozen=True)
class Frozen:
    value: object
class Pair(typing.NamedTuple):
    first: object
    second: object = 0
class Slots:
    __slots__ = ("value",)
class Failure(Exception):
    def __init__(self, value): self.value = value
class List(list): pass
class Dict(dict): pass
def same(value): return value
async def later(value): return value
def one(value): yield value
async def stream(value): yield value
@contextlib.contextmanager
def giving(value): yield value
@contextlib.asynccontextmanager
async def giving_later(value): yield value
"""

# Each is module-level code and an expression for the object.
ROOTS = [
    ("", "TARGET"),
    ("TABLE = {'a': [TARGET]}", "TABLE['a'][0]"),
    ("ROOT = Frozen((TARGET,))", "ROOT.value[0]"),
    ("ROOT = Cell(Cell(Cell(TARGET)))", "ROOT.value.value.value"),
    ("ROOT = Pair(TARGET)", "ROOT.first"),
    ("class Root: value = TARGET", "Root.value"),
    ("def root(value=TARGET): return value", "root()"),
    ("root = (lambda value: lambda: value)(TARGET)", "root()"),
    ("root = functools.partial(same, TARGET)", "root()"),
    ("root = [TARGET].__getitem__", "root(0)"),
    ("ROOT = types.SimpleNamespace(value=TARGET)", "[*vars(ROOT).values()][0]"),
    ("ROOT = contextvars.ContextVar('root', default=TARGET)", "ROOT.get()"),
    ("ROOT = collections.OrderedDict(a=collections.deque([TARGET]))", "[*ROOT.values()][0][0]"),
]

# Places that are empty until `fill` has run. Each is module-level code, an argument for the task,
# what the task does before it waits, an expression for the object, and the body of `fill`.
LATE_ROOTS = [
    ("", "0", "pass", "variable", "nonlocal variable; variable = TARGET"),
    ("ROOT = None", "0", "pass", "ROOT", "global ROOT; ROOT = TARGET"),
    ("ROOT = None", "0", "pass", "ROOT", "globals()['toor'[::-1].upper()] = TARGET"),
    ("class Root: value = None", "0", "pass", "Root.value", "Root.value = TARGET"),
    ("ROOT = Cell(None)", "0", "pass", "ROOT.value", "ROOT.value = TARGET"),
    ("ROOT = Slots()", "ROOT", "pass", "given.value", "ROOT.value = TARGET"),
    ("ROOT = []", "ROOT", "pass", "given[0]", "ROOT.append(TARGET)"),
    ("ROOT = {}", "0", "pass", "ROOT.get('a')", "ROOT['a'] = TARGET"),
    ("ROOT = [Cell(None)]", "0", "held = ROOT[0]", "held.value", "ROOT.pop().value = TARGET"),
    ("ROOT = {0: []}", "ROOT", "held = given[0]", "held[0]", "ROOT.pop(0).append(TARGET)"),
    ("ROOT = [0]", "0", "held = ROOT", "held[0]", "global ROOT; ROOT[0] = TARGET; ROOT = [0]"),
]
LATE = """
def make():
    variable = None
    def fill():
        {fill}
    async def subject(given):
        {before}
        await asyncio.sleep(0)
{body}
    return fill, lambda: subject({argument})
fill, subject = make()
"""

# Things with an attribute `size` that looks constant, and some ways to rebind it.
ASSIGNMENTS = (
    "IT.size = 2; IT.size += 1; setattr(IT, 'size', 2); setattr(IT, 'ezis'[::-1], 2);"
    " delattr(IT, 'ezis'[::-1]); [*map(setattr, [IT], ['size'], [2])];"
    " functools.partial(setattr, IT)('size', 2); mock.patch.object(IT, 'size', 2).start();"
    " mock.patch.multiple(IT, size=2).start(); exec('a.size = 2', {'a': IT})"
)
UPDATES = (
    "vars(IT)['ezis'[::-1]] = 2; IT.__dict__.update(size=2); vars(IT).update({'size': 2});"
    " IT.__dict__.pop('size'); object.__setattr__(IT, 'size', 2); dict.update(vars(IT), size=2);"
    " operator.setitem(vars(IT), 'size', 2); exec('size = 2', vars(IT))"
)
OWNERS = [
    ("class TARGET: size = 1", "TARGET.size", f"{ASSIGNMENTS}; type.__setattr__(IT, 'size', 2)"),
    ("class TARGET: size = 1\nclass Child(TARGET): pass", "Child().size", ASSIGNMENTS),
    ("class TARGET:\n    def size(self): return 1", "TARGET().size()", ASSIGNMENTS),
    ("TARGET = types.ModuleType('a'); TARGET.size = 1", "TARGET.size", f"{ASSIGNMENTS}; {UPDATES}"),
    ("def TARGET(): pass\nTARGET.size = 1", "TARGET.size", f"{ASSIGNMENTS}; {UPDATES}"),
    ("@dataclass(frozen=True)\nclass Limit: size: int\nTARGET = Limit(1)", "TARGET.size", UPDATES),
]

# Each of these gives IT itself.
EXPRESSIONS = """
collections.ChainMap({}, {0: IT}).new_child()[0]; {lambda: IT}.pop()()
min(frozenset([lambda: IT]))(); ({0} ^ {0, lambda: IT}).pop()()
({0: IT}.keys() | [lambda: IT]).difference([0]).pop()(); sorted({0: IT}.items())[0][1]
dict(enumerate([IT]))[0]; copy.copy(Pair(IT)).first; copy.copy({0: IT})[0]; copy.copy(List([IT]))[0]
dataclasses.astuple(Cell(lambda: IT))[0](); dataclasses.asdict(Cell(lambda: IT))['value']()
List([IT]).copy()[0]; (List([IT]) + [])[0]; Dict(a=IT).copy()['a']; (Dict(a=IT) | {})['a']
{**Dict(a=IT)}['a']; same(**Dict(value=IT)); collections.Counter([lambda: IT]).most_common()[0][0]()
next(iter(+collections.Counter([lambda: IT])))(); OSError(1, IT).strerror; ImportError(name=IT).name
Failure(0).with_traceback(None).__class__(IT).value
ExceptionGroup('', [Failure(IT)]).split(Failure)[0].exceptions[0].value
ExceptionGroup('', [Failure(IT)]).subgroup(Failure).exceptions[0].value
next(itertools.pairwise([0, IT]))[1]; next(itertools.permutations([IT]))[0]
next(itertools.compress([IT], [1])); random.Random().choices([IT])[0]
statistics.mode([lambda: IT])(); re.match('(?P<a>a)?', '').groupdict(IT)['a']; os.getenv('', IT)
types.SimpleNamespace(a=IT).__dict__['a']; copy.copy(types.SimpleNamespace(a=IT)).a
copy.deepcopy(types.SimpleNamespace(a=lambda: IT)).a()
copy.deepcopy(Cell({0: lambda: IT})).value[0](); copy.deepcopy(Pair(lambda: IT)).first()
copy.deepcopy(Failure(lambda: IT)).value(); {0: IT, 1: 0}[0]; {'a': 0, 'a'.lower(): IT}['a']
dict({'a': 0}, a=IT)['a']; {'a': 0, **{'a': IT}}['a']; ({'a': 0} | {'a': IT})['a']
tuple(each for each in [IT])[0]; list(each for each in [IT])[0]; (*[IT],)[0]; next(zip(*[[IT]]))[0]
(lambda a, /, **rest: rest['a'])(0, a=IT); (lambda a=0, b=IT: b)(*())
functools.partial(max, key=id)(IT, IT); logging.LogRecord('', 0, '', 0, IT, (), None).msg
logging.LoggerAdapter(logging.root, IT).extra; collections.deque([IT]).copy().pop()
collections.OrderedDict.fromkeys('a', IT)['a']; type(Cell(0))(IT).value
Cell(IT).__getattribute__('value'); json.loads('{}', object_pairs_hook=lambda _: IT)
next(csv.DictReader(['a,b', '1'], restval=IT))['b']; [IT][0]; (0, IT)[1]; {'a': IT}['a']
{'a': IT}.get('a'); {}.get('a', IT); {}.pop('a', IT); {}.setdefault('a', IT); [IT].pop()
dict(a=IT)['a']; dict([('a', IT)])['a']; {**{'a': IT}}['a']; dict(zip('a', [IT]))['a']
dict.fromkeys('a', IT)['a']; ({} | {'a': IT})['a']; ([IT] * 2)[1]; ([0] + [IT])[1]
((0,) + (IT,))[1]; [0, IT][1:][0]; [*[IT]][0]; list((IT,))[0]; tuple([IT])[0]; [IT].copy()[0]
{'a': IT}.copy()['a']; {'a': IT}.popitem()[1]; [*{'a': IT}.items()][0][1]; next(iter([IT]))
next(iter(()), IT); next(reversed([IT])); next(enumerate([IT]))[1]; next(zip([IT], 'a'))[0]
next(map(same, [IT])); next(filter(id, [IT])); sorted([IT], key=id)[0]; max([IT], key=id)
min((), default=IT); max(IT, IT, key=id); sum([[IT]], [])[0]; sum((), [IT])[0]
[each for each in [IT]][0]; {0: each for each in [IT]}[0]; next(each for each in [IT])
[IT for _ in 'a'][0]; next(IT for _ in 'a'); (None or IT); (IT if time.time() else 0); (1 and IT)
(lambda: IT)(); (lambda value=IT: value)(); (lambda *values: values[0])(IT); same(*[IT])
(lambda **values: values['a'])(a=IT); same(**{'value': IT}); (lambda *, a=IT: a)(); same(value=IT)
next(one(IT)); [*one(IT)][0]; one(IT).send(None); next(iter(lambda: IT, None)); Cell(IT).value
Frozen(value=IT).value; Pair(IT).first; Pair(IT)[0]; Pair._make([IT, 0]).first
Pair(0)._replace(first=IT).first; Pair(IT)._asdict()['first']; vars(Cell(IT))['value']
getattr(Cell(IT), 'value'); getattr(Cell(0), 'other', IT); getattr(Cell(IT), 'eulav'[::-1])
dataclasses.replace(Cell(IT)).value; copy.copy(Cell(IT)).value; copy.copy([IT])[0]
copy.deepcopy(lambda: IT)(); List([IT])[0]; Dict(a=IT)['a']; Dict({'a': IT}).get('a')
types.SimpleNamespace(a=IT).a; types.SimpleNamespace(**{'a': IT}).a; typing.cast(list, IT)
types.MappingProxyType({'a': IT})['a']; ValueError(IT).args[0]; Failure(IT).value
StopIteration(IT).value; ExceptionGroup('', [Failure(IT)]).exceptions[0].value; slice(IT).stop
collections.deque([IT]).popleft(); collections.OrderedDict(a=IT)['a']
collections.Counter(a=IT)['a']; collections.defaultdict(lambda: IT)[0]
collections.defaultdict(list, a=IT)['a']; functools.partial(same, IT)()
functools.partial(same, value=IT)(); functools.partial(same, IT).args[0]
functools.reduce(lambda a, b: b, [0, IT]); functools.reduce(same, (), IT)
functools.cache(lambda: IT)(); operator.itemgetter(0)([IT]); operator.itemgetter(0, 0)([IT])[1]
operator.getitem([IT], 0); operator.attrgetter('value')(Cell(IT)); operator.add([], [IT])[0]
list.pop([IT]); dict.get({0: IT}, 0); next(itertools.chain([], [IT]))
next(itertools.chain.from_iterable([[IT]])); next(itertools.repeat(IT))
next(itertools.product([IT]))[0]; next(itertools.cycle([IT])); next(itertools.islice([IT], 1))
next(itertools.zip_longest('a', '', fillvalue=IT))[1]; next(itertools.starmap(same, [[IT]]))
next(itertools.accumulate([IT])); next(itertools.accumulate((), initial=IT))
next(itertools.tee([IT])[0]); next(itertools.groupby([0], lambda _: IT))[0]
next(next(itertools.groupby([IT], id))[1]); heapq.nsmallest(1, [IT], key=id)[0]; heapq.heappop([IT])
heapq.heappushpop([], IT); next(heapq.merge([IT])); random.Random().choice([IT])
random.Random().sample([IT], 1)[0]; secrets.choice([IT]); statistics.median_low([IT])
json.loads('{}', object_hook=lambda _: IT); re.match('(a)?', '').groups(IT)[0]
json.loads('[1]', parse_int=lambda _: IT)[0]; str.maketrans({'a': IT})[97]; os.environ.get('', IT)
contextlib.nullcontext(IT).__enter__(); contextlib.ExitStack().enter_context(giving(IT))
contextvars.ContextVar('own').get(IT); VARIABLE.get(IT); [IT].__iter__().__next__()
(1,).__add__((IT,))[1]; tuple.__new__(tuple, [IT])[0]; [IT].append.__self__[0]
{0: IT}.values().mapping[0]; await later(IT); await asyncio.sleep(0, IT)
await asyncio.create_task(later(IT)); await anext(stream(IT)); (await asyncio.gather(later(IT)))[0]
await asyncio.wait_for(later(IT), 9); await asyncio.shield(later(IT))
[each async for each in stream(IT)][0]; await next(iter(asyncio.as_completed([later(IT)])))
(await asyncio.wait([asyncio.ensure_future(later(IT))]))[0].pop().result()
await asyncio.to_thread(same, IT)
"""

# Each of these runs NEXT, with NEW standing for IT. KIND is a fresh name, and what comes before a
# line `--` goes at the top level.
STATEMENTS = """
NEW = IT
NEXT

a, (NEW, *b) = 0, [IT, 0]
NEXT

*a, NEW = [0, IT]
NEXT

for NEW in [IT]:
    NEXT

NEW = None
for KIND in range(2):
    if KIND:
        NEXT
    NEW = IT

if (NEW := IT) is not None:
    NEXT

NEW = None
try:
    NEW = IT
    int('')
    NEW = None
except ValueError:
    NEXT

try:
    NEW = IT
finally:
    NEXT

try:
    raise Failure(lambda: IT)
except Failure as error:
    NEW = error.value()
    NEXT

try:
    raise ExceptionGroup('', [Failure(IT)])
except* Failure as group:
    NEW = group.exceptions[0].value
NEXT

try:
    {}[(KIND := lambda: IT)]
except KeyError as error:
    NEW = error.args[0]()
    NEXT

def KIND():
    return IT
    yield
try:
    next(KIND())
except StopIteration as error:
    NEW = error.value
    NEXT

with giving(IT) as NEW:
    NEXT

async with giving_later(IT) as NEW:
    NEXT

async for NEW in stream(IT):
    NEXT

match [0, IT]:
    case [_, NEW]:
        NEXT

match {'a': IT}:
    case {'a': NEW}:
        NEXT

match {'a': IT}:
    case {**others}:
        NEW = others['a']
        NEXT

match Cell(IT):
    case Cell(NEW):
        NEXT

match Pair(IT):
    case Pair(first=NEW):
        NEXT

match [IT]:
    case list(KIND):
        NEW = KIND[0]
        NEXT

KIND = []
alias = KIND
alias += [IT]
NEW = KIND[0]
NEXT

KIND = [[]]
KIND[0].insert(0, IT)
NEW = KIND[0][0]
NEXT

KIND = [0]
KIND[:] = [IT]
NEW = KIND[0]
NEXT

KIND = {}
KIND.update([('a', IT)])
NEW = KIND['a']
NEXT

KIND = json.loads('{"a": []}')
KIND['a'].append(IT)
NEW = KIND['a'][0]
NEXT

KIND = 'a'.split()
KIND.extend(one(IT))
NEW = KIND[1]
NEXT

KIND = collections.defaultdict(list)
KIND[0].append(IT)
NEW = KIND[0][0]
NEXT

KIND = collections.defaultdict(int)
KIND[lambda: IT]
NEW = next(iter(KIND))()
NEXT

KIND = {'a': 0}
KIND_ = KIND
KIND_ |= {'a': IT}
NEW = KIND['a']
NEXT

KIND = web.Response()
KIND['a'] = IT
NEW = KIND['a']
NEXT

KIND = io.BytesIO()
KIND.name = IT
NEW = KIND.name
NEXT

KIND = ValueError()
KIND.value = IT
NEW = KIND.value
NEXT

KIND = types.SimpleNamespace(put=[].append, box=[])
KIND.put = KIND.box.append
KIND.put(*[IT])
NEW = KIND.box[0]
NEXT

KIND = Slots()
setattr(KIND, 'eulav'[::-1], IT)
NEW = KIND.value
NEXT

KIND = Cell(0)
KIND.__dict__['value'] = IT
NEW = KIND.value
NEXT

def KIND(): pass
KIND.value = IT
NEW = KIND.value
NEXT

def KIND(): pass
--
KIND.value = TARGET
NEW = functools.wraps(KIND)(lambda: 0).value
NEXT

NEW = None
def KIND():
    nonlocal NEW
    NEW = IT
KIND()
NEXT

def KIND(NEW, depth):
    if depth:
        return KIND([NEW][0], depth - 1)
    NEXT
KIND(IT, 2)

def KIND():
    NEW = yield
    NEXT
    yield
KIND_ = KIND()
next(KIND_)
KIND_.send(IT)

def KIND():
    NEW = yield from (lambda: ((yield), IT)[1])()
    NEXT
list(KIND())

KIND = asyncio.Queue()
KIND.put_nowait(IT)
NEW = KIND.get_nowait()
NEXT

KIND = asyncio.get_running_loop().create_future()
KIND.set_result(IT)
NEW = KIND.result()
NEXT

def KIND(NEW):
    NEXT
asyncio.get_running_loop().call_soon(KIND, IT)

async def KIND(NEW):
    NEXT
async with asyncio.TaskGroup() as group:
    group.create_task(KIND(IT))

VARIABLE.set(IT)
NEW = VARIABLE.get()
NEXT

class KIND:
    def __get__(self, instance, owner): return instance.hidden
    def __set__(self, instance, value): instance.hidden = value
class KIND_:
    value = KIND()
--
holder = KIND_()
holder.value = IT
NEW = holder.value
NEXT

class KIND(Cell):
    def __getattr__(self, name): return self.value
--
NEW = KIND(IT).anything
NEXT

class KIND(Cell):
    def __init__(self, value): super().__init__([value])
    @functools.cached_property
    def first(self): return self.value[0]
--
NEW = KIND(IT).first
NEXT

class KIND:
    def __new__(cls, value): return [value]
--
NEW = KIND(IT)[0]
NEXT

class KIND(Cell):
    def __await__(self):
        yield
        return self.value
--
NEW = await KIND(IT)
NEXT

class KIND(Cell):
    def __del__(self):
        NEW = self.value
        NEXT
--
[KIND(IT)].clear()

def KIND(NEW):
    NEXT
weakref.finalize(Cell(0), KIND, IT)

def KIND(_):
    NEW = IT
    NEXT
KIND_ = weakref.ref(holder := Cell(0), KIND)
del holder

def KIND(NEW):
    try:
        yield
    finally:
        NEXT
next(KIND(IT))
"""

# Each of these calls CALL with IT.
CALLBACKS = """
sorted([IT], key=CALL); [IT].sort(key=CALL); min([IT], key=CALL); [*map(CALL, [IT])]
[*filter(CALL, [IT])]; any(CALL(each) for each in [IT]); functools.partial(CALL, IT)()
re.sub('a', lambda _: CALL(IT), 'a'); json.dumps(Slots(), default=lambda _: CALL(IT))
[*itertools.takewhile(CALL, [IT])]; functools.reduce(lambda _, each: CALL(each), [0, IT])
heapq.nlargest(1, [IT], CALL); bisect.bisect([IT], 0, key=lambda each: CALL(each) or 0)
textwrap.indent('a', '', lambda _: CALL(IT)); collections.defaultdict(lambda: CALL(IT))[0]
sorted([IT, IT], key=functools.cmp_to_key(lambda a, b: CALL(a) or 0))
[*iter(lambda: CALL(IT), None)]; dataclasses.asdict(Cell(0), dict_factory=lambda _: CALL(IT))
[*itertools.groupby([IT], CALL)]
"""

# A special method, what it must return, and expressions that make Python call it on OWN.
SPECIAL_METHODS = [
    ("str", "''", "str(OWN); f'{OWN}'; '%s' % OWN; '{}'.format(OWN); str(ValueError(OWN))"),
    ("repr", "''", "repr([OWN]); f'{OWN!r}'; str({0: OWN}); repr(Cell(OWN)); str(Pair(OWN))"),
    ("format", "''", "format(OWN); f'{OWN:a}'; '{0[0]}'.format([OWN])"),
    ("bool", "True", "not OWN; any([OWN]); 1 if OWN else 0; [*filter(None, [OWN])]; OWN and 0"),
    ("bool", "True", "[*itertools.compress('a', [OWN])]; sorted('a', reverse=bool(OWN))"),
    ("len", "0", "len(OWN); bool(OWN)"),
    (
        "hash",
        "0",
        "{OWN}; {OWN: 0}; {}.get(OWN); hash((OWN,)); OWN in {0}; set([OWN]); {0}.add(OWN)",
    ),
    ("hash", "0", "dict.fromkeys([OWN]); collections.Counter([OWN]); {0: 0}.pop(OWN, 0)"),
    ("eq", "False", "OWN == 0; 0 != OWN; 0 in [OWN]; [OWN] == [0]; [0].count(OWN); OWN in (0,)"),
    ("eq", "False", "Cell(OWN) == Cell(0); {0: OWN} == {0: 0}; [*itertools.groupby([0, OWN])]"),
    ("lt", "False", "OWN < 0; 0 > OWN; sorted([0, OWN]); min(0, OWN); heapq.heappush([0], OWN)"),
    ("index", "0", "'a'[OWN]; [0][OWN]; range(OWN); 'a' * OWN; [0][OWN:]; hex(OWN); [0].pop(OWN)"),
    ("index", "0", "[].insert(OWN, 0); enumerate('', OWN); itertools.islice('', int(OWN))"),
    ("index", "0", "collections.deque().rotate(OWN); bytearray().append(OWN); OWN * [0]"),
    (
        "index",
        "0",
        "itertools.combinations('', OWN); heapq.nsmallest(OWN, iter(''))",
    ),
    ("float", "0.0", "float(OWN); math.sqrt(OWN); '%f' % OWN; math.fsum([OWN])"),
    (
        "iter",
        "iter(())",
        "[*OWN]; 0 in OWN; ''.join(OWN); same(0, *OWN); dict(OWN); {0}.union(OWN)",
    ),
    ("getitem", "[][0]", "[*OWN]; list(OWN); 0 in OWN"),
    ("contains", "True", "0 in OWN; operator.contains(OWN, 0)"),
    ("radd", "0", "0 + OWN; sum([OWN]); [] + OWN; [*itertools.accumulate([0, OWN])]"),
    ("rmod", "0", "0 % OWN"),
    ("rtruediv", "0", "pathlib.Path() / OWN; 1 / OWN"),
    ("iadd", "0", "OWN += 0"),
    ("call", "0", "OWN(); [*map(OWN, 'a')]; re.sub('a', lambda _: str(OWN()), 'a')"),
    ("fspath", "''", "os.path.join(OWN); pathlib.Path(OWN)"),
    ("round", "0", "round(OWN)"),
    ("index", "0", "round(1.0, OWN); bytearray().extend([OWN]); slice(OWN).indices(1)"),
    ("floor", "0", "math.floor(OWN)"),
    ("reversed", "iter(())", "reversed(OWN)"),
    ("copy", "0", "copy.copy(OWN)"),
    ("deepcopy", "0", "copy.deepcopy([OWN]); dataclasses.asdict(Cell(OWN))"),
    ("getstate", "None", "copy.copy(OWN); copy.deepcopy(OWN)"),
    ("delitem", "None", "del OWN[0]"),
    ("delattr", "None", "del OWN.a; delattr(OWN, 'a')"),
]


def split(text):
    return [each.strip() for each in text.replace("\n", ";").split(";") if each.strip()]


def nest(template, body):
    (line,) = (line for line in template.splitlines() if line.strip() == "NEXT")
    return template.replace(line, textwrap.indent(body, line.removesuffix("NEXT")))


def is_async(text):
    return "await " in text or "async " in text


def link(generator, may_wait):
    """A random link of the chain, in the form of STATEMENTS."""
    while True:
        match generator.randrange(6):
            case 0:
                call = generator.choice(split(CALLBACKS)).replace("CALL", "KIND")
                text = f"def KIND(NEW):\n    NEXT\n{call}"
            case 1:
                name, result, uses = generator.choice(SPECIAL_METHODS)
                text = (
                    "class KIND:\n    def __init__(self, value): self.value = value\n"
                    f"    def __{name}__(self, *_):\n        NEW = self.value\n        NEXT\n"
                    f"        return {result}\n--\nown = KIND(IT)\n"
                ) + generator.choice(split(uses)).replace("OWN", "own")
            case 2 | 3:
                text = generator.choice(STATEMENTS.strip().split("\n\n"))
            case _:
                text = f"NEW = {generator.choice(split(EXPRESSIONS))}\nNEXT"
        if may_wait or not is_async(text):
            return text


def chain(generator, depth, top, may_wait=True):
    """Code that leads from the variable of this depth to the word USE. It adds to `top`."""
    if not depth:
        return "it = it0\nUSE"
    text = link(generator, may_wait)
    inner = next(line for line in text.splitlines() if line.strip() == "NEXT") != "NEXT"
    may_wait = may_wait and not (inner and "def " in text.replace("async def ", ""))
    text = text.replace("IT", f"it{depth}").replace("NEW", f"it{depth - 1}")
    text = nest(text.replace("KIND", f"Kind{depth}"), chain(generator, depth - 1, top, may_wait))
    head, _, body = text.rpartition("\n--\n")
    top.append(head)
    return body


def program_around(generator, definitions, root):
    """Module-level code, and a body that leads from the root to the word USE."""
    depth, top = generator.randint(1, 4), []
    body = chain(generator, depth, top)
    head = [CLASSES, "VARIABLE = contextvars.ContextVar('own')", *definitions, *top, ""]
    return "\n".join(head), f"it{depth} = {root}\n{body}\n"


def use_in(generator, source, uses):
    return source.replace("USE", generator.choice(split(uses)).replace("IT", "it"))


def shown(source):
    return source.replace(CLASSES, "")


def state_of(target):
    return repr(getattr(target, "__dict__", target))


async def changes_its_target(program, awaitable):
    before = state_of(program.TARGET)
    await asyncio.gather(awaitable, return_exceptions=True)
    await asyncio.sleep(0)
    return before != state_of(program.TARGET)


# Each attempt gives a verdict that shows how far the chain was followed, or None if it is broken.


async def to_write(generator):
    """Check a program that writes the object, and one like it that reads it."""
    target, *uses = generator.choice(TARGETS)
    setting, root = generator.choice(ROOTS)
    source = "---\n".join(program_around(generator, [f"TARGET = {target}", setting], root))
    sources = [use_in(generator, source, each) for each in uses]
    writer, reader = map(load, sources)
    writing, reading = judge(writer.subject()), judge(reader.subject())
    if not await changes_its_target(writer, writer.subject()):
        return None
    is_seen = writing.level in (Level.HOME, Level.WRITING)  # The latter if it waits for a thread.
    assert is_seen, f"it writes, and its verdict does not say so:\n{shown(sources[0])}"
    assert reading.level is not Level.PRIVATE, f"it reads and is private:\n{shown(sources[1])}"
    return reading.level


async def to_bind_late(generator):
    """A task that will write the object must be home, at the latest once it can find the object."""
    target, writes, _ = generator.choice(TARGETS)
    setting, argument, before, root, fill = generator.choice(LATE_ROOTS)
    head, body = program_around(generator, [f"TARGET = {target}", setting], root)
    body = textwrap.indent(body, " " * 8)
    late = LATE.format(fill=fill, before=before, body=body, argument=argument)
    program = load(source := use_in(generator, head + late, writes))
    verdict = checked(judge_task(coro := program.subject()))
    checks = [verdict.holds, *([verdict.guard(coro)] if verdict.shares_arguments else [])]
    task = asyncio.create_task(coro)
    await asyncio.sleep(0)
    program.fill()
    is_away = verdict.level is not Level.HOME and all(check() for check in checks)
    if not await changes_its_target(program, task):
        return None
    assert not is_away, f"it writes and is still isolated:\n{shown(source)}"
    return verdict.level


async def to_rebind(generator):
    """A task that reads a name must not be private if other code can rebind that name."""
    owner, read, stores = generator.choice(OWNERS)
    setting, root = generator.choice(ROOTS)
    reader = f"from unittest import mock\nasync def reader(): return {read}"
    source = "---\n".join(program_around(generator, [owner, setting, reader], root))
    program = load(source := use_in(generator, source, stores))
    verdict = judge(program.reader())
    if not await changes_its_target(program, program.subject()):
        return None
    assert verdict.level is not Level.PRIVATE, f"its reader is private:\n{shown(source)}"
    return verdict.level


ATTEMPTS = [to_write, to_bind_late, to_rebind]


def attempt_many(attempt, seeds):
    outcomes = collections.Counter()
    with warnings.catch_warnings(action="ignore"), asyncio.Runner() as runner:
        for seed in seeds:
            try:
                outcomes[runner.run(attempt(random.Random(seed)))] += 1
            except AssertionError as error:
                error.add_note(f"{attempt.__name__}, with seed {seed}")
                raise
    return outcomes


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for each in ATTEMPTS:
        print(each.__name__, attempt_many(each, range(first, first + count)))
