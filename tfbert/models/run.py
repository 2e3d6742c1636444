"""The run folder, which holds all that prediction needs: its files, their checks, and its lock."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pyarrow import ArrowException
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from tfbert.data.manifest import records_of_run
from tfbert.data.seen import SeenTexts, all_seen, read_seen, seen_in_records
from tfbert.io import files
from tfbert.io.console import shown
from tfbert.io.files import FolderFormat
from tfbert.io.remote import stored_path
from tfbert.io.stored import altered, not_its_own, read_versioned, require_keys, write_versioned
from tfbert.pretrained import is_size
from tfbert.pretrained.weights import WORDS, Weights, head_output, model_shapes
from tfbert.runtime.cells import Arrays, parts_as_bytes, parts_from_bytes
from tfbert.runtime.config import (
    EXPORT_FILE,
    SPLITS,
    Clean,
    ModelConfig,
    Number,
    Pooling,
    SentenceModel,
    Task,
)
from tfbert.runtime.errors import TfbertError, listing, redacted
from tfbert.runtime.familiarity import FAMILIAR_FILE, Familiar
from tfbert.runtime.features import Layout
from tfbert.runtime.ngrams import NGRAMS_FILE, NgramHead
from tfbert.runtime.vocabulary import TOKENIZER_FILE, VOCAB_FILE, Vocabulary
from tfbert.settings import AUTO, NO_EFFECT_ON_RESULT, ModelSettings

T = TypeVar("T")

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

OWN_EVENTS, PROJECTOR_FILES = "events.out.tfevents.*.tfbert", "projector_*"
BASELINES_TABLE, CROSS_VALIDATION, SUSPECTS = "baselines", "cross-validation", "suspects"
# Beside a row's `output`: the prediction of each part by itself, where a task has fitted n-grams.
ENCODER_COLUMN, NGRAMS_COLUMN = "encoder_prediction", "ngram_prediction"


@dataclass(frozen=True)
class Conventions:
    """What a run began with and keeps to its end, where a new one would do otherwise."""

    defaults: dict[str, Any] = field(default_factory=dict)  # by flag
    prunes_vocabulary: bool = True
    prunes_beside_unlabelled: bool = True  # so also where a task has unlabelled texts
    takes_hub_head: bool = True


@dataclass(frozen=True)
class EncoderPart:
    """A task's encoder and head without its n-grams, as some exports hold them."""

    thresholds: tuple[Number, ...]
    scores: dict[str, dict[str, float]]  # by split, and then by metric


@dataclass(frozen=True)
class Description:
    """What run.json holds."""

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
    folder: Path
    model: ModelConfig
    tasks: tuple[Task, ...]
    vocabulary: Vocabulary
    layout: Layout
    settings: dict[str, Any] = field(default_factory=dict)  # the job's, with all defaults filled in
    fingerprints: dict[str, str] = field(default_factory=dict)  # of the records and first weights
    source: str | None = None  # the name of a pretrained model that stands in for a run
    checksums: dict[str, str] = field(default_factory=dict)  # by file
    model_commit: str | None = None  # of the hub's model that it started from
    conventions: Conventions = field(default_factory=Conventions)
    encoder_parts: dict[str, EncoderPart] = field(default_factory=dict)  # of tasks with n-grams
    sentence_model: SentenceModel | None = None  # of a pretrained model that is one
    is_export: bool = False  # an ONNX export that stands in for a run, and has no weights
    export_clean: Clean = "none"  # that of such an export's embeddings

    @property
    def output_dir(self) -> Path:
        """Where the run ends up. One that replaces another trains in a hidden folder there."""
        return self.folder.parent if self.folder.name == files.STAGING else self.folder

    @property
    def name(self) -> str:
        return redacted(shown(self.source or str(self.folder)))

    def task(self, name: str | None) -> Task:
        """The named task, or the only one."""
        names = [task.name for task in self.tasks]
        if not names and self.is_export:
            raise TfbertError(f"{self.name} holds only an encoder. Export without --encoder_only.")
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

    def without_ngrams(self, task: Task) -> Task:
        """The task, with the thresholds that suit its encoder's part alone."""
        part = self.encoder_parts.get(task.name)
        return replace(task, thresholds=part.thresholds) if part else task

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


