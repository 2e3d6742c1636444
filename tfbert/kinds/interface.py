"""What a kind of task decides. A kind is a package with these names.

`labels` come from `parse`, `outputs` are a head's, and `predictions` come from `decide`. Each has a
row for each example. Where a kind reads every token, its `Windowing` turns those labels into what
records hold, and the head's outputs for an example's windows into one object.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from tfbert.configs.model import HeadConfig
from tfbert.kinds.decoding import Columns
from tfbert.kinds.linear import Linear
from tfbert.kinds.marks import Marked
from tfbert.labels import Where
from tfbert.settings.choices import Metric
from tfbert.settings.records import MAX_SEQ_LENGTH
from tfbert.tasks import Task, Texts
from tfbert.text.tokenizer import Tokenizer
from tfbert.text.windows import Windows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From a task, its train and dev labels and its dev outputs: a strength, and what to add to outputs.
PriorShift = Callable[[Task, np.ndarray, np.ndarray, np.ndarray], tuple[float, np.ndarray]]
# From a head, the vectors that it reads, their labels, its start, and its free outputs.
FitHead = Callable[[HeadConfig, np.ndarray, np.ndarray, Linear, np.ndarray], Linear]
Ranked = list[tuple[list[Any], list[float]]]  # by rank: each example's answer and its probability


class LabelFeature(NamedTuple):
    """Where a record holds its label."""

    name: str | tuple[str, ...]  # several features of one value each are a label's columns
    dtype: type  # an integer type, or np.float32
    shape: tuple[int, ...] = ()


class LabelCell(NamedTuple):
    """A row's label as JSON, or the empty string for none."""

    text: str
    note: str = ""  # of anything that was mended or left out; it follows "In 3 rows, "


@dataclass(frozen=True)
class Reading:
    """How a kind's tables are read. The defaults suit a label that is one word or number."""

    # The usual names of each text column and then of the label's. The first is the default.
    columns: Sequence[Sequence[str]] = (("text",), ("label",))
    side_columns: Sequence[str] = ()  # which belong to the label, where a table has them
    # From a task, a row's texts, and its label's and side columns' cells. It may raise `CellError`.
    label: Callable[[Task, Sequence[str], Sequence[Any]], LabelCell] | None = None
    unlabelled_hint: str = ""  # follows the count of rows without a label
    has_words: bool = False  # a text may be a list of words
    grouped_by: slice | None = None  # rows that share these texts stay in one split; None is all
    keys: Sequence[str] = ()  # those of `KIND_KEYS` that it has
    max_seq_length: int = MAX_SEQ_LENGTH


class TransformersModel(NamedTuple):
    """How Transformers has a kind."""

    architecture: str  # what follows BertFor
    head: str  # the name of the last layer
    pipeline_tag: str
    config: Mapping[str, Any]
    code: str  # which loads a `folder`, and answers
    notes: Sequence[str] = ()  # where its answers differ from the run's


class SoftLabels(NamedTuple):
    """Labels that can be averaged, such as a probability for each class."""

    loss: str  # a name in `training.losses.tasks`
    of_outputs: Callable[[np.ndarray], np.ndarray]
    of_labels: Callable[[Task, np.ndarray], np.ndarray]
    hardened: Callable[[np.ndarray], np.ndarray]  # the nearest labels
    softened: Callable[[np.ndarray, float], np.ndarray] | None = None  # by a temperature


