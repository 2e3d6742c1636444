"""review: a table again, with the rows on top where a person's time helps the most."""

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tfbert.data.class_names import match_descriptions, parse_class_descriptions
from tfbert.data.duplicates import hash_task_rows
from tfbert.data.rows.labelled import parse_labels
from tfbert.data.rows.review_reasons import read_review_reasons
from tfbert.data.rows.survey import open_table, survey_rows
from tfbert.data.tables.reviewed import DISPUTED, RANDOM, TYPICAL, UNCERTAIN
from tfbert.data.tables.table import Table
from tfbert.data.tasks.dataset import choose_dataset
from tfbert.data.tasks.preprocessing import tokenizer_keeps_accents
from tfbert.data.tasks.train_table import open_train_table
from tfbert.data.unlabelled import Pool
from tfbert.heads.active_learning import compute_decision_margins, supports_active_learning
from tfbert.heads.calibration.temperature import compute_calibration_losses
from tfbert.heads.calibration.thresholds import tune_thresholds
from tfbert.heads.clustering import fit_k_means
from tfbert.heads.frozen_encoder import FrozenEncoder
from tfbert.heads.linear_probe.cross_validation import (
    assign_folds,
    make_fitter,
    predict_out_of_fold,
)
from tfbert.heads.linear_probe.fitting import ProbeRows
from tfbert.heads.ngram_model.fitting import cross_validate_ngrams, fit_output_models
from tfbert.heads.self_training import SelfTraining, prepare_self_training
from tfbert.heads.vector_cache import VECTORS_FOLDER, VectorCache
from tfbert.heads.weighted_sum import fit_weighted_sum
from tfbert.io.console import say
from tfbert.io.output_file import check_output_file
from tfbert.io.remote import takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.jobs.review_output import ReviewedRows, write_review
from tfbert.kinds import kind_of
from tfbert.kinds.labels import check_named_classes
from tfbert.kinds.probabilities import mark_known_labels
from tfbert.kinds.unknown_classes import add_unknown_classes
from tfbert.models.engines import EngineUse
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.pretrained.language import needs_multilingual
from tfbert.pretrained.named_models import E5_SMALL, MULTILINGUAL_MINILM
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.layout import Layout
from tfbert.runtime.out_of_distribution import normalize_rows
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, concatenate_texts, select_texts
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.settings.dataset import DataSettings
from tfbert.settings.flags import format_flags
from tfbert.settings.make_records import DEFAULT_MAX_SEQ_LENGTH, MakeRecordsSettings
from tfbert.settings.model import AUTO, VocabularySettings
from tfbert.settings.review import ReviewSettings

_RANDOM_SHARE, _CANDIDATES, _MOST_CLUSTERED = 0.2, 5, 20_000
_LEAST_TO_DISPUTE = 20  # labelled texts
_LEAST_TEXTS_OF_A_CLASS = 5  # a smaller class is never judged
_ENOUGH_TEXTS_OF_A_CLASS = 20  # a class of this size always is
_LEAST_RECALL = 0.5  # for a class between those sizes


class _Rows(NamedTuple):
    """All of a table's."""

    task: Task
    frame: pd.DataFrame  # as `survey` gives it
    texts: Texts
    labelled: np.ndarray  # which rows are
    labels: np.ndarray  # of those


