"""Bytecode in, verdict out. This package knows nothing of threads or loops.

`docs/isolation.md` says what a verdict promises. To reach one, the application's code is
interpreted on abstract values, which tell the objects that the code makes itself from those that
existed before it. Libraries are not interpreted: a table describes each. Reading an existing
mutable object makes the verdict READING. Changing one, or anything that is not understood, ends
the analysis with HOME. All that was assumed on the way becomes a guard, which `Verdict.holds`
checks again. `judges.conclude` drives this, and is the place to start.

The modules, in an order for reading:

1. The terms: `verdict`, `values` (abstract values), `rules` (the format of a table), `guards`,
   and `analysis` (the state of one run).
2. The way in: `judges`. Then `tasks`, `routes` and `rest`, for a new coroutine, a server's route,
   and the remainder of a suspended coroutine.
3. The interpreter: `bytecode` and `interpreter`. An instruction's meaning is in `calls`,
   `functions`, `attributes`, `assignments`, `operations` or `looks`; `live` makes abstract values
   of existing objects; and `escapes` checks what leaves the code. These recurse as Python does, so
   they import one another, as modules, and use one another only inside functions.
4. Facts about the live program, which interpret nothing: `classes`, `lookup`, `shared`, `plain`,
   `finalisers`, `rebinding`, `patches` and `awaits`.
5. The tables: `libraries`, which `catalogue` indexes, and their parts in `results` and `kinds`.
6. The user's word in place of a proof: `marks`, `vouching` and `reach`.
"""

from gmploop.isolation.catalogue import register
from gmploop.isolation.facts.marks import declare_threadsafe, trust
from gmploop.isolation.facts.plain import is_immutable, is_plain
from gmploop.isolation.facts.survey import note_running_modules
from gmploop.isolation.judges import judge_function
from gmploop.isolation.rest import application_frames, judge_rest, may_leave
from gmploop.isolation.servers import judge_protocol
from gmploop.isolation.tasks import judge_task, judge_trusted
from gmploop.isolation.verdict import NOT_JUDGED, Level, Reason, Verdict

__all__ = [
    "NOT_JUDGED",
    "Level",
    "Reason",
    "Verdict",
    "application_frames",
    "declare_threadsafe",
    "is_immutable",
    "is_plain",
    "judge_function",
    "judge_protocol",
    "judge_rest",
    "judge_task",
    "judge_trusted",
    "may_leave",
    "note_running_modules",
    "register",
    "trust",
]  # fmt: skip