class Windowing(Protocol):
    """What a kind that reads every token decides. `targets` are labels as records hold them."""

    def as_labelled(self, texts: Texts, labels: np.ndarray) -> Texts:
        """The texts, divided as their labels divide them. It tells nothing of the answers."""

    def targets(
        self, task: Task, tokenizer: Tokenizer, text: str, windows: Windows, label: Any
    ) -> np.ndarray:
        """A row for each of an example's windows."""

    def unreachable(self, label: Any, targets: np.ndarray) -> str:
        """If no window holds the label: a note as that of a `LabelCell`."""

    def count(self, targets: np.ndarray) -> int:
        """Over how many labels the mean loss of these records is taken."""

    def probe(self, vectors: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of some records' token vectors, those to fit a head to, as records of one token each."""

    def merge(self, task: Task, text: str, windows: Windows, outputs: np.ndarray) -> Any:
        """An example's output, from the head's for its windows. Parquet must be able to hold it."""

    def consensus(self, text: str, answers: Sequence[tuple[Task, Any]]) -> Any:
        """A label for the text, from each teacher's task and its output."""

    def as_examples(
        self, task: Task, targets: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Labels and outputs that take each record by itself, for the train curves."""

    def marked(self, task: Task, texts: Sequence[str], label: Any, output: Any) -> list[Marked]:
        """An example, as the report shows it."""

    def signatures(self, task: Task, read: Callable[..., Any]) -> dict[str, Any]:
        """A SavedModel's functions, by what follows the task's name.

        `read` takes one example's string tensors, and gives its `Windows` and their outputs.
        """


class Kind(Protocol):
    # Labels and records

    @property
    def READING(self) -> Reading: ...

    @property
    def windowing(self) -> Windowing | None: ...

    def check(self, keys: Mapping[str, Any]) -> str | None:
        """What is wrong with a task's keys, if any of them cannot work for this kind."""

    def fitted(self, task: Task, cells: Sequence[str]) -> Task:
        """The task with what its train labels settle."""

    def review(self, task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
        """Warnings of labels that look wrong. It refuses those that nothing can be learned from.

        Each row has its label's `cell` as in the file, its spelled `label`, and its `label_id`.
        """

    def parse(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        """Labels, from their cells. Raises a `LabelError` for the first that is not valid."""

    def spell(self, task: Task, labels: np.ndarray) -> np.ndarray:
        """Labels or predictions, as a table holds them."""

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """The groups that a split must balance."""

    def label_feature(self, task: Task, max_seq_length: int) -> LabelFeature: ...

    def from_records(self, task: Task, labels: np.ndarray) -> Task:
        """The task of records that have no manifest. It may raise a `LabelError`."""

    def describe(self, task: Task) -> str: ...

    # Training

    @property
    def LOSS(self) -> str:
        """A name in `training.losses.tasks`."""

    def head(self, task: Task, labels: np.ndarray) -> HeadConfig: ...

    def shared_outputs(self, earlier: Task, task: Task) -> dict[int, int]:
        """For each of the task's outputs that an earlier task has too, its place there."""

    @property
    def fit_head(self) -> FitHead | None:
        """A head's last layer, fitted to what it reads. Only the `free` outputs leave `start`."""

    def class_ids(self, labels: np.ndarray) -> np.ndarray:
        """What class weights and a class temperature even out. All zeros is nothing."""

    def divergence(self, task: Task) -> str:
        """How SMART compares two outputs: a name in `training.losses.smart`."""

    @property
    def SOFT_LABELS(self) -> SoftLabels | None:
        """What a student learns from its teachers. `windowing` has `consensus` instead."""

    @property
    def RECIPE(self) -> Mapping[str, float]:
        """Its own `epochs`, and a factor for the `steps` that the recipe gives a small table."""

    def tuned(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Task:
        """The task with the thresholds that suit these unseen labels, if it has any to choose."""

    @property
    def prior_shift(self) -> PriorShift | None: ...

    @property
    def balanced(self) -> Callable[[Task, np.ndarray, np.ndarray, np.ndarray], Task] | None:
        """From what `prior_shift` takes: the task with any thresholds that favour rare classes."""

    @property
    def output_factor(self) -> Callable[..., float] | None:
        """From unseen labels, their outputs and any weights: the factor that calibrates those."""

    # Answers and scores

    def decide(self, task: Task, outputs: np.ndarray) -> np.ndarray: ...

    def answers(self, task: Task, outputs: np.ndarray) -> Columns:
        """What `predict` gives."""

    @property
    def ranked(self) -> Callable[[Task, np.ndarray, int], Ranked] | None:
        """So many of the likeliest answers."""

    @property
    def OWN_FILES(self) -> Mapping[str, Callable[[Task, Any], Any]]:
        """By how a JSON file's name ends: what it holds of an output, under the row's id."""

    @property
    def probabilities(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """Of each possible answer, which `spell` names by its index."""

    @property
    def METRICS(self) -> Mapping[str, str]:
        """Each metric's title, by its name."""

    @property
    def OBJECTIVES(self) -> Sequence[Metric]:
        """The metrics that can choose the weights. The first is the default."""

    def tally(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
        """A row for each example, whose column sums determine every metric."""

    def from_sums(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        """Each metric for each row of summed tallies."""

    def losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Each example's plain loss or, beside their sum, the count of its several."""

    def normalized(self, value: Any) -> Any:
        """The task's own metric on a scale of 0 to 1, for the overall score."""

    # The report

    def constant_baseline(self, labels: np.ndarray, count: int) -> dict[str, np.ndarray]:
        """`count` predictions that read no text, under the baseline's name."""

    def learned_baselines(
        self, task: Task, train: Texts, labels: np.ndarray, unseen: Texts, dev: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Predictions for `unseen`, by baseline. Its first rows have the `dev` labels."""

    @property
    def BASELINES(self) -> str:
        """A sentence on how they are made."""

    def remarks(self, task: Task, outputs: np.ndarray) -> list[str]:
        """Sentences for the verdict."""

    def breakdown(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
        """Tables of the scores in detail, by their titles."""

    def doubts(self, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """How strongly the model disputes each label. At 0, it does not."""

    def mistakes(
        self, task: Task, labels: np.ndarray, outputs: np.ndarray
    ) -> dict[str, np.ndarray]:
        """By a list's title, how bad each example is. At 0, it is not in that list."""

    def show(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Columns:
        """What a list of mistakes has beside the texts."""

    def draw_labels(self, axes: "Axes", task: Task, by_split: Mapping[str, np.ndarray]) -> None: ...

    @property
    def ANSWERS_PLOT(self) -> str:
        """The title of what `draw_answers` draws."""

    def draw_answers(
        self, axes: "Axes", task: Task, labels: np.ndarray, outputs: np.ndarray
    ) -> None: ...

    # Exports

    @property
    def served(self) -> Callable[[Task, Any, Any], dict[str, Any]] | None:
        """A serving graph's answers, from outputs and `keras.ops`. `windowing` has its own."""

    def output_names(self, task: Task) -> Sequence[str]: ...

    @property
    def ACTIVATION(self) -> str | None:
        """Keras's name for what turns outputs into probabilities."""

    def transformers_model(self, task: Task) -> TransformersModel: ...

    def answer_in_words(self, task: Task, quote: Callable[[str], str]) -> str: ...


def sequence_classifier(task: Task, problem_type: str) -> TransformersModel:
    example = '{"text": "A text.", "text_pair": "Another."}' if task.text[1:] else '"A text."'
    code = f"""\
from transformers import pipeline
classify = pipeline("text-classification", folder, truncation=True, top_k=None)
classify([{example}])"""
    config = {"problem_type": problem_type}
    return TransformersModel(
        "SequenceClassification", "classifier", "text-classification", config, code
    )
