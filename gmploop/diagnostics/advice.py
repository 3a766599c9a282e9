"""Says why a statement has held home, and what would free it. No advice may lead to a race."""

from __future__ import annotations

import ast
import os
from dataclasses import replace

from gmploop import isolation
from gmploop.compat import runtime
from gmploop.diagnostics.blockers import Blocker, blockers_for, blockers_in, calls_of, reasons_in
from gmploop.diagnostics.findings import OWN_WORK, Findings, Spending, Statement
from gmploop.diagnostics.outline import Function, source_of, spans
from gmploop.diagnostics.rows import HotLine, Row, reason_of
from gmploop.diagnostics.sampler import ANALYSIS
from gmploop.isolation.domain.analysis import HAND_BACK
from gmploop.placement.gates.statements import awaits

_MOST_LINES = 5
_SIGNIFICANT = 0.04  # A share of all the time that was measured.
_MINOR = 0.2  # The same.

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
_OTHERWISE = f"Otherwise it cannot be freed. {_PROCESSES}"
_MOVE = "in a statement of its own"  # In the analyser's advice on an object that is bound to home.
_ONE_EACH = "if tasks need not share it, give each one of its own"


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
    if row is None or row.verdict != "home" or row.reason is None:
        return [], f"This cannot be freed, as the work is a library's own. {_PROCESSES}"
    own = "return that from the task, for its caller to store" * row.name.startswith("task ")
    fixes = {HAND_BACK: own or "none, unless it can do without that"}
    blockers = [
        replace(each, fix=_ONE_EACH if _MOVE in each.fix else fixes.get(each.fix, each.fix))
        for each in blockers_in(row.reason)
    ]
    why = f"A library's own work leaves only with all of {row.name}"
    if spent.at_home < findings.total * _MINOR and len(blockers) > 1:
        return [], f"{why}, which {len(blockers)} things hold. That is not worth changing for this."
    return blockers, f"{why}, so all of these have to go. {_OTHERWISE}"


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
    file, line = statement.function.file, statement.node.lineno
    end, library = spent.ends.largest()
    assert end is not None
    places = [library] if library else []
    if (end.file, end.number) != (file, line):
        places.append(f"{os.path.basename(end.file)}:{end.number}")
    inside = ", called from ".join(places)
    if spent.blocked > spent.at_home / 2:
        inside = f"a blocking call, at {inside}" if inside else "a blocking call"
    blockers, advice = _diagnose(findings, statement, spent, may_judge)
    if spent.ends[end, library] > spent.at_home / 2:
        blockers = [_if_it_is_the_work(each, end.file, end.number) for each in blockers]
    text, row = source_of(file)[line - 1].strip(), spent.rows.largest()
    return HotLine(file, line, text, row, spent.at_home, inside, tuple(blockers), advice)


def _if_it_is_the_work(blocker: Blocker, file: str, line: int) -> Blocker:
    """It is of no use to move a call out of the heavy work, if that call takes the time."""
    if (blocker.file, blocker.line) == (file, line) and _MOVE in blocker.fix:
        fix = (
            "this call is itself the work. If tasks need not share the object, make one inside a"
            " function, and call that with `await asyncio.to_thread(...)`"
        )
        return replace(blocker, fix=fix)
    return blocker


def _diagnose(
    findings: Findings, statement: Statement, spent: Spending, may_judge: bool
) -> tuple[list[Blocker], str]:
    name, blocks = spent.rows.largest(), spent.blocked > spent.at_home / 2
    whole, span = findings.verdicts.get(name), findings.span_of(statement)
    if spent.away > spent.at_home:
        return [], _LEAVES
    if not (runtime.runs_in_parallel() or blocks):
        return [], _NEEDS_PYTHON
    if any(row and row.runs == "workers" for row in (whole, span)):
        return [], _FREE
    held_by = span.held_by if span else ""
    if span is not None and span.verdict == "home" and span.reason is not None:
        # The verdict also covers the statements around this one.
        reasons, node = reasons_in(span.reason), statement.node
        own = [each for each in reasons if spans(node, _line_of(each, node))]
        if own:
            before = [each for each in reasons if _line_of(each, node) < node.lineno]
            return blockers_for(own), _also_before(before, node) + _OTHERWISE
        first = blockers_for(reasons)[0]
        held_by = f"line {_line_of(reasons[0], node)}, with no wait in between, {first.why}"
    callee = spent.callees.largest()
    is_in_library = span is None and callee is None and awaits(statement.node)
    if is_in_library or not statement.function.is_async:
        return _as_a_whole(findings, spent, whole)
    return _for_its_position(statement, spent, held_by, callee if may_judge else None)


def _line_of(reason: isolation.Reason, statement: ast.stmt) -> int:
    """Return the line of the coroutine from which a reason is reached."""
    calls = calls_of(reason)[0]
    return calls[0].line if calls else statement.lineno


def _also_before(reasons: list[isolation.Reason], statement: ast.stmt) -> str:
    if not reasons:
        return ""
    return (
        f"Line {_line_of(reasons[0], statement)} holds it too, with no wait in between: put that"
        " after it, if the order does not matter. "
    )


def _for_its_position(
    statement: Statement, spent: Spending, held_by: str, callee: Function | None
) -> tuple[list[Blocker], str]:
    """Other tasks could tell if this statement left, so the program has to allow that itself."""
    function = callee and callee.live()
    verdict = function and isolation.judge_function(function)
    # A plain thread takes no turns with home, so even a read of shared data would be a race.
    blockers = blockers_in(reason_of(verdict)) if verdict else []
    if verdict and verdict.level is isolation.Level.READING:
        fix = "nothing, as long as no task changes this or any other data that it reads"
        blockers = [replace(each, fix=fix) for each in blockers]
    if spent.is_main_task:
        return blockers, _MAIN_TASK
    if held_by:
        why = f"It cannot leave by itself: {held_by}."
    else:
        why = (
            "It did not leave by itself. In a short run, its analysis may not have ended."
            " If one pass takes under a millisecond, leave it so."
        )
    if verdict is not None and callee and (called := _as_it_is_called(statement.node, callee)):
        first = "Once all that is settled, call" if blockers else "To free it, call"
        how = f"{first} it as `await asyncio.to_thread({called}, ...)`"
    else:
        how = (
            "To free it, move the work into a function that uses only its arguments, and call that"
            " with `await asyncio.to_thread(...)`"
        )
    care = (
        "Other tasks then run at this line: pass nothing that they change, and do not put it"
        " between a read of shared data and a write that depends on that."
    )
    return blockers, f"{why} {how}. {care}"


def _as_it_is_called(statement: ast.stmt, callee: Function) -> str:
    """Empty if the call is inside a loop, which should leave as a whole, or is not in sight."""
    nodes = list(ast.walk(statement))
    if any(isinstance(each, ast.For | ast.While | ast.comprehension) for each in nodes):
        return ""
    called = (ast.unparse(each.func) for each in nodes if isinstance(each, ast.Call))
    return next((each for each in called if each.rpartition(".")[2] == callee.name), "")
