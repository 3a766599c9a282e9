"""Random programs for the simulation, and what must hold of the scheduler that runs them."""

import asyncio
import collections
import threading
from contextvars import Context
from math import inf

from simulation import Broken, World

import gmploop
from gmploop.compat import asyncio_internals as internals
from gmploop.integrations import pools
from gmploop.io.base_loop import BaseLoop
from gmploop.io.lending import Shelf
from gmploop.placement.task_driver import TaskDriver
from gmploop.scheduler.cost import Cost
from gmploop.scheduler.g import IDLE, QUEUED, RUNNING, WAITING, G
from gmploop.scheduler.handles import make_handle
from gmploop.scheduler.permit import Permit


def permit(*, reads=False, blocking=0.0, mean=0.0, light=False):
    cost = (Light if light else Cost)("test")
    cost.blocking, cost.mean = blocking, mean
    return Permit(
        cost,
        holds=lambda: True,
        covers=lambda code: True,
        reads=reads,
        may_block=bool(blocking),
        blocks_at=lambda frame: True,
    )


def require(condition, complaint):
    if not condition:
        raise Broken(complaint)


class SimulatedLoop(BaseLoop):
    """Has no real descriptors, so one whose play has failed needs no closing."""

    _make_self_pipe = _close_self_pipe = __del__ = lambda self: None


