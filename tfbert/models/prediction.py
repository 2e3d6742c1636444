"""Puts a model's parts together into the runtime's pipelines, from texts to outputs."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfbert.io.console import progress, warn
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.runtime.embedding_pipeline import EmbeddingPipeline
from tfbert.runtime.engine import Engine
from tfbert.runtime.hierarchy import add_relatives
from tfbert.runtime.pipeline import Pipeline
from tfbert.runtime.task import Task
from tfbert.runtime.text_reader import InputWarnings
from tfbert.runtime.texts import Texts, iter_text_chunks
from tfbert.runtime.tokenizer import build_tokenizer

_TIMED_CHUNK_ROWS = 512


class TimedOutputs(NamedTuple):
    """A model's outputs for some texts, and how fast it gave them."""

    outputs: np.ndarray
    throughput: float  # in texts per second


def build_pipeline(model: Model, engine: Engine, *tasks: Task, quiet: bool = False) -> Pipeline:
    """Returns the pipeline of one of the model's tasks, or of a group of `group_by_input`.

    A task may differ from the model's own in what flags can change, such as its text columns. A
    `quiet` pipeline gives no warnings, and checks no text for being out of distribution.
    """
    trained_tasks = []
    for task in tasks:
        trained = model.find_trained_task(task.name)
        ood_detector = None if quiet else trained.ood_detector
        # A task of the records, or of another run, knows nothing of this model's hierarchy.
        own_task = replace(task, parents=trained.task.parents)
        trained_tasks.append(replace(trained, task=own_task, ood_detector=ood_detector))
    relatives = add_relatives([task.name for task in tasks], model.tasks)
    return Pipeline(
        engine,
        build_tokenizer(model.vocabulary, tasks[0].clean),
        trained_tasks,
        get_decoder=kind_of,
        relatives=[model.find_trained_task(name) for name in relatives],
        warnings=None if quiet else InputWarnings(warn),
    )


def build_embedding_pipeline(model: Model, engine: Engine) -> EmbeddingPipeline:
    """Returns the pipeline from texts to the vectors of the model's encoder."""
    tokenizer = build_tokenizer(model.vocabulary, model.embedding_clean)
    return EmbeddingPipeline(engine, tokenizer, InputWarnings(warn))


def predict_and_time(model: Model, engine: Engine, task: Task, texts: Texts) -> TimedOutputs:
    """Runs the whole model on the texts, and measures its throughput from raw text."""
    pipeline = build_pipeline(model, engine, task, quiet=True)
    count = len(texts[0])
    parts = []
    began = time.perf_counter()
    with progress("Predicting", count) as advance:
        for _, chunk in pipeline.predict(iter_text_chunks(texts, _TIMED_CHUNK_ROWS)):
            parts.append(chunk.outputs)
            advance(len(chunk.outputs), "")
    seconds = time.perf_counter() - began
    return TimedOutputs(np.concatenate(parts), throughput=count / seconds)
