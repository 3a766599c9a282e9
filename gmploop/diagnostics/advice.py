"""Says why a statement has held home, and what would free it. No advice may lead to a race."""

from __future__ import annotations

import ast
import os
from dataclasses import replace
from types import FunctionType

from gmploop import isolation
from gmploop.compat import runtime
from gmploop.diagnostics.blockers import Blocker, blockers_for, blockers_in, calls_of, reasons_in
from gmploop.diagnostics.findings import Findings, Spending, Statement
from gmploop.diagnostics.outline import Function, end_of, name_of, source_of, spans
from gmploop.diagnostics.rows import HotLine, Row, reason_of
from gmploop.diagnostics.sampler import ANALYSIS, OWN_WORK
from gmploop.diagnostics.unjudged import why_unjudged
from gmploop.isolation.domain.analysis import HAND_BACK
from gmploop.placement.gates.statements import awaits

_MOST_LINES = 5
# These two are shares of all the time that was measured.
_SIGNIFICANT = 0.04  # A line that took less is not reported.
_MINOR = 0.2  # A line that took less is not worth several changes.

_PROCESSES = "To use more cores for it, run several processes."
_NEEDS_PYTHON = "On this Python it cannot be freed. It takes free-threaded 3.14 or later."
_LEAVES = (
    "Most of it leaves home already. It stays while it is first measured, and when home has nothing"
    " else to do."
)
_FREE = (
    "It is allowed to leave, but that did not pay. Each pass may be too short, too much of it may"
    " be spent on shared data, or there was nothing to run beside it, or no core to run it on."
)
_MAIN_TASK = (
    "The main task does this one piece at a time. If the pieces do not depend on each other, give"
    " each to a coroutine function that returns its result, and start them with asyncio.gather()."
)
_UNJUDGED = (
    "gmploop has not tried to move it, as happens if one pass is very short, if there is nothing to"
    " run beside it, or in a program's first moments. If a pass takes under a millisecond, leave"
    " it so."
)
_NO_THREAD = f"A thread of your own would not be safe for this line. {_PROCESSES}"
_HANDING_OVER = (
    "The work is on a thread already. Home's time goes on handing it over, so make fewer calls,"
    " each with more to do."
)
_IN_A_CACHE = "If this fills a cache, two tasks may then work out the same entry."
_BOUND = OWN_WORK, "websockets"  # No other thread may call these.
_THREADS = "to_thread", "run_in_executor", "run_in_threadpool"
_PLUMBING = "append", "create_task", "gather", "get_event_loop", "get_running_loop"
_OTHERWISE = f"Otherwise it cannot be freed. {_PROCESSES}"
_MOVE = "in a statement of its own"  # In the analyser's advice on an object that is bound to home.
_ONE_EACH = "if tasks need not share it, give each one of its own"
_NO_SEMAPHORE = "if it only limits a client's requests, limit the client's connections instead"
_THE_WORK = (
    "this line is itself the work. If tasks need not share the object, move the line into a"
    " function that makes its own, and call that with `await asyncio.to_thread(...)`"
)


def hot_lines(findings: Findings, *, may_judge: bool = True) -> tuple[HotLine, ...]:
    """Without `may_judge`, only the verdicts that the loop has reached are used."""
    spending = findings.spending
    one_look = sum(each.at_home for each in spending.values()) / max(findings.looks, 1)
    least = max(findings.total * _SIGNIFICANT, one_look * 2)
    lines: list[HotLine] = []
    for subject, spent in sorted(spending.items(), key=lambda each: -each[1].at_home):
        if len(lines) == _MOST_LINES or spent.at_home <= least:
            break
        if isinstance(subject, Statement):
            line = _for_statement(findings, subject, spent, may_judge)
            lines.append(_without_repeats(line, lines))
        elif subject != ANALYSIS and spent.at_home > spent.away:
            lines.append(_without_repeats(_for_library(findings, subject, spent), lines))
    return tuple(lines)


def _without_repeats(line: HotLine, earlier: list[HotLine]) -> HotLine:
    for each in earlier:
        if line.blockers and (each.blockers, each.advice) == (line.blockers, line.advice):
            name = f"{os.path.basename(each.file)}:{each.line}" if each.file else each.text
            return replace(line, blockers=(), advice=f"The same holds it as {name}.")
    return line


def _as_a_whole(findings: Findings, spent: Spending, row: Row | None) -> tuple[list[Blocker], str]:
    """A library's own coroutines have no gates, so they leave only with their task or route."""
    if row is not None and row.verdict == "unknown":
        return [], f"Such brief steps cost more on another thread, so they stay home. {_PROCESSES}"
    if row is None or row.verdict != "home" or row.reason is None:
        return [], f"This cannot be freed, as the work is a library's own. {_PROCESSES}"
    own = "return that from the task, for its caller to store" * row.name.startswith("task ")
    fixes = {HAND_BACK: own or "none, unless it can do without that"}
    blockers = [
        replace(each, fix=_other_fix(each) if _MOVE in each.fix else fixes.get(each.fix, each.fix))
        for each in blockers_in(row.reason)
    ]
    why = f"A library's own work leaves only with all of {row.name}"
    if spent.at_home < findings.total * _MINOR and len(blockers) > 1:
        return [], f"{why}, which {len(blockers)} things hold. That is not worth changing for this."
    return blockers, f"{why}, so all of these have to go. {_OTHERWISE}"


