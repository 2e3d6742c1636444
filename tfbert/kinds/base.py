"""The base class of the task types: labels, records' targets, the head, the loss and the metrics.

These words have one meaning throughout:

- `cells` are labels as a table holds them, as strings.
- `labels` come from `parse_labels`, with a row for each example.
- `targets` are labels as records hold them, with a row for each record.
- `outputs` are a head's, and `predictions` are decoded from them. Both have a row for each example.
- `ops` is `keras.ops`.

What a feature does for a task type, such as calibration or a plot, is in that feature's module.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy  # it loads each subpackage on first use

from tfbert.kinds.label_spelling import make_class_key
from tfbert.kinds.label_warnings import LocateRows
from tfbert.kinds.labels import map_labels_to_ids
from tfbert.kinds.reading import Reading
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.choices import Metric
from tfbert.runtime.decoder import Decoder, Encoded
from tfbert.runtime.layout import Array
from tfbert.runtime.model_config import HeadConfig
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.tokenizer import Tokenizer

if TYPE_CHECKING:
    import pandas as pd


class LabelFeature(NamedTuple):
    """The feature in which a record holds its target."""

    name: str | tuple[str, ...]  # with several names, each feature holds one column of the target
    dtype: type  # an integer type, or np.float32
    shape: tuple[int, ...] = ()


class NewLabels(NamedTuple):
    """The labels of a table that a trained model is evaluated on."""

    task: Task  # classes that only the table has come after the model's
    labels: np.ndarray
    unknown: Mapping[int, Sequence[str]] = {}  # by row, the classes that the model lacks


class Kind(Decoder, ABC):
    """A task type. Its decoding is inherited from the runtime, which exports carry along.

    A subclass sets `metrics` and `objectives` and writes the five abstract methods. The defaults of
    the others suit a label that is one number.
    """

    # The title of each metric, by its name.
    metrics: Mapping[str, str]
    # The metrics that can select a checkpoint. The first is the default.
    objectives: Sequence[Metric]
    reading = Reading()
    # Whether an example is several records, as in `Windowed`.
    has_windows = False
    # Whether the head reads every token, so that a target refers to tokens' positions.
    per_token = False
    # The fewest epochs that the recipe trains for.
    epochs = 1.0
    # By how much the recipe multiplies its number of steps for a small table.
    steps_factor = 1.0
    # How SMART compares two outputs.
    divergence = "squared"
    # Keras's name of the function that turns outputs into probabilities.
    activation: str | None = None

    @property
    def is_sequence_level(self) -> bool:
        """Whether an example has one prediction, as the n-gram model and word attribution need."""
        return not self.has_windows and not self.per_token

    def find_key_problem(self, keys: Mapping[str, Any]) -> str | None:
        """Returns what is wrong with a task's keys for this task type, or None if all is well."""
        if keys.get("class_weights") == "balanced":
            return f"{keys['kind']} has no class weights. Drop that key"
        divergence = keys.get("smart_divergence")
        if divergence and not self.divergence.endswith(divergence):
            return f"{keys['kind']} has no {divergence} divergence. Drop that key"
        return None

    def accepts_label_names(self, task: Task, names: Sequence[str]) -> bool:
        """Returns whether a file's label ids should be replaced by the names that it gives them."""
        if not task.classes:
            return True
        indices = map_labels_to_ids(replace(task, is_imported=False), names)
        return any(index is not None for index in indices.values())

    def fit_task(self, task: Task, cells: Sequence[str]) -> Task:
        """Returns the task with whatever its train labels determine, such as its classes."""
        return task

    @abstractmethod
    def parse_labels(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        """Returns the labels in these cells. Raises a `LabelError` for the first invalid one."""

    def parse_new_labels(self, task: Task, cells: Sequence[str]) -> NewLabels:
        """Parses labels for evaluation, where a class that the model lacks counts as a mistake."""
        return NewLabels(task, self.parse_labels(task, cells))

    def is_constant(self, labels: np.ndarray) -> bool:
        """Returns whether all labels are the same, so that there is nothing to learn."""
        return bool((labels == labels[0]).all())

    def check_labels(self, task: Task, rows: "pd.DataFrame", where: LocateRows) -> list[str]:
        """Returns warnings about suspicious labels, and refuses labels that teach nothing.

        `rows` has the columns `cell` (as in the file), `label` (from `format_labels`), `label_id`
        (from `parse_labels`) and `is_named` (whether --classes names the label).
        """
        return []

    def format_labels(self, task: Task, labels: np.ndarray) -> np.ndarray:
        """Returns labels or predictions as a table shows them, such as names in place of ids."""
        return labels

    def get_class_ids(self, labels: np.ndarray) -> np.ndarray:
        """Returns each example's class, for balancing. Without one class each, all are 0."""
        return np.zeros(len(labels), np.int32)

    def assign_strata(self, labels: np.ndarray) -> np.ndarray:
        """Returns each example's stratum, for a stratified split."""
        return self.get_class_ids(labels)

    def group_rows_by_class(self, task: Task, labels: np.ndarray) -> Arrays:
        """Returns the row indices of each class, or of any other group with typical words."""
        return {}

    def describe(self, task: Task) -> str:
        """Returns a few words on what the task predicts, for messages."""
        return task.kind

    def get_label_feature(self, task: Task, max_seq_length: int) -> LabelFeature:
        """Returns the name, type and shape under which a record holds its target."""
        return LabelFeature("label_ids", np.float32)

    def align_texts(self, texts: Texts, labels: np.ndarray) -> Texts:
        """Returns the texts divided into words as their labels divide them. No label leaks."""
        return texts

    def build_targets(
        self, task: Task, tokenizer: Tokenizer, encoded: Encoded, labels: np.ndarray
    ) -> np.ndarray:
        """Returns the target of each record of the encoded examples."""
        return labels

    def find_lost_labels(self, encoded: Encoded, targets: np.ndarray) -> dict[int, str]:
        """Returns the examples whose label no record holds, each with a note like `LabelCell`'s."""
        return {}

    def build_extra_features(self, first: int, count: int) -> Arrays:
        """Returns the other features that Google's script writes into records.

        They are for `count` records, of which the first has the index `first` in its split.
        """
        return {"is_real_example": np.ones(count, np.int64)}

    def infer_task_from_targets(self, task: Task, targets: np.ndarray) -> Task:
        """Completes the task of records that have no manifest. It may raise a `LabelError`."""
        return task

    def build_head_config(self, task: Task, targets: np.ndarray) -> HeadConfig:
        """Returns the head's config, which may depend on the train targets."""
        output_count = len(self.get_output_names(task))
        return HeadConfig(task.name, output_count, per_token=self.per_token)

    def get_output_names(self, task: Task) -> Sequence[str]:
        """Returns a name for each of the head's outputs."""
        return task.classes or (task.label,)

    def match_outputs(self, earlier: Task, task: Task) -> dict[int, int]:
        """Maps each of the task's outputs that an earlier task has too to its index there."""
        earlier_indices = {
            make_class_key(name): index for index, name in enumerate(self.get_output_names(earlier))
        }
        matches = {}
        for index, name in enumerate(self.get_output_names(task)):
            key = make_class_key(name)
            if key in earlier_indices:
                matches[index] = earlier_indices[key]
        return matches

    @abstractmethod
    def compute_training_loss(
        self, head: HeadConfig, outputs: Array, targets: Array, ops: Any
    ) -> Array:
        """Returns the loss of each record, as a tensor."""

    def compute_soft_loss(self, head: HeadConfig, outputs: Array, soft: Array, ops: Any) -> Array:
        """Returns the loss of each record against a teacher's soft labels, as a tensor."""
        return self.compute_training_loss(head, outputs, soft, ops)

    def count_labels(self, targets: np.ndarray) -> int:
        """Returns the number of labels by which the summed loss of these records is divided."""
        return len(targets)

    @abstractmethod
    def tally(
        self, task: Task, labels: np.ndarray, predictions: np.ndarray
    ) -> "scipy.sparse.csr_array":
        """Returns a row of counts for each example, whose column sums determine every metric.

        So a bootstrap only has to add up rows.
        """

    @abstractmethod
    def compute_metrics(self, sums: np.ndarray) -> Arrays:
        """Returns each metric's value for each row of summed tallies."""

    @abstractmethod
    def compute_losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Returns the unweighted loss of each example, in NumPy.

        Where an example has many labels to average over, its row has their summed loss and their
        count.
        """

    def compute_errors(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Returns how wrong each prediction is. A correct one gets 0."""
        differences = abs(labels - predictions.astype(float))
        return differences.reshape(len(labels), -1).sum(axis=1)

    def normalize_metric(self, value: Any) -> Any:
        """Maps one value or an array of the task's main metric to a scale of 0 to 1."""
        return value

    def treat_records_as_examples(
        self, task: Task, targets: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns labels and outputs in which each record is an example, for the train curves."""
        return targets, outputs
