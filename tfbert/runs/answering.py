"""A run or an ONNX export, ready to take texts."""

import time

import numpy as np

from tfbert.configs.export_names import MODEL_FILE
from tfbert.configs.weights import Weights
from tfbert.console import progress, warn
from tfbert.kinds import kind_of
from tfbert.runs.folder import Run
from tfbert.serving.pipeline import Forward, Pipeline
from tfbert.tasks import Task, Texts
from tfbert.text.subwords import plain_tokenizer

_AT_ONCE, _BATCH = 512, 128


def forward_of(run: Run, weights: Weights, batch_size: int, graph: bytes | None = None) -> Forward:
    """Each loads only its own library. `graph` is an export's file, if that has been read."""
    if run.is_export:
        from tfbert.serving.session import Session

        return Session(graph or run.folder / MODEL_FILE, run.model, run.layout)
    from tfbert.runs.inference import Predictor
    from tfbert.runs.models import inference_model

    return Predictor(inference_model(run, weights), batch_size)


def float32_forward(run: Run, weights: Weights) -> Forward:
    """On the CPU: by ONNX Runtime or, for a model too large for its file, by Keras."""
    from tfbert.onnx_model.multitask import fits_onnx, onnx_bytes
    from tfbert.serving.session import Session

    if fits_onnx(weights):
        return Session(onnx_bytes(run.model, weights), run.model, run.layout)
    return forward_of(run, weights, _BATCH)


def pipeline_of(run: Run, forward: Forward, task: Task | None, is_quiet: bool = False) -> Pipeline:
    """To a task's outputs, or else to embeddings."""
    windowing = kind_of(task).windowing if task else None
    tokenizer = plain_tokenizer(run.vocabulary, run.clean(task))
    merge = windowing.merge if windowing else None
    return Pipeline(forward, tokenizer, run.layout, task, merge, None if is_quiet else warn)


def timed_outputs(pipeline: Pipeline, texts: Texts) -> tuple[np.ndarray, float]:
    """The outputs, and the texts a second."""
    count, parts, began = len(texts[0]), [], time.perf_counter()
    chunks = ((None, [own[n : n + _AT_ONCE] for own in texts]) for n in range(0, count, _AT_ONCE))
    with progress("Predicting", count) as advance:
        for _, outputs in pipeline(chunks):
            parts.append(outputs)
            advance(len(outputs), "")
    return np.concatenate(parts), count / (time.perf_counter() - began)
