"""review: writes a table again, with the rows on top where a person's time helps the most.

Those are the likely label errors, and the rows that active learning would have labelled next.
"""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfbert.data.class_names import match_descriptions, parse_class_descriptions
from tfbert.data.rows.review_reasons import read_review_reasons
from tfbert.data.tables.reviewed import DISPUTED
from tfbert.data.tasks.preprocessing import tokenizer_keeps_accents
from tfbert.data.unlabelled import Pool
from tfbert.heads.active_learning import (
    choose_rows_to_label,
    compute_decision_margins,
    predict_with_probe,
)
from tfbert.heads.frozen_encoder import FrozenEncoder
from tfbert.heads.label_errors import LabelCheck, LabelledRows, check_labels
from tfbert.heads.linear_probe.fitting import ProbeRows
from tfbert.heads.self_training import prepare_self_training
from tfbert.heads.vector_cache import VECTORS_FOLDER, VectorCache
from tfbert.io.console import say
from tfbert.io.output_file import check_output_file
from tfbert.io.remote import takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.jobs.review_input import TableRows, read_rows
from tfbert.jobs.review_output import ReviewedRows, write_review
from tfbert.jobs.up_to_date import keeps_receipt
from tfbert.kinds import kind_of
from tfbert.models.engines import EngineUse
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.pretrained.language import needs_multilingual
from tfbert.pretrained.named_models import E5_SMALL, MULTILINGUAL_MINILM
from tfbert.runtime.errors import counted, listing
from tfbert.runtime.layout import Layout
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, select_texts
from tfbert.settings.flags import format_flags
from tfbert.settings.make_records import DEFAULT_MAX_SEQ_LENGTH
from tfbert.settings.model import AUTO, VocabularySettings
from tfbert.settings.review import ReviewSettings

_MAX_TEXTS_TO_DETECT_LANGUAGE = 1000  # of each column


@dataclass(frozen=True, kw_only=True)
class _Predictions:
    """What a frozen encoder and the labels so far make of all rows."""

    task: Task  # with any tuned thresholds
    vectors: np.ndarray
    outputs: np.ndarray | None = None  # if there was anything to learn from
    label_check: LabelCheck | None = None  # if there were enough labels to check


@takes_keywords(ReviewSettings)
@takes_urls("output_file")
@keeps_receipt
def review(settings: ReviewSettings) -> Path:
    """Ranks a table's rows for active learning and by likely label errors, and returns the file.

    The file is the input table with those rows on top, and with the new columns `suggested_label`
    and `reason`.

    Example:
        >>> review(data="texts.csv", rows=100, output_file="next.csv")
    """
    output_file = Path(settings.output_file)
    check_output_file(output_file, settings.overwrite, [settings.data])
    descriptions = parse_class_descriptions(settings.classes)
    rows = read_rows(settings, class_names=list(descriptions))
    encoder = _load_encoder(settings, rows.texts)
    if tokenizer_keeps_accents(encoder.vocabulary):
        rows = rows.keep_accents()

    predictions = _predict_rows(rows, encoder, descriptions)
    top_rows = _choose_top_rows(rows, predictions, settings)
    reviewed = ReviewedRows(
        places=rows.survey["row"].tolist(),
        texts=rows.texts,
        labels=rows.spell_labels(),
        suggestions=_suggest_labels(rows, predictions),
        is_multilabel=rows.task.kind == "multilabel",
        top=top_rows,
    )
    label_columns = write_review(output_file, rows.table, predictions.task, reviewed)
    _print_next_steps(settings, predictions.task, top_rows, label_columns)
    return output_file


def _load_encoder(settings: ReviewSettings, texts: Texts) -> Model:
    """Loads the model that --model names or, for `auto`, one for the language of the texts."""
    name = settings.model
    if name == AUTO:
        stride = len(texts[0]) // _MAX_TEXTS_TO_DETECT_LANGUAGE + 1
        sample = [text for column in texts for text in column[::stride]]
        is_multilingual = needs_multilingual([sample], open_model(E5_SMALL).vocabulary)
        name = MULTILINGUAL_MINILM if is_multilingual else E5_SMALL
    model = open_model(VocabularySettings(model=name)).load()
    say(f"Judging by the vectors of {model.name}, which are kept in {VECTORS_FOLDER}.")
    return model


def _open_vector_cache(encoder: Model, task: Task) -> VectorCache:
    """Returns the cache of the encoder's mean-pooled vectors, whatever it was trained with."""
    length = min(DEFAULT_MAX_SEQ_LENGTH, encoder.encoder.max_position_embeddings)
    layout = Layout(length, "head+tail").for_vocabulary(encoder.vocabulary)
    model = replace(encoder, config=replace(encoder.config, pooling="mean"), layout=layout)
    return VectorCache(FrozenEncoder(model, EngineUse.BULK), task.clean)


