"""Prometheus metrics, under TF Serving's names where it has the same metric."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from grpc import StatusCode
from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector

from backwords.serving.server.errors import RequestError


class Metrics:
    """The metrics of the model `model_name`. No label comes from a request, to bound the series."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        # A Counter would have "_total" added to its name.
        self.request_count = Gauge(
            ":tensorflow:serving:request_count",
            "Predict requests, by status code.",
            ["model_name", "status"],
            registry=self.registry,
        )
        self.request_latency = Histogram(
            ":tensorflow:serving:request_latency",
            "Latency of successful requests, in microseconds.",
            ["model_name", "API", "entrypoint"],
            buckets=[1000 * 2**exponent for exponent in range(16)],
            registry=self.registry,
        )
        self.batch_size = Histogram(
            "backwords_batch_sentences",
            "Sentences per model call.",
            buckets=[2**exponent for exponent in range(10)],
            registry=self.registry,
        )
        self.queued_lines = Gauge(
            "backwords_queued_sentences",
            "Lines in queued and running requests.",
            registry=self.registry,
        )
        self.version = Gauge("backwords_version", "The current version.", registry=self.registry)

    @contextmanager
    def record_request(self, entrypoint: str) -> Iterator[None]:
        """Record the status and latency of a Predict request to `entrypoint`, GRPC or REST."""
        start_time = time.perf_counter()
        code = StatusCode.INTERNAL
        try:
            yield
            code = StatusCode.OK
            microseconds = 1e6 * (time.perf_counter() - start_time)
            histogram = self.request_latency.labels(self._model_name, "Predict", entrypoint)
            histogram.observe(microseconds)
        except RequestError as error:
            code = error.code
            raise
        except asyncio.CancelledError:
            code = StatusCode.CANCELLED
            raise
        finally:
            self.request_count.labels(self._model_name, code.name).inc()
