"""The run folder, which holds all that prediction needs."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from tfbert.configs.model import ModelConfig
from tfbert.configs.weights import Weights
from tfbert.errors import TfbertError, listing
from tfbert.files import read_versioned, write_versioned
from tfbert.outputs import whole_file
from tfbert.settings.choices import Clean, Pooling
from tfbert.tasks import Task
from tfbert.text.features import Layout
from tfbert.text.vocabulary import VOCAB_FILE, Vocabulary, read_vocabulary

RUNS_FOLDER = Path("runs")
RUN_FILE = "run.json"
WEIGHTS_FILE = "model.safetensors"
METRICS_FILE = "metrics.json"
DETAILS_FILE = "details.json"
HISTORY_FILE = "history.json"
OUTPUTS_FOLDER = "outputs"
REPORT_FILE = "report.html"
CHECKPOINT_FILE = "checkpoint.safetensors"
TENSORBOARD_FOLDER = "tensorboard"
# A grid names a scratch folder in this variable, so that its runs share one fit of the baselines.
BASELINES_CACHE_VARIABLE = "_TFBERT_BASELINES"
_FORMAT, _VERSION = "run", 1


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

    @property
    def name(self) -> str:
        return self.source or str(self.folder)

    def task(self, name: str | None) -> Task:
        """The named task, or the only one."""
        names = [task.name for task in self.tasks]
        if not names:
            raise TfbertError(
                f"{self.name} is only pretrained, so it has no task to answer. "
                f"First run: finetune --model {self.name}"
            )
        if name is None and len(names) == 1:
            return self.tasks[0]
        if name not in names:
            problem = "has several tasks" if name is None else f"has no task {name!r}"
            raise TfbertError(f"{self.folder} {problem}. Give --task one of: {listing(names, 50)}.")
        return self.tasks[names.index(name)]

    def no_outputs(self, task: Task) -> np.ndarray:
        """The task's outputs for no examples."""
        return np.zeros((0, self.model.head(task.name).outputs), np.float32)

    def clean(self, task: Task | None) -> Clean:
        """The task's clean-up. Embeddings have no task, and get what all of the tasks agree on."""
        kinds = {each.clean for each in ([task] if task else self.tasks)}
        return kinds.pop() if len(kinds) == 1 else "none"

    @property
    def default_pooling(self) -> Pooling:
        """For embeddings. Pretraining has no pooling of its own."""
        return self.model.pooling if self.tasks else "mean"


def described(run: Run) -> dict[str, Any]:
    """What run.json holds."""
    return {
        "model": asdict(run.model),
        "tasks": [asdict(task) for task in run.tasks],
        "layout": asdict(run.layout),
        "do_lower_case": run.vocabulary.do_lower_case,
        "settings": run.settings,
        "fingerprints": run.fingerprints,
    }


def save_run(run: Run) -> None:
    write_versioned(run.folder / RUN_FILE, _FORMAT, _VERSION, described(run))
    run.vocabulary.save(run.folder)


def is_finished(folder: Path) -> bool:
    return (folder / METRICS_FILE).exists() and not (folder / CHECKPOINT_FILE).exists()


def mark_finished(run: Run) -> None:
    """Until now the run's command would resume, so a kill during the report loses nothing."""
    (run.folder / CHECKPOINT_FILE).unlink(missing_ok=True)


def read_description(folder: Path) -> dict[str, Any]:
    if not (folder / RUN_FILE).is_file():
        problem = f"has no {RUN_FILE}" if folder.exists() else "does not exist"
        raise TfbertError(f"{folder} {problem}. Name a folder that finetune or pretrain wrote.")
    return read_versioned(folder / RUN_FILE, _FORMAT, _VERSION)


def read_run(folder: Path) -> Run:
    fields = read_description(folder)
    return Run(
        folder,
        ModelConfig.from_json(fields["model"]),
        tuple(map(Task.from_json, fields["tasks"])),
        read_vocabulary(folder / VOCAB_FILE, fields["do_lower_case"]),
        Layout(**fields["layout"]),
        fields["settings"],
        fields["fingerprints"],
    )


def save_weights(run: Run, weights: Weights) -> None:
    with whole_file(run.folder / WEIGHTS_FILE) as partial:
        partial.write_bytes(save(dict(weights)))


def check_trained(run: Run, last_file: str = WEIGHTS_FILE) -> None:
    if not (run.folder / last_file).is_file():
        raise TfbertError(
            f"{run.folder} has not finished training. "
            "To resume it, run its command again with this folder as --output_dir."
        )


def read_weights(run: Run) -> dict[str, np.ndarray]:
    path = run.folder / WEIGHTS_FILE
    check_trained(run)
    try:
        return load_file(path)
    except SafetensorError as error:
        raise TfbertError(f"{path} is cut short or damaged. Copy the run again.") from error
