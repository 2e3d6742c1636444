"""What a kind of task decides, with the defaults that suit most.

`labels` come from `parse`, `outputs` are a head's, and `predictions` come from `decide`. Each has a
row for each example. `targets` are labels as records hold them, with a row for each record.
`ops` is `keras.ops`.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from tfbert.kinds.labels import Where, check_count, class_key, distinct_classes, task_indices
from tfbert.kinds.linear import Linear, fit_ridge
from tfbert.kinds.ngrams import NGRAMS_ALONE, Output, fit_ngram_head, ngram_outputs, ridge
from tfbert.kinds.plots import Confusion, draw_confusion, draw_scatter, histogram
from tfbert.runtime.cells import Arrays, objects
from tfbert.runtime.config import HeadConfig, Metric, Task, Texts
from tfbert.runtime.decoding import Columns, Decoder, Encoded, WindowDecoder, class_values
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.features import Array, Windows
from tfbert.runtime.tokenizer import Tokenizer
from tfbert.settings.data import MAX_SEQ_LENGTH

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_UNKNOWN = 1000
TRY_MORE = ", so try more steps or another --learning_rate."  # ends a remark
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


class Remedy(NamedTuple):
    """Why a task's labels keep its model from learning, and what to do."""

    reason: str
    flags: dict[str, Any]  # to train with; none if the table must be corrected


class NewLabels(NamedTuple):
    """Those of a table that a model is judged on."""

    task: Task  # any classes that only the table has come after its own
    labels: np.ndarray
    unknown: Mapping[int, Sequence[str]] = {}  # by row, the classes that the model lacks


# From a task, a row's texts, and its label's and side columns' cells. It may raise `CellError`.
LabelReader = Callable[[Task, Sequence[str], Sequence[Any]], LabelCell]


@dataclass(frozen=True)
class Reading:
    """How a kind's tables are read. The defaults suit a label that is one word or number."""

    # The usual names of each text column and then of the label's. The first is the default.
    columns: Sequence[Sequence[str]] = (("text",), ("label",))
    side_columns: Sequence[str] = ()  # which belong to the label, where a table has them
    # Gives a table's reader. It may first look through each row's last text and its label's cell,
    # or a dict of its cells where each class has a column.
    label: Callable[[Iterable[tuple[str, Any]]], LabelReader] | None = None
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


