"""The Prometheus metrics of /metrics. They hold counts and class names, and never a text."""

import collections
import os
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from ..probabilities import compute_confidence, has_class_probabilities
from ..serving import TaskChunk
from ..task import Task

# `prometheus_client` reads this on import. Each worker then keeps its numbers in a file there.
SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_BATCH_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
# Prometheus computes no increase for a series' first count, so each class starts at 0.
_MAX_CLASSES_FROM_START = 1000


class Metrics:
    """One worker's counters. With several workers, `render` adds up those of all."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._registry = CollectorRegistry()
        self._latency = Histogram(
            "tfbert_request_duration_seconds",
            "The latency of the requests that got a prediction.",
            buckets=_LATENCY_BUCKETS,
            registry=self._registry,
        )
        self._batch_rows = Histogram(
            "tfbert_batch_rows",
            "The rows in a call of the model.",
            buckets=_BATCH_BUCKETS,
            registry=self._registry,
        )
        # Looking a series up by its labels takes longer than counting does.
        self._requests = cache(
            self._add_counter("requests", "Requests to predict.", "status").labels
        )
        self._rows = cache(self._add_counter("rows", "Predicted rows.", "task").labels)
        self._abstained = cache(
            self._add_counter("abstained", "Rows below the confidence threshold.", "task").labels
        )
        self._predictions = cache(
            self._add_counter("predictions", "Rows by predicted class.", "task", "label").labels
        )
        for task in tasks:
            self._rows(task.name)
            self._abstained(task.name)
            if has_class_probabilities(task) and len(task.classes) <= _MAX_CLASSES_FROM_START:
                for name in task.classes:
                    self._predictions(task.name, name)

    def count_request(self, status: int, seconds: float) -> None:
        """Counts a reply. A refusal is quick, and would make an overload look like low latency."""
        self._requests(status).inc()
        if status == 200:
            self._latency.observe(seconds)

    def count_batch(self, row_count: int, results: Iterable[TaskChunk]) -> None:
        """Counts a call of the model, with each task's predictions and abstentions."""
        self._batch_rows.observe(row_count)
        for plan, pipeline, chunk in results:
            task = plan.task
            self._rows(task.name).inc(len(chunk.outputs))
            if not has_class_probabilities(task):
                continue
            decisions = pipeline.decoders[task.name].decide(task, chunk.outputs)
            class_ids = np.nonzero(decisions)[1] if task.kind == "multilabel" else decisions
            if task.min_confidence is not None:
                is_unsure = compute_confidence(task, chunk.outputs) < task.min_confidence
                self._abstained(task.name).inc(int(is_unsure.sum()))
                class_ids = class_ids[~is_unsure]
            for class_id, count in collections.Counter(class_ids.tolist()).items():
                self._predictions(task.name, task.classes[class_id]).inc(count)

    def render(self) -> bytes:
        """Returns all metrics in Prometheus's text format."""
        if SHARED_FOLDER_VARIABLE not in os.environ:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        MultiProcessCollector(registry)
        return generate_latest(registry)

    def _add_counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"tfbert_{name}", description, labels, registry=self._registry)