class Stage:
    """A loop in a world, and the books on what it has been given to do."""

    def __init__(self, world):
        self.world, self.random = world, world.random
        self.loop = SimulatedLoop(self.random.choice([1, 2, 2, 3]))
        # Not by way of home, which a broken scheduler may never get the report to.
        self.loop.call_exception_handler = lambda report: world.fail(
            report.get("exception") or Broken(report["message"])
        )
        self.loop.time = world.monotonic
        self.scheduler = self.loop.scheduler
        self.scheduler.blocked.cap = self.random.choice([1, 2])
        self.scheduler.busy.cap = self.random.choice([1, 2])
        self.home = self.scheduler.home
        self.gs = []
        self.owed = 0
        self.inside = {}  # The G that each callback under way belongs to, and whether it reads.
        self.sent, self.seen = collections.Counter(), collections.Counter()
        world.at_rest = self.check_rest

    # Giving work.

    def new_g(self, terms=None):
        g = G(self.scheduler, terms)
        self.gs.append(g)
        return g

    def free_g(self, terms=None):
        g = self.new_g(terms)
        g.release()
        return g

    def job(self, g, action=None, *arguments):
        """Return a callback that must run exactly once, in the G or whatever it has merged into."""
        self.owed += 1
        runs = []

        def callback():
            require(not runs, "a callback ran twice")
            runs.append(True)
            self.perform(g, action or self.world.preempt, *arguments)
            self.pay()

        return callback

    def perform(self, g, action, *arguments):
        here = self.scheduler.here.g
        require(here is g.current(), "a callback ran in the wrong G")
        require(here not in self.inside, "a G ran on two threads")
        self.inside[here] = here.permit is not None and here.permit.reads
        require(
            self.home not in self.inside or not any(self.inside.values()),
            "home ran beside a reader",
        )
        action(*arguments)
        del self.inside[here]

    def pay(self):
        self.owed -= 1
        if not self.owed:
            self.home.call(self.loop.stop)

    def post(self, g, action=None, *arguments):
        """Post a job, and see that it keeps its place among those that this source posts."""
        route = threading.current_thread(), g
        number = self.sent[route]
        self.sent[route] += 1

        def in_order():
            require(self.seen[route] == number, "a callback overtook another")
            self.seen[route] += 1
            (action or self.world.preempt)(*arguments)

        g.call(self.job(g, in_order))

    def outsider(self, action):
        self.owed += 1
        self.world.spawn(lambda: (action(), self.pay()))

    def dawdle(self):
        if pause := self.random.choice([0, 0, 0, 0.0005, 0.004, 0.004, 0.03]):
            self.world.sleep(pause)

    def perform_all(self, begin):
        self.home.call(self.job(self.home, begin, self))
        while self.owed:
            self.loop.run_forever()
            require(not self.inside, "a step outlived run_forever")
            if self.owed:
                self.dawdle()
        self.loop.close()

    # What must hold when no thread can run. This must call nothing of gmploop: that could switch.

    def check_rest(self):
        scheduler = self.scheduler
        if not scheduler.running:
            require(all(p.poller.waits_until is None for p in scheduler.ps), "lost wake-up: stop")
            return
        home_waits = self.home._poller.waits_until is not None
        require(not (home_waits and self.home.ready), "lost wake-up: home")
        spare = [p for p in scheduler.ps if p.m is None or p.poller.waits_until is not None]
        served = home_waits or not self.world.refuses_threads  # Or home has yet to take over.
        for p in spare if served else ():
            require(not p.queue and not p.runnext, "lost wake-up: local queue")
            for g in self.gs:
                if g.p is p and g.state == IDLE and (g.watches or g.timers.heap):
                    require(p.m is not None, "lost wake-up: a P has no M")
                    due = g.timers.heap[0][0] if g.timers.heap else inf
                    require(p.poller.waits_until < due + 0.1, "lost wake-up: alarm")
        if not self.world.refuses_threads and (spare or len(scheduler.ps) < scheduler.procs):
            require(not scheduler.queue, "lost wake-up: global queue")
        queued = {*scheduler.queue, *(g for p in scheduler.ps for g in (*p.queue, *p.runnext))}
        for g in self.gs:
            require(g.state != QUEUED or g in queued, "a queued G is in no queue")
            if g.state == IDLE:
                require(not g.inbox, "lost wake-up: inbox")
                require(not g.timers.heap or (g.alarm and g.alarm.timers), "a timer has no alarm")
                require(g.watches.keys() <= g.p.poller.watches.keys() if g.p else True, "deaf G")
        on_its_way = any(g.refusals and g.state in (QUEUED, RUNNING) for g in self.gs)
        for lane in scheduler.blocked, scheduler.busy:
            kinds = lane._threads
            fits = lane.running - len(kinds) < lane.cap
            require(fits and lane.running == kinds.total(), "a lane's count is wrong")
            for cost, queue in lane.queues.items():
                waiting = any(g.state == WAITING for g in queue)
                full = lane.running >= lane.cap and cost in kinds
                require(not waiting or full or on_its_way, "lost wake-up: lane")
        require(scheduler.turns.epoch & 1 or not scheduler.turns.queues, "lost wake-up: readers")
        in_step = any(m.in_step and m.has_p for m in scheduler.ms)
        watched = not scheduler.monitor.asleep or self.world.refuses_threads
        require(watched or not in_step, "a step runs unwatched")


# The plays. Each begins at home, and most mix in the troubles below.


def chatter(stage, gs, hops):
    """Have callbacks hop between Gs, by way of posts, timers and `call_soon`."""
    random, loop = stage.random, stage.loop

    def hop(left):
        here = stage.scheduler.here.g
        if here is not stage.home:
            stage.dawdle()
        if left:
            match random.randrange(5):
                case 0:
                    loop.call_soon(stage.job(here, hop, left - 1))
                case 1:
                    loop.call_later(random.choice([0, 0.002, 0.5]), stage.job(here, hop, left - 1))
                case _:
                    stage.post(random.choice([*gs, stage.home]), hop, left - 1)

    def from_outside():
        for _ in range(4):
            stage.dawdle()
            stage.post(g := random.choice(gs))
            stage.post(g)

    for g in gs:
        stage.post(g, hop, hops)
    stage.outsider(from_outside)