def _other_fix(blocker: Blocker) -> str:
    """For an object that is bound to home, where a statement of its own would not help."""
    return _NO_SEMAPHORE if "Semaphore" in blocker.why else _ONE_EACH


def _for_library(findings: Findings, name: str, spent: Spending) -> HotLine:
    """A server's connection leaves with its route, and a client's with the task that uses it."""
    users = {
        row
        for subject, other in findings.spending.items()
        if not isinstance(subject, str) and any(library == name for _, library in other.ends)
        for row in other.rows
    }
    rows = [row for row in findings.verdicts.values() if row.seconds_at_home or row.name in users]
    rows.sort(key=lambda row: -(row.seconds_at_home or 0.0))
    held = next((row for row in rows if row.verdict == "home" and row.reason), None)
    held = held if name != OWN_WORK and runtime.runs_in_parallel() else None
    blockers, advice = _as_a_whole(findings, spent, held)
    return HotLine("", 0, name, f"in {name}", spent.at_home, "", tuple(blockers), advice)


def _for_statement(
    findings: Findings, statement: Statement, spent: Spending, may_judge: bool
) -> HotLine:
    hot = spent.busiest_in(statement.node)
    file, line = statement.function.file, hot.lineno
    end, library = spent.ends.largest()
    assert end is not None
    places = [library] if library else []
    if (end.file, end.number) != (file, line):
        places.append(f"{os.path.basename(end.file)}:{end.number}")
    inside = ", called from ".join(places)
    if spent.blocked > spent.at_home / 2:
        inside = f"a blocking call, at {inside}" if inside else "a blocking call"
    blockers, advice = _diagnose(findings, statement, hot, spent, may_judge)
    if spent.ends[end, library] > spent.at_home / 2:
        blockers = [_if_it_is_the_work(each, end.file, end.number) for each in blockers]
        if blockers and all(each.fix == _THE_WORK for each in blockers):  # Nothing is to be moved.
            advice = _OTHERWISE
    text, row = source_of(file)[line - 1].strip(), spent.rows.largest()
    return HotLine(file, line, text, row, spent.at_home, inside, tuple(blockers), advice)


def _if_it_is_the_work(blocker: Blocker, file: str, line: int) -> Blocker:
    """It is of no use to move a call out of the heavy work, if that call takes the time."""
    if (blocker.file, blocker.line) == (file, line) and _MOVE in blocker.fix:
        return replace(blocker, fix=_THE_WORK)
    return blocker


def _diagnose(
    findings: Findings, statement: Statement, hot: ast.stmt, spent: Spending, may_judge: bool
) -> tuple[list[Blocker], str]:
    """`hot` is the part of the statement that takes the time."""
    name, blocks = spent.rows.largest(), spent.blocked > spent.at_home / 2
    whole, span = findings.verdicts.get(name), findings.span_of(statement)
    if spent.away > spent.at_home:
        return [], _LEAVES
    if not (runtime.runs_in_parallel() or blocks):
        return [], _NEEDS_PYTHON
    if any(row and row.runs == "workers" for row in (whole, span)):
        return [], _FREE
    callee, node = spent.callees.largest(), statement.node
    function = callee.live() if callee and may_judge else None
    if call := _call_of_a_thread(hot):
        return _against_a_thread(function), _around_a_thread(hot, call)
    held_by = span.held_by if span else ""
    if span is not None and span.verdict == "home" and span.reason is not None:
        # The verdict also covers the statements around this one.
        reasons = reasons_in(span.reason)
        if own := [each for each in reasons if _is_in_the_work(each, hot, node)]:
            before = [each for each in reasons if _line_of(each, node) < node.lineno]
            where = _where_to_move(own, statement)
            return blockers_for(own), where + _also_before(before, node) + _OTHERWISE
        held_by = _held_by_another(reasons, node)
    is_in_library = span is None and callee is None and awaits(node)
    if is_in_library or not statement.function.is_async:
        return _as_a_whole(findings, spent, whole)
    blockers = _against_a_thread(function)
    if findings.is_in_main_task(spent):
        return blockers, _MAIN_TASK
    if may_judge and not held_by:
        held_by = why_unjudged(statement)
    if callee is None and (spent.ends.largest()[1] in _BOUND or _is_update(node)):
        return [], _NO_THREAD
    called = _as_it_is_called(node, callee) if callee and function else ""
    advice = _for_its_position(held_by, called, is_held=bool(blockers))
    return blockers, f"{advice} {_IN_A_CACHE}" if isinstance(node, ast.If) else advice