def _predict_rows(rows: TableRows, encoder: Model, descriptions: dict[str, str]) -> _Predictions:
    """Embeds and predicts all rows. Labelled rows are predicted out of fold, if they are enough."""
    task = rows.task
    cache = _open_vector_cache(encoder, task)
    vectors = cache.embed(rows.texts)
    labelled_vectors = vectors[rows.labelled]

    no_texts: Texts = [[] for _ in task.text]
    names_only = Pool(no_texts, match_descriptions(task, descriptions))
    outputs = predict_with_probe(
        task,
        vectors,
        labelled=ProbeRows(labelled_vectors, rows.labels),
        unlabelled_rows=rows.find_unlabelled(),
        self_training=prepare_self_training(task, names_only, cache),
    )
    if outputs is None:
        return _Predictions(task=task, vectors=vectors)

    labelled = LabelledRows(
        texts=select_texts(rows.texts, rows.labelled),
        vectors=labelled_vectors,
        labels=rows.labels,
        keys=rows.survey["key"].to_numpy()[rows.labelled],
    )
    check = check_labels(task, labelled, encoder.vocabulary)
    if check is None:
        return _Predictions(task=task, vectors=vectors, outputs=outputs)
    outputs[rows.labelled] = check.outputs
    return _Predictions(task=check.task, vectors=vectors, outputs=outputs, label_check=check)


def _choose_top_rows(
    rows: TableRows, predictions: _Predictions, settings: ReviewSettings
) -> dict[int, str]:
    """Returns up to --rows rows in their order, each with its reason, which may be empty."""
    doubtful_rows, disputed_rows = _rank_labelled_rows(rows, predictions.label_check)
    unlabelled_rows = rows.find_unlabelled()

    # Labelled rows get their share of the person's time, as far as they are disputed.
    labelled_share = settings.rows * len(rows.labelled) // len(rows)
    reserved_for_disputed = min(len(disputed_rows), labelled_share)
    count_to_label = min(settings.rows - reserved_for_disputed, len(unlabelled_rows))

    top_rows = dict.fromkeys(disputed_rows[: settings.rows - count_to_label], DISPUTED)
    top_rows |= choose_rows_to_label(
        predictions.vectors,
        unlabelled_rows,
        decision_margins=_compute_trusted_margins(predictions, len(rows.labelled)),
        count=count_to_label,
        rng=np.random.default_rng([settings.random_seed, len(unlabelled_rows)]),
    )

    # Any room that is left goes to the labels that the model agrees with the least.
    room_left = settings.rows - len(top_rows)
    runners_up = [row for row in doubtful_rows if row not in top_rows]
    return top_rows | dict.fromkeys(runners_up[:room_left], "")


def _rank_labelled_rows(rows: TableRows, check: LabelCheck | None) -> tuple[list[int], list[int]]:
    """Returns the labelled rows, the most doubtful first, and then only the disputed ones.

    A row that an earlier round disputed is left out, since a person has looked at it.
    """
    if check is None:
        return [], []
    earlier_disputes = read_review_reasons(rows.table, among=[DISPUTED])
    was_disputed = rows.survey["row"].isin(earlier_disputes).to_numpy()[rows.labelled]
    ranking = check.ranking[~was_disputed[check.ranking]]
    doubtful_rows = rows.labelled[ranking]
    return doubtful_rows.tolist(), doubtful_rows[check.is_disputed[ranking]].tolist()


def _compute_trusted_margins(predictions: _Predictions, label_count: int) -> np.ndarray | None:
    """Returns each row's margin, once there are at least as many labelled rows as classes."""
    outputs = predictions.outputs
    if outputs is None or label_count < outputs.shape[1]:
        return None
    return compute_decision_margins(predictions.task, outputs)


def _suggest_labels(rows: TableRows, predictions: _Predictions) -> list[Any]:
    """Returns each row's predicted label by name, or None where the model cannot tell."""
    if predictions.outputs is None:
        return [None] * len(rows)
    task = predictions.task
    kind = kind_of(task)
    suggestions = kind.format_labels(task, kind.decide(task, predictions.outputs)).tolist()

    check = predictions.label_check
    if check is not None and check.is_unjudged.any():
        unjudged_rows = rows.labelled[check.is_unjudged]
        for row in unjudged_rows:
            suggestions[row] = None
        count = counted(len(unjudged_rows), "row")
        say(f"Did not judge {count} of classes that are too small to learn.")
    return suggestions


def _print_next_steps(
    settings: ReviewSettings, task: Task, top_rows: Mapping[int, str], label_columns: Sequence[str]
) -> None:
    """Prints what is on top, where to fill in labels, and the command that trains on the file."""
    output_file = Path(settings.output_file)
    columns = listing(map(repr, label_columns))
    reason_counts = Counter(reason for reason in top_rows.values() if reason)
    if not reason_counts:
        say(
            f"Wrote {output_file}. Every text has a label, and no more are disputed. "
            f"To change a label, correct {columns} there."
        )
        return
    total = counted(reason_counts.total(), "row")
    reasons = listing(f"{count:,} {reason}" for reason, count in reason_counts.items())
    say(
        f"Wrote {output_file}. On top are {total}: {reasons}.\n"
        f"Fill in or correct {columns} there. Then review that file, "
        f"or: {_format_finetune_command(settings, task)}"
    )


def _format_finetune_command(settings: ReviewSettings, task: Task) -> str:
    """Returns the command that trains on the output file, without flags at their defaults."""
    flags: dict[str, Any] = {"data": Path(settings.output_file)}
    if task.text != ("text",):
        flags["text"] = task.text
    if task.label_names != ("label",):
        flags["label"] = task.label_names
    if task.kind != Task.kind:
        flags["kind"] = task.kind

    repeated_flags = {"label_separator", "missing_label", "clean"}
    if task.kind == "classification":
        repeated_flags.add("classes")
    flags |= {name: value for name, value in settings.given().items() if name in repeated_flags}
    return shlex.join(["finetune", "--model=auto", *format_flags(flags)])
