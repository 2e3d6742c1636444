"""Teachers: which of the student's tasks each can answer, and its outputs for them."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfbert.configs.export_names import MODEL_FILE
from tfbert.configs.weights import fingerprint
from tfbert.console import say
from tfbert.errors import TfbertError, listing
from tfbert.kinds import kind_of
from tfbert.kinds.teaching import aligned
from tfbert.onnx_model.multitask import fits_onnx, onnx_bytes
from tfbert.runs.answering import float32_forward, forward_of
from tfbert.runs.opening import open_run
from tfbert.serving.pipeline import Embedding, Forward, Pipeline
from tfbert.serving.session import Session
from tfbert.settings.training import FinetuneSettings
from tfbert.tasks import Task, Texts
from tfbert.text.features import Features, featurize
from tfbert.text.subwords import plain_tokenizer

_TRIAL_TEXTS = 64
_MOST_ERROR = 0.05  # of int8, squared, as a share of the variance of the outputs


class Teacher:
    def __init__(self, name: str | Path, precision: str) -> None:
        self.run, self._weights = open_run(name)
        self.name, self._precision = self.run.name, precision
        if not self.run.tasks:
            raise TfbertError(
                f"{self.name} has no task to teach. First run: finetune --model {name}"
            )
        self._tasks: dict[str, tuple[Task, list[int] | slice]] = {}
        self._forward: Forward | None = None
        self._tokenizer = cache(partial(plain_tokenizer, self.run.vocabulary))

    def take_on(self, tasks: Sequence[Task]) -> None:
        """A task needs the same answers and, unless the teacher has only one, the same name."""
        own = {task.name: task for task in self.run.tasks}
        named = [(task, own[task.name]) for task in tasks if task.name in own]
        pairs = named or [(task, self.run.tasks[0]) for task in tasks if len(own) == 1]
        self._tasks = {task.name: both for task, mine in pairs if (both := aligned(mine, task))}
        if len(self._tasks) != max(len(named), 1):
            raise TfbertError(
                f"{self.name} has {_described(self.run.tasks)}, and the student "
                f"{_described(tasks)}. A teacher's task must have the kind and the answers of just "
                "one of the student's."
            )

    def teaches(self, task: Task) -> bool:
        return task.name in self._tasks

    def task_for(self, task: Task) -> Task:
        """Its own, with its thresholds, and with the classes in the student's order."""
        return self._tasks[task.name][0]

    @cached_property
    def digest(self) -> str:
        """Of all that decides its answers."""
        weights = self.run.checksums if self.run.is_export else fingerprint(self._weights)
        parts = weights, self.run.model, self.run.layout, list(map(asdict, self.run.tasks))
        text = repr((*parts, self._precision)).encode()
        return hashlib.sha256(text + self.run.vocabulary.to_bytes()).hexdigest()

    def graph(self, is_int8: bool = False) -> bytes:
        """In int8 also where float32 is too large for the file."""
        if self.run.is_export:
            return (self.run.folder / MODEL_FILE).read_bytes()
        return onnx_bytes(self.run.model, self._weights, is_int8 or not fits_onnx(self._weights))

    def exact(self) -> Forward:
        """In float32, on a GPU where there is one."""
        if self.run.is_export or tf.config.list_logical_devices("GPU"):
            return forward_of(self.run, self._weights, FinetuneSettings.eval_batch_size)
        return float32_forward(self.run, self._weights)

    def outputs(self, task: Task, texts: Texts, forward: Forward | None = None) -> np.ndarray:
        """For a task of the student's. By default they are in the precision for labelling."""
        own, order = self._tasks[task.name]
        if forward is None:
            forward = self._forward = self._forward or self._fast(task, texts)

        def reordered(features: Features, wanted: str | Embedding) -> np.ndarray:
            return forward(features, wanted)[..., order]

        merge = windowing.merge if (windowing := kind_of(task).windowing) else None
        pipeline = Pipeline(reordered, self._tokenizer(own.clean), self.run.layout, own, merge)
        [(_, outputs)] = pipeline([(None, texts)])
        return outputs

    def _fast(self, task: Task, texts: Texts) -> Forward:
        is_auto, has_gpu = self._precision == "auto", tf.config.list_logical_devices("GPU")
        if self.run.is_export or self._precision == "float32" or (is_auto and has_gpu):
            return self.exact()
        int8 = Session(self.graph(True), self.run.model, self.run.layout)
        if not is_auto:
            return int8
        # Some models have a few very large values, and int8 then rounds all the others away.
        exact, sample = self.exact(), [column[:_TRIAL_TEXTS] for column in texts]
        features = featurize(self._tokenizer("none"), sample, self.run.layout)[0]
        (a, slow), (b, fast) = (_timed(f, features, self.task_for(task)) for f in (exact, int8))
        is_close = np.square(a - b).mean() <= _MOST_ERROR * a.var(axis=0).mean()
        why = f"here int8 has {slow / fast:.1f} times the speed" + (
            "" if is_close else ", but less exact"
        )
        is_better = is_close and fast < slow
        say(f"{self.name} labels in {'int8' if is_better else 'float32'}: {why}.")
        return int8 if is_better else exact


def _timed(forward: Forward, features: Features, task: Task) -> tuple[np.ndarray, float]:
    """The outputs for each example or token, and their seconds."""
    began, outputs = time.perf_counter(), forward(features, task.name)
    own = outputs[features.input_mask > 0] if outputs.ndim == 3 else outputs
    return own, time.perf_counter() - began


def _described(tasks: Sequence[Task]) -> str:
    return listing(f"{task.name} ({kind_of(task).describe(task)})" for task in tasks)
