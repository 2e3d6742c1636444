"""Tables of a model's worst mistakes, with word attribution where there is time for it."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd

from tfbert.data.records.row_files import build_place_column, drop_duplicates, get_texts
from tfbert.kinds import kind_of
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.model import Model
from tfbert.models.prediction import build_pipeline
from tfbert.reports.findings import ScoredSplit
from tfbert.reports.marked_text import MarkedText, mark_spans
from tfbert.reports.task_types import view_of
from tfbert.runtime.attribution_words import find_word_spans
from tfbert.runtime.cleaning import clean_texts
from tfbert.runtime.decoder import Columns
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts

_MAX_MISTAKES = 10  # in one table
_DELETIONS = 16  # that a round of word attribution tries on one text
_MAX_ATTRIBUTION_FLOPS = 6e11  # which take a few seconds
_TOKENS_PER_WORD = 1.4


def tabulate_mistakes(
    task: Task, scored: ScoredSplit, model: Model | None = None
) -> dict[str, Columns]:
    """Returns each table of mistakes that suits the task type, under its title.

    Duplicates of a text count once. Given the `model`, the words that weighed most are marked.
    """
    view = view_of(task)
    worst_rows = {}
    for title, badness in view.score_mistakes(scored.labels, scored.outputs).items():
        worst_first = np.argsort(-badness, kind="stable")[: np.count_nonzero(badness)]
        worst_rows[title] = drop_duplicates(scored.rows.iloc[worst_first]).head(_MAX_MISTAKES)

    attributed_texts = {}
    if model and kind_of(task).is_sequence_level:
        # The tables take turns, in case there is no time for all rows.
        positions = _interleave_positions(worst_rows.values())
        attributed_texts = _attribute_words(model, task, scored, positions)

    tables = {}
    for title, rows in worst_rows.items():
        text_cells: list[Sequence[str | MarkedText]] = []
        for position, texts in zip(rows.index, zip(*get_texts(rows), strict=True), strict=True):
            if position in attributed_texts:
                text_cells.append(attributed_texts[position])
            else:
                label = scored.labels[position]
                text_cells.append(view.mark_texts(texts, label, scored.outputs[position]))
        tables[title] = {
            **build_place_column(rows, scored.unit),
            **view.build_mistake_columns(scored.labels[rows.index], scored.outputs[rows.index]),
            "text": text_cells,
        }
    return tables


def _interleave_positions(tables: Iterable[pd.DataFrame]) -> list[int]:
    """Returns the first row of each table, then the second of each, and so on, without repeats."""
    positions = []
    for turn in zip_longest(*(rows.index for rows in tables)):
        positions += [position for position in turn if position is not None]
    return list(dict.fromkeys(positions))


def _attribute_words(
    model: Model, task: Task, scored: ScoredSplit, positions: list[int]
) -> dict[int, list[MarkedText]]:
    """Returns the texts of the first of these rows, with the words marked that weighed most."""
    texts = clean_texts(task, get_texts(scored.rows.iloc[positions]))
    count = _count_affordable_rows(model, texts)
    if count == 0:
        return {}
    positions = positions[:count]
    texts = [column[:count] for column in texts]

    # `task` may have classes that the model lacks.
    model_task = model.find_task(task.name)
    outputs = scored.outputs[positions, : model.config.head(model_task.name).outputs]
    pipeline = build_pipeline(model, choose_engine(model, EngineUse.CPU), model_task, quiet=True)
    words_by_row = pipeline.attribute_words(texts, outputs, _DELETIONS)

    return {
        position: [_mark_words(column[index], words_by_row[index]) for column in texts]
        for index, position in enumerate(positions)
    }


def _count_affordable_rows(model: Model, texts: Texts) -> int:
    """Estimates for how many of the first rows word attribution takes only a few seconds."""
    word_counts = np.array([len(" ".join(row).split()) for row in zip(*texts, strict=True)], int)
    tokens_per_pass = np.minimum(_TOKENS_PER_WORD * word_counts, model.layout.max_seq_length)
    passes = np.minimum(word_counts, 2 * _DELETIONS)  # most texts take two rounds
    flops_per_token = 2 * model.encoder.num_hidden_layers * model.encoder.mean_layer_weights
    total_flops = flops_per_token * (passes * tokens_per_pass).cumsum()
    return int(np.count_nonzero(total_flops <= _MAX_ATTRIBUTION_FLOPS))


def _mark_words(text: str, words: Sequence[str]) -> MarkedText:
    """Highlights the words. A long text is cut to the part around the weightiest, the first."""
    weightiest_places = find_word_spans(words[:1], text)
    focus = weightiest_places[0][0] if weightiest_places else 0
    spans = [(start, end, "") for start, end in find_word_spans(words, text)]
    return mark_spans("", text, spans, focus)
