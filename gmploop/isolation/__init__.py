"""Bytecode in, verdict out. This package knows nothing of threads or loops.

`docs/isolation.md` says what a verdict promises and how it is reached.
"""

from gmploop.isolation.judges import judge_function, judge_task, judge_trusted
from gmploop.isolation.marks import declare_threadsafe, trust
from gmploop.isolation.routes import judge_protocol, judge_route
from gmploop.isolation.shared import is_immutable, is_plain
from gmploop.isolation.verdict import Level, Reason, Verdict

__all__ = [
    "Level", "Reason", "Verdict", "declare_threadsafe", "is_immutable", "is_plain",
    "judge_function", "judge_protocol", "judge_route", "judge_task", "judge_trusted", "trust",
]  # fmt: skip
