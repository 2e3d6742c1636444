"""The run folder, which holds all that prediction needs."""

import hashlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from tfbert.configs.model import ModelConfig, SentenceModel
from tfbert.configs.weights import Weights
from tfbert.errors import TfbertError, listing, redacted
from tfbert.files import sha256
from tfbert.folders import STAGING, FolderFormat
from tfbert.outputs import whole_file
from tfbert.runs import integrity
from tfbert.settings.choices import Clean, Pooling
from tfbert.stored import altered, read_versioned, require_keys, write_versioned
from tfbert.tasks import SPLITS, Task
from tfbert.text.features import Layout
from tfbert.text.vocabulary import TOKENIZER_FILE, VOCAB_FILE, Vocabulary
from tfbert.text.vocabulary_files import read_vocabulary, save_vocabulary, vocabulary_file
from tfbert.urls import shown

RUNS_FOLDER = Path("runs")
RUN_FILE = "run.json"
WEIGHTS_FILE = "model.safetensors"
METRICS_FILE = "metrics.json"
DETAILS_FILE = "details.json"
COMPARISON_FILE = "comparison.json"
HISTORY_FILE = "history.json"
SEEN_FILE = "seen.parquet"
OUTPUTS_FOLDER = "outputs"
REPORT_FILE = "report.html"
CHECKPOINT_FILE = "checkpoint.safetensors"
TENSORBOARD_FOLDER = "tensorboard"
# A grid names a scratch folder in this variable, so that its runs share one fit of the baselines.
BASELINES_CACHE_VARIABLE = "_TFBERT_BASELINES"
OWN_EVENTS = "events.out.tfevents.*.tfbert"
BASELINES_TABLE, CROSS_VALIDATION, SUSPECTS = "baselines", "cross-validation", "suspects"
_FORMAT, _VERSION = "run", 3


@dataclass(frozen=True)
class Description:
    """What run.json holds."""

    model: ModelConfig
    tasks: tuple[Task, ...]
    layout: Layout
    do_lower_case: bool
    settings: dict[str, Any]
    fingerprints: dict[str, str]
    checksums: dict[str, str] = field(default_factory=dict, metadata={"since": 2})
    model_commit: str | None = field(default=None, metadata={"since": 2})


@dataclass(frozen=True)
class Run:
    folder: Path
    model: ModelConfig
    tasks: tuple[Task, ...]
    vocabulary: Vocabulary
    layout: Layout
    settings: dict[str, Any]  # the job's, with every default filled in
    fingerprints: dict[str, str]  # of the records and the pretrained weights
    source: str | None = None  # the name of a pretrained model that stands in for a run
    checksums: dict[str, str] = field(default_factory=dict)  # by file; none in format version 1
    model_commit: str | None = None  # of the hub's model that it started from
    sentence_model: SentenceModel | None = None  # of a pretrained model that is one
    is_export: bool = False  # an ONNX export that stands in for a run, and has no weights
    export_clean: Clean = "none"  # that of such an export's embeddings

    @property
    def output_dir(self) -> Path:
        """Where the run ends up. One that replaces another trains in a hidden folder there."""
        return self.folder.parent if self.folder.name == STAGING else self.folder

    @property
    def name(self) -> str:
        return redacted(shown(self.source or str(self.folder)))

    def task(self, name: str | None) -> Task:
        """The named task, or the only one."""
        names = [task.name for task in self.tasks]
        if not names and self.is_export:
            raise TfbertError(
                f"{self.name} holds only an encoder. Export it without --encoder_only."
            )
        if not names:
            raise TfbertError(
                f"{self.name} is only pretrained, so it has no task to answer. "
                f"First run: finetune --model {self.name}"
            )
        if name is None and len(names) == 1:
            return self.tasks[0]
        if name not in names:
            problem = "has several tasks" if name is None else f"has no task {name!r}"
            raise TfbertError(f"{self.name} {problem}. Give --task one of: {listing(names, 50)}.")
        return self.tasks[names.index(name)]

    def no_outputs(self, task: Task) -> np.ndarray:
        """The task's outputs for no examples."""
        head = self.model.head(task.name)
        return np.zeros(0, object) if head.per_token else np.zeros((0, head.outputs), np.float32)

    def clean(self, task: Task | None) -> Clean:
        """The task's clean-up. Embeddings have no task, and get what all of the tasks agree on."""
        kinds = {each.clean for each in ([task] if task else self.tasks)} or {self.export_clean}
        return kinds.pop() if len(kinds) == 1 else "none"

    @property
    def default_pooling(self) -> Pooling:
        """For embeddings. A run whose heads do not pool has no pooling of its own."""
        if self.sentence_model and self.sentence_model.pooling:
            return self.sentence_model.pooling
        return self.model.pooling if self.model.pools else "mean"


