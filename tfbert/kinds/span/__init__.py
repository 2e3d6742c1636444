"""A question's answer in a passage, as in SQuAD. A label has answers' `text` and `answer_start`."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfbert.configs.model import HeadConfig
from tfbert.errors import TfbertError
from tfbert.kinds import classification, regression
from tfbert.kinds.checks import of_one_class
from tfbert.kinds.decoding import Columns
from tfbert.kinds.interface import LabelFeature, Ranked, Reading, TransformersModel
from tfbert.kinds.plots import histogram
from tfbert.kinds.span import baselines, decoding
from tfbert.kinds.span import windowing as windowing
from tfbert.kinds.span.cells import read_answers
from tfbert.kinds.span.scores import answer_scores
from tfbert.labels import Where
from tfbert.settings.choices import Metric
from tfbert.settings.windows import WINDOW_FLAGS
from tfbert.tables.arrays import objects
from tfbert.tasks import Task

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LOSS = "position_cross_entropy"
METRICS = {"f1": "F1", "exact_match": "exact match"}
OBJECTIVES: tuple[Metric, ...] = ("f1", "exact_match")
ANSWERS_PLOT = "F1 of each question"
READING = Reading(
    columns=(("question",), ("context", "passage", "paragraph"), ("answers", "answer", "label")),
    side_columns=("answer_start",),
    label=read_answers,
    grouped_by=slice(1, 2),
    keys=WINDOW_FLAGS,
    max_seq_length=384,
)
BASELINES = (
    "Word overlap finds the sentence that shares the most with a question, and answers with rare "
    "words near the shared ones."
)
RECIPE = {"epochs": 3.0}
ACTIVATION = SOFT_LABELS = fit_head = prior_shift = balanced = output_factor = probabilities = (
    served
) = None

_DEFAULTS = {"doc_stride": 128, "max_query_length": 64, "n_best_size": 20, "max_answer_length": 30}
_SIZES = {"no answer": 0, "1 word": 1, "2 or 3 words": 3, "4 to 7 words": 7, "more": np.inf}
_LONGEST_DRAWN = 15


# Labels and records


def check(keys: Mapping[str, Any]) -> str | None:
    if isinstance(text := keys.get("text", ["", ""]), str) or len(text) != 2:
        return "span reads two text columns: the question, and then the passage"
    if keys.get("clean", "none") != "none" or keys.get("symmetric"):
        return "span has no clean-up and no swapping, which would move the answers. Drop that key"
    return of_one_class("span", keys)


def fitted(task: Task, cells: Sequence[str]) -> Task:
    has_none = any(not json.loads(cell)["text"] for cell in cells)
    if has_none and task.version_2_with_negative is False:
        raise TfbertError(
            "Some train questions have no answer, so --version_2_with_negative cannot be false."
        )
    return _with_defaults(task, has_none)


def _with_defaults(task: Task, has_none: bool) -> Task:
    defaults: dict[str, Any] = _DEFAULTS | {"version_2_with_negative": has_none}
    return replace(task, **{k: v for k, v in defaults.items() if getattr(task, k) is None})


def review(task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
    if not any(label["text"] for label in rows["label"]):
        raise TfbertError(f"No question has an answer under {task.label!r}. Check that column.")
    return []


def parse(task: Task, cells: Sequence[str]) -> np.ndarray:
    return objects(map(json.loads, cells))


spell = regression.spell


def strata(labels: np.ndarray) -> np.ndarray:
    return np.zeros(len(labels), int)  # a passage has questions of all sorts


def label_feature(task: Task, max_seq_length: int) -> LabelFeature:
    return LabelFeature(("start_positions", "end_positions", "is_impossible"), np.int32, (3,))


def from_records(task: Task, labels: np.ndarray) -> Task:
    task = replace(task, text=("question", "context"), label="answers")
    return _with_defaults(task, has_none=bool(labels[:, 2].any()))


def describe(task: Task) -> str:
    return "an answer in a passage" + (", or none" if task.version_2_with_negative else "")


# Training


def head(task: Task, labels: np.ndarray) -> HeadConfig:
    return HeadConfig(task.name, 2, per_token=True)


def shared_outputs(earlier: Task, task: Task) -> dict[int, int]:
    return {0: 0, 1: 1}


class_ids = regression.class_ids


def divergence(task: Task) -> str:
    return "position_kl"


def tuned(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Task:
    """Unless one is given, the threshold for no answer that scores best."""
    if not task.version_2_with_negative or task.null_score_diff_threshold is not None:
        return task
    gaps = np.array([decoding.null_gap(task, each) for each in outputs])
    with_answer, without = (
        tally(task, labels, decide(replace(task, null_score_diff_threshold=each), outputs))
        for each in (np.inf, -np.inf)
    )
    gains = (with_answer - without).toarray()[:, 1 + OBJECTIVES.index(task.metric)]
    levels, at = np.unique(gaps[np.isfinite(gaps)], return_inverse=True)
    if not len(levels):
        return task
    totals = np.r_[0, np.cumsum(np.bincount(at, gains[np.isfinite(gaps)]))]
    between = np.r_[levels[0] - 1, (levels[:-1] + levels[1:]) / 2, levels[-1] + 1]
    best = (totals - 1e-9 * abs(between)).argmax()
    return replace(task, null_score_diff_threshold=float(between[best]))


# Answers and scores


OWN_FILES = {
    "nbest_predictions.json": decoding.n_best,
    "predictions.json": decoding.answer,
    "null_odds.json": lambda task, output: min(decoding.null_gap(task, output), 1e6),
}


decide, answers = decoding.decide, decoding.answers


def ranked(task: Task, outputs: np.ndarray, count: int) -> Ranked:
    nothing = [{"text": None, "probability": 0.0}] * count
    lists = [decoding.n_best(task, each) + nothing for each in outputs]
    return [
        ([own[n]["text"] for own in lists], [own[n]["probability"] for own in lists])
        for n in range(min(count, task.n_best_size or count))
    ]


def _scores(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return np.array([answer_scores(y["text"], p) for y, p in zip(labels, predictions, strict=True)])


def tally(task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(np.c_[np.ones(len(labels)), _scores(labels, predictions)])


def from_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(METRICS, (sums[:, 1:] / sums[:, :1]).T, strict=True))


def _loss(label: Any, output: Any) -> float:
    """At the first answer's ends, each in the window where it has the most context."""
    logs, first, last = np.reshape(output["log_probabilities"], (-1, 2)), -1, -1
    if len(label["text"]):
        start, offsets = label["answer_start"][0], np.reshape(output["offsets"], (-1, 2))
        first, last = windowing.covering(offsets, start, start + len(label["text"][0]))
    return -float(logs[first, 0] + logs[last, 1]) / 2


