"""A task: which columns to read, and what to predict from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tfbert.errors import TfbertError
from tfbert.settings.choices import ClassWeights, Clean, Divergence, KindName, Metric
from tfbert.settings.columns import columns

SPLITS = ("train", "dev", "test")
TEXT_COLUMNS = ("text", "text_b")  # what stored rows and exports call a task's texts

Texts = Sequence[Sequence[str]]  # one column of texts, or two


def _since_2(default: Any) -> Any:
    # A grid knows its tasks by their repr, which must stay as it was for it to carry on.
    return field(default=default, repr=False, metadata={"since": 2})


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
    # Of several labels a text.
    label_columns: tuple[str, ...] = _since_2(())  # one for each label, in place of `label`
    label_separator: str | None = _since_2(None)
    # The least probability of each label. With one class a text, each probability's divisor.
    thresholds: tuple[float, ...] = _since_2(())
    # Of texts that are cut into windows. `settings/windows.py` explains them.
    doc_stride: int | None = _since_2(None)
    max_query_length: int | None = _since_2(None)
    n_best_size: int | None = _since_2(None)
    max_answer_length: int | None = _since_2(None)
    version_2_with_negative: bool | None = _since_2(None)
    null_score_diff_threshold: float | None = _since_2(None)

    # A head from the hub, which was not trained by our rules. It is read as Transformers reads it.
    is_imported: bool = _since_2(False)

    @property
    def takes_either(self) -> bool:
        """Texts or pairs. A hub's classifier does not say which it was trained on."""
        return self.is_imported and self.kind not in ("tagging", "span")

    @property
    def label_names(self) -> tuple[str, ...]:
        return self.label_columns or (self.label,)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {k: tuple(v) for k, v in values.items() if isinstance(v, list)}
        return cls(**values | fields)

    def labelled_by(self, label: str | Sequence[str] | None) -> Self:
        """The task for a table with this label column, or these, if any are given."""
        if not (names := columns(label)):
            return self
        return replace(self, label=", ".join(names), label_columns=names if names[1:] else ())

    @property
    def identity(self) -> tuple[object, ...]:
        return self.name, self.kind, self.classes

    def has_same_answers(self, other: Self) -> bool:
        """Whether a head that was trained for the one can serve the other."""
        return self.identity == other.identity

    def reading(self, text: str | Sequence[str] | None) -> Self:
        """The task for a table whose text columns have other names, if any are given."""
        if text and len(columns(text)) != len(self.text) and not self.takes_either:
            takes = (
                "pairs, so give --text two columns" if len(self.text) == 2 else "one text column"
            )
            raise TfbertError(f"The task {self.name} takes {takes}.")
        return replace(self, text=columns(text) or self.text)
