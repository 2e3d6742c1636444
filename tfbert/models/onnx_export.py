"""Reads an ONNX export as a model. `exports/onnx.py` writes one."""

from dataclasses import dataclass, replace
from pathlib import Path

from tfbert.io.damaged import require_keys
from tfbert.io.stored import read_versioned
from tfbert.io.vocabulary_files import read_vocabulary
from tfbert.models.model import Model, OnnxExport
from tfbert.models.run.storage import read_trained_tasks
from tfbert.pretrained.pruned import check_pruned_sizes
from tfbert.runtime.choices import Clean
from tfbert.runtime.export_folder import check_export
from tfbert.runtime.export_names import EXPORT_FILE, ONNX_MODEL_FILE
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import ModelConfig, SentenceModel
from tfbert.runtime.task import Task
from tfbert.runtime.trained_task import EncoderPart, NgramPart, TrainedTask
from tfbert.runtime.vocabulary import TOKENIZER_FILE


@dataclass(frozen=True)
class _ExportFile:
    """The fields of export.json that describe the model."""

    model: ModelConfig
    tasks: tuple[Task, ...]
    layout: Layout
    clean: Clean
    checksums: dict[str, str]
    prompt: str
    encoder_parts: dict[str, EncoderPart]
    ngram_parts: dict[str, NgramPart]
    has_whole_graph: bool  # before release 4, the graph held only the network


def is_onnx_export(folder: Path) -> bool:
    """Returns whether the folder is an ONNX export, even one whose export.json is damaged."""
    path = folder / EXPORT_FILE
    return path.is_file() and b'"target": "onnx"' in path.read_bytes()


def read_onnx_export(folder: Path) -> Model:
    """Reads the export's model, after checking its files. The graph stays on disk."""
    path = folder / EXPORT_FILE
    stored = read_versioned(path, "export", _ExportFile)
    require_keys(path, "checksums", stored.checksums, (ONNX_MODEL_FILE, TOKENIZER_FILE))
    check_pruned_sizes(path, stored.model.encoder)
    check_export(folder, stored.checksums)
    model = Model(
        name=str(folder),
        config=stored.model,
        vocabulary=read_vocabulary(folder / TOKENIZER_FILE, None),
        layout=stored.layout,
        weights={},
        trained_tasks=_read_trained_tasks(folder, stored),
        source=OnnxExport(folder, stored.checksums, embedding_clean=stored.clean),
        sentence_model=SentenceModel(stored.model.pooling, prompt=stored.prompt),
        graph=folder / ONNX_MODEL_FILE,
    )
    if stored.has_whole_graph:
        return model
    from tfbert.models.onnx.migration import complete_old_graph  # loads the library onnx

    return replace(model, graph=complete_old_graph(model, folder / ONNX_MODEL_FILE))


def _read_trained_tasks(folder: Path, stored: _ExportFile) -> tuple[TrainedTask, ...]:
    """Reads the tasks with their detectors. Only an older export has a file of n-gram models."""
    parts_with_file = {} if stored.has_whole_graph else stored.encoder_parts
    trained_tasks = read_trained_tasks(
        folder, stored.tasks, checksums=stored.checksums, encoder_parts=parts_with_file
    )
    return tuple(
        replace(
            trained,
            encoder_part=stored.encoder_parts.get(trained.name),
            ngram_part_in_graph=stored.ngram_parts.get(trained.name),
        )
        for trained in trained_tasks
    )