class Kind(Decoder, ABC):
    """A subclass gives the abstract methods and `metrics`, and changes what else it must."""

    metrics: Mapping[str, str]  # each one's title, by its name
    objectives: Sequence[Metric]  # those that can choose the weights; the first is the default
    reading = Reading()
    has_windows = False  # an example is several records, as in `Windowed`
    per_token = False  # the head reads every token, and a target stands at its token's place
    can_probe = True  # `fit_head` works
    takes_hints = False  # its classes' names and unlabelled texts can teach its head
    has_margins = False  # `margins` works, so `review` can choose rows
    exits_early = False  # `early_exit` works
    is_calibrated = False  # an answer has a probability, which `calibration` makes true
    epochs, steps_factor = 1.0, 1.0  # the recipe's least epochs, and its steps for a small table
    divergence = "squared"  # how SMART compares two outputs
    activation: str | None = None  # Keras's name for what turns outputs into probabilities
    answers_plot = "Predicted against true"  # the title of what `draw_answers` draws
    baseline_method = "The n-grams are a linear model on all of a text's tokens and their pairs."
    why_no_confidence = "gives no probabilities"
    # By how a JSON file's name ends: what `predict` writes there of an output, under the row's id.
    json_files: Mapping[str, Callable[[Task, Any], Any]] = {}

    @property
    def answers_once(self) -> bool:
        """Whether it has one answer for a whole example, as n-grams and evidence need."""
        return not (self.has_windows or self.per_token)

    # --- Labels

    def check(self, keys: Mapping[str, Any]) -> str | None:
        """What is wrong with a task's keys, if any of them cannot work for this kind."""
        if keys.get("class_weights") == "balanced":
            return f"{keys['kind']} has no class weights. Drop that key"
        wanted = keys.get("smart_divergence")
        if wanted and not self.divergence.endswith(wanted):
            return f"{keys['kind']} has no {wanted} divergence. Drop that key"
        return None

    def takes_names(self, task: Task, names: Sequence[str]) -> bool:
        """Whether a file's label ids should become these names, which it gives for them."""
        known = task_indices(replace(task, is_imported=False), names)
        return not task.classes or any(index is not None for index in known.values())

    def fitted(self, task: Task, cells: Sequence[str]) -> Task:
        """The task with what its train labels decide, such as its classes."""
        return task

    @abstractmethod
    def parse(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        """Labels, from their cells. Raises a `LabelError` for the first that is not valid."""

    def parse_new(self, task: Task, cells: Sequence[str]) -> NewLabels:
        """As `parse`, but a class that the task lacks is one more that it gets wrong."""
        return NewLabels(task, self.parse(task, cells))

    def padded(self, task: Task, values: np.ndarray, filler: float) -> np.ndarray:
        """Outputs or predictions, with a column for each class that `parse_new` has added."""
        if values.ndim != 2 or (more := len(task.classes) - values.shape[1]) <= 0:
            return values
        return np.pad(values, [(0, 0), (0, more)], constant_values=filler)

    def is_constant(self, labels: np.ndarray) -> bool:
        return bool((labels == labels[0]).all())

    def review(self, task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
        """Warnings of labels that look wrong. It refuses those that nothing can be learned from.

        Each row has its label's `cell` as in the file, its spelled `label`, its `label_id`, and
        whether that label `is_named` in --classes.
        """
        return []

    def spell(self, task: Task, labels: np.ndarray) -> np.ndarray:
        """Labels or predictions, as a table holds them."""
        return labels

    def class_ids(self, labels: np.ndarray) -> np.ndarray:
        """What class weights and a class temperature even out. All zeros is nothing."""
        return np.zeros(len(labels), np.int32)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """The groups that a split must balance."""
        return self.class_ids(labels)

    def class_rows(self, task: Task, labels: np.ndarray) -> Arrays:
        """The rows of each class, or of whatever else has words of its own."""
        return {}

    def describe(self, task: Task) -> str:
        return task.kind

    # --- Records

    def label_feature(self, task: Task, max_seq_length: int) -> LabelFeature:
        return LabelFeature("label_ids", np.float32)

    def as_labelled(self, texts: Texts, labels: np.ndarray) -> Texts:
        """The texts, divided as their labels divide them. It tells nothing of the answers."""
        return texts

    def targets(
        self, task: Task, tokenizer: Tokenizer, encoded: Encoded, labels: np.ndarray
    ) -> np.ndarray:
        return labels

    def lost_labels(self, encoded: Encoded, targets: np.ndarray) -> dict[int, str]:
        """By example, why no record holds its label: a note as that of a `LabelCell`."""
        return {}

    def other_features(self, first: int, count: int) -> Arrays:
        """What else Google's script puts into so many records, from that one of a split on."""
        return {"is_real_example": np.ones(count, np.int64)}

    def from_records(self, task: Task, targets: np.ndarray) -> Task:
        """The task of records that have no manifest. It may raise a `LabelError`."""
        return task

    # --- Training

    def head(self, task: Task, targets: np.ndarray) -> HeadConfig:
        return HeadConfig(task.name, len(self.output_names(task)), per_token=self.per_token)

    def output_names(self, task: Task) -> Sequence[str]:
        return task.classes or (task.label,)

    def shared_outputs(self, earlier: Task, task: Task) -> dict[int, int]:
        """For each of the task's outputs that an earlier task has too, its place there."""
        before, now = (list(map(class_key, self.output_names(each))) for each in (earlier, task))
        places = {key: index for index, key in enumerate(before)}
        return {index: places[key] for index, key in enumerate(now) if key in places}

    @abstractmethod
    def training_loss(self, head: HeadConfig, outputs: Array, targets: Array, ops: Any) -> Array:
        """Of each record."""

    def label_count(self, targets: np.ndarray) -> int:
        """Over how many labels the mean loss of these records is taken."""
        return len(targets)

    def probed(self, vectors: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of some records' vectors and targets, those to fit a head to, with one vector a row."""
        return vectors, targets

    def fit_head(
        self, head: HeadConfig, vectors: np.ndarray, targets: np.ndarray, start: Linear, free: Any
    ) -> Linear:
        """A head's last layer, fitted to what it reads. Only the `free` outputs leave `start`."""
        return fit_ridge(vectors, (targets - head.center) / head.scale)

    def fit_ngrams(self, task: Task, x: sparse.csr_array, labels: np.ndarray) -> Iterator[Output]:
        """For each of the head's outputs, a linear model on these features of the n-grams."""
        return ridge(x, labels)

    def calibration_losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Of unseen rows. The weights of the encoder and of the n-grams minimise their mean."""
        return self.losses(task, labels, outputs)

    def calibration(self, labels: np.ndarray, outputs: np.ndarray, weights: Any = None) -> float:
        """The factor for the outputs that suits these unseen labels."""
        return 1

    def prior_shift(
        self, task: Task, train: np.ndarray, dev: np.ndarray, outputs: np.ndarray
    ) -> np.ndarray:
        """For --correct_priors, from train and dev labels and dev outputs: what to add to those."""
        return np.zeros(outputs.shape[1])

    def bounded(self, task: Task, train_labels: np.ndarray) -> Task:
        """Returns the task with any limits that its train labels set to its predictions."""
        return task

    def tuned(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Task:
        """The task with the thresholds that suit these unseen labels, if it has any to choose."""
        return task

    def balanced(self, task: Task, train: np.ndarray, dev: np.ndarray, outputs: np.ndarray) -> Task:
        """From what `prior_shift` takes: the task with any thresholds that favour rare classes."""
        return task

    # --- Distillation. Soft labels can be averaged, as a probability for each class can.

    def soft_of_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0]

    def soft_of_labels(self, task: Task, labels: np.ndarray) -> np.ndarray:
        return labels

    def known_labels(self, task: Task, labels: np.ndarray) -> np.ndarray:
        """Marks the values of `soft_of_labels` that someone has judged, as most kinds' all are."""
        return np.ones(self.soft_of_labels(task, labels).shape, bool)

    def teacher_labels(self, texts: Texts, found: Sequence[tuple[Task, np.ndarray]]) -> np.ndarray:
        """From each teacher's task and its outputs."""
        soft = [self.soft_of_outputs(outputs) for _, outputs in found]
        return np.array(soft, np.float32).mean(axis=0)

    def softened(self, taught: np.ndarray, temperature: float) -> tuple[np.ndarray, float]:
        """The teachers' labels, and the temperature that they now have."""
        return taught, 1.0

    def student_labels(
        self, task: Task, labels: np.ndarray, taught: np.ndarray, places: np.ndarray, weight: float
    ) -> np.ndarray:
        """Those of the labelled rows, and then of the teachers' other texts.

        `places` has each row's among `taught`. At -1 the teachers had no time for it.
        """
        soft = self.soft_of_labels(task, labels).astype(np.float32)
        taught, known = taught.reshape(-1, *soft.shape[1:]), places[places >= 0]
        is_taught = places >= 0
        mixed = weight * soft[is_taught] + (1 - weight) * taught[known]
        soft[is_taught] = np.where(self.known_labels(task, labels[is_taught]), mixed, taught[known])
        return np.r_[soft, np.delete(taught, known, axis=0)].astype(np.float32)

    def hardened(self, soft: np.ndarray) -> np.ndarray:
        """The nearest targets."""
        return soft

    def soft_loss(self, head: HeadConfig, outputs: Array, soft: Array, ops: Any) -> Array:
        return self.training_loss(head, outputs, soft, ops)

    # --- Answers and scores

    def columns(
        self, task: Task, outputs: np.ndarray, top_k: int | None, min_confidence: float | None
    ) -> Columns:
        """The `answers`, and any columns that rank them or abstain."""
        columns = self.answers(task, outputs)
        for rank, (names, chances) in enumerate(self.ranked(task, outputs, top_k) if top_k else []):
            columns |= {f"top_{rank + 1}": names, f"top_{rank + 1}_probability": chances}
        if min_confidence is not None:
            confidence = self.confidence(task, outputs)
            abstained = (confidence < min_confidence).tolist()
            given = zip(columns["prediction"], abstained, strict=True)
            columns["prediction"] = [None if unsure else answer for answer, unsure in given]
            columns |= {"confidence": confidence.tolist(), "abstained": abstained}
        return columns

    def ranked(self, task: Task, outputs: np.ndarray, count: int) -> Ranked:
        """So many of the likeliest answers."""
        raise TfbertError(f"The {task.title} gives no probabilities, so drop --top_k.")

    def confidence(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        """The probability of each answer."""
        raise TfbertError(f"The {task.title} {self.why_no_confidence}. Drop --min_confidence.")

    def margins(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        """How far each answer is from being another. `review` asks about the smallest."""
        raise NotImplementedError

    def early_exit(self, task: Task, own: np.ndarray, whole: np.ndarray) -> tuple[float, float]:
        """From the n-grams' outputs and the whole model's: the margin and the scale of an exit."""
        raise NotImplementedError

    @abstractmethod
    def tally(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
        """A row for each example, whose column sums determine every metric."""

    @abstractmethod
    def from_sums(self, sums: np.ndarray) -> Arrays:
        """Each metric for each row of summed tallies."""

    @abstractmethod
    def losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Each example's plain loss or, beside their sum, the count of its several."""

    def errors(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """How wrong each prediction is. At 0, it is right."""
        return abs(labels - predictions.astype(float)).reshape(len(labels), -1).sum(axis=1)

    def answer_sums(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        """For each output, the sum of its answers and that of their squares."""
        answers = self.decide(task, outputs).astype(float).reshape(outputs.shape)
        return np.array([answers.sum(axis=0), (answers**2).sum(axis=0)])

    def shift_in_words(self, task: Task, output: int, now: float, before: float) -> str:
        """Of the mean answer of one output."""
        if not task.classes:
            return f"their mean is {now:.4g}, and was {before:.4g} on dev"
        return f"{now:.0%} of the rows get {task.classes[output]!r}, and {before:.0%} of dev did"

    def normalized(self, value: Any) -> Any:
        """The task's own metric on a scale of 0 to 1, for the overall score."""
        return value

    def as_examples(
        self, task: Task, targets: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Labels and outputs that take each record by itself, for the train curves."""
        return targets, outputs

    # --- The report

    @abstractmethod
    def constant_baseline(self, labels: np.ndarray, count: int) -> Arrays:
        """`count` predictions that read no text, under the baseline's name."""

    def learned_baselines(
        self,
        task: Task,
        tokenizer: Tokenizer,
        train: Texts,
        labels: np.ndarray,
        unseen: Texts,
        dev: np.ndarray,
    ) -> Arrays:
        """Predictions for `unseen`, by baseline. Its first rows have the `dev` labels."""
        if not (head := fit_ngram_head(task, tokenizer, train, labels, self.fit_ngrams)):
            return {}
        outputs = ngram_outputs(head, tokenizer, unseen)
        if len(dev):
            on_dev = outputs[: len(dev)]
            task = self.balanced(self.tuned(task, dev, on_dev), labels, dev, on_dev)
        return {NGRAMS_ALONE: self.decide(task, outputs)}

    def remarks(self, task: Task, outputs: np.ndarray) -> list[str]:
        """Sentences for the verdict."""
        return []

    def remedy(self, task: Task, labels: Arrays, outputs: np.ndarray) -> Remedy | None:
        """Looks for a fault in the labels of all splits, given the outputs on held-out rows."""
        return None

    def breakdown(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
        """Tables of the scores in detail, by their titles."""
        return {}

    def doubts(self, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """How strongly the model disputes each label. At 0, it does not."""
        return np.zeros(len(labels))

    def mistakes(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Arrays:
        """By a list's title, how bad each example is. At 0, it is not in that list."""
        return {"Furthest from the truth": self.losses(task, labels, outputs)}

    def show(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Columns:
        """What a list of mistakes has beside the texts."""
        return {}

    def marked(self, task: Task, texts: Sequence[str], label: Any, output: Any) -> Sequence[Any]:
        """An example's texts as the report shows them, each a string or `Marked`."""
        return texts

    def draw_labels(self, axes: "Axes", task: Task, by_split: Mapping[str, np.ndarray]) -> None:
        histogram(axes, by_split, 10)

    def confusion(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Confusion | None:
        return None

    def draw_answers(self, axes: "Axes", task: Task, labels: np.ndarray, outputs: Any) -> None:
        if confusion := self.confusion(task, labels, outputs):
            draw_confusion(axes, *confusion)
        else:
            draw_scatter(axes, self.answers_plot, labels, self.decide(task, outputs))

    # --- Exports

    def served(self, task: Task, outputs: Array, ops: Any) -> dict[str, Array]:
        """A SavedModel's answers."""
        predictions = outputs[:, 0]
        if task.label_range:
            predictions = ops.clip(predictions, *task.label_range)
        return {"prediction": predictions}

    def transformers_model(self, task: Task) -> TransformersModel:
        model = sequence_classifier(task, "regression")
        if not task.label_range:
            return model
        lowest, highest = task.label_range
        note = f"The run keeps its predictions between {lowest:g} and {highest:g}. Clip these too."
        return model._replace(notes=[note])

    def answer_in_words(self, task: Task, quote: Callable[[str], str]) -> str:
        return "a number"


class Windowed(WindowDecoder, Kind):
    """A kind whose example is several records. Labels are objects, and their cells are JSON."""

    has_windows = True

    @abstractmethod
    def window_targets(
        self, task: Task, tokenizer: Tokenizer, text: str, windows: Windows, label: Any
    ) -> np.ndarray:
        """A row for each of an example's windows."""

    @abstractmethod
    def consensus(self, text: str, answers: Sequence[tuple[Task, Any]]) -> Any:
        """A label for the text, from each teacher's task and its output."""

    def parse(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        return objects(map(json.loads, cells))

    def is_constant(self, labels: np.ndarray) -> bool:
        return False  # equal labels mean other things in other texts, so `review` judges them

    def targets(
        self, task: Task, tokenizer: Tokenizer, encoded: Encoded, labels: np.ndarray
    ) -> np.ndarray:
        examples = zip(encoded.texts[0], encoded.windows, labels, strict=True)
        return np.concatenate([self.window_targets(task, tokenizer, *each) for each in examples])

    def errors(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        scores = self.from_sums(self.tally(task, labels, predictions).toarray())
        return 1 - np.mean(list(scores.values()), axis=0)

    def other_features(self, first: int, count: int) -> Arrays:
        return {"unique_ids": 1_000_000_000 + first + np.arange(count)}  # as in run_squad.py

    def teacher_labels(self, texts: Texts, found: Sequence[tuple[Task, np.ndarray]]) -> np.ndarray:
        return objects(
            json.dumps(self.consensus(text, [(task, outputs[n]) for task, outputs in found]))
            for n, text in enumerate(texts[-1])
        )

    def student_labels(
        self, task: Task, labels: np.ndarray, taught: np.ndarray, places: np.ndarray, weight: float
    ) -> np.ndarray:
        """Such labels cannot be mixed, so a labelled row keeps its own."""
        return objects([*labels, *map(json.loads, np.delete(taught, places[places >= 0]))])


def sequence_classifier(task: Task, problem_type: str) -> TransformersModel:
    example = '{"text": "A text.", "text_pair": "Another."}' if task.text[1:] else '"A text."'
    code = f"""\
from transformers import pipeline
classify = pipeline("text-classification", folder, truncation=True, top_k=None)
classify([{example}])"""
    config = {"problem_type": problem_type}
    names = "SequenceClassification", "classifier", "text-classification"
    return TransformersModel(*names, config, code)


def likeliest(task: Task, chances: np.ndarray, count: int) -> Ranked:
    values, order = class_values(task), np.argsort(-chances, axis=1, kind="stable")[:, :count]
    best = np.take_along_axis(chances, order, axis=1).T.tolist()
    return [([values[n] for n in ids], chance) for ids, chance in zip(order.T, best, strict=True)]


def widened(task: Task, names: Collection[str], threshold: float) -> tuple[Task, set[str]]:
    """The task with these classes too, and those of the names that it lacked."""
    unknown = {name for name, index in task_indices(task, names).items() if index is None}
    more = distinct_classes(name for name in names if name in unknown)
    check_count(task, len(more), _MOST_UNKNOWN, "classes that the model does not know")
    thresholds = (*task.thresholds, *[threshold] * len(more)) if task.thresholds else ()
    return replace(task, classes=task.classes + more, thresholds=thresholds), unknown
