"""The manifest, which says what a record set holds and how it was made.

These dataclasses are stored as JSON, so their fields' names are part of the format. The SHA-256 of
that file is the record set's fingerprint.
"""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from tfbert.data.records.purpose import Purpose
from tfbert.data.records.row_files import name_row_file
from tfbert.io.damaged import require_keys
from tfbert.io.files import sha256
from tfbert.io.output_folder import FolderFormat
from tfbert.io.provenance import DataFile
from tfbert.io.stored import read_versioned, write_versioned
from tfbert.io.vocabulary_files import find_vocabulary_file, read_vocabulary
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.layout import Layout
from tfbert.runtime.task import Task
from tfbert.runtime.vocabulary import Vocabulary

RECORDS_FOLDER = Path("records")
MANIFEST_FILE = "manifest.json"
POOL_FILE = "unlabelled.parquet"


@dataclass(frozen=True)
class Masking:
    """How tokens are masked for MLM. The names are those of Google's flags."""

    max_predictions_per_seq: int
    masked_lm_prob: float = 0.15
    do_whole_word_mask: bool = False


@dataclass(frozen=True)
class SplitEntry:
    """The counts and the checksums of one split of one task."""

    source: str  # the name of the file that the rows came from
    records: int
    truncated: int
    leaked: int  # rows with a duplicate in train; 0 for train itself
    shards: dict[str, str]  # file name to SHA-256
    rows_sha256: str | None = None  # of SPLIT.parquet, in fine-tuning records
    documents: int | None = None  # in pretraining records
    random_next: int | None = None  # records whose second text is a random one
    rows: int | None = None  # if a row has several records
    unit: str = "row"  # what the number of a row's place counts, such as the file's lines


@dataclass(frozen=True)
class PoolEntry:
    """The unlabelled texts and the class descriptions of a few-shot or zero-shot task."""

    rows: int  # of unlabelled texts
    sha256: str
    descriptions: dict[str, str]  # by class
    has_labels: bool  # False for a zero-shot task, whose train rows are its classes' names


@dataclass(frozen=True)
class TaskEntry:
    """A task, and its files in the record set."""

    task: Task
    unlabelled_rows: int
    splits: dict[str, SplitEntry]
    warnings: tuple[str, ...] = ()  # about the data
    pool: PoolEntry | None = None

    def list_checksums(self) -> dict[Path, str]:
        """Returns the SHA-256 of each of the task's files, by its path in the record set."""
        checksums = {}
        if self.pool:
            checksums[POOL_FILE] = self.pool.sha256
        for split, entry in self.splits.items():
            checksums |= entry.shards
            if entry.rows_sha256:
                checksums[name_row_file(split)] = entry.rows_sha256
        return {Path(self.task.name, name): checksum for name, checksum in checksums.items()}


@dataclass(frozen=True)
class PretrainingRecipe:
    """How pretraining records were paired and masked."""

    masking: Masking
    next_sentence: bool
    dupe_factor: int
    short_seq_prob: float


@dataclass(frozen=True)
class Manifest:
    """The contents of a record set's manifest.json."""

    dataset: str
    description: str
    layout: Layout
    do_lower_case: bool
    split_by: str
    random_seed: int
    tasks: tuple[TaskEntry, ...]
    purpose: Purpose
    pretraining: PretrainingRecipe | None
    vocab_sha256: str
    # Record sets with the same contents are equal, whichever bytes their rows were read from.
    # One of an earlier release does not know them.
    data: tuple[DataFile, ...] = field(compare=False)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warnings of all tasks. With several tasks, each starts with its task's name."""
        warnings = []
        for entry in self.tasks:
            prefix = f"{entry.task.name}: " if len(self.tasks) > 1 else ""
            warnings += [prefix + warning for warning in entry.warnings]
        return tuple(warnings)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Writes the manifest into a record set's folder."""
    write_versioned(folder / MANIFEST_FILE, "record set", asdict(manifest))


def read_manifest(folder: Path) -> Manifest:
    """Reads the manifest in a record set's folder, in this or any earlier format version."""
    path = folder / MANIFEST_FILE
    manifest = read_versioned(path, "record set", Manifest)
    for index, entry in enumerate(manifest.tasks):
        require_keys(path, f"tasks[{index}].splits", entry.splits, SPLITS)
    return manifest


def is_record_set(data: object) -> bool:
    """Tells whether the value of --data is the folder of a record set."""
    return isinstance(data, str | Path) and Path(data, MANIFEST_FILE).is_file()


def read_stored_vocabulary(folder: Path) -> Vocabulary:
    """Reads the vocabulary that a record set was made with."""
    return read_vocabulary(find_vocabulary_file(folder), read_manifest(folder).do_lower_case)


def check_files(folder: Path, manifest: Manifest) -> None:
    """Refuses a record set in which a file is missing, or differs from its checksum."""
    checksums = {Path(find_vocabulary_file(folder).name): manifest.vocab_sha256}
    for entry in manifest.tasks:
        checksums |= entry.list_checksums()
    for name, checksum in checksums.items():
        file = folder / name
        if not file.is_file():
            raise TfbertError(f"{file} is missing. Copy or make the records again.")
        if sha256(file) != checksum:
            raise TfbertError(f"{file} is cut short or altered. Copy or make the records again.")


def _list_files(folder: Path) -> list[str | Path]:
    files: list[str | Path] = [find_vocabulary_file(folder).name]
    for entry in read_manifest(folder).tasks:
        files += entry.list_checksums()
    return files


RECORD_SET_FOLDER = FolderFormat(MANIFEST_FILE, _list_files)
