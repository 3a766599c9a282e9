"""Bytecode in, verdict out. This package knows nothing of threads or loops.

`docs/isolation.md` says what a verdict promises and how it is reached.
"""

from gmploop.isolation.catalogue import register
from gmploop.isolation.judges import judge_function
from gmploop.isolation.marks import declare_threadsafe, trust
from gmploop.isolation.plain import is_immutable, is_plain
from gmploop.isolation.rest import application_frames, judge_rest, may_leave
from gmploop.isolation.routes import judge_protocol, judge_route
from gmploop.isolation.stand_ins import accepts_stand_in, is_stock_request
from gmploop.isolation.tasks import judge_task, judge_trusted
from gmploop.isolation.verdict import Level, Reason, Verdict

__all__ = [
    "Level",
    "Reason",
    "Verdict",
    "accepts_stand_in",
    "application_frames",
    "declare_threadsafe",
    "is_immutable",
    "is_plain",
    "is_stock_request",
    "judge_function",
    "judge_protocol",
    "judge_rest",
    "judge_route",
    "judge_task",
    "judge_trusted",
    "may_leave",
    "register",
    "trust",
]  # fmt: skip
