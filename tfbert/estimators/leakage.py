"""Keeps an estimator that starts from a run from being scored on the rows that the run trained on.

scikit-learn holds rows out of `fit`, and cannot know that the first weights have learned them.
"""

import traceback
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_validate

from tfbert.data.seen import SeenTexts, describe_unknown_texts
from tfbert.io.console import warn
from tfbert.runtime.task import Task

# Unrelated data sets share a few stock phrases. Those should not stop a whole search.
_TOLERATED_SHARE = 0.01
_SCORING_MODULES = (get_scorer.__module__, cross_validate.__module__)
_CURE = "Score on other rows, or start from the pretrained model that the run started from."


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
                raise ValueError(f"{leak}, so none is left to score. {_CURE}")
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
        if is_trained.mean() > _TOLERATED_SHARE and _is_called_for_a_score():
            raise ValueError(
                f"{self._describe_leak(is_trained)}, so the score would be too high. {_CURE}"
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