def losses(task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.array(list(map(_loss, labels, outputs)))


normalized = classification.normalized


# The report

constant_baseline, learned_baselines = baselines.constant_baseline, baselines.learned_baselines
doubts = regression.doubts


def remarks(task: Task, outputs: np.ndarray) -> list[str]:
    if any(decide(task, outputs)):
        return []
    return ["It answers no question, so try more steps or another --learning_rate."]


def _sizes(labels: np.ndarray) -> np.ndarray:
    return np.array([len(y["text"][0].split()) if len(y["text"]) else 0 for y in labels])


def breakdown(task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
    scores = _scores(labels, decide(task, outputs))
    groups = np.searchsorted(list(_SIZES.values()), _sizes(labels))
    own = {name: scores[groups == n] for n, name in enumerate(_SIZES) if n in groups}
    table: Columns = {"true answer": list(own), "questions": list(map(len, own.values()))}
    for n, title in enumerate(METRICS.values()):
        table[title] = [float(each[:, n].mean()) for each in own.values()]
    return {"By the answer's length": table}


def mistakes(task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, np.ndarray]:
    is_wrong = _scores(labels, decide(task, outputs))[:, 0] == 0
    return {"Most confident mistakes": is_wrong * np.array(answers(task, outputs)["probability"])}


def show(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Columns:
    return {
        "true": [label["text"][0] if len(label["text"]) else "(none)" for label in labels],
        "predicted": [each or "(none)" for each in decide(task, outputs)],
    }


def draw_labels(axes: "Axes", task: Task, by_split: Mapping[str, np.ndarray]) -> None:
    sizes = {split: np.minimum(_sizes(each), _LONGEST_DRAWN) for split, each in by_split.items()}
    histogram(axes, sizes, [edge - 0.5 for edge in range(_LONGEST_DRAWN + 2)])
    axes.set(xlabel=f"words in the answer, up to {_LONGEST_DRAWN} or more")


def draw_answers(axes: "Axes", task: Task, labels: np.ndarray, outputs: np.ndarray) -> None:
    axes.hist(_scores(labels, decide(task, outputs))[:, 0], bins=10, range=(0, 1), color="#1f6fb2")
    axes.set(title=ANSWERS_PLOT, xlabel="F1", ylabel="questions")


# Exports


def output_names(task: Task) -> Sequence[str]:
    return "start", "end"


def transformers_model(task: Task) -> TransformersModel:
    code = """\
from transformers import AutoModelForQuestionAnswering, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(folder)
features = tokenizer("A question?", "A passage.", truncation="only_second", return_tensors="pt")
AutoModelForQuestionAnswering.from_pretrained(folder)(**features)  # start_logits, end_logits"""
    options = {name: getattr(task, name) for name in WINDOW_FLAGS}
    note = (
        "It gives the logits of one window. The run's settings for cutting a long passage and for "
        "choosing the answer are under `task_specific_params` in config.json."
    )
    config = {"task_specific_params": {"question-answering": options}}
    return TransformersModel(
        "QuestionAnswering", "qa_outputs", "question-answering", config, code, [note]
    )


def answer_in_words(task: Task, quote: Callable[[str], str]) -> str:
    return "with a part of the latter" + (", or with none" if task.version_2_with_negative else "")