def troubles(stage, gs):
    """Recall Gs, end the run early, and refuse threads, at random moments."""
    random, loop, scheduler = stage.random, stage.loop, stage.scheduler

    def recall():
        chosen = random.sample(gs, random.randint(1, len(gs)))
        scheduler.recall(chosen.__contains__)
        require(all(g.successor for g in chosen), "a G escaped its recall")

    def refuse_threads():
        stage.world.refuses_threads = True

    def cause(trouble):
        stage.dawdle()
        stage.home.call(stage.job(stage.home, trouble))

    for trouble, chance in (recall, 0.4), (loop.stop, 0.4), (refuse_threads, 0.1):
        if random.random() < chance:
            stage.outsider(lambda trouble=trouble: cause(trouble))


def queues(stage):
    gs = [stage.free_g() for _ in range(stage.random.choice([1, 2, 3, 9]))]
    chatter(stage, gs, hops=3)
    troubles(stage, gs)


def ping_pong(stage):
    """Each post finds its target about to park, and nothing else would wake that."""
    g = stage.free_g()

    def bounce(left):
        if left:
            stage.post(g if left % 2 else stage.home, bounce, left - 1)

    def knock():
        for _ in range(10):
            answered = []
            stage.post(stage.home, lambda box=answered: (box.append(1), stage.world.preempt()))
            stage.world.wait(answered.__len__)
        stage.post(g, bounce, 10)

    stage.outsider(knock)


def descriptors(stage, terms=lambda: None):
    """Connections that all start on one P, and get a few messages each."""
    world, loop, unread = stage.world, stage.loop, collections.Counter()

    def read(fd):
        require(unread[fd], "a reader ran for nothing")
        unread[fd] -= 1
        if not unread[fd]:
            world.readable.discard(fd)
        stage.dawdle()
        stage.pay()

    def send():
        for _ in range(8):
            stage.dawdle()
            stage.owed += 1
            unread[fd := stage.random.choice(list(gs))] += 1
            world.readable.add(fd)

    gs = {1000 + number: stage.new_g(terms()) for number in range(stage.random.choice([1, 3, 7]))}
    stage.scheduler.available()
    for fd, g in gs.items():
        g.p = stage.scheduler.ps[0]
        stage.post(g, loop.add_reader, fd, stage.perform, g, read, fd)
        stage.scheduler.set_free(g)
    stage.outsider(send)
    chatter(stage, list(gs.values())[:2], hops=2)
    troubles(stage, list(gs.values()))


def sweeps(stage):
    """The same for light connections, some of which read shared data, and some turn out slow."""
    kinds = [permit(light=True), permit(light=True, reads=True), permit(mean=0.006)]
    descriptors(stage, lambda: stage.random.choice(kinds[:2] * 3 + kinds))


class Light(Cost):
    """Learns nothing."""

    def __init__(self, name):
        super().__init__(name)
        self.light = True

    def record(self, seconds):
        pass


def lanes(stage):
    kinds = [permit(blocking=1.0), permit(mean=0.006), permit(blocking=0.1)]
    gs = [stage.free_g(stage.random.choice(kinds)) for _ in range(6)]
    chatter(stage, gs, hops=2)
    troubles(stage, gs)


def readers(stage):
    kinds = [permit(reads=True), permit(reads=True, mean=0.006), permit()]
    gs = [stage.free_g(stage.random.choice(kinds)) for _ in range(4)]
    chatter(stage, gs, hops=4)
    troubles(stage, gs)


def contested_turn(stage):
    """Home asks for its turn over and over, just as a reader does."""
    g = stage.free_g(permit(reads=True))

    def both(left):
        if left:
            stage.post(g)
            stage.loop.call_later(
                stage.random.choice([0, 0.00002]), stage.job(home, both, left - 1)
            )

    home = stage.home
    both(8)


def docking(stage):
    """Gs merge into their parents and into home, while others post to them."""
    scheduler = stage.scheduler

    def join(child, parent):
        if scheduler.here.g is child:
            child.leave_for(parent)
            scheduler.cut_short()

    def pester():
        for _ in range(12):
            stage.post(gs[-1])

    gs = [stage.free_g() for _ in range(3)]
    for parent, child in zip([stage.home, *gs], gs, strict=False):
        stage.post(child, join, child, parent)
    stage.outsider(pester)
    chatter(stage, gs, hops=2)
    troubles(stage, gs)


