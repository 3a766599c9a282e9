"""Writes random asyncio programs, as source text, in which timers fire while tasks compute.

Each is one scene. Its tasks wake EARLY and compute until after LATE, when something else is due.
On asyncio the order is certain, unless the whole process is held up for the time between the two.
"""

from textwrap import indent

PRELUDE = """
import dataclasses
import time
import weakref

EARLY, LATE, WORK = 0.004, 0.03, 0.04


def compute(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


class Holder:
    def __init__(self, value=None):
        self.value = value


async def all_wake_together():
    await asyncio.sleep(0)
    compute(2 * EARLY)


async def finish(tasks):
    await asyncio.wait(tasks)
    await asyncio.sleep(0)
    return [*LOG, *map(outcome, tasks)]
"""

ENDINGS = [
    "return tag",
    "return tag, TABLE['key']",
    "raise Trouble(tag)",
    "await asyncio.sleep(0)\nreturn tag",
]
OBSERVERS = [
    "LOG.append(len((await asyncio.wait(tasks, timeout=LATE))[0]))",
    "await asyncio.sleep(LATE)\nLOG.append([task.cancel() for task in tasks])",
    "await asyncio.sleep(LATE)\nLOG.append([task.done() for task in tasks])",
    "await asyncio.sleep(LATE)\nTABLE['key'] += 1",
    "loop.call_later(LATE, tasks[-1].cancel)",
    "loop.call_later(LATE, lambda: LOG.append([task.done() for task in tasks]))",
    "loop.call_at(loop.time() + LATE, TABLE.update, {'key': 1})",
    "try:\n    async with asyncio.timeout(LATE):\n        await tasks[0]\n"
    "except (TimeoutError, Trouble) as error:\n    LOG.append(type(error).__name__)",
    "try:\n    await asyncio.wait_for(asyncio.shield(tasks[-1]), LATE)\n"
    "except (TimeoutError, Trouble) as error:\n    LOG.append(type(error).__name__)",
]


def timers(random):
    """A timer falls due while steps that were due before it still compute."""
    return f"""
async def worker(tag):
    await asyncio.sleep(EARLY)
    compute(WORK)
{indent(random.choice(ENDINGS), "    ")}

async def main():
    loop = asyncio.get_running_loop()
    tasks = [follow(n, asyncio.create_task(worker(n))) for n in range({random.randint(1, 3)})]
    await all_wake_together()
{indent(random.choice(OBSERVERS), "    ")}
    return await finish(tasks)
"""


# Module-level code, what a task does before it waits, the place, and how `main` fills it.
PLACES = [
    ("", "pass", "variable", "variable = counts"),
    ("PLACE = None", "pass", "PLACE", "global PLACE; PLACE = counts"),
    ("class Place: value = None", "pass", "Place.value", "Place.value = counts"),
    ("", "pass", "given.value", "holder.value = counts"),
    ("PLACE = [Holder()]", "held = PLACE[0]", "held.value", "PLACE.pop().value = counts"),
    ("PLACE = {0: []}", "held = PLACE[0]", "held[0]", "PLACE.pop(0).append(counts)"),
]
COUNTING = [
    ("[0]", "IT[0]", "IT[0] = count + 1", "counts"),
    ("{'n': 0}", "IT.get('n')", "IT.update(n=count + 1)", "counts"),
    ("Holder(0)", "IT.value", "IT.value = count + 1", "counts.value"),
]


def late_binding(random):
    """Tasks count in an object that is put in its place only after they have started."""
    setting, before, place, fill = random.choice(PLACES)
    counts, read, write, total = (each.replace("IT", place) for each in random.choice(COUNTING))
    return f"""
{setting}

async def main():
    variable, holder = None, Holder()

    async def worker(given):
        {before}
        await asyncio.sleep(LATE)
        count = {read}
        compute(EARLY)
        {write}

    tasks = [asyncio.create_task(worker(holder)) for _ in range({random.randint(2, 4)})]
    await asyncio.sleep(EARLY)
    counts = {counts}
    {fill}
    return await finish(tasks), {total}
"""


CLASS = "class Limits:\n    low = high = 0"
FROZEN = "@dataclasses.dataclass(frozen=True)\nclass Pair:\n    low: int\n    high: int"
# Module-level code, how a setting is read, and how one is changed by its name.
SETTINGS = [
    (CLASS, "Limits.{}", "setattr(Limits, name, 1)"),
    (CLASS, "Limits().{}", "setattr(type(Limits()), name, 1)"),
    (f"{CLASS}\nALL = [Limits]", "Limits().{}", "for each in ALL: each.low = each.high = 1"),
    ("low = high = 0", "{}", "globals()[name] = 1"),
    ("low = high = 0", "{}", "exec(name + ' = 1', globals())"),
    ("import sys\nlow = high = 0", "{}", "setattr(sys.modules[__name__], name, 1)"),
    ("low = high = lambda: 0", "{}()", "globals().update({name: lambda: 1})"),
    (f"{FROZEN}\nPAIR = Pair(0, 0)", "PAIR.{}", "object.__setattr__(PAIR, name, 1)"),
]
CHANGES = [
    "await asyncio.sleep(LATE)\n    change(NAMES)",
    "asyncio.get_running_loop().call_later(LATE, change, NAMES)",
]


def reflection(random):
    """Two settings change in one step, while tasks are between reading the one and the other."""
    setting, read, store = random.choice(SETTINGS)
    return f"""
{setting}
NAMES = ("low", "high")

def change(names):
    for name in names:
        {store}

async def worker():
    await asyncio.sleep(EARLY)
    first = {read.format("low")}
    compute(WORK)
    return first, {read.format("high")}

async def main():
    tasks = [asyncio.create_task(worker()) for _ in range({random.randint(1, 3)})]
    await all_wake_together()
    {random.choice(CHANGES)}
    return await finish(tasks)
"""


# Each defines `lease`, which makes an object that writes to the log when it is freed.
LEASES = [
    "class lease:\n    def __del__(self): LOG.append('freed')",
    "def lease():\n    weakref.finalize(made := Holder(), LOG.append, 'freed')\n    return made",
    "def lease():\n    SHARED[weakref.ref(made := Holder(), lambda _: LOG.append('freed'))] = 0\n"
    "    return made",
    "def leasing():\n    try: yield\n    finally: LOG.append('freed')\n"
    "def lease():\n    next(made := leasing())\n    return made",
]
CONTAINERS = ["{}", "[{}]", "({},)", "dict(a=[{}])", "Holder({})", "(lambda a: lambda: a)({})"]


def finalisers(random):
    """Tasks drop the last reference to an object while a step of `main` watches the log."""
    argument = random.choice(CONTAINERS).format("lease()")
    return f"""
{random.choice(LEASES)}

async def worker(given):
    await asyncio.sleep(LATE)
    {random.choice(["del given", "given = None", "pass"])}
    compute(EARLY)

async def main():
    tasks = [asyncio.create_task(worker({argument})) for _ in range({random.randint(1, 3)})]
    await asyncio.sleep(EARLY)
    before = len(LOG)
    compute(WORK)
    LOG.append(("freed meanwhile", len(LOG) - before))
    return await finish(tasks)
"""


SCENES = [timers, late_binding, reflection, finalisers]
