"""Exports `gmploop.stats()` to Prometheus.

Run it, then fetch /work and /metrics from http://127.0.0.1:8080.
"""

import argparse
from collections.abc import Iterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

import gmploop

LATENCY_BOUNDS = [2**n / 1e6 for n in range(4, 23, 2)]  # Some of gmploop's, from 16 µs to 4 s.


class SchedulerCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        stats = gmploop.stats()
        for name, meaning, value in [
            ("handoffs", "Ps given to another thread", stats.handoffs),
            ("home_awake_seconds", "Time that home was not idle", stats.home.awake_time),
            ("home_waiting_seconds", "Of that, waiting for workers", stats.home.waiting_time),
        ]:
            yield CounterMetricFamily(f"gmploop_{name}", meaning, value)

        for family, name, field in [
            (GaugeMetricFamily, "queue_length", "queue"),
            (CounterMetricFamily, "steps", "steps"),
            (CounterMetricFamily, "steals", "steals"),
            (CounterMetricFamily, "busy_seconds", "busy_time"),
        ]:
            metric = family(f"gmploop_p_{name}", f"Each P's {field}", labels=["p"])
            for p in stats.ps:
                metric.add_metric([str(p.number)], getattr(p, field))
            yield metric

        threads = GaugeMetricFamily("gmploop_threads", "Threads by state", labels=["state"])
        for state, count in vars(stats.threads).items():
            threads.add_metric([state], count)
        yield threads

        counts = dict(stats.latency.buckets)
        total = max(counts.values(), default=0)
        buckets = [(str(bound), counts.get(bound, total)) for bound in LATENCY_BOUNDS]
        yield HistogramMetricFamily(
            "gmploop_latency_seconds", "Time in a run queue", [*buckets, ("+Inf", total)]
        )


registry = CollectorRegistry()
registry.register(SchedulerCollector())


async def metrics(request: web.Request) -> web.Response:
    headers = {"Content-Type": CONTENT_TYPE_LATEST}
    return web.Response(body=generate_latest(registry), headers=headers)


async def work(request: web.Request) -> web.Response:
    return web.json_response(sum(number * number for number in range(20_000)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080)
    app = web.Application()
    app.add_routes([web.get("/work", work), web.get("/metrics", metrics)])
    web.run_app(app, host="127.0.0.1", port=parser.parse_args().port, loop=gmploop.new_event_loop())
