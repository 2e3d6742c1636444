"""A run's n-gram heads, which another thread fits while the encoder trains."""

from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import pandas as pd

from tfbert.data.examples import texts_of
from tfbert.data.record_set import RecordSet
from tfbert.kinds import kind_of
from tfbert.kinds.ngrams import fit_ngram_head, ngram_outputs, out_of_fold
from tfbert.models.load import Model
from tfbert.models.run import CROSS_VALIDATION
from tfbert.runtime.cells import Arrays, as_array
from tfbert.runtime.config import Task
from tfbert.runtime.ngrams import NgramHead
from tfbert.runtime.pipeline import in_background
from tfbert.runtime.tokenizer import tokenizer_for


class NgramFit(NamedTuple):
    """A head that may join a task's encoder."""

    head: NgramHead
    outputs: Arrays  # on dev, test and the folds, where the task has them
    withheld: int | None  # train rows that it had no room for; None for an earlier run's head


NgramFits = Mapping[str, Future[list[NgramFit]]]  # by task


def begin_fits(records: RecordSet, start: Model, folded: Mapping[str, pd.DataFrame]) -> NgramFits:
    """`folded` has the rows of the linear probe's folds, by task."""
    return {
        task.name: in_background(partial(_fits, task, records, start, folded.get(task.name)))
        for task in records.tasks
        if kind_of(task).answers_once
    }


def _fits(
    task: Task, records: RecordSet, start: Model, folded: pd.DataFrame | None
) -> list[NgramFit]:
    """A new head, if one can be fitted, and then that of the run which this one starts from."""
    tokenizer, found = tokenizer_for(records.vocabulary, task.clean), []
    unseen = {split: texts_of(records.rows(split, task)) for split in ("dev", "test")}

    def outputs(head: NgramHead) -> Arrays:
        return {s: ngram_outputs(head, tokenizer, texts) for s, texts in unseen.items() if texts[0]}

    sample, withheld = records.train_sample(task)
    train, labels = texts_of(records.rows("train", task, sample)), records.labels("train", task)
    if head := fit_ngram_head(task, tokenizer, train, labels[sample], kind_of(task).fit_ngrams):
        found.append(NgramFit(head, outputs(head), withheld))
        if folded is not None:
            rows = texts_of(folded), as_array(folded["label"]), folded["fold"].to_numpy()
            held_out = out_of_fold(task, tokenizer, *rows, kind_of(task).fit_ngrams, head.bias)
            found[0].outputs[CROSS_VALIDATION] = held_out
    # A few new rows cannot teach all that the earlier ones did.
    if (head := start.ngrams.get(task.name)) and _serves(start, task):
        unseen |= {} if folded is None else {CROSS_VALIDATION: texts_of(folded)}
        found.append(NgramFit(head, outputs(head), None))
    return found


def _serves(start: Model, task: Task) -> bool:
    earlier = start.run.task(task.name)
    return earlier.has_same_answers(task) and len(earlier.text) == len(task.text)
