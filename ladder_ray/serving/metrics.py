"""Prometheus metrics. Every head, slice and cause starts at zero, so that a rate over it is defined."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ladder_ray.core.answers import Answer
from ladder_ray.serving.queue import Queue
from ladder_ray.web.listener import DRAIN_SECONDS

# Prometheus's own end at 10 s, and a request may take far longer.
_SECONDS = (*prometheus.Histogram.DEFAULT_BUCKETS[:-1], 20, 30, 60, 120, DRAIN_SECONDS)


class Metrics(Collector):
    def __init__(self, heads: int, slices: Sequence[str], queue: Queue, causes: Mapping[str, str]) -> None:
        """`causes` gives the name of each, by its id."""
        self._cause_names, self._causes = causes, Counter(dict.fromkeys(causes, 0))
        self._heads, self._slices = Counter({str(head): 0 for head in range(heads)}), Counter(dict.fromkeys(slices, 0))
        self._queue, self._registry = queue, prometheus.CollectorRegistry()
        self._registry.register(self)
        counter = partial(prometheus.Counter, registry=self._registry)
        histogram = partial(prometheus.Histogram, registry=self._registry)
        self._requests = counter("ladder_requests", "Requests answered.", ["route", "status"])
        self._seconds = histogram("ladder_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS)
        description = "For each image, the size of the batch that it ran in."
        self._batch = histogram("ladder_batch_images", description, buckets=[2**power for power in range(8)])

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_image(self, answer: Answer, batch: int) -> None:
        self._heads[str(answer.head)] += 1
        self._slices.update(answer.slices)
        self._causes.update(answer.causes)
        self._batch.observe(batch)

    def collect(self) -> Iterator[Metric]:
        images = self._heads.total()
        yield CounterMetricFamily("ladder_images", "Images classified.", images)
        yield GaugeMetricFamily("ladder_queue_images", "Images taken and not yet answered.", self._queue.images)
        yield GaugeMetricFamily("ladder_queue_bytes", "Bytes received and not yet answered.", self._queue.bytes)
        for kind, counts in (("head", self._heads), ("slice", self._slices), ("cause", self._causes)):
            labels = [kind, *["name"] * (kind == "cause")]
            total = CounterMetricFamily(f"ladder_{kind}_images", f"Images for each {kind}.", labels=labels)
            share = GaugeMetricFamily(f"ladder_{kind}_share", "Its share of the images since the start.", labels=labels)
            for key, count in counts.items():
                values = [key, self._cause_names[key]] if kind == "cause" else [key]
                total.add_metric(values, count)
                share.add_metric(values, count / max(images, 1))
            yield from (total, share)

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)