def _run_files(folder: Path) -> list[str | Path]:
    tables = *SPLITS, BASELINES_TABLE, CROSS_VALIDATION, SUSPECTS
    patterns = [f"{OUTPUTS_FOLDER}/*/{name}.parquet" for name in tables]
    patterns += [f"{TENSORBOARD_FOLDER}/*/{name}" for name in (OWN_EVENTS, PROJECTOR_FILES)]
    return [
        files.vocabulary_file(folder).name,
        *(WEIGHTS_FILE, METRICS_FILE, DETAILS_FILE, HISTORY_FILE, REPORT_FILE),
        *(COMPARISON_FILE, CHECKPOINT_FILE, SEEN_FILE, NGRAMS_FILE, FAMILIAR_FILE),
        *(path.relative_to(folder) for pattern in patterns for path in folder.glob(pattern)),
    ]


RUN_FOLDER = FolderFormat(RUN_FILE, _run_files)


def described(run: Run) -> dict[str, Any]:
    lower = run.vocabulary.do_lower_case
    shared = run.model, run.tasks, run.layout, lower, run.settings, run.fingerprints
    more = run.checksums, run.model_commit, run.conventions, run.encoder_parts
    return asdict(Description(*shared, *more))


def save_run(run: Run) -> None:
    """run.json comes first, so that the folder is known as a run's from its first file on."""
    checksums = run.checksums | {run.vocabulary.file_name: _digest(run.vocabulary.to_bytes())}
    fields = described(replace(run, checksums=checksums))
    write_versioned(run.folder / RUN_FILE, "run", fields)
    files.save_vocabulary(run.vocabulary, run.folder)


def is_finished(folder: Path) -> bool:
    return (folder / METRICS_FILE).exists() and not (folder / CHECKPOINT_FILE).exists()


def is_saved(run: Run) -> bool:
    """All but its report."""
    last = HISTORY_FILE, METRICS_FILE
    return WEIGHTS_FILE in run.checksums and all((run.folder / name).exists() for name in last)


def mark_finished(run: Run) -> None:
    """Until now the run's command would resume, so a kill during the report loses nothing."""
    (run.folder / CHECKPOINT_FILE).unlink(missing_ok=True)


def read_description(folder: Path) -> Description:
    if not (path := folder / RUN_FILE).is_file():
        problem = f"has no {RUN_FILE}" if folder.exists() else "does not exist"
        raise TfbertError(f"{folder} {problem}. Name a folder that finetune or pretrain wrote.")
    stored = read_versioned(path, "run", Description)
    needed = ("model", "init_checkpoint", "records", "num_train_steps")
    require_keys(path, "settings", stored.settings, needed)
    require_keys(path, "fingerprints", stored.fingerprints, ("records", "first_weights"))
    if TOKENIZER_FILE not in stored.checksums:
        require_keys(path, "checksums", stored.checksums, (VOCAB_FILE,))
    if [task.name for task in stored.tasks] != [head.task for head in stored.model.heads]:
        raise altered(path, "its tasks are not those of its heads")
    return stored


def read_run(folder: Path) -> Run:
    stored = read_description(folder)
    path = folder / (TOKENIZER_FILE if TOKENIZER_FILE in stored.checksums else VOCAB_FILE)
    vocabulary = files.read_vocabulary(path, stored.do_lower_case)
    _check_checksum(path, _digest(vocabulary.to_bytes()), stored.checksums[path.name])
    shared = {name: value for name, value in vars(stored).items() if name != "do_lower_case"}
    return Run(folder, vocabulary=vocabulary, **shared)


def save_weights(
    run: Run,
    weights: Weights,
    ngrams: Mapping[str, NgramHead] | None = None,
    familiar: Mapping[str, Familiar] | None = None,
) -> Run:
    parts = {NGRAMS_FILE: ngrams, FAMILIAR_FILE: familiar}
    contents = {name: parts_as_bytes(each) for name, each in parts.items() if each}
    contents[WEIGHTS_FILE] = save(dict(weights))  # last, as it marks the run as trained
    run = replace(run, checksums={name: _digest(data) for name, data in contents.items()})
    save_run(run)
    for name, data in contents.items():
        with files.whole_file(run.folder / name) as partial:
            partial.write_bytes(data)
    return run


