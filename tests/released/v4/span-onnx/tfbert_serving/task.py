"""The description of a task, as record sets, runs and exports store it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from .choices import ClassWeights, Clean, Divergence, KindName, Metric, Number
from .errors import TfbertError, listing
from .texts import as_column_names


@dataclass(frozen=True)
class Parent:
    """A coarser task whose class follows from a finer task's, as a category does from an intent."""

    task: str  # the coarser task's name
    class_ids: tuple[int, ...]  # its class for each class of the finer task
    weight: float  # of its own head, from 0 to 1. The rest goes to the finer task's probabilities


@dataclass(frozen=True)
class Task:
    """Everything that a record set or a run must remember about a task.

    Its fields are stored as JSON, so a new one needs a migration.
    """

    name: str
    text: tuple[str, ...] = ("text",)  # the names of the text columns
    label: str = "label"  # the name of the label column
    kind: KindName = "classification"  # the task type
    metric: Metric = "accuracy"
    clean: Clean = "none"
    classes: tuple[str, ...] = ()  # label names in sorted order; a label id is an index here
    symmetric: bool = False  # whether the two texts of a pair may change places
    batch_size: int | None = None
    weight: Number = 1.0  # of its loss, in multitask training
    class_weights: ClassWeights = "none"
    smart_divergence: Divergence = "kl"  # regression always has the squared error
    prefix: str | None = None  # None is the task's name

    # A multi-label task may have a column for each label, in place of `label`.
    label_columns: tuple[str, ...] = ()
    label_separator: str | None = None
    # In a multi-label task, the probability from which each label is predicted. In classification,
    # the number by which each class's probability is divided before the highest is chosen.
    thresholds: tuple[Number, ...] = ()
    # The confidence below which a classifier abstains. `export --target_precision` chooses it.
    min_confidence: float | None = None
    # The tasks whose labels follow from this one's in train. `hierarchy.py` decides them together.
    parents: tuple[Parent, ...] = ()

    # For texts that are cut into windows. `WindowSettings` explains these.
    doc_stride: int | None = None
    max_query_length: int | None = None
    n_best_size: int | None = None
    max_answer_length: int | None = None
    version_2_with_negative: bool | None = None
    null_score_diff_threshold: Number | None = None

    # The index of the text column by which rows count as duplicates. None is all of them together.
    main_text: int | None = None
    # Whether the tokenizer tells accents apart. Texts that differ in one are then no duplicates.
    keeps_accents: bool = False
    # The splits that are the train table's latest rows. There, a row that repeats a text is scored.
    later_splits: tuple[str, ...] = ()
    # In regression, the lowest and the highest train label. Predictions are clipped to this range.
    label_range: tuple[Number, ...] = ()
    # Whether the head came from a hub. tfbert did not train it, and reads it as Transformers does.
    is_imported: bool = False

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        """Builds a task from its stored fields, in which tuples have become lists."""
        fields = dict(values)
        for name, value in values.items():
            if isinstance(value, list):
                fields[name] = tuple(value)
        fields["parents"] = tuple(
            Parent(parent["task"], tuple(parent["class_ids"]), parent["weight"])
            for parent in values["parents"]
        )
        return cls(**fields)

    @property
    def identity(self) -> tuple[object, ...]:
        """The fields that decide what a head's outputs mean."""
        return self.name, self.kind, self.classes

    def has_same_outputs(self, other: Self) -> bool:
        """Returns whether a head that was trained for this task can serve the other."""
        return self.identity == other.identity

    @property
    def label_names(self) -> tuple[str, ...]:
        """The names of the columns that hold the labels."""
        return self.label_columns or (self.label,)

    def with_label_columns(self, label: str | Sequence[str] | None) -> Self:
        """Returns the task for a table with these label columns, or unchanged if none are given."""
        names = as_column_names(label)
        if not names:
            return self
        label_columns = names if len(names) > 1 else ()
        return replace(self, label=", ".join(names), label_columns=label_columns)

    @property
    def text_column_counts(self) -> tuple[int, ...]:
        """The numbers of text columns that the task can read."""
        # A hub's classifier does not say whether it was trained on single texts or on pairs.
        if self.is_imported and self.kind not in ("tagging", "span"):
            return (1, 2)
        return (len(self.text),)

    def with_text_columns(self, text: str | Sequence[str] | None) -> Self:
        """Returns the task for a table with these text columns, or unchanged if none are given."""
        names = as_column_names(text)
        if text and len(names) not in self.text_column_counts:
            raise TfbertError(f"The task {self.name} takes {self._describe_text_columns()}.")
        return replace(self, text=names or self.text)

    def _describe_text_columns(self) -> str:
        if self.text_column_counts == (1,):
            return "one text column"
        if self.text_column_counts == (1, 2):
            return "one text column, or two for pairs"
        return f"{self.examples}, so give --text a column for each of {listing(self.text)}"

    @property
    def examples(self) -> str:
        """What the task reads, in words for a message, such as "pairs of texts"."""
        if len(self.text) == 1:
            return "single texts"
        if len(self.text) == 2:
            return "pairs of texts"
        return f"rows of {len(self.text)} texts"

    @property
    def _has_default_name(self) -> bool:
        """Most tasks are named after the default label column, which reads oddly in a message."""
        return self.name == Task.label

    @property
    def title(self) -> str:
        """What a message calls the task after "the": "task", or "task sentiment"."""
        return "task" if self._has_default_name else f"task {self.name}"

    def about(self, message: str) -> str:
        """Returns a message about this task: after the task's name, or else with a capital."""
        if self._has_default_name:
            return message[0].upper() + message[1:]
        return f"{self.name}: {message}"
