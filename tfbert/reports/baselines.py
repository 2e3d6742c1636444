"""The baselines that a report compares a model with. Each result is keyed by a baseline's name."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from tfbert.heads.calibration.priors import favour_rare_classes
from tfbert.heads.calibration.thresholds import tune_thresholds
from tfbert.heads.ngram_model.fitting import NGRAMS_ALONE, compute_ngram_outputs, fit_ngram_model
from tfbert.kinds import kind_of
from tfbert.reports.word_overlap import WordOverlapBaseline
from tfbert.runtime.arrays import Arrays, make_object_array
from tfbert.runtime.tag_decoder import locate_words
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.tokenizer import Tokenizer


class BaselineData(NamedTuple):
    """What a baseline learns from, and the texts that it predicts."""

    train_texts: Texts
    train_labels: np.ndarray
    held_out_texts: Texts
    dev_labels: np.ndarray  # of the first held-out texts, on which thresholds may be tuned
    train_weights: np.ndarray | None = None  # None counts all rows alike


def predict_constant_baseline(task: Task, labels: np.ndarray, count: int) -> Arrays:
    """Returns `count` equal predictions, which suit the labels and read no text."""
    if task.kind == "classification":
        return {"Majority class": np.full(count, np.bincount(labels).argmax())}
    if task.kind == "multilabel":
        commonest = (labels == 1).sum(axis=0).argmax()
        prediction = np.arange(labels.shape[1]) == commonest
        return {"Commonest label": np.tile(prediction, (count, 1))}
    if task.kind == "tagging":
        return {"Commonest tag": make_object_array([[_find_commonest_tag(labels)]] * count)}
    if task.kind == "span":
        return {"No answer": make_object_array([""] * count)}
    if labels.dtype == object:  # such labels have no mean
        return {}
    mean_label = labels.mean(axis=0, dtype=np.float64)
    return {"Mean label": np.full((count, *labels.shape[1:]), mean_label)}


def predict_learned_baselines(task: Task, tokenizer: Tokenizer, data: BaselineData) -> Arrays:
    """Fits the task's simple baseline, and returns its predictions for the held-out texts."""
    if task.kind == "tagging":
        return {"Each word's commonest tag": _tag_by_lookup(data)}
    if task.kind == "span":
        baseline = WordOverlapBaseline(data.train_texts[1], data.train_labels)
        questions, passages = data.held_out_texts
        return {"Word overlap": make_object_array(map(baseline.find_answer, questions, passages))}
    if kind_of(task).is_sequence_level:
        return _predict_with_ngrams(task, tokenizer, data)
    return {}


def describe_learned_baseline(task: Task) -> str:
    """Returns a sentence for the report on how the task's learned baseline works."""
    if task.kind == "tagging":
        return "The baseline of tagging gives each word its commonest tag in training."
    if task.kind == "span":
        return (
            "Word overlap finds the sentence that shares the most with a question, and answers "
            "with rare words near the shared ones."
        )
    return "The n-gram model is a linear model on all of a text's tokens and their pairs."


def _predict_with_ngrams(task: Task, tokenizer: Tokenizer, data: BaselineData) -> Arrays:
    ngram_model = fit_ngram_model(
        task, tokenizer, data.train_texts, data.train_labels, row_weights=data.train_weights
    )
    if ngram_model is None:
        return {}
    outputs = compute_ngram_outputs(ngram_model, tokenizer, data.held_out_texts)
    if len(data.dev_labels):
        dev_outputs = outputs[: len(data.dev_labels)]
        task = tune_thresholds(task, data.dev_labels, dev_outputs)
        task = favour_rare_classes(task, data.train_labels, data.dev_labels, dev_outputs)
    return {NGRAMS_ALONE: kind_of(task).decide(task, outputs)}


def _tag_by_lookup(data: BaselineData) -> np.ndarray:
    """Gives each word its commonest tag in train, and a new word the commonest tag of all."""
    weights = np.ones(len(data.train_labels)) if data.train_weights is None else data.train_weights
    tag_counts: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    rows = zip(data.train_texts[0], data.train_labels, weights.tolist(), strict=True)
    for text, label, weight in rows:
        for (start, end), tag in zip(locate_words(text), label["tags"], strict=True):
            tag_counts[text[start:end]][tag] += weight
    tag_of_word = {word: max(counts, key=counts.__getitem__) for word, counts in tag_counts.items()}
    default_tag = _find_commonest_tag(data.train_labels)

    predictions = []
    for text in data.held_out_texts[0]:
        words = [text[start:end] for start, end in locate_words(text)]
        predictions.append([tag_of_word.get(word, default_tag) for word in words])
    return make_object_array(predictions)


def _find_commonest_tag(labels: np.ndarray) -> str:
    counts = Counter(tag for label in labels for tag in label["tags"])
    [(tag, _)] = counts.most_common(1)
    return tag
