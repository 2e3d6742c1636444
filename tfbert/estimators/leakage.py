"""Keeps an estimator that starts from a run from being scored on the rows that the run trained on.

scikit-learn holds rows out of `fit`, and cannot know that the first weights have learned them.
"""

import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_validate

from tfbert.data.seen import SeenTexts, describe_unknown_texts
from tfbert.io.console import warn
from tfbert.models.run.description import find_run, read_run
from tfbert.models.run.lineage import find_seen_texts_of_run
from tfbert.runtime.task import Task
from tfbert.runtime.texts import name_text_columns

# Unrelated data sets share a few stock phrases. Those should not stop a whole search.
_MAX_TOLERATED_SHARE = 0.01
_SCORING_MODULES = (get_scorer.__module__, cross_validate.__module__)
_ADVICE = "Score on other rows, or start from the pretrained model that the run started from."


@dataclass(frozen=True)
class LeakageGuard:
    """The texts that an estimator's starting model has trained on, as hashes."""

    model_name: str
    task: Task  # has the clean-up and the columns by which rows are duplicates
    seen: SeenTexts

    def choose_rows_to_score(self, texts: pd.DataFrame) -> np.ndarray:
        """Returns the indices of the rows that the model has not trained on, and says how many."""
        is_trained = self._find_trained_rows(texts)
        if is_trained.any():
            leak = self._describe_leak(is_trained)
            if is_trained.all():
                raise ValueError(f"{leak}, so none is left to score. {_ADVICE}")
            warn(f"{leak}. The score leaves them out, and is of the other {sum(~is_trained):,}.")
        return np.flatnonzero(~is_trained)

    def check_before_predicting(self, texts: pd.DataFrame) -> None:
        """Refuses trained rows if scikit-learn is about to score them, and otherwise warns.

        A scorer needs a prediction for every row, so none can be left out.
        """
        if self.seen.unknown and _is_called_for_a_score():
            warn(describe_unknown_texts(self.seen))
        is_trained = self._find_trained_rows(texts)
        if not is_trained.any():
            return
        if is_trained.mean() > _MAX_TOLERATED_SHARE and _is_called_for_a_score():
            raise ValueError(
                f"{self._describe_leak(is_trained)}, so the score would be too high. {_ADVICE}"
            )
        # Without a count, Python shows this once, and not for each request of a service.
        warn(f"{self.model_name} has trained on some of these texts. A score on them is too high.")

    def _find_trained_rows(self, texts: pd.DataFrame) -> np.ndarray:
        if self.seen.is_empty:
            return np.zeros(len(texts), bool)
        return self.seen.is_trained(self.task, [texts[name].tolist() for name in texts])

    def _describe_leak(self, is_trained: np.ndarray) -> str:
        return (
            f"The estimator starts from {self.model_name}, which has trained on "
            f"{is_trained.sum():,} of these {len(is_trained):,} rows"
        )


def make_guard_for_fit(folder: Path, start: str | Path | None) -> LeakageGuard:
    """Collects what `start`, the model that the run in this folder began with, has trained on."""
    run = read_run(folder)
    task = run.tasks[0]
    starting_run = find_run(start)
    if starting_run is not None:
        seen = find_seen_texts_of_run(starting_run)
        return LeakageGuard(model_name=starting_run.name, task=task, seen=seen)
    # A fine-tuned model that is no run keeps no hashes, which the new run has noted.
    seen = SeenTexts(unknown=find_seen_texts_of_run(run).unknown)
    return LeakageGuard(model_name=str(start), task=task, seen=seen)


def make_guard_for_embedder(model: str | Path, column_count: int) -> LeakageGuard:
    """Collects what the model has trained on, for rows of so many texts."""
    plain_task = Task("embedding", text=name_text_columns(column_count))
    run = find_run(model)
    if run is None:
        return LeakageGuard(model_name=str(model), task=plain_task, seen=SeenTexts())
    matching_tasks = [task for task in run.tasks if len(task.text) == column_count]
    task = matching_tasks[0] if matching_tasks else plain_task
    return LeakageGuard(model_name=run.name, task=task, seen=find_seen_texts_of_run(run))


def _is_called_for_a_score() -> bool:
    """Tells whether a scorer, a cross-validation or a `score` of scikit-learn is among the callers.

    They call the same `predict` as a service does, which must get its predictions for any text.
    scikit-learn passes nothing that tells the two apart, so only the call stack can.
    """
    for frame, _ in traceback.walk_stack(None):
        module = frame.f_globals.get("__name__", "")
        is_score_method = module.startswith("sklearn.") and frame.f_code.co_name == "score"
        if is_score_method or module in _SCORING_MODULES:
            return True
    return False
