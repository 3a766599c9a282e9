"""Bugs of the kinds that schedulers have. Each stands in for the method that it is named after."""

from gmploop.io.lending import Shelf
from gmploop.scheduler.g import IDLE, RUNNING, G
from gmploop.scheduler.home import Home
from gmploop.scheduler.ordered import OrderedRound
from gmploop.scheduler.p import P
from gmploop.scheduler.scheduler import Scheduler
from gmploop.scheduler.search import Search
from gmploop.scheduler.sweep import Sweep
from gmploop.scheduler.turns import Turns
from gmploop.sync.parking import Waiter

BUGS = []


def plant(owner, method, play, symptom):
    def register(bug):
        BUGS.append((bug, owner, method, play, symptom))

    return register


@plant(Search, "_fill_queue", "ping_pong", "lost wake-up")
def parks_without_a_second_look(search):
    scheduler, p = search._scheduler, search._p
    if p.queue or p.runnext or search._take_from_global() or search._steal():
        return True
    scheduler.searching.discard(p)
    scheduler.idle.add(p)
    try:
        return scheduler.running and search._park()
    finally:
        scheduler.idle.discard(p)


@plant(Search, "wake_others", "queues", "lost wake-up: global queue")
def starts_a_step_as_the_searcher(search):
    search._scheduler.monitor.wake()


@plant(Home, "post", "ping_pong", "lost wake-up: home")
def looks_before_it_posts(home, handle):
    parked = home.parked
    home.ready.append(handle)
    if parked:
        home.poller().wake()


@plant(G, "post", "docking", "overtook")
def skips_the_links_of_a_merge(g, handle, post=G.post):
    if (last := g.current()) is g.scheduler.home:
        last.post(handle)
    else:
        post(last, handle)


@plant(G, "deliver", "descriptors", "two threads|wrong G|is already entered|deadlock")
def queues_a_running_g(g, *event, deliver=G.deliver):
    with g.lock:
        if g.state == RUNNING:
            g.state = IDLE
        return deliver(g, *event)


@plant(Sweep, "start_next", "sweeps", "for nothing")
def trusts_an_old_poll(sweep, ready, start_next=Sweep.start_next):
    for watch in sweep.watches:
        watch.owner.since = 0
    return start_next(sweep, ready)


@plant(Scheduler, "wake_lanes", "lanes", "lost wake-up: lane")
def leaves_a_place_unused(scheduler):
    pass


@plant(Turns, "enter", "contested_turn", "beside a reader")
def counts_a_reader_too_late(turns):
    if turns.epoch & 1:
        return False
    with turns._lock:
        turns._readers += 1
    return True


@plant(OrderedRound, "settle", "ordered_rounds", "twice")
def hands_back_what_it_ran(ordered, handles, settle=OrderedRound.settle):
    settle(ordered, ordered.handles + handles)


@plant(P, "ring_alarms", "ordered_rounds", "alarm|has no M")
def rings_only_for_idle_gs(p):
    for g in p.alarms.take_due(p.scheduler.loop.time()):
        if g._make_runnable(IDLE):
            p.push(g)


@plant(Waiter, "settle", "channels", "lost or doubled|took no item")
def lets_two_cases_win(waiter, outcome):
    if waiter._outcome is not None:
        return False
    waiter._wake()
    waiter._outcome = outcome
    return True


@plant(Shelf, "take", "loans", "wrong G")
def lends_without_the_watch(shelf, g):
    return True
