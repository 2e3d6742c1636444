"""The files of a run folder, and what their presence says about how far the run has come."""

from pathlib import Path

from tfbert.io.output_folder import FolderFormat
from tfbert.io.vocabulary_files import find_vocabulary_file
from tfbert.runtime.choices import SPLITS
from tfbert.runtime.ngram_model import NGRAMS_FILE
from tfbert.runtime.out_of_distribution import OOD_FILE

RUNS_FOLDER = Path("runs")

RUN_FILE = "run.json"
WEIGHTS_FILE = "model.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
SEEN_FILE = "seen.parquet"
METRICS_FILE = "metrics.json"
HISTORY_FILE = "history.json"
DETAILS_FILE = "details.json"
COMPARISON_FILE = "comparison.json"
REPORT_FILE = "report.html"

TENSORBOARD_FOLDER = "tensorboard"
EVENTS_PATTERN = "events.out.tfevents.*.tfbert"
PROJECTOR_PATTERN = "projector_*"

# It holds a folder for each task, with a table for each split and with these tables.
OUTPUTS_FOLDER = "outputs"
CROSS_VALIDATION = "cross-validation"
BASELINES_TABLE = "baselines"
LABEL_ERRORS_TABLE = "suspects"

# Where a task has an n-gram model, these columns hold what each member of the ensemble predicts.
ENCODER_COLUMN = "encoder_prediction"
NGRAMS_COLUMN = "ngram_prediction"


def _list_run_files(folder: Path) -> list[str | Path]:
    """Returns every file that a run may have written. Any others there are the user's."""
    names: list[str | Path] = [
        find_vocabulary_file(folder).name,
        WEIGHTS_FILE,
        METRICS_FILE,
        DETAILS_FILE,
        HISTORY_FILE,
        REPORT_FILE,
        COMPARISON_FILE,
        CHECKPOINT_FILE,
        SEEN_FILE,
        NGRAMS_FILE,
        OOD_FILE,
    ]
    tables = [*SPLITS, BASELINES_TABLE, CROSS_VALIDATION, LABEL_ERRORS_TABLE]
    patterns = [f"{OUTPUTS_FOLDER}/*/{table}.parquet" for table in tables]
    patterns.append(f"{TENSORBOARD_FOLDER}/*/{EVENTS_PATTERN}")
    patterns.append(f"{TENSORBOARD_FOLDER}/*/{PROJECTOR_PATTERN}")
    for pattern in patterns:
        names += [path.relative_to(folder) for path in folder.glob(pattern)]
    return names


RUN_FOLDER = FolderFormat(RUN_FILE, _list_run_files)


def is_finished(folder: Path) -> bool:
    """Returns whether the run is over, with its report. Its checkpoint is the last file to go."""
    return (folder / METRICS_FILE).exists() and not (folder / CHECKPOINT_FILE).exists()


def mark_finished(folder: Path) -> None:
    """Removes the checkpoint. Until then the run's command resumes, so a kill loses nothing."""
    (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
