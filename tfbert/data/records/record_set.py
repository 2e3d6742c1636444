"""An open record set: the records, rows and labels of each task and split."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pyarrow.dataset import dataset

from tfbert.data.records.decoded_rows import decode_rows
from tfbert.data.records.manifest import POOL_FILE, Masking, PoolEntry
from tfbert.data.records.row_files import get_texts, name_row_file
from tfbert.data.records.row_weights import normalize_weights, share_largest_weight
from tfbert.data.records.tfrecords import Records
from tfbert.data.seen import SeenTexts
from tfbert.data.splitting.stratified import put_one_of_each_class_first
from tfbert.data.tables.table import CHUNK_ROWS
from tfbert.data.unlabelled import Pool
from tfbert.io.provenance import DataFile
from tfbert.kinds import kind_of
from tfbert.kinds.task_flags import apply_task_flags
from tfbert.runtime.arrays import make_object_array
from tfbert.runtime.decoder import Encoded
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.layout import Layout
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.settings.windows import RECORD_WINDOW_FLAGS

_MAX_SAMPLE_BYTES = 40_000_000  # of text; fitting a linear model to that takes a gigabyte
_ROWS_TO_MEASURE = 1024  # for the mean size of a row's texts

_SplitAndTask = tuple[str, str]  # their names


class TrainSample(NamedTuple):
    """The train examples that a linear model has room for."""

    indices: np.ndarray
    withheld: int  # how many others there are


@dataclass(frozen=True)
class RecordSet:
    """The records of one or more tasks. `open_record_set` returns one."""

    path: Path
    name: str
    description: str
    layout: Layout
    masking: Masking | None  # of pretraining records
    vocabulary: Vocabulary
    tasks: tuple[Task, ...]
    splits: dict[str, dict[str, Records]]  # by split, then by task
    fingerprint: str
    has_manifest: bool  # False for bare TFRecords, as Google's scripts write them
    data: tuple[DataFile, ...] = ()  # the files that the rows are from, where those are known
    warnings: tuple[str, ...] = ()  # what make_records said of the data
    splits_by_row: bool = False  # so dev and test hold duplicates of train rows on purpose
    unlabelled: Mapping[str, PoolEntry] = field(default_factory=dict)  # by task
    # What the number in a row's `row` counts, such as the lines of its file.
    units: Mapping[_SplitAndTask, str] = field(default_factory=dict)
    # For a split that `narrow_split` has cut: the indices of its examples among the stored ones.
    subsets: Mapping[_SplitAndTask, np.ndarray] = field(default_factory=dict)
    # The texts of the models that a run starts from or learns from.
    seen_before: SeenTexts = field(default_factory=SeenTexts)
    # Those, and the texts of these records.
    seen: SeenTexts = field(default_factory=SeenTexts)

    @property
    def has_pooled_task(self) -> bool:
        """Whether some task reads one pooled vector for each example."""
        return not all(kind_of(task).per_token for task in self.tasks)

    def has(self, split: str, task: Task | None = None) -> bool:
        """Tells whether the split has records of this task or, without one, of any task."""
        tasks = self.tasks if task is None else [task]
        return any(len(self.splits[split][task.name]) > 0 for task in tasks)

    def scored_splits(self, task: Task) -> list[str]:
        """Returns those of "dev" and "test" in which the task has records."""
        return [split for split in ("dev", "test") if self.has(split, task)]

    def train(self, task: Task) -> Records:
        """Returns the task's train records."""
        return self.splits["train"][task.name]

    def has_labels(self, task: Task) -> bool:
        """Tells whether the task has labelled rows. A zero-shot task has only its class names."""
        return task.name not in self.unlabelled or self.unlabelled[task.name].has_labels

    def read_pool(self, task: Task, max_texts: int | None = None) -> Pool:
        """Reads the task's unlabelled texts and class descriptions, which may both be empty."""
        entry = self.unlabelled.get(task.name)
        if entry is None:
            return Pool(texts=[[] for _ in task.text], descriptions={})
        rows = pd.read_parquet(self.path / task.name / POOL_FILE)
        return Pool(get_texts(rows[:max_texts]), entry.descriptions, entry.has_labels)

    def rows(self, split: str, task: Task, indices: np.ndarray | None = None) -> pd.DataFrame:
        """Reads the rows of a split's examples, or only of those with these indices.

        `row_files.py` describes the columns. Bare records have only `row`, the texts and `group`.
        """
        stored_indices = self._find_stored_indices(split, task, indices)
        if self.has_manifest:
            row_file = dataset(self.locate_row_file(split, task))
            table = row_file.to_table() if stored_indices is None else row_file.take(stored_indices)
            return table.to_pandas()

        records = self.splits[split][task.name]
        if indices is None:
            indices = np.arange(len(records))
        rows = decode_rows(records, indices, self.vocabulary, column_count=len(task.text))
        if stored_indices is not None:
            rows["row"] = stored_indices + 1
        return rows

    def get_unit(self, split: str, task: Task) -> str:
        """Returns what the numbers in the split's column `row` count, such as "line"."""
        return self.units[split, task.name] if self.has_manifest else "record"

    def labels(self, split: str, task: Task) -> np.ndarray:
        """Returns the label of each example in a split."""
        if not kind_of(task).has_windows:
            return self.splits[split][task.name].labels
        # An example that is several windows has its whole label only in its row.
        if not self.has_manifest:
            return make_object_array(())
        table = dataset(self.locate_row_file(split, task)).to_table(["label"])
        labels = make_object_array(table["label"].to_pylist())
        return self.narrow_values(split, task, labels)

    def encoded(self, split: str, task: Task) -> Iterable[Encoded]:
        """Returns a split's features for inference, in chunks."""
        if kind_of(task).has_windows:
            return [self._encode_windows(split, task)]
        records = self.splits[split][task.name]
        chunks = map(records.read, records.batches(CHUNK_ROWS))
        return (Encoded(features, features.input_mask.sum(axis=1)) for features in chunks)

    def narrow_split(self, split: str, task: Task, examples: np.ndarray) -> "RecordSet":
        """Returns the record set with a dev or test split narrowed to these examples, in order."""
        if len(examples) == len(self.labels(split, task)):
            return self
        records = self.splits[split][task.name]
        # Scoring cuts an example's windows from its text again. So the records of a task with
        # windows only need to show whether the split is empty.
        if not kind_of(task).has_windows or len(examples) == 0:
            records = replace(
                records, places=records.places[examples], labels=records.labels[examples]
            )
        key = (split, task.name)
        stored_indices = self.subsets[key][examples] if key in self.subsets else examples
        records_by_task = self.splits[split] | {task.name: records}
        return replace(
            self,
            splits=self.splits | {split: records_by_task},
            subsets={**self.subsets, key: stored_indices},
        )

    def narrow_values(self, split: str, task: Task, stored_values: np.ndarray) -> np.ndarray:
        """Takes a value for each stored example, and returns those that `narrow_split` has kept."""
        subset = self.subsets.get((split, task.name))
        return stored_values if subset is None else stored_values[subset]

    def locate_row_file(self, split: str, task: Task) -> Path:
        """Returns the path of the Parquet file with a split's rows. Bare records have none."""
        return self.path / task.name / name_row_file(split)

    def with_flags(self, flags: Mapping[str, Any]) -> "RecordSet":
        """Returns the record set with a job's flags applied to its tasks.

        It refuses a flag that would have changed the records themselves.
        """
        tasks = apply_task_flags(self.tasks, flags)
        if self.has_manifest:
            for key in RECORD_WINDOW_FLAGS:
                stored_values = [getattr(task, key) for task in self.tasks]
                if [getattr(task, key) for task in tasks] != stored_values:
                    raise TfbertError(
                        f"{self.path} was made with another --{key}. "
                        "Drop the flag, or give it to make_records."
                    )
        return replace(self, tasks=tasks)

    def train_rows(self, task: Task, deduplicate: bool) -> np.ndarray:
        """Returns the indices of the train records.

        With `deduplicate`, only the first is kept of those that have the same text and label.
        """
        labels = self.train(task).labels
        if not deduplicate or kind_of(task).has_windows:
            return np.arange(len(labels))
        is_repeat = self._identify_train_rows(task).duplicated()
        return np.flatnonzero(~is_repeat)

    def train_weights(self, task: Task, deduplicate: bool) -> np.ndarray:
        """Returns the weight of each train record, with a mean of 1 over `train_rows`.

        All are 1 unless the records were made with --weight_column. Each window has the weight of
        its example. With `deduplicate`, duplicates all have the largest weight among them.
        """
        records = self.train(task)
        if records.weights is not None:
            return normalize_weights(records.weights)
        is_transfer_set = records.soft_labels is not None
        weights = None if is_transfer_set else self._read_column("train", task, "weight")
        if weights is None:
            return np.ones(len(records), np.float32)
        if kind_of(task).has_windows:
            window_counts = self._read_column("train", task, "windows")
            assert window_counts is not None  # it is written with the weights
            weights = np.repeat(weights, window_counts)
        elif deduplicate:
            weights = share_largest_weight(weights, self._identify_train_rows(task))
        return normalize_weights(weights, self.train_rows(task, deduplicate))

    def example_weights(self, split: str, task: Task) -> np.ndarray:
        """Returns a weight for each of a split's `labels`, with a mean of 1.

        In train, duplicates count once, as they do in `train_weights`.
        """
        if split == "train" and not kind_of(task).has_windows:
            return self.train_weights(task, deduplicate=True)
        weights = self._read_column(split, task, "weight")
        if weights is None:
            return np.ones(len(self.labels(split, task)), np.float32)
        return normalize_weights(weights)

    def train_sample(self, task: Task) -> TrainSample:
        """Draws as many train examples as a linear model has room for, with one of every class."""
        kind = kind_of(task)
        labels = self.labels("train", task)
        if kind.has_windows:
            candidates = np.arange(len(labels))
        else:
            candidates = self.train_rows(task, deduplicate=True)
        candidates = np.random.default_rng(0).permutation(candidates)

        texts = get_texts(self.rows("train", task, np.sort(candidates[:_ROWS_TO_MEASURE])))
        total_bytes = sum(len(text.encode()) for column in texts for text in column)
        bytes_per_row = total_bytes / max(len(texts[0]), 1) + 1
        max_rows = max(int(_MAX_SAMPLE_BYTES / bytes_per_row), 2)

        class_ids = kind.get_class_ids(labels)[candidates]
        sample = put_one_of_each_class_first(candidates, class_ids)[:max_rows]
        return TrainSample(np.sort(sample), withheld=len(candidates) - len(sample))

    def train_groups(self, task: Task) -> pd.Series:
        """Reads the `group` of every train example, without the memory that its text takes."""
        if self.has_manifest:
            return pd.read_parquet(self.locate_row_file("train", task), columns=["group"])["group"]
        return self.rows("train", task)["group"]

    def _identify_train_rows(self, task: Task) -> pd.DataFrame:
        """Returns columns in which two train rows agree if they have the same text and label."""
        labels = self.train(task).labels
        label_columns = pd.DataFrame(labels.reshape(len(labels), -1))
        return label_columns.assign(group=self.train_groups(task))

    def _read_column(self, split: str, task: Task, name: str) -> np.ndarray | None:
        """Reads an optional column of a split's rows. Returns None if they lack it."""
        if not self.has_manifest:
            return None
        row_file = dataset(self.locate_row_file(split, task))
        if name not in row_file.schema.names:
            return None
        values = row_file.to_table([name])[name].to_numpy()
        return self.narrow_values(split, task, values)

    def _find_stored_indices(
        self, split: str, task: Task, indices: np.ndarray | None
    ) -> np.ndarray | None:
        """Translates indices within a narrowed split to those in its files. None stands for all."""
        subset = self.subsets.get((split, task.name))
        if subset is None:
            return indices
        return subset if indices is None else subset[indices]

    def _encode_windows(self, split: str, task: Task) -> Encoded:
        """Cuts a split's texts into windows again, as records lack the tokens' offsets."""
        key = (split, task.name)
        if key not in self._window_cache:
            kind = kind_of(task)
            texts = kind.align_texts(get_texts(self.rows(split, task)), self.labels(split, task))
            tokenizer = build_tokenizer(self.vocabulary)
            self._window_cache[key] = kind.encode(task, tokenizer, texts, self.layout)
        return self._window_cache[key]

    @cached_property
    def _window_cache(self) -> dict[_SplitAndTask, Encoded]:
        # No field, so that a record set which `replace` derives starts with an empty cache.
        return {}
