"""Keeps verdicts, so that code is analysed once for all values that are alike."""

from collections.abc import Callable, Hashable
from types import CodeType
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.facts.graphs import TooLargeError
from gmploop.isolation.judges import Conclusion, at_home, conclude
from gmploop.isolation.verdict import Level, Verdict

Check = Callable[[Verdict], bool]

_MAXIMUM_CACHED = 4096
_MAXIMUM_VARIANTS = 16

# An analysis costs as much as a hundred look-ups. So each spends credit, which look-ups earn.
_PRICE_OF_AN_ANALYSIS, _CREDIT_FOR_A_HIT, _CREDIT_FOR_A_MISS = 64, 4, 1
_MAXIMUM_CREDIT = _PRICE_OF_AN_ANALYSIS * _MAXIMUM_VARIANTS


def check(verdict: Verdict) -> bool:
    return verdict.holds()


def remember(cache: dict[Any, Any], key: Hashable, entry: object) -> None:
    """Single dictionary operations guard a cache. A lost entry is only worked out again."""
    if len(cache) >= _MAXIMUM_CACHED:
        cache.clear()
    cache[key] = entry


class Variants:
    """The verdicts on some code, each for values like those that it was reached with.

    Any thread may use it. Its fields are replaced whole, and a lost update costs only time.
    """

    def __init__(self, code: CodeType, subject: object, *, check_every: int = 1) -> None:
        """A caller that checks each verdict itself may give a `check_every` above 1."""
        self._check_every, self._uses = check_every, 0
        self._code = code
        self._subject = subject  # Keeps alive whatever the cache's key holds the identity of.
        self._known: tuple[Conclusion, ...] = ()
        self._credit = _MAXIMUM_CREDIT

    def find(
        self, values: list[Any], fits_large: Callable[[Conclusion], bool], holds: Check = check
    ) -> Conclusion | None:
        """What is known for these values. For those that are slow to check, `fits_large` says.

        Raises `TooLargeError` if checking them would cost more than the code itself.
        """
        for known in self._known:
            verdict = known.verdict
            is_home = verdict.level is Level.HOME
            try:
                if known.is_for(values, exactly=is_home):
                    return self._use(known, holds)
            except TooLargeError:
                if verdict.tiny:
                    raise
                if is_home or fits_large(known):
                    return self._use(known, holds)
        return None

    def _use(self, known: Conclusion, holds: Check) -> Conclusion | None:
        self._uses += 1
        if not self._uses % self._check_every and not holds(known.verdict):
            self._known = tuple(other for other in self._known if other is not known)
            return None
        if self._credit < _MAXIMUM_CREDIT:
            self._credit += _CREDIT_FOR_A_HIT
        return known

    def judge(
        self,
        values: list[Any],
        run: Callable[[Analysis], None],
        complete: Callable[[Conclusion], Conclusion],
    ) -> Conclusion:
        """Reach a new verdict for these values, and keep what `complete` makes of it."""
        if self._credit < _PRICE_OF_AN_ANALYSIS:
            self._credit += _CREDIT_FOR_A_MISS
            return Conclusion(at_home(self._code, "meets other code or classes every time"), [], [])
        self._credit -= _PRICE_OF_AN_ANALYSIS
        verdict, paths, context = conclude(self._code, run, one_context=False)
        # The key holds the type of each value, which is all there is to know of a fixed scalar.
        scalars = catalogue.simple_scalars
        paths = [(at, p) for at, p in paths if not p.fixed or type(values[at]) not in scalars]
        known = complete(Conclusion(verdict, paths, context))
        self._known = (known, *self._known[: _MAXIMUM_VARIANTS - 1])
        return known
