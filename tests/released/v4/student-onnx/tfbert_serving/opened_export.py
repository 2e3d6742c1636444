"""Opens the folder of an ONNX export: its tasks, and their pipelines."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .arrays import decode_npz
from .decoder_registry import DECODERS
from .embedding_pipeline import EmbeddingPipeline
from .export_folder import check_export, read_export_fields
from .export_names import ONNX_MODEL_FILE
from .layout import Layout
from .model_config import ModelConfig, SentenceModel
from .onnx_engine import WholeModelEngine
from .out_of_distribution import OOD_FILE, OodDetector
from .pipeline import Pipeline
from .task import Task
from .text_reader import InputWarnings
from .tokenizer import build_tokenizer
from .trained_task import NgramPart, TrainedTask
from .vocabulary import TOKENIZER_FILE, parse_tokenizer_json


class OpenedExport:
    """An export's model, ready to run. It has pipelines or, without tasks, an `embedder`."""

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        fields = read_export_fields(folder)
        self.fields = fields  # of export.json
        self.config = ModelConfig.from_json(fields["model"])
        self.sentence_model = SentenceModel(None, prompt=fields["prompt"])
        self.tasks = {task.name: task for task in map(Task.from_json, fields["tasks"])}
        self._folder = folder
        self._checksums = fields["checksums"]
        path = folder / TOKENIZER_FILE
        self._vocabulary = parse_tokenizer_json(path, json.loads(path.read_bytes()))
        self._trained_tasks = {
            name: _describe_trained_task(task, fields["ngram_parts"])
            for name, task in self.tasks.items()
        }
        # Only a detector reads the vectors, and a graph of release 2 has neither.
        has_detectors = OOD_FILE in self._checksums
        pooled_tasks = [head.task for head in self.config.heads if not head.per_token]
        self._engine = WholeModelEngine(
            folder / ONNX_MODEL_FILE,
            self.config,
            Layout(**fields["layout"]),
            vocabulary=self._vocabulary,
            trained_tasks=list(self._trained_tasks.values()),
            threads=threads,
            tasks_with_vectors=pooled_tasks if has_detectors else (),
        )

        self._pipelines: dict[tuple[tuple[str, ...], bool], Pipeline] = {}
        if not self.tasks:
            tokenizer = build_tokenizer(self._vocabulary, fields["clean"])
            self.embedder = EmbeddingPipeline(self._engine, tokenizer, _make_warnings())

    def get_pipeline(self, tasks: Sequence[Task], *, with_detectors: bool = False) -> Pipeline:
        """Returns the pipeline of tasks that read the same texts, and builds it the first time.

        With the detectors, it also checks every text for being out of distribution.
        """
        key = (tuple(task.name for task in tasks), with_detectors)
        if key not in self._pipelines:
            detectors = self._ood_detectors if with_detectors else {}
            trained_tasks = [
                replace(self._trained_tasks[task.name], ood_detector=detectors.get(task.name))
                for task in tasks
            ]
            self._pipelines[key] = Pipeline(
                self._engine,
                build_tokenizer(self._vocabulary, tasks[0].clean),
                trained_tasks,
                get_decoder=lambda task: DECODERS[task.kind],
                warnings=_make_warnings(),
            )
        return self._pipelines[key]

    @cached_property
    def _ood_detectors(self) -> dict[str, OodDetector]:
        if OOD_FILE not in self._checksums:
            return {}
        check_export(self._folder, self._checksums)
        return decode_npz((self._folder / OOD_FILE).read_bytes(), OodDetector)


def _describe_trained_task(task: Task, ngram_parts: Mapping[str, Any]) -> TrainedTask:
    if task.name not in ngram_parts:
        return TrainedTask(task)
    return TrainedTask(task, ngram_part_in_graph=NgramPart(**ngram_parts[task.name]))


def _make_warnings() -> InputWarnings:
    # A request has too few texts to judge the share of [UNK] by.
    return InputWarnings(
        lambda message: warnings.warn(message, stacklevel=2), of_unknown_tokens=False
    )
