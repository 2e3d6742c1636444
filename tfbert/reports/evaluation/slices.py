"""Scores on slices of a table: on the rows of each value in a column, or of each period of time."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import BoundedScore, bootstrap
from tfbert.kinds.label_spelling import make_class_key, normalize_labels
from tfbert.reports.evaluation.predictions import EvaluatedModel
from tfbert.runtime.decoder import Columns
from tfbert.runtime.errors import counted
from tfbert.runtime.task import Task

_EMPTY_SLICE = "(empty)"
_MAX_NAME_CHARACTERS = 60

# Of more values than this, the small ones are merged into one slice.
_MAX_UNMERGED_VALUES = 50
_MIN_ROWS_PER_VALUE = 10
_MAX_VALUES = 200

_PERIOD_LENGTHS = ("h", "D", "W", "M", "Q", "Y")  # as pandas names them, from an hour to a year
_ROWS_PER_PERIOD = 30  # on average, as far as the next two limits allow
_MIN_PERIOD_LIMIT = 4
_MAX_PERIOD_LIMIT = 24

_Z_95 = 1.96


@dataclass(frozen=True, kw_only=True)
class Slices:
    """The scores by one column. Periods come first, in order, and other slices the worst first."""

    column: str
    names: list[str]
    sizes: list[int]
    scores: dict[str, list[BoundedScore]]  # by model
    period_starts: list[pd.Timestamp]  # none if the column has no dates

    def tabulate(self, metric_title: str) -> Columns:
        """Returns a row for each slice. Several models each head a column with their name."""
        table: Columns = {
            "": [name[:_MAX_NAME_CHARACTERS] for name in self.names],
            "rows": [f"{size:,}" for size in self.sizes],
        }
        for model_name, scores in self.scores.items():
            heading = model_name if len(self.scores) > 1 else metric_title
            table[heading] = [str(score) for score in scores]
        return table

    def to_json(self, model_name: str) -> list[dict[str, Any]]:
        """Returns one model's slices, as `evaluate` returns them."""
        slices = zip(self.names, self.sizes, self.scores[model_name], strict=True)
        return [{"slice": name, "rows": size, **asdict(score)} for name, size, score in slices]


def score_slices(column: str, cells: pd.Series, models: Sequence[EvaluatedModel]) -> Slices:
    """Scores each model on each slice. `cells` has a date or a text for each row."""
    period_starts = {}
    if pd.api.types.is_datetime64_any_dtype(cells):
        periods = _assign_periods(cells)
        slice_of_row = periods.astype(str).where(periods.notna(), _EMPTY_SLICE)
        for period in sorted(periods.dropna().unique()):
            period_starts[str(period)] = period.start_time
    else:
        slice_of_row = _merge_small_slices(_unify_spellings(cells))
    rows_by_slice = slice_of_row.groupby(slice_of_row).indices

    scores = {}  # by model, and then by slice
    for model in models:
        scores[model.name] = {
            name: _score_rows(model, rows) for name, rows in rows_by_slice.items()
        }

    first_scores = scores[models[0].name]
    other_names = [name for name in rows_by_slice if name not in period_starts]
    other_names.sort(key=lambda name: first_scores[name].value)
    names = [*period_starts, *other_names]
    return Slices(
        column=column,
        names=[str(name) for name in names],
        sizes=[len(rows_by_slice[name]) for name in names],
        scores={model: [by_slice[name] for name in names] for model, by_slice in scores.items()},
        period_starts=list(period_starts.values()),
    )


def _assign_periods(times: pd.Series) -> pd.Series:
    """Returns each row's period, of the shortest length that gives few enough periods."""
    max_periods = np.clip(len(times) // _ROWS_PER_PERIOD, _MIN_PERIOD_LIMIT, _MAX_PERIOD_LIMIT)
    candidates = [times.dt.to_period(length) for length in _PERIOD_LENGTHS]
    counts = [periods.nunique() for periods in candidates]
    fitting_counts = [count for count in counts if count <= max_periods]
    chosen_count = fitting_counts[0] if fitting_counts else counts[-1]
    # Of the lengths that give this count, the longest names the periods best: dates without a time
    # are days, and dates that are all the first of a month are months.
    equivalent = [periods for periods in candidates if periods.nunique() == chosen_count]
    return equivalent[-1]


def _unify_spellings(cells: pd.Series) -> pd.Series:
    """Gives all spellings of one value the commonest of them."""
    values = pd.Series(normalize_labels(cells.tolist())).replace("", _EMPTY_SLICE)
    spelling_by_key: dict[Any, str] = {}
    for value in values.value_counts().index:
        spelling_by_key.setdefault(make_class_key(value), value)
    return values.map(make_class_key).map(spelling_by_key)


def _merge_small_slices(values: pd.Series) -> pd.Series:
    counts = values.value_counts()
    if len(counts) <= _MAX_UNMERGED_VALUES:
        return values
    large_values = counts[counts >= _MIN_ROWS_PER_VALUE].index[:_MAX_VALUES]
    merged_name = f"({counted(len(counts) - len(large_values), 'small one')})"
    return values.where(values.isin(large_values), merged_name)


def _score_rows(model: EvaluatedModel, rows: Any) -> BoundedScore:
    """Returns the score on the rows with these indices, with the wider of two intervals.

    The bootstrap sees no doubt in a few rows that are all right. Wilson's interval does.
    """
    task = model.task
    groups = model.rows["group"].to_numpy()[rows]
    estimates = bootstrap(task, model.labels[rows], model.model_predictions[rows], groups)
    score = estimates[task.metric].bounded
    low, high = _compute_wilson_interval(task, score.value, count=len(set(groups)))
    return BoundedScore(score.value, min(score.low, low), max(score.high, high))


def _compute_wilson_interval(task: Task, score: float, count: int) -> tuple[float, float]:
    """Treats the score, scaled to lie between 0 and 1, as a share of `count` trials."""
    normalize = kind_of(task).normalize_metric
    share = np.clip(normalize(score), 0, 1)
    z_term = _Z_95**2 / count
    radius = np.sqrt(z_term * share * (1 - share) + z_term**2 / 4)
    normalized_ends = (share + z_term / 2 + np.array([-radius, radius])) / (1 + z_term)
    # The scaling is linear, so two points undo it.
    low, high = (normalized_ends - normalize(0)) / (normalize(1) - normalize(0))
    return float(low), float(high)
