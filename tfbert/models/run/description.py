"""A run's description: what its run.json and its vocabulary file hold. It has no weights."""

import hashlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from tfbert.io.console import restore_urls
from tfbert.io.damaged import altered_file_error, mismatched_file_error, require_keys
from tfbert.io.output_folder import STAGING_FOLDER
from tfbert.io.provenance import UNKNOWN_PROVENANCE, Provenance, compute_id
from tfbert.io.stored import read_versioned, write_versioned
from tfbert.io.vocabulary_files import read_vocabulary, save_vocabulary
from tfbert.models.run.files import HISTORY_FILE, METRICS_FILE, RUN_FILE, WEIGHTS_FILE
from tfbert.pretrained.named_models import is_size
from tfbert.pretrained.pruned import check_pruned_sizes
from tfbert.runtime.errors import TfbertError, redact_urls
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import ModelConfig
from tfbert.runtime.task import Task
from tfbert.runtime.trained_task import EncoderPart
from tfbert.runtime.vocabulary import TOKENIZER_FILE, VOCAB_FILE, Vocabulary
from tfbert.settings.model import AUTO

_REQUIRED_SETTINGS = ("model", "init_checkpoint", "records", "num_train_steps")
_REQUIRED_FINGERPRINTS = ("records", "first_weights")


@dataclass(frozen=True)
class Conventions:
    """The rules that a run began under. It keeps them when it resumes in a later release."""

    defaults: dict[str, Any] = field(default_factory=dict)  # by flag
    prunes_vocabulary: bool = True
    prunes_beside_unlabelled: bool = True  # so also where a task has unlabelled texts
    takes_hub_head: bool = True


@dataclass(frozen=True)
class RunFile:
    """The fields of run.json. `Run` explains them."""

    tfbert_version: str | None
    provenance: Provenance
    model: ModelConfig
    tasks: tuple[Task, ...]
    layout: Layout
    do_lower_case: bool
    settings: dict[str, Any]
    fingerprints: dict[str, str]
    checksums: dict[str, str]
    model_commit: str | None
    conventions: Conventions
    encoder_parts: dict[str, EncoderPart]


@dataclass(frozen=True)
class Run:
    """A run's folder, the shape of the model in it, and how that model was trained."""

    folder: Path
    model: ModelConfig
    tasks: tuple[Task, ...]
    vocabulary: Vocabulary
    layout: Layout
    settings: dict[str, Any]  # the job's flags, with all defaults filled in
    fingerprints: dict[str, str]  # of the records and of the first weights
    checksums: dict[str, str] = field(default_factory=dict)  # by file name
    model_commit: str | None = None  # of the hub model that the run started from
    conventions: Conventions = field(default_factory=Conventions)
    encoder_parts: dict[str, EncoderPart] = field(default_factory=dict)  # by task
    tfbert_version: str | None = None  # earlier releases did not store theirs
    provenance: Provenance = UNKNOWN_PROVENANCE

    @property
    def id(self) -> str | None:
        """A hash of the model's files, which a run of any release has once its model is saved."""
        return compute_id(self.checksums) if WEIGHTS_FILE in self.checksums else None

    @property
    def name(self) -> str:
        """The folder as messages show it: a URL in place of its local copy, and no password."""
        return redact_urls(restore_urls(str(self.folder)))

    @property
    def output_dir(self) -> Path:
        """Where the run ends up. One that replaces another trains in a hidden folder there."""
        return self.folder.parent if self.folder.name == STAGING_FOLDER else self.folder

    @property
    def teachers(self) -> tuple[str, ...]:
        """The names of the models that the run was distilled from. Other runs have none."""
        return tuple(self.settings.get("teacher") or ())

    @property
    def speedup(self) -> float | None:
        """The --speedup that the run was pruned from its teacher for. Other runs have none."""
        return self.settings.get("speedup")

    @property
    def is_saved(self) -> bool:
        """Whether the model and its results are stored, so that only the report may be missing."""
        has_results = all((self.folder / name).exists() for name in (HISTORY_FILE, METRICS_FILE))
        return WEIGHTS_FILE in self.checksums and has_results