def _names(folder: Path) -> list[str | Path]:
    tables = *SPLITS, BASELINES_TABLE, CROSS_VALIDATION, SUSPECTS
    patterns = [f"{OUTPUTS_FOLDER}/*/{name}.parquet" for name in tables]
    patterns.append(f"{TENSORBOARD_FOLDER}/*/{OWN_EVENTS}")
    return [
        vocabulary_file(folder).name,
        *(WEIGHTS_FILE, METRICS_FILE, DETAILS_FILE, HISTORY_FILE, REPORT_FILE),
        *(COMPARISON_FILE, CHECKPOINT_FILE, SEEN_FILE),
        *(path.relative_to(folder) for pattern in patterns for path in folder.glob(pattern)),
    ]


RUN_FOLDER = FolderFormat(RUN_FILE, _names)


def described(run: Run) -> dict[str, Any]:
    lower = run.vocabulary.do_lower_case
    shared = run.model, run.tasks, run.layout, lower, run.settings, run.fingerprints
    return asdict(Description(*shared, run.checksums, run.model_commit))


def save_run(run: Run) -> None:
    """run.json comes first, so that the folder is known as a run's from its first file on."""
    checksums = run.checksums | {run.vocabulary.file_name: _digest(run.vocabulary.to_bytes())}
    fields = described(replace(run, checksums=checksums))
    write_versioned(run.folder / RUN_FILE, _FORMAT, _VERSION, fields)
    save_vocabulary(run.vocabulary, run.folder)


def is_finished(folder: Path) -> bool:
    return (folder / METRICS_FILE).exists() and not (folder / CHECKPOINT_FILE).exists()


def is_saved(run: Run) -> bool:
    """All but its report."""
    return WEIGHTS_FILE in run.checksums and (run.folder / METRICS_FILE).exists()


def mark_finished(run: Run) -> None:
    """Until now the run's command would resume, so a kill during the report loses nothing."""
    (run.folder / CHECKPOINT_FILE).unlink(missing_ok=True)


def read_description(folder: Path) -> Description:
    if not (path := folder / RUN_FILE).is_file():
        problem = f"has no {RUN_FILE}" if folder.exists() else "does not exist"
        raise TfbertError(f"{folder} {problem}. Name a folder that finetune or pretrain wrote.")
    stored = read_versioned(path, _FORMAT, _VERSION, Description)
    needed = ("model", "init_checkpoint", "records", "num_train_steps")
    require_keys(path, "settings", stored.settings, needed)
    require_keys(path, "fingerprints", stored.fingerprints, ("records", "first_weights"))
    if stored.checksums and TOKENIZER_FILE not in stored.checksums:
        require_keys(path, "checksums", stored.checksums, (VOCAB_FILE,))
    if [task.name for task in stored.tasks] != [head.task for head in stored.model.heads]:
        raise altered(path, "its tasks are not those of its heads")
    return stored


def read_run(folder: Path) -> Run:
    stored = read_description(folder)
    path = folder / (TOKENIZER_FILE if TOKENIZER_FILE in stored.checksums else VOCAB_FILE)
    vocabulary = read_vocabulary(path, stored.do_lower_case)
    if stored.checksums:
        integrity.check_checksum(path, _digest(vocabulary.to_bytes()), stored.checksums[path.name])
    else:
        records = Path(stored.settings["records"]), stored.fingerprints["records"]
        integrity.check_vocabulary(path, vocabulary, stored.model, *records)
    return Run(
        folder,
        stored.model,
        stored.tasks,
        vocabulary,
        stored.layout,
        stored.settings,
        stored.fingerprints,
        checksums=stored.checksums,
        model_commit=stored.model_commit,
    )


def save_weights(run: Run, weights: Weights) -> None:
    data = save(dict(weights))
    save_run(replace(run, checksums={WEIGHTS_FILE: _digest(data)}))
    with whole_file(run.folder / WEIGHTS_FILE) as partial:
        partial.write_bytes(data)


def check_trained(run: Run, last_file: str = WEIGHTS_FILE) -> None:
    if not (run.folder / last_file).is_file():
        raise TfbertError(
            f"{run.folder} has not finished training. "
            "To resume it, run its command again with this folder as --output_dir."
        )


def read_weights(run: Run) -> dict[str, np.ndarray]:
    path = run.folder / WEIGHTS_FILE
    check_trained(run)
    if run.checksums:
        require_keys(run.folder / RUN_FILE, "checksums", run.checksums, (WEIGHTS_FILE,))
        integrity.check_checksum(path, sha256(path), run.checksums[WEIGHTS_FILE])
    try:
        weights = load_file(path)
    except SafetensorError as error:
        raise TfbertError(f"{path} is cut short or damaged. Copy the run again.") from error
    integrity.check_weights(path, weights, run.model)
    return weights


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
