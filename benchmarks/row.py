"""A row of the table: what is measured, what it must reach, and running it."""

import contextlib
import statistics
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from benchmarks.machine import FREE_THREADED
from benchmarks.measures import Measure, Options
from benchmarks.processes import DidNotRun

Sample = dict[str, Any]
Result = dict[str, Any]
"""A row's `title`, `targets` and `failures`, and the `medians` and `advantages` of `summarise`."""


@dataclass(frozen=True)
class Target:
    """gmploop must be this many times better than a peer: a higher rate, or less of the rest."""

    ratio: float
    peer: str
    metric: str = "rate"


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    measure: Measure
    targets: tuple[Target, ...] = (Target(1, "asyncio"),)
    gil_targets: tuple[Target, ...] = ()
    # Entered once for the row. It yields keyword arguments for the workload or the app's factory.
    setup: Callable[[], contextlib.AbstractContextManager[Options]] | None = None
    stretch: float = 1  # Lengthens the samples of a row that is slow to reach its pace.

    @property
    def targets_here(self) -> tuple[Target, ...]:
        return self.targets if FREE_THREADED else self.gil_targets

    def run(self, loops: Collection[str] | None, rounds: int, seconds: float) -> Result:
        """Sample the contenders in turn, so that a slow spell of the machine hits them alike."""
        names = [name for name in self.measure.contenders() if loops is None or name in loops]
        samples: dict[str, list[Sample]] = {name: [] for name in names}
        failures, samplers = {}, {}
        with contextlib.ExitStack() as stack:
            options = stack.enter_context(self.setup()) if self.setup else {}
            for number in range(rounds):
                for name in list(reversed(samples) if number % 2 else samples):
                    try:
                        if name not in samplers:
                            samplers[name] = stack.enter_context(self.measure.start(name, options))
                        samples[name].append(asdict(samplers[name](seconds * self.stretch)))
                    except DidNotRun as error:
                        lines = str(error).splitlines()
                        reason = str(error) if name == "gmploop" else lines[-1]
                        print(f"{self.name}: {name} did not run: {reason}", file=sys.stderr)
                        failures[name] = lines[0]  # The rest may hold local paths.
                        del samples[name]
        return {"title": self.title, **summarise(samples, self.targets_here), "failures": failures}


def summarise(samples: dict[str, list[Sample]], targets: Sequence[Target]) -> Result:
    """Reduce the samples to each contender's medians, and gmploop's advantage over each peer."""
    medians = {name: _medians(taken) for name, taken in samples.items()}
    stored_targets = [asdict(target) for target in targets]
    compared = [(peer, main_metric(stored_targets)) for peer in samples if peer != "gmploop"]
    advantages: dict[str, dict[str, float]] = {}
    for peer, metric in [*compared, *((target.peer, target.metric) for target in targets)]:
        if all(medians.get(name, {}).get(metric) for name in ("gmploop", peer)):
            pairs = zip(samples["gmploop"], samples[peer], strict=True)
            power = 1 if metric == "rate" else -1
            ratios = [(ours[metric] / theirs[metric]) ** power for ours, theirs in pairs]
            advantages.setdefault(metric, {})[peer] = statistics.median(ratios)
    return {"targets": stored_targets, "medians": medians, "advantages": advantages}


def _medians(samples: list[Sample]) -> Sample:
    """Errors are added up instead. A metric that some sample lacks is left out."""
    columns = {metric: [sample[metric] for sample in samples] for metric in samples[0]}
    return {
        metric: sum(values) if metric == "errors" else statistics.median(values)
        for metric, values in columns.items()
        if None not in values
    }


def main_metric(targets: list[dict[str, Any]]) -> str:
    """The metric in which a row compares gmploop with every peer."""
    return "p99" if any(target["metric"] == "p99" for target in targets) else "rate"


def median(result: Result, name: str, metric: str) -> float | None:
    return result["medians"].get(name, {}).get(metric)


def errors(result: Result, name: str) -> int:
    return result["medians"].get(name, {}).get("errors", 0)


def advantage(result: Result, peer: str, metric: str = "rate") -> float | None:
    """How many times better gmploop is than a peer: the median of the ratios within rounds."""
    return result["advantages"].get(metric, {}).get(peer)


def judge(result: Result) -> list[tuple[Target, float | None, str]]:
    """Return each target with the ratio reached and the verdict. A run with errors meets none."""
    judged = []
    for fields in result["targets"]:
        target = Target(**fields)
        reached = advantage(result, target.peer, target.metric)
        if reached is None:
            verdict = "not measured"
        else:
            met = reached >= target.ratio and not errors(result, "gmploop")
            verdict = "met" if met else "missed"
        judged.append((target, reached, verdict))
    return judged