def ordered_rounds(stage):
    """Home lends rounds to Ms, as a batch does, and drops or withdraws some."""
    scheduler, random = stage.scheduler, stage.random

    def step(g):
        stage.dawdle()
        if random.random() < 0.5:
            stage.loop.call_soon(stage.job(g))
        else:
            stage.loop.call_later(random.choice([0, 0.0002]), stage.job(g))

    def lend():
        scheduler.available()
        scheduler.turns.end_home()
        rounds = []
        for _ in range(4):
            g = stage.new_g(random.choice([permit(), permit(blocking=1.0), permit(reads=True)]))
            rounds.append((g, g.begin_round([make_handle(stage.loop, stage.job(g, step, g))])))
            scheduler.submit(g)
        for g, ordered in rounds:
            if random.random() < 0.2:
                scheduler.recall(lambda other, g=g: other is g)
            while not ordered.settled.wait(0.0002):
                if ordered.thread and not g.permit.reads and g.drop_round():
                    break
            else:
                if g.successor:
                    stage.home.ready.extend(filter(None, ordered.handles))
                elif g.release(collections.deque(ordered.handles)):
                    scheduler.enqueue(g)
        scheduler.turns.begin_home()

    stage.loop.call_soon(lend)
    stage.loop.call_soon(stage.job(stage.home))


def rounds_in_a_lane(stage):
    """Home waits for rounds that wait for a lane, and the permits of some go stale meanwhile."""
    scheduler, cost = stage.scheduler, permit(blocking=1.0).cost

    def lend():
        scheduler.available()
        gs = [stage.new_g(permit(blocking=1.0)) for _ in range(7)]
        rounds = []
        for g in gs:
            g.permit.cost = cost
            if stage.random.random() < 0.5:
                g.permit.holds = lambda g=g: not g.refusals
            step = stage.job(g, stage.dawdle)
            rounds.append(g.begin_round([make_handle(stage.loop, step)]))
            scheduler.submit(g)
        for ordered in rounds:
            while not ordered.ran:
                ordered.settled.wait(0.001)
        for g, ordered in zip(gs, rounds, strict=True):
            g.merge_here()
            stage.home.ready.extend(filter(None, ordered.handles))

    stage.loop.call_soon(lend)


def spread(stage, terms, coroutine):
    """Start a task on a G of its own."""
    task = stage.loop.create_task(coroutine)
    handle = internals.find_first_step(task, stage.home.ready)
    own_step, context = internals.call_of(handle)
    driver = TaskDriver(task, own_step, context, stage.home, terms)
    stage.gs.append(driver.g)
    internals.redirect(handle, driver.start, Context())
    return task


def channels(stage):
    """Tasks and a thread send through two channels to tasks that select, and one is cancelled."""
    random, loop = stage.random, stage.loop
    pair = [gmploop.Chan(random.choice([0, 0, 1])) for _ in range(2)]
    sent, received = [], []

    async def sender(name):
        for item in (name, 0), (name, 1), (name, 2):
            await random.choice(pair).send(item)
            sent.append(item)

    async def receiver():
        while True:
            timeout = random.choice([None, 0.001])
            match await gmploop.select(*map(gmploop.Recv, pair), timeout=timeout):
                case gmploop.Received(_, item):
                    received.append(item)

    def thread():
        for item in ("thread", 0), ("thread", 1):
            random.choice(pair).send_blocking(item)
            sent.append(item)

    async def main():
        senders = [spread(stage, permit(), sender(name)) for name in "ab"]
        receivers = [spread(stage, permit(), receiver()) for _ in "ab"]
        stage.outsider(thread)
        troubles(stage, stage.gs)
        await asyncio.sleep(random.choice([0, 0.00005, 0.0002]))
        random.choice(senders + receivers).cancel()
        await asyncio.wait(senders)
        while ("thread", 1) not in sent or any(map(len, pair)):
            await asyncio.sleep(0.001)
        for task in receivers:
            task.cancel()
        await asyncio.wait(receivers)
        require(all(task.cancelled() for task in receivers), "a receiver failed")
        require(sorted(sent) == sorted(received), "an item was lost or doubled")

    stage.owed += 1
    loop.create_task(main()).add_done_callback(lambda task: (task.result(), stage.pay()))


