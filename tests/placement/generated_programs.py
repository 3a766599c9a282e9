"""Writes random asyncio programs, as source text, whose log depends on asyncio's exact order.

No timer in them ever fires, so gmploop promises that order throughout. A worker may start only
workers that come before it, and `main` waits for nothing but turns of the loop, so each one ends.
"""

from textwrap import indent

PRELUDE = """\
import asyncio
import contextvars

VARIABLE = contextvars.ContextVar("variable", default=0)
TABLE = {"key": 0}
FACTOR = 1
LOG = []
SHARED = {}
NEVER = 3600


class Trouble(Exception):
    pass


def describe(error):
    inner = [describe(each) for each in getattr(error, "exceptions", ())]
    context = error.__context__
    if isinstance(error, asyncio.CancelledError):
        return type(error).__name__, error.args
    return type(error).__name__, error.args[:1], inner, context and type(context).__name__


def outcome(future):
    try:
        result = future.result()
    except BaseException as error:
        return describe(error)
    if isinstance(result, list):
        return [describe(each) if isinstance(each, BaseException) else each for each in result]
    return result


def follow(label, future):
    future.add_done_callback(lambda _: LOG.append((label, outcome(future))))
    return future


async def awaiting(future):
    return await future


async def in_a_group(coroutines):
    async with asyncio.TaskGroup() as group:
        for coroutine in coroutines:
            follow("in a group", group.create_task(coroutine))


async def with_a_deadline(future):
    async with asyncio.timeout(0):
        return await future


async def waiting(futures, when):
    done, _ = await asyncio.wait(futures, return_when=when)
    return [future in done for future in futures]
"""

MAIN = """\
async def main():
    global FACTOR
    loop = asyncio.get_running_loop()
    SHARED.update(lock=asyncio.Lock(), queue=asyncio.Queue(2), event=asyncio.Event(), count=0)
    data, tasks, cancels = [1], [], []

    def start(future):
        tasks.append(follow(len(tasks), future))
        cancels.append(future.cancel)

{body}
    for turn in range(500):
        LOG.append([task.done() for task in tasks])
        if all(LOG[-1]):
            break
        if turn % 8 == 7:
            for task in tasks:
                task.cancel()
        await asyncio.sleep(0)
    for _ in range(8):
        await asyncio.sleep(0)
    LOG.append([task.cancelling() for task in tasks if isinstance(task, asyncio.Task)])
    LOG.append((SHARED["count"], VARIABLE.get(), data))
    return list(LOG)
"""

