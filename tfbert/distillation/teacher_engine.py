"""Chooses whether a teacher runs in float32 or in int8."""

import time
from typing import Literal, NamedTuple

import numpy as np

from tfbert.io.console import say
from tfbert.models.engines import EngineUse, choose_engine, with_onnx_graph
from tfbert.models.model import Model
from tfbert.models.tensorflow_backend import has_gpu
from tfbert.runtime.engine import Engine
from tfbert.runtime.features import featurize
from tfbert.runtime.layout import Features
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.tokenizer import build_tokenizer

TeacherPrecision = Literal["auto", "float32", "int8"]

_MAX_TRIAL_TEXTS = 64
_MAX_INT8_ERROR = 0.05  # the mean squared error, as a share of the variance of the logits


class _Trial(NamedTuple):
    logits: np.ndarray  # a row for each example or token
    seconds: float


def choose_exact_engine(model: Model, *, xla: bool, with_vectors: bool = False) -> Engine:
    """Returns an engine that runs the model in float32, on a GPU where there is one."""
    return choose_engine(model, EngineUse.BULK, xla=xla, with_vectors=with_vectors)


def choose_labelling_engine(
    model: Model,
    precision: TeacherPrecision,
    *,
    xla: bool,
    with_vectors: bool,
    task: Task,
    trial_texts: Texts,
) -> Engine:
    """Returns the engine that --teacher_precision asks for. An export always runs as it is.

    On a CPU, `auto` tries both on a few texts, and takes int8 if it is faster and nearly exact.
    """
    if model.is_export or precision == "float32" or (precision == "auto" and has_gpu()):
        return choose_exact_engine(model, xla=xla, with_vectors=with_vectors)
    int8_model = with_onnx_graph(model, int8=True)
    int8_engine = choose_engine(int8_model, EngineUse.CPU, with_vectors=with_vectors)
    if precision == "int8":
        return int8_engine

    exact_engine = choose_exact_engine(model, xla=xla, with_vectors=with_vectors)
    sample = [column[:_MAX_TRIAL_TEXTS] for column in trial_texts]
    features, _ = featurize(build_tokenizer(model.vocabulary, "none"), sample, model.layout)
    exact = _run_trial(exact_engine, features, task)
    int8 = _run_trial(int8_engine, features, task)

    # Some models have a few very large values, and int8 then rounds all the others away.
    error = np.square(exact.logits - int8.logits).mean()
    is_close = error <= _MAX_INT8_ERROR * exact.logits.var(axis=0).mean()
    reason = f"here int8 has {exact.seconds / int8.seconds:.1f} times the speed"
    if not is_close:
        reason += ", but is less exact"
    if is_close and int8.seconds < exact.seconds:
        say(f"{model.display_name} labels in int8: {reason}.")
        return int8_engine
    say(f"{model.display_name} labels in float32: {reason}.")
    return exact_engine


def _run_trial(engine: Engine, features: Features, task: Task) -> _Trial:
    began = time.perf_counter()
    logits = engine.logits(features, task.name)
    if logits.ndim == 3:  # [records, length, outputs], with the padding
        logits = logits[features.input_mask > 0]
    return _Trial(logits, seconds=time.perf_counter() - began)