def _is_update(statement: ast.stmt) -> bool:
    """Such as `hits += 1`, which has no work in it to move."""
    nodes = ast.walk(statement)
    return isinstance(statement, ast.AugAssign) and not any(type(n) is ast.Call for n in nodes)


def _line_of(reason: isolation.Reason, statement: ast.stmt) -> int:
    """Return the line of the coroutine from which a reason is reached."""
    calls = calls_of(reason)[0]
    return calls[0].line if calls else statement.lineno


def _is_in_the_work(reason: isolation.Reason, hot: ast.stmt, statement: ast.stmt) -> bool:
    """The store in `if key not in cache: cache[key] = work()` has nowhere else to go."""
    is_store = reason.fix == HAND_BACK and len(calls_of(reason)[0]) == 1
    return spans(hot, _line_of(reason, statement)) and not (is_store and hot is not statement)


def _where_to_move(reasons: list[isolation.Reason], statement: Statement) -> str:
    """It is not enough to give something a statement of its own within a helper or a block."""
    if not any(each.fix == HAND_BACK or _MOVE in each.fix for each in blockers_for(reasons)):
        return ""
    name, end = statement.function.name, end_of(statement.node)
    return f"The place for what you move is in {name} itself, after all of line {end}. "


def _also_before(reasons: list[isolation.Reason], statement: ast.stmt) -> str:
    if not reasons:
        return ""
    return (
        f"Line {_line_of(reasons[0], statement)} holds it too, with no wait in between: put that"
        " after it, if the order does not matter. "
    )


def _held_by_another(reasons: tuple[isolation.Reason, ...], statement: ast.stmt) -> str:
    inside = [each for each in reasons if spans(statement, _line_of(each, statement))]
    first = (inside or reasons)[0]
    line, why = _line_of(first, statement), blockers_for([first])[0].why
    if inside:
        return f"the block on line {statement.lineno} leaves only as a whole, and line {line} {why}"
    return f"line {line}, with no wait in between, {why}"


def _against_a_thread(function: FunctionType | None) -> list[Blocker]:
    """A plain thread takes no turns with home, so even a read of shared data would be a race."""
    if function is None:
        return []
    verdict = isolation.judge_function(function)
    blockers = blockers_in(reason_of(verdict))
    if verdict.level is isolation.Level.READING:
        fix = "nothing, as long as no task changes this or any other data that it reads"
        return [replace(each, fix=fix) for each in blockers]
    return blockers


def _call_of_a_thread(statement: ast.stmt) -> ast.Call | None:
    nodes = () if hasattr(statement, "body") else ast.walk(statement)
    calls = (each for each in nodes if isinstance(each, ast.Call))
    return next((each for each in calls if name_of(each.func) in _THREADS), None)


def _around_a_thread(statement: ast.stmt, call: ast.Call) -> str:
    """A statement that uses a thread already holds home with what it does besides."""
    others = (each for each in ast.walk(statement) if isinstance(each, ast.Call) and each != call)
    has_loop = any(isinstance(each, ast.comprehension) for each in ast.walk(call))
    if not has_loop and all(name_of(each.func) in _PLUMBING for each in others):
        return _HANDING_OVER
    return (
        "The thread runs only the function that it is given. Its arguments, and the rest of this"
        " line, are worked out at home. If that work uses nothing that other tasks change, move it"
        " into the function. If there is little of it, give each call more to do."
    )


def _for_its_position(held_by: str, called: str, *, is_held: bool) -> str:
    """Other tasks could tell if this statement left, so the program has to allow that itself."""
    if held_by:
        why = f"It cannot leave by itself: {held_by}."
    elif is_held:
        why = "It did not leave by itself."
    else:
        why = _UNJUDGED
    if called:
        first = "Once all that is settled, call" if is_held else "To free it, call"
        how = f"{first} it as `await asyncio.to_thread({called}, ...)`"
    else:
        how = (
            "To free it, move the work into a function that uses only its arguments, and call that"
            " with `await asyncio.to_thread(...)`"
        )
    care = (
        "That works on any loop. Other tasks then run at this line: pass nothing that they change,"
        " and do not put it between a read of shared data and a write that depends on that."
    )
    return f"{why} {how}. {care}"


def _as_it_is_called(statement: ast.stmt, callee: Function) -> str:
    """Empty if the call is inside a loop, which should leave as a whole, or is not in sight."""
    nodes = list(ast.walk(statement))
    if any(isinstance(each, ast.For | ast.While | ast.comprehension) for each in nodes):
        return ""
    called = (each.func for each in nodes if isinstance(each, ast.Call))
    return next((ast.unparse(each) for each in called if name_of(each) == callee.name), "")
