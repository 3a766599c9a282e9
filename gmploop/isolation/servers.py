"""Judges what a server runs for one connection."""

from gmploop.isolation import judges
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.verdict import Verdict


def judge_protocol(factory: object) -> Verdict:
    """Judge a protocol factory, and every callback of the protocols that it makes."""
    from gmploop.isolation.libraries import streams

    def run(analysis: Analysis) -> None:
        analysis.outlives_calls = True
        streams.accept(factory, analysis)

    return judges.conclude(judges.code_of(factory), run).verdict