@takes_keywords(ReviewSettings)
@takes_urls("output_file")
def review(settings: ReviewSettings) -> Path:
    """Writes the table as it came, with `suggested_label` and `reason`, and returns that file.

    review(data="texts.csv", rows=100, output_file="next.csv")
    """
    output = Path(settings.output_file)
    check_output_file(output, settings.overwrite, [settings.data])
    named = parse_class_descriptions(settings.classes)
    table, rows = _read(settings, list(named))
    model = _encoder(settings, rows.texts)
    if tokenizer_keeps_accents(model.vocabulary):
        rows = _tell_accents_apart(rows)
    task, kind, frame = rows.task, kind_of(rows.task), rows.frame
    layout = Layout(min(DEFAULT_MAX_SEQ_LENGTH, model.encoder.max_position_embeddings), "head+tail")
    config = replace(model.config, pooling="mean")
    frozen = replace(model, config=config, layout=layout.for_vocabulary(model.vocabulary))
    kept = VectorCache(FrozenEncoder(frozen, EngineUse.CPU), task.clean)
    vectors = kept.embed(rows.texts)

    # A text needs one label, however often it stands.
    is_open = (frame["label"] == "") & ~frame["empty"] & ~frame["key"].duplicated()
    free = np.flatnonzero(is_open & ~frame["key"].isin(frame["key"][rows.labelled]))
    hints = prepare_self_training(
        task, Pool([[] for _ in task.text], match_descriptions(task, named)), kept
    )
    outputs = _outputs(rows, vectors, free, hints)
    doubted, is_disputed = np.zeros(0, int), np.zeros(0, bool)
    unjudged = np.zeros(0, int)
    if outputs is not None and frame["key"][rows.labelled].nunique() >= _LEAST_TO_DISPUTE:
        outputs[rows.labelled] = unseen = _out_of_fold(rows, vectors, model)
        task = tune_thresholds(task, rows.labels, unseen)
        order = np.argsort(-kind.compute_losses(task, rows.labels, unseen), kind="stable")
        # A person has looked at those that an earlier round disputed.
        order = order[
            ~frame["row"][rows.labelled[order]].isin(read_review_reasons(table, [DISPUTED]))
        ]
        is_wrong, is_unjudged = _judge_labels(rows, kind.decide(task, unseen))
        unjudged = rows.labelled[is_unjudged]
        order = order[~is_unjudged[order]]
        is_disputed = is_wrong[order]
        doubted = rows.labelled[order]

    # Labels get their share of the person's time, as far as they are disputed.
    share = min(int(is_disputed.sum()), settings.rows * len(rows.labelled) // len(frame))
    count = min(settings.rows - share, len(free))
    rng = np.random.default_rng([settings.random_seed, len(free)])
    knows_enough = outputs is not None and len(rows.labelled) >= outputs.shape[1]
    margins = (
        compute_decision_margins(task, outputs) if outputs is not None and knows_enough else None
    )
    top = dict.fromkeys(doubted[is_disputed][: settings.rows - count].tolist(), DISPUTED)
    top |= _to_label(vectors, free, margins, count, rng)
    next_ones = [n for n in doubted.tolist() if n not in top][: settings.rows - len(top)]

    suggestions = [None] * len(frame)
    if outputs is not None:
        suggestions = kind.format_labels(task, kind.decide(task, outputs)).tolist()
    for n in unjudged:
        suggestions[n] = None
    if len(unjudged):
        say(
            f"Did not judge {counted(len(unjudged), 'row')} of classes that are too small to learn."
        )
    reviewed = ReviewedRows(
        places=frame["row"].tolist(),
        texts=rows.texts,
        labels=_spell_labels(rows),
        suggestions=suggestions,
        is_multilabel=rows.labels.ndim == 2,
        top=top | dict.fromkeys(next_ones, ""),
    )
    label_columns = write_review(output, table, task, reviewed)
    _advise(output, task, top, label_columns, settings)
    return output


def _read(settings: ReviewSettings, names: Sequence[str]) -> tuple[Table, _Rows]:
    shared = {each.name for each in fields(DataSettings)} - {"overwrite", "classes"}
    flags = {name: value for name, value in settings.given().items() if name in shared}
    asked = choose_dataset(MakeRecordsSettings(**flags)).sources[0]
    source, table = open_train_table(asked, with_labels=False)
    task, kind = source.task, kind_of(source.task)
    if not supports_active_learning(task):
        raise TfbertError(f"review is for classes and labels, and {task.label!r} is {task.kind}.")
    # An export may have named its own columns, which then have to be adapted as the task's.
    if (task.text, task.label) != (asked.task.text, asked.task.label):
        table = open_table(source.files["train"], task, source.options, with_labels=False)
    if table.has_word_rows:
        raise TfbertError(f"review is for whole texts, and {table.path} has a row for each word.")
    frame = survey_rows(table, task, table.has(*task.label_names))
    labelled = np.flatnonzero(frame["label"] != "")
    if len(labelled) and task.kind == "classification":
        check_named_classes(task, frame["label"][labelled], names)
    task = add_unknown_classes(kind.fit_task(task, frame["label"][labelled].tolist()), names, 0.5)[
        0
    ]
    texts = concatenate_texts(*(chunk.columns for chunk in table.chunks(task.text)))
    labels = parse_labels(table, frame.iloc[labelled], task)
    return table, _Rows(task, frame, texts, labelled, labels)


def _tell_accents_apart(rows: _Rows) -> _Rows:
    """Returns the rows with keys by which texts that differ in an accent are no duplicates."""
    task = replace(rows.task, keeps_accents=True)
    keys = hash_task_rows(task, rows.texts)
    return rows._replace(task=task, frame=rows.frame.assign(key=keys))


def _encoder(settings: ReviewSettings, texts: Texts) -> Model:
    name = settings.model
    if name == AUTO:
        sample = [text for column in texts for text in column[:: len(column) // 1000 + 1]]
        is_english = not needs_multilingual([sample], open_model(E5_SMALL).vocabulary)
        name = E5_SMALL if is_english else MULTILINGUAL_MINILM
    model = open_model(VocabularySettings(model=name)).load()
    say(f"Judging by the vectors of {model.name}, which are kept in {VECTORS_FOLDER}.")
    return model


def _outputs(
    rows: _Rows, vectors: np.ndarray, free: np.ndarray, hints: SelfTraining
) -> np.ndarray | None:
    """For every row, from all labels and any names. None if those are not enough."""
    task, kind, known = rows.task, kind_of(rows.task), vectors[rows.labelled]
    has_variety = len(rows.labels) > 1 and not kind.is_constant(rows.labels)
    if has_variety and task.kind != "classification":
        head = kind.build_head_config(task, rows.labels)
        return head.center + make_fitter(task, head)(known, rows.labels)(vectors)
    if has_variety:
        return hints.fit(known, rows.labels)(vectors)
    if not len(hints.named_classes) or not len(free):
        return None
    pool = vectors[free[:: len(free) // _MOST_CLUSTERED + 1]]
    logits = replace(hints, unlabelled_vectors=pool).fit(known[:0], np.zeros(0, int))(vectors)
    return special.logit(special.softmax(logits, axis=1).clip(1e-6, 1 - 1e-6))


def _out_of_fold(rows: _Rows, vectors: np.ndarray, model: Model) -> np.ndarray:
    """The labelled rows' outputs, from a head and from n-grams that have not seen them."""
    task, kind, labels = rows.task, kind_of(rows.task), rows.labels
    folds = assign_folds(task, labels, rows.frame["key"].to_numpy()[rows.labelled])
    head, tokenizer = (
        kind.build_head_config(task, labels),
        build_tokenizer(model.vocabulary, task.clean),
    )
    texts, blank = select_texts(rows.texts, rows.labelled), np.zeros(head.outputs)
    parts = [
        predict_out_of_fold(
            make_fitter(task, head), head, ProbeRows(vectors[rows.labelled], labels), folds
        ),
        cross_validate_ngrams(task, tokenizer, texts, labels, folds, fit_output_models, blank),
    ]
    some = slice(None, None, len(labels) // _MOST_CLUSTERED + 1)

    def loss(outputs: np.ndarray) -> float:
        return float(compute_calibration_losses(task, labels[some], outputs).mean())

    (a, b), shift, _ = fit_weighted_sum([each[some] for each in parts], loss, (0.05, 20))
    return a * parts[0] + b * parts[1] + shift


def _judge_labels(rows: _Rows, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns which labelled rows the predictions contradict, and which they cannot judge.

    Out of fold, a very small class is never predicted, so all of its rows would seem wrong.
    """
    labels = rows.labels
    is_first = ~rows.frame["key"].iloc[rows.labelled].duplicated().to_numpy()
    if labels.ndim == 1:
        count = labels.max() + 1
        sizes = np.bincount(labels[is_first], minlength=count)
        hits = np.bincount(labels[is_first & (labels == predictions)], minlength=count)
    else:  # [rows, labels]
        # No prediction contradicts a label that nobody has judged.
        is_judged = mark_known_labels(rows.task, labels)
        predictions = predictions & is_judged
        labels = labels == 1
        sizes = labels[is_first].sum(axis=0)
        hits = (labels * predictions)[is_first].sum(axis=0)
    is_learned = (sizes >= _LEAST_TEXTS_OF_A_CLASS) & (hits >= _LEAST_RECALL * sizes)
    is_known = is_learned | (sizes >= _ENOUGH_TEXTS_OF_A_CLASS)

    differs = labels != predictions
    if labels.ndim == 1:
        is_wrong = differs & is_known[labels]
        return is_wrong, differs & ~is_wrong
    has_unknown_label = labels[:, ~is_known].any(axis=1)
    is_wrong = differs[:, is_known].any(axis=1) & ~has_unknown_label
    return is_wrong, differs.any(axis=1) & has_unknown_label


def _spell_labels(rows: _Rows) -> list[Any]:
    """Returns every row's label by name, or None for a row without one."""
    labels: list[Any] = [None] * len(rows.frame)
    names = kind_of(rows.task).format_labels(rows.task, rows.labels).tolist()
    for n, name in zip(rows.labelled, names, strict=True):
        labels[n] = name
    return labels


def _to_label(
    vectors: np.ndarray,
    free: np.ndarray,
    margins: np.ndarray | None,
    count: int,
    rng: np.random.Generator,
) -> dict[int, str]:
    """Some of the `free` rows, with the reasons. They are mixed, so any first part is of use."""
    random, rest = np.split(rng.permutation(free), [math.ceil(_RANDOM_SHARE * count)])
    wanted, why = count - len(random), TYPICAL if margins is None else UNCERTAIN
    if margins is None:
        rest = rest[: max(_MOST_CLUSTERED, _CANDIDATES * wanted)]
    else:
        rest = rest[np.argsort(margins[rest], kind="stable")[: _CANDIDATES * wanted]]
    centred = normalize_rows(vectors[rest] - vectors.mean(axis=0))
    chosen = rest[_spread(centred, wanted)] if wanted else rest[:0]
    reasons = dict.fromkeys(random.tolist(), RANDOM) | dict.fromkeys(chosen.tolist(), why)
    return {row: reasons[row] for row in rng.permutation(np.r_[random, chosen]).tolist()}


def _spread(vectors: np.ndarray, count: int) -> np.ndarray:
    """So many that differ from each other: the nearest to each centre of k-means."""
    centres, owners = fit_k_means(vectors, count)
    order = np.argsort(np.linalg.norm(vectors - centres[owners], axis=1), kind="stable")
    return order[np.argsort(pd.Index(owners[order]).duplicated(), kind="stable")[:count]]


def _advise(
    output: Path,
    task: Task,
    top: dict[int, str],
    label_columns: Sequence[str],
    settings: ReviewSettings,
) -> None:
    """Prints what is on top, where to fill in labels, and the command that trains on the file."""
    counts = listing(f"{count:,} {reason}" for reason, count in Counter(top.values()).items())
    columns = listing(map(repr, label_columns))
    if not top:
        say(
            f"Wrote {output}. Every text has a label, and no more are disputed. "
            f"To change a label, correct {columns} there."
        )
        return
    flags = {"data": output, "text": task.text, "label": task.label_names, "kind": task.kind}
    usual = {"text": ("text",), "label": ("label",), "kind": Task.kind}
    flags = {name: value for name, value in flags.items() if value != usual.get(name)}
    again = (
        "label_separator",
        "missing_label",
        "clean",
        *["classes"] * (task.kind == "classification"),
    )
    flags |= {name: value for name, value in settings.given().items() if name in again}
    say(
        f"Wrote {output}. On top are {counted(len(top), 'row')}: {counts}.\n"
        f"Fill in or correct {columns} there. Then review that file, "
        f"or: {shlex.join(['finetune', '--model=auto', *format_flags(flags)])}"
    )
