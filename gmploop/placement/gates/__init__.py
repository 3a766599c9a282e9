"""Gates let the heavy statements of a coroutine leave home, although the rest of it has to stay.

A coroutine can be suspended only at an `await`, so its function is compiled again from source with
an `await` between statements that is normally skipped. That is a gate.

A gate must not cut a step between two statements that touch shared state. So statements leave only
if they follow a wait directly, as if the I/O had taken longer, or if they are the last before a
handler returns to its framework, as if that had been told later. A handler's one blocking call is a
wait itself. A task's first statements can also run early.

- `gating` says when functions get gates. `sources` finds them and compiles them again. `hoisting`
  takes awaits out of expressions, and `rewrite` puts the gates in.
- `waits` knows, as the code runs, whether a task has done anything since its last wait.
- `runs` times the statements between two awaits. `departures` chooses those that leave: a span.
  `plans` lists the candidates, from what `statements` and `updates` read in their syntax.
- `trip` takes a span to a worker and back, and `early` runs one before its task starts.
  `away` is what the two have in common, and `reads` tells whether a span has to be run again.
- `connections` keeps a trip from showing in what the program's connections do.
"""