def check_trained(run: Run, last_file: str = WEIGHTS_FILE) -> None:
    if not (run.folder / last_file).is_file():
        raise TfbertError(
            f"{run.folder} has not finished training. "
            "To resume it, run its command again with this folder as --output_dir."
        )


def read_weights(run: Run) -> Arrays:
    path = run.folder / WEIGHTS_FILE
    check_trained(run)
    require_keys(run.folder / RUN_FILE, "checksums", run.checksums, (WEIGHTS_FILE,))
    _check_checksum(path, files.sha256(path), run.checksums[WEIGHTS_FILE])
    try:
        weights = load_file(path)
    except SafetensorError as error:
        raise TfbertError(f"{path} is cut short or damaged. Copy the run again.") from error
    _check_weights(path, weights, run.model)
    return weights


def read_ngrams(run: Run) -> dict[str, NgramHead]:
    if run.encoder_parts:
        require_keys(run.folder / RUN_FILE, "checksums", run.checksums, (NGRAMS_FILE,))
    heads = read_parts(run, NGRAMS_FILE, NgramHead)
    require_keys(run.folder / RUN_FILE, "encoder_parts", run.encoder_parts, tuple(heads))
    return heads


def read_parts(run: Run, name: str, part: Callable[..., T]) -> dict[str, T]:
    """By task. An export has the same files."""
    if name not in run.checksums:
        return {}
    if not (path := run.folder / name).is_file():
        raise TfbertError(f"{path} is missing, and is a part of the model. Copy the run again.")
    _check_checksum(path, _digest(data := path.read_bytes()), run.checksums[name])
    return parts_from_bytes(data, part)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _check_checksum(path: Path, found: str, stored: str) -> None:
    if found != stored:
        raise not_its_own(path, "its checksum is not the one in run.json")


def _check_weights(path: Path, weights: Weights, model: ModelConfig) -> None:
    # A head that was fitted to texts which all look alike, as [UNK] does, is rightly zero.
    fitted = {name for head in model.heads for name in head_output(head.task)}
    for name, shape in model_shapes(model).items():
        if name not in weights:
            raise not_its_own(path, f"it lacks {name}")
        if weights[name].shape != shape:
            raise not_its_own(path, f"{name} has the shape {weights[name].shape}, not {shape}")
        is_matrix = name == WORDS or name.endswith("/kernel")
        if is_matrix and name not in fitted and not weights[name].any():
            raise not_its_own(path, f"{name} is all zeros")
    for name, values in weights.items():
        if not np.isfinite(values).all():
            raise not_its_own(path, f"{name} holds NaN or infinity")


# --- Taking a folder for a run: a new one, or the same run's unfinished one


# The model, the records and the teachers are compared by their contents.
_FREE_SETTINGS = {
    *NO_EFFECT_ON_RESULT,
    *(each.name for each in fields(ModelSettings)),
    *("records", "max_seq_length", "minutes", "reasons", "teacher", "unlabelled_data"),
}


@contextmanager
def locked_run(run: Run, overwrite: bool, inputs: Iterable[Path]) -> Iterator[Run]:
    """Holds the folder, and yields the run where it trains. A checkpoint there is its own."""
    folder = run.folder
    files.check_output_folder(folder, RUN_FILE, overwrite=True)
    folder.mkdir(parents=True, exist_ok=True)
    with files.locked(folder):
        files.finish_replacing(folder, RUN_FOLDER)
        staging = folder / files.STAGING
        if overwrite and files.is_ours(folder / RUN_FILE):
            files.check_inputs_stay(folder, RUN_FOLDER, inputs)
            run = replace(run, folder=files.new_staging(folder))
        elif files.is_ours(staging / RUN_FILE) and not _against(staging, run):
            run = replace(run, folder=staging)
        elif is_finished(folder) or not files.is_ours(folder / RUN_FILE):
            files.check_output_folder(folder, RUN_FILE, overwrite=False)
        elif found := _against(folder, run):
            raise TfbertError(
                f"{folder} holds an unfinished run with {listing(found)}. To resume it, "
                "repeat its command. Otherwise choose another --output_dir, or add --overwrite."
            )
        else:  # any weights that it has saved stay usable until it saves them again
            stored = read_description(folder)
            run = replace(run, tasks=stored.tasks, checksums=stored.checksums)
            run = replace(run, encoder_parts=stored.encoder_parts)
        save_run(run)
        yield run


