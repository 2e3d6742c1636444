"""What a kind of task decides. A kind is a module with these names.

`labels` are as records hold them, `outputs` are a head's, and `predictions` come from `decide`.
Each has a row for each example.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from tfbert.configs.model import HeadConfig
from tfbert.kinds.linear import Linear
from tfbert.labels import Where
from tfbert.settings.choices import Divergence, Metric
from tfbert.tasks import Task, Texts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Columns = dict[str, Sequence[Any]]  # a table, by its headings
# From a task, its train and dev labels and its dev outputs: a strength, and what to add to outputs.
PriorShift = Callable[[Task, np.ndarray, np.ndarray, np.ndarray], tuple[float, np.ndarray]]


class LabelFeature(NamedTuple):
    """Where a record holds its label."""

    name: str
    dtype: type  # np.int32 or np.float32
    shape: tuple[int, ...] = ()


class Kind(Protocol):
    # Labels and records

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

    def fit_head(
        self,
        head: HeadConfig,
        vectors: np.ndarray,
        labels: np.ndarray,
        start: Linear,
        free: np.ndarray,
    ) -> Linear:
        """A head's last layer, fitted to what it reads. Only the `free` outputs leave `start`."""

    def class_ids(self, labels: np.ndarray) -> np.ndarray:
        """What class weights and a class temperature even out. All zeros is nothing."""

    def divergence(self, task: Task) -> Divergence:
        """How SMART compares two outputs."""

    @property
    def prior_shift(self) -> PriorShift | None: ...

    @property
    def output_factor(self) -> Callable[[np.ndarray, np.ndarray], float] | None:
        """From unseen labels and their outputs: what calibrates those when it multiplies them."""

    # Answers and scores

    def decide(self, outputs: np.ndarray) -> np.ndarray: ...

    def answers(self, task: Task, outputs: np.ndarray) -> Columns:
        """What `predict` gives."""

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

    def loss(self, labels: np.ndarray, outputs: np.ndarray) -> float:
        """The plain mean loss, for the curves."""

    def normalized(self, value: Any) -> Any:
        """The task's own metric on a scale of 0 to 1, for the overall score."""

    # The report

    def constant_baseline(self, labels: np.ndarray, count: int) -> dict[str, np.ndarray]:
        """`count` predictions that read no text, under the baseline's name."""

    def learned_baselines(
        self, train: Texts, labels: np.ndarray, unseen: Texts
    ) -> dict[str, np.ndarray]:
        """Predictions for `unseen`, by baseline."""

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

    def served(self, task: Task, outputs: Any, ops: Any) -> dict[str, Any]:
        """A serving graph's answers. `ops` is `keras.ops`."""

    def output_names(self, task: Task) -> Sequence[str]: ...

    @property
    def ACTIVATION(self) -> str | None:
        """Keras's name for what turns outputs into probabilities."""

    @property
    def PROBLEM_TYPE(self) -> str:
        """Transformers' name for the kind."""

    def answer_in_words(self, task: Task, quote: Callable[[str], str]) -> str: ...
