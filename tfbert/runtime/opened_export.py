"""Opens the folder of an ONNX export: its tasks, and a pipeline for each."""

import json
import warnings
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from .arrays import decode_npz
from .decoder_registry import DECODERS
from .embedding_pipeline import EmbeddingPipeline
from .export_folder import check_export, read_export_fields
from .export_names import ONNX_MODEL_FILE
from .layout import Layout
from .model_config import ModelConfig, SentenceModel
from .ngram_model import NGRAMS_FILE, NgramModel
from .onnx_engine import OnnxEngine
from .out_of_distribution import OOD_FILE, OodDetector
from .pipeline import Pipeline
from .task import Task
from .text_reader import InputWarnings
from .tokenizer import build_tokenizer
from .trained_task import TrainedTask
from .vocabulary import TOKENIZER_FILE, parse_tokenizer_json

Part = TypeVar("Part")


class OpenedExport:
    """An export's model, ready to run. It has `pipelines` or, without tasks, an `embedder`."""

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        fields = read_export_fields(folder)
        self.config = ModelConfig.from_json(fields["model"])
        self.sentence_model = SentenceModel(None, prompt=fields.get("prompt", ""))
        self.tasks = {task.name: task for task in map(Task.from_json, fields["tasks"])}
        self._folder = folder
        self._threads = threads
        self._checksums = fields["checksums"]
        self._layout = Layout(**fields["layout"])
        path = folder / TOKENIZER_FILE
        self._vocabulary = parse_tokenizer_json(path, json.loads(path.read_bytes()))
        self._ngram_models = self._read_by_task(NGRAMS_FILE, NgramModel)

        if self.tasks:
            self.pipelines = self._open_pipelines(ood_detectors={})
        else:
            tokenizer = build_tokenizer(self._vocabulary, fields["clean"])
            self.embedder = EmbeddingPipeline(self._open_engine(), tokenizer, _make_warnings())

    def _open_engine(self, tasks_with_vectors: Collection[str] = ()) -> OnnxEngine:
        return OnnxEngine(
            self._folder / ONNX_MODEL_FILE,
            self.config,
            self._layout,
            threads=self._threads,
            tasks_with_vectors=tasks_with_vectors,
        )

    def _open_pipelines(self, ood_detectors: Mapping[str, OodDetector]) -> dict[str, Pipeline]:
        engine = self._open_engine(tasks_with_vectors=ood_detectors)
        pipelines = {}
        for name, task in self.tasks.items():
            trained = TrainedTask(
                task, ngram_model=self._ngram_models.get(name), ood_detector=ood_detectors.get(name)
            )
            tokenizer = build_tokenizer(self._vocabulary, task.clean)
            pipelines[name] = Pipeline(
                engine, tokenizer, trained, DECODERS[task.kind], _make_warnings()
            )
        return pipelines

    @cached_property
    def pipelines_with_detectors(self) -> dict[str, Pipeline]:
        """The pipelines that also detect out-of-distribution texts.

        They need a second ONNX session, so they are opened only when `unfamiliar` is asked for.
        """
        check_export(self._folder, self._checksums)
        return self._open_pipelines(self._read_by_task(OOD_FILE, OodDetector))

    def _read_by_task(self, file_name: str, part_type: Callable[..., Part]) -> dict[str, Part]:
        if file_name not in self._checksums:
            return {}
        return decode_npz((self._folder / file_name).read_bytes(), part_type)


def _make_warnings() -> InputWarnings:
    # A request has too few texts to judge the share of [UNK] by.
    return InputWarnings(
        lambda message: warnings.warn(message, stacklevel=2), of_unknown_tokens=False
    )