def unfinished_run(
    folder: str | Path | None, overwrite: bool, inputs: Iterable[object]
) -> Description | None:
    """Any unfinished run there. A folder in use is refused now, before any work."""
    if folder is None:
        return None
    folder = Path(folder)
    may_go_on = not is_finished(folder) or files.is_replacing(folder)
    files.check_output_folder(folder, RUN_FILE, overwrite or may_go_on)
    if overwrite:
        files.check_inputs_stay(folder, RUN_FOLDER, inputs)
        return None
    places = (each for each in (folder / files.STAGING, folder) if files.is_ours(each / RUN_FILE))
    return next((read_description(each) for each in places), None)


def in_its_place(run: Run) -> Run:
    """Once a run is whole, it replaces any that it was told to overwrite."""
    if run.folder != run.output_dir:
        files.put_in_place(run.output_dir, RUN_FOLDER)
    return replace(run, folder=run.output_dir)


def _against(folder: Path, run: Run) -> list[str]:
    return differences(asdict(read_description(folder)), described(run))


def differences(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> list[str]:
    """What would make two described runs train different weights, in words."""
    settings = [
        f"--{name} {before} (not {now})"
        for name, before, now in _changed(theirs["settings"], ours["settings"])
        if name not in _FREE_SETTINGS
    ]
    contents = [
        f"other {name.replace('_', ' ')}"
        for name in theirs["fingerprints"] | ours["fingerprints"]
        if theirs["fingerprints"].get(name) != ours["fingerprints"].get(name)
    ]
    config = [
        f"{name} {before} (not {now})"
        for name, before, now in _changed(theirs["model"]["encoder"], ours["model"]["encoder"])
    ]
    # Other records change the defaults, and other flags the first weights. The cause is named.
    causes = [each for each in contents if each in ("other records", "other teachers or texts")]
    return causes[:1] or settings or contents + config


def _changed(before: dict[str, Any], now: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    return [(k, before[k], now[k]) for k in now if k in before and before[k] != now[k]]


# --- The texts that a run and its ancestors have seen


def seen_by(run: Run, visited: frozenset[Path] = frozenset()) -> SeenTexts:
    """An export and a hub's model keep no hashes. Where a run has none, its records tell."""
    if run.is_export or run.source:
        is_trained = run.tasks or (run.folder / EXPORT_FILE).is_file()
        return SeenTexts(unknown=(run.name,) if is_trained else ())
    if (run.folder / SEEN_FILE).is_file():
        return read_seen(run.folder / SEEN_FILE)
    if (folder := run.folder.resolve()) in visited:
        return SeenTexts()
    return all_seen([*_of_its_records(run), *_of_its_ancestors(run, visited | {folder})])


def _of_its_records(run: Run) -> list[SeenTexts]:
    """Pretraining reads no labels, so its texts give no answer away."""
    unknown = SeenTexts(unknown=(run.name,))
    if not run.tasks:
        return []
    if not (path := records_of_run(run.settings, run.fingerprints)):
        return [unknown]
    try:
        found = [seen for t in run.tasks for s in SPLITS for seen in seen_in_records(path, t, s)]
    except (ArrowException, OSError):
        return [unknown]
    return [*found, unknown] if run.settings.get("unlabelled_data") else found


def _of_its_ancestors(run: Run, visited: frozenset[Path]) -> Iterator[SeenTexts]:
    model, teachers = run.settings.get("model"), run.settings.get("teacher") or ()
    for name in filter(None, (model, *teachers)):
        if earlier := run_in(place := stored_path(name)):
            yield seen_by(earlier, visited)
        elif name in teachers or not (is_size(name) or run.model_commit or Path(place).exists()):
            yield SeenTexts(unknown=(redacted(name),))


def run_in(name: str | Path | None) -> Run | None:
    """The run that a --model names, if it names one. A size comes before a folder of its name."""
    if name is None or name == AUTO or is_size(name) or not Path(name, RUN_FILE).is_file():
        return None
    return read_run(Path(name))
