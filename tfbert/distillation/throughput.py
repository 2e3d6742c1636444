"""Measures the throughputs of several models, so that their ratios can be believed.

All read the same raw texts. They take turns, so that a busy moment of the machine slows them alike.
"""

import time
from collections.abc import Sequence

import numpy as np

from tfbert.runtime.pipeline import Pipeline
from tfbert.runtime.texts import Texts, iter_text_chunks, select_texts

_MAX_TIMED_ROWS = 2048
_CHUNK_ROWS = 512
_MIN_ROUNDS = 3
_MAX_ROUNDS = 7
_TRIAL_SHARE = 0.04  # of the time, which a trial must take before it foretells a round's length


def sample_timed_texts(texts: Texts) -> Texts:
    """Returns enough of the texts for a timing, in a random order that is always the same."""
    order = np.random.default_rng(0).permutation(len(texts[0]))
    return select_texts(texts, order[:_MAX_TIMED_ROWS])


def measure_throughputs(pipelines: Sequence[Pipeline], texts: Texts, seconds: float) -> list[float]:
    """Returns each pipeline's texts per second in its median round, within about `seconds` in all.

    A round has as many of the first texts as the time allows, so give them in a random order.
    """
    deadline = time.perf_counter() + seconds
    seconds_per_text = _warm_up(pipelines, texts, seconds=_TRIAL_SHARE * seconds)

    # Rounds are as large as they can be. Few texts make small batches, whose fixed costs would
    # count the most against the fastest model.
    round_seconds = (deadline - time.perf_counter()) / _MIN_ROUNDS
    count = int(np.clip(round_seconds / seconds_per_text, 1, len(texts[0])))
    rounds: list[list[float]] = []
    while len(rounds) < _MAX_ROUNDS:
        rounds.append(_time_round(pipelines, texts, count))
        has_time_for_another = time.perf_counter() + sum(rounds[-1]) <= deadline
        if len(rounds) >= _MIN_ROUNDS and not has_time_for_another:
            break
    return (count / np.median(rounds, axis=0)).tolist()


def _warm_up(pipelines: Sequence[Pipeline], texts: Texts, seconds: float) -> float:
    """Runs ever more texts until that takes `seconds`, and returns what one costs all pipelines."""
    _time_round(pipelines, texts, count=1)  # a session's first call is slow
    count = 1
    while True:
        count = min(2 * count, len(texts[0]))
        trial_seconds = sum(_time_round(pipelines, texts, count))
        if trial_seconds >= seconds or count == len(texts[0]):
            return trial_seconds / count


def _time_round(pipelines: Sequence[Pipeline], texts: Texts, count: int) -> list[float]:
    """Returns the seconds that each pipeline takes for the first `count` texts."""
    sample = select_texts(texts, range(count))
    seconds = []
    for pipeline in pipelines:
        began = time.perf_counter()
        list(pipeline.predict(iter_text_chunks(sample, _CHUNK_ROWS)))
        seconds.append(time.perf_counter() - began)
    return seconds