def describe_run(run: Run) -> dict[str, Any]:
    """Returns the fields of the run's run.json."""
    stored = RunFile(
        tfbert_version=run.tfbert_version,
        provenance=run.provenance,
        model=run.model,
        tasks=run.tasks,
        layout=run.layout,
        do_lower_case=run.vocabulary.do_lower_case,
        settings=run.settings,
        fingerprints=run.fingerprints,
        checksums=run.checksums,
        model_commit=run.model_commit,
        conventions=run.conventions,
        encoder_parts=run.encoder_parts,
    )
    # The id is there for other readers. tfbert computes it from the checksums.
    return {"id": run.id, **asdict(stored)}


def save_run(run: Run) -> Run:
    """Writes run.json and the vocabulary, and returns the run with the vocabulary's checksum.

    run.json is first, as it marks the folder as a run's.
    """
    vocabulary_checksum = compute_checksum(run.vocabulary.to_bytes())
    run = replace(run, checksums=run.checksums | {run.vocabulary.file_name: vocabulary_checksum})
    write_versioned(run.folder / RUN_FILE, "run", describe_run(run))
    save_vocabulary(run.vocabulary, run.folder)
    return run


def read_run_file(folder: Path) -> RunFile:
    """Reads run.json, migrated to the current version, and checks that its parts agree."""
    path = folder / RUN_FILE
    if not path.is_file():
        problem = f"has no {RUN_FILE}" if folder.exists() else "does not exist"
        raise TfbertError(f"{folder} {problem}. Name a folder that finetune or pretrain wrote.")
    stored = read_versioned(path, "run", RunFile)
    require_keys(path, "settings", stored.settings, _REQUIRED_SETTINGS)
    require_keys(path, "fingerprints", stored.fingerprints, _REQUIRED_FINGERPRINTS)
    if TOKENIZER_FILE not in stored.checksums:
        require_keys(path, "checksums", stored.checksums, (VOCAB_FILE,))
    if [task.name for task in stored.tasks] != [head.task for head in stored.model.heads]:
        raise altered_file_error(path, "its tasks are not those of its heads")
    check_pruned_sizes(path, stored.model.encoder)
    return stored


def read_run(folder: Path) -> Run:
    """Reads a run's description and its vocabulary. The run need not be finished."""
    stored = read_run_file(folder)
    path = folder / (TOKENIZER_FILE if TOKENIZER_FILE in stored.checksums else VOCAB_FILE)
    vocabulary = read_vocabulary(path, stored.do_lower_case)
    verify_checksum(path, compute_checksum(vocabulary.to_bytes()), stored.checksums[path.name])
    fields = dict(vars(stored))
    del fields["do_lower_case"]  # the vocabulary holds it
    return Run(folder=folder, vocabulary=vocabulary, **fields)


def is_stored_in(run: Run, folder: Path) -> bool:
    """Returns whether the folder still holds this run's model, and no other in its place."""
    try:
        stored_checksums = read_run_file(folder).checksums
    except TfbertError:
        return False
    return run.checksums.items() <= stored_checksums.items()


def find_run(name: str | Path | None) -> Run | None:
    """Returns the run that a --model names, if any. A size wins over a folder of the same name."""
    if name is None or name == AUTO or is_size(name) or not Path(name, RUN_FILE).is_file():
        return None
    return read_run(Path(name))


def check_trained(run: Run, last_file: str = WEIGHTS_FILE) -> None:
    """Raises an error if the run stopped before it wrote this file."""
    if not (run.folder / last_file).is_file():
        raise TfbertError(
            f"{run.folder} has not finished training. "
            "To resume it, run its command again with this folder as --output_dir."
        )


def compute_checksum(data: bytes) -> str:
    """Returns the checksum that run.json keeps of a file with these contents."""
    return hashlib.sha256(data).hexdigest()


def verify_checksum(path: Path, actual: str, stored: str) -> None:
    """Raises an error unless the file's checksum is the one in run.json."""
    if actual != stored:
        raise mismatched_file_error(path, "its checksum is not the one in run.json")