# In these, {n} is a small number, {block} some statements and {child} an earlier worker's call.
ALONE = [
    "await asyncio.sleep(0)",
    "await asyncio.sleep(0)",
    "await asyncio.sleep(0)\nseen.append({n})",
    "seen.append(sum(i * tag for i in range({n} * 20)))",
    "seen.append(VARIABLE.get())",
    "VARIABLE.set(tag + {n})",
    "seen.append(TABLE['key'])",
    "seen.append(sum(data))",
    "seen.append(FACTOR * {n})",
    "if tag % 3 == {n} % 3:\n    raise Trouble(tag)",
    "if tag % 4 == {n}:\n    await asyncio.sleep(NEVER)",
    "if tag % 4 == {n}:\n    await asyncio.get_running_loop().create_future()",
    "if tag % 4 == {n}:\n    return tuple(seen)",
    "if tag % 4 == {n}:\n    raise asyncio.CancelledError",
    "asyncio.get_running_loop().call_soon(seen.append, {n})",
    "event = asyncio.Event()\nasyncio.get_running_loop().call_soon(event.set)\nawait event.wait()",
    "async with lock:\n    await asyncio.sleep(0)",
]
AROUND = [
    "for _ in range({n}):\n{block}",
    "try:\n{block}\nexcept Trouble:\n    seen.append('trouble')",
    "try:\n{block}\nexcept asyncio.CancelledError as error:\n    seen.append(str(error))",
    "try:\n{block}\nfinally:\n    await asyncio.sleep(0)",
    "try:\n{block}\nexcept asyncio.CancelledError:\n    await asyncio.sleep(0)\n    raise",
]
WITH_ITS_TASK = [
    "if tag % 2:\n    asyncio.current_task().cancel()",
    "seen.append(asyncio.current_task().cancelling())",
    "seen.append(asyncio.current_task().uncancel())",
    "try:\n    async with asyncio.timeout(0):\n{deep}\n"
    "except TimeoutError:\n    seen.append('late')",
    "async with asyncio.timeout(NEVER):\n{block}",
]
WITH_CHILDREN = [
    "seen.append(await {child})",
    "seen.extend(await asyncio.gather({child}, {child}))",
    "seen.append(await asyncio.create_task({child}))",
    "seen.append(await asyncio.shield({child}))",
    "seen.append(await asyncio.wait_for({child}, NEVER))",
    "child = asyncio.create_task({child})\n{flat}\nseen.append(child.cancel())\nawait child",
    "child = asyncio.create_task({child})\nawait asyncio.sleep(0)\nseen.append(child.done())",
    "async with asyncio.TaskGroup() as group:\n    group.create_task({child})\n"
    "    group.create_task({child})\n{block}",
    "queue = asyncio.Queue(1)\nputter = asyncio.create_task(queue.put({n}))\n"
    "seen.append(await queue.get())",
]
SHARING = [
    "LOG.append((tag, tuple(seen)))",
    "TABLE['key'] += {n}",
    "data.append(tag)",
    "async with SHARED['lock']:\n    count = SHARED['count']\n    await asyncio.sleep(0)\n"
    "    SHARED['count'] = count + 1",
    "await SHARED['queue'].put(tag)",
    "seen.append(await SHARED['queue'].get())",
    "await SHARED['event'].wait()",
]
STARTS = [
    "start(asyncio.create_task({child}))",
    "for tag in range({n} + 2):\n    start(asyncio.create_task({worker}(tag, data)))",
    "for tag in range({n} + 2):\n    start(asyncio.create_task({worker}(tag, (tag,))))",
    "start(asyncio.gather({child}, {child}, {child}))",
    "start(asyncio.gather({child}, {child}, return_exceptions=True))",
    "start(asyncio.create_task(in_a_group([{child}, {child}, {child}])))",
    "start(asyncio.create_task({child}, context=contextvars.copy_context()))",
]
AT_HOME = [
    *["await asyncio.sleep(0)\nLOG.append([task.done() for task in tasks])"] * 6,
    "LOG.append(tasks[{any}].cancel())",
    "LOG.append(tasks[{any}].cancel('by {n}'))",
    "LOG.append(cancels[{any}]('early'))",
    "loop.call_soon(cancels[{any}])",
    "if isinstance(task := tasks[{any}], asyncio.Task):\n    task.cancel()\n    task.uncancel()",
    "start(asyncio.create_task(awaiting(tasks[{any}])))",
    "start(asyncio.create_task(with_a_deadline(tasks[{any}])))",
    "start(asyncio.create_task(awaiting(asyncio.shield(tasks[{any}]))))",
    "start(asyncio.create_task(waiting(tasks[-3:], asyncio.FIRST_COMPLETED)))",
    "start(asyncio.create_task(waiting(tasks[-3:], asyncio.FIRST_EXCEPTION)))",
    "loop.call_soon(LOG.append, 'callback')",
    "TABLE['key'] += 1",
    "loop.call_soon(data.append, {n})",
    "data.append({n})",
    "FACTOR += 1",
    "VARIABLE.set({n})",
    "SHARED['event'].set()",
    "LOG.append(len(asyncio.all_tasks()) > 0)",
]


class _Holes(dict):
    """Fills the holes of one template."""

    def __init__(self, random, workers, templates, depth, tag):
        self.random, self.workers, self.templates = random, workers, templates
        self.depth, self.tag = depth, tag

    def statements(self, most):
        simple = [each for each in self.templates if not _is_compound(each)]
        inner = _Holes(self.random, self.workers, self.templates, self.depth + 1, self.tag)
        choices = self.templates if self.depth < 2 else simple
        count = self.random.randint(1, most)
        return "\n".join(self.random.choice(choices).format_map(inner) for _ in range(count))

    def __missing__(self, hole):
        match hole:
            case "n":
                return self.random.randint(0, 3)
            case "any":
                return f"-{self.random.randint(1, 6)} % len(tasks)"
            case "worker":
                return f"worker{self.random.randrange(self.workers)}"
            case "child":
                return f"{self['worker']}({self.tag}{self['n']}, data)"
            case _:
                return indent(self.statements(2), {"flat": 0, "block": 4, "deep": 8}[hole] * " ")


def _is_compound(template):
    return any(hole in template for hole in ("{flat}", "{block}", "{deep}"))


def _worker(random, number):
    templates = ALONE + AROUND * 2
    if random.randint(0, 2) == 2:
        templates += WITH_ITS_TASK * 2
    if number and random.randint(0, 1):
        templates += WITH_CHILDREN
    if random.randint(0, 4) == 4:
        templates += SHARING
    body = _Holes(random, number, templates, 0, "tag + ").statements(5)
    lines = f"seen, lock = [tag], asyncio.Lock()\n{body}\nreturn tuple(seen)"
    return f"async def worker{number}(tag, data):\n{indent(lines, '    ')}\n"


def write_program(random):
    count = random.randint(1, 4)
    workers = [_worker(random, number) for number in range(count)]
    starts = _Holes(random, count, STARTS, 0, "").statements(2)
    rest = _Holes(random, count, STARTS + AT_HOME, 0, "").statements(16)
    return "\n\n".join([*workers, MAIN.format(body=indent(f"{starts}\n{rest}", "    "))])
