"""An ONNX export as a run, which can answer but has no weights to give."""

from dataclasses import dataclass, field
from pathlib import Path

from tfbert.configs.export_names import EXPORT_FILE, MODEL_FILE, VERSION
from tfbert.configs.model import ModelConfig, SentenceModel
from tfbert.errors import TfbertError
from tfbert.files import sha256
from tfbert.runs.folder import Run
from tfbert.settings.choices import Clean
from tfbert.stored import read_versioned, require_keys
from tfbert.tasks import Task
from tfbert.text.features import Layout
from tfbert.text.vocabulary import TOKENIZER_FILE
from tfbert.text.vocabulary_files import read_vocabulary


@dataclass(frozen=True)
class _ExportFile:
    model: ModelConfig
    tasks: tuple[Task, ...]
    layout: Layout
    clean: Clean
    checksums: dict[str, str]
    prompt: str = field(default="", metadata={"since": 3})


def is_onnx_export(folder: str | Path) -> bool:
    path = Path(folder, EXPORT_FILE)
    return path.is_file() and b'"target": "onnx"' in path.read_bytes()


def read_export(folder: Path) -> Run:
    stored = read_versioned(folder / EXPORT_FILE, "export", VERSION, _ExportFile)
    require_keys(folder / EXPORT_FILE, "checksums", stored.checksums, (MODEL_FILE, TOKENIZER_FILE))
    for path in (folder / MODEL_FILE, folder / TOKENIZER_FILE):
        if not path.is_file() or sha256(path) != stored.checksums[path.name]:
            raise TfbertError(
                f"{path} is missing, damaged or from another export. Export it again."
            )
    return Run(
        folder,
        stored.model,
        stored.tasks,
        read_vocabulary(folder / TOKENIZER_FILE, None),
        stored.layout,
        settings={},
        fingerprints={},
        checksums=stored.checksums,
        sentence_model=SentenceModel(stored.model.pooling, prompt=stored.prompt),
        is_export=True,
        export_clean=stored.clean,
    )
