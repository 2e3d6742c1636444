"""A task: which columns to read, and what to predict from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from tfbert.errors import TfbertError
from tfbert.settings.choices import ClassWeights, Clean, Divergence, KindName, Metric
from tfbert.settings.common import columns

SPLITS = ("train", "dev", "test")
TEXT_COLUMNS = ("text", "text_b")  # what stored rows and exports call a task's texts

Texts = Sequence[Sequence[str]]  # one column of texts, or two


@dataclass(frozen=True)
class Task:
    """All that a record set or a run must remember about a task."""

    name: str
    text: tuple[str, ...] = ("text",)
    label: str = "label"
    kind: KindName = "classification"
    metric: Metric = "accuracy"
    clean: Clean = "none"
    classes: tuple[str, ...] = ()  # label names in sorted order; a label id is an index here
    symmetric: bool = False
    batch_size: int | None = None
    weight: float = 1.0
    class_weights: ClassWeights = "none"
    smart_divergence: Divergence = "kl"  # regression always has the squared error
    prefix: str | None = None  # None is the task's name

    def has_same_answers(self, other: Self) -> bool:
        """Whether a head that was trained for the one can serve the other."""
        return (self.name, self.kind, self.classes) == (other.name, other.kind, other.classes)

    def reading(self, text: str | Sequence[str] | None) -> Self:
        """The task for a table whose text columns have other names, if any are given."""
        if text and len(columns(text)) != len(self.text):
            takes = (
                "pairs, so give --text two columns" if len(self.text) == 2 else "one text column"
            )
            raise TfbertError(f"The task {self.name} takes {takes}.")
        return replace(self, text=columns(text) or self.text)
