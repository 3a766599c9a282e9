"""Bytecode in, verdict out. This package knows nothing of threads or loops.

`docs/isolation.md` says what a verdict promises. To reach one, the application's code is
interpreted on abstract values, which tell the objects that the code makes itself from those that
existed before it. Libraries are not interpreted: a table describes each. Reading an existing
mutable object makes the verdict READING, and a simple update of one makes it WRITING. Any other
change, or anything that is not understood, ends the analysis with HOME. All that was assumed on the
way becomes a guard, which `Verdict.holds` checks again. `judges.conclude` drives this, and is the
place to start.

At the top:

- `verdict` is the answer. `judges` runs one analysis, and `variants` keeps verdicts for reuse.
- One module for each question: `tasks` (a new coroutine), `trusted` (one given to `go()`),
  `servers` (a protocol) and `spans` (some statements of a running coroutine).
- `rules` is the format of a library's table, `results` has its common parts, and `catalogue` finds
  the entry for a live object.
- `locking` places the lock on written data. `refusals` lists all that keeps code home, for reports.

The folders:

- `facts/` reads the live program, and interprets nothing. Code: `bytecode`,
  `coroutines`, `blocked`. Objects: `classes`, `graphs` (the walker), `plain`, `finalisers`. What
  the application can rebind: `rebinding`, built on `survey`, `stores` and `tracing`. What the user
  has vouched for: `marks`, `reach`, `mentions`.
- `domain/` is what an analysis works with: abstract `values` and the language's own `kinds`, paths
  into `shared` data, the `written` places, `guards`, and `analysis`, the state of one run, with its
  `clock`.
- `interpret/` runs code on those values. `interpreter` steps through a frame, and an instruction's
  meaning is in `calls`, `functions`, `attributes`, `assignments`, `operations`, `special_methods`,
  `imports`, `local_classes` or `vouching`. `live` and `lookup` bring in existing objects and
  classes. `escapes`, `blocking` and `patches` check what leaves the code, its blocking calls, and
  monkeypatches. `writes`, `accesses` and `registries` follow the use of shared data. These recurse
  as Python does, so they import one another as modules, and use one another only inside functions.
- `entries/` describes most libraries, as data. `libraries/` has the tables of the standard library,
  and of the libraries that need more than an entry can say. Those of a framework are with its
  integration.
"""

from gmploop.isolation.catalogue import register
from gmploop.isolation.entries.entry import Entry, EntryError
from gmploop.isolation.facts.marks import declare_threadsafe, trust
from gmploop.isolation.facts.survey import note_running_modules
from gmploop.isolation.judges import judge_function
from gmploop.isolation.servers import judge_protocol
from gmploop.isolation.tasks import judge_task
from gmploop.isolation.trusted import judge_trusted
from gmploop.isolation.verdict import NOT_JUDGED, Level, Reason, Verdict

__all__ = [
    "NOT_JUDGED",
    "Entry",
    "EntryError",
    "Level",
    "Reason",
    "Verdict",
    "declare_threadsafe",
    "judge_function",
    "judge_protocol",
    "judge_task",
    "judge_trusted",
    "note_running_modules",
    "register",
    "trust",
]