def loans(stage):
    """Readers and home borrow a pool's connections, on which the peer may also speak unasked."""
    world, random, loop, here = stage.world, stage.random, stage.loop, stage.scheduler.here
    borrowers, replies = {}, {}  # By descriptor.
    shelves = {fd: Shelf(stage.home, fd) for fd in range(1000, random.choice([1001, 1002, 1003]))}

    class Pool(asyncio.Semaphore):
        async def borrow(self):
            await self.acquire()
            require(shelves[fd := idle.pop()].take(here.g), "a connection had two borrowers")
            borrowers[fd] = here.g
            return fd

        def give_back(self, fd):
            del borrowers[fd]
            shelves[fd].put(here.g, here.ready)
            idle.append(fd)
            self.release()

    def read(fd):
        require(here.g is borrowers.get(fd, stage.home).current(), "a reply reached the wrong G")
        world.readable.discard(fd)
        if (reply := replies.pop(fd, None)) and not reply.done():
            reply.set_result(None)

    async def user():
        for _ in range(2):
            fd = await pool.borrow()
            try:
                replies[fd] = reply = loop.create_future()
                world.readable.add(fd)
                for _ in range(random.choice([0, 0, 5])):  # It gives up, as at a timeout.
                    await asyncio.sleep(0)
                    reply.cancel()
                if not reply.done():
                    await reply
            finally:
                replies.pop(fd, None)
                pool.give_back(fd)
            if here.g is not stage.home:
                stage.dawdle()

    def speak_unasked():
        for _ in range(4):
            stage.dawdle()
            world.readable.add(random.choice(list(shelves)))

    async def main():
        kinds = [permit(reads=True), permit(reads=True, light=True)]
        users = [spread(stage, random.choice(kinds), user()) for _ in range(3)]
        users += [loop.create_task(user()) for _ in range(random.choice([0, 1]))]
        stage.outsider(speak_unasked)
        troubles(stage, stage.gs)
        await asyncio.sleep(random.choice([0.00005, 0.0002, 0.001]))
        random.choice(users).cancel()
        await asyncio.wait(users)
        require(all(task.cancelled() or not task.result() for task in users), "a user failed")
        require(sorted(idle) == list(shelves), "a connection was lost")
        del pools._shared[id(pool)]

    pool, idle, adapter = Pool(len(shelves)), list(shelves), pools.Adapter()
    adapter.lock(Pool, "borrow give_back")
    for method in adapter._methods:
        method.install(vars(Pool)[method.name])
    pools._shared[id(pool)] = pools._Shared(adapter, pool)
    for fd, shelf in shelves.items():
        loop.add_reader(fd, read, fd)
        shelf.put(stage.home, stage.home.ready)
    stage.owed += 1
    loop.create_task(main()).add_done_callback(lambda task: (task.result(), stage.pay()))


PLAYS = queues, ping_pong, descriptors, lanes, readers, contested_turn, docking, ordered_rounds
PLAYS += rounds_in_a_lane, sweeps, channels, loans


def perform(play, seed):
    """Run one play under one schedule. Return the number of lines of gmploop that it took."""
    world = World(seed)
    try:
        world.run(lambda: Stage(world).perform_all(play))
    except BaseException as error:
        error.add_note(f"replay with SCHEDULE_SEED={seed} SCHEDULES=1 and -k {play.__name__}")
        raise
    return world.lines
