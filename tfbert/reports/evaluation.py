"""How some runs do on new rows: whether those have drifted, in slices, and side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tfbert.data.records.row_files import build_place_column, get_texts
from tfbert.io.console import format_table
from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import RESAMPLES, BoundedScore, Estimate, bootstrap
from tfbert.kinds.label_spelling import make_class_key, normalize_labels
from tfbert.kinds.metrics import sum_predictions
from tfbert.models.model import Model
from tfbert.models.run.results import TrainSummary, has_outputs, read_outputs, unpack_summary
from tfbert.reports.baselines import predict_constant_baseline
from tfbert.reports.findings import NEW, Findings, SplitResult, distinct, judgement
from tfbert.reports.task_types import view_of
from tfbert.runtime.arrays import Arrays, column_to_array
from tfbert.runtime.cleaning import clean_texts
from tfbert.runtime.errors import counted, listing
from tfbert.runtime.out_of_distribution import FALSE_ALARM_RATE, MIN_ROWS_FOR_RATE, OodDetector
from tfbert.runtime.pipeline import PredictedChunk
from tfbert.runtime.task import Task

_FEW_SLICES, _MOST_SLICES, _LEAST_ROWS = 50, 200, 10
_PERIODS, _MOST_PERIODS = ("h", "D", "W", "M", "Q", "Y"), 24
_PRINTED, _ROWS_SHOWN, _CLASSES_NAMED = 24, 20, 3
_EMPTY = "(empty)"
_FAR_MORE, _UNLIKELY = 0.15, 0.001
_MOVED, _CLEARLY = 0.25, 4  # in standard deviations of a row, and of the mean


@dataclass(frozen=True)
class Judged:
    """A run's answers for labelled rows. Only a page or a comparison keeps texts and outputs."""

    model: Model
    task: Task  # with any classes that only the table has
    rows: pd.DataFrame  # each one's `row`, `group`, `role` in the run, `is_known` and any texts
    labels: np.ndarray
    predictions: Arrays  # by system, the run's own first
    losses: np.ndarray
    outputs: np.ndarray

    @property
    def name(self) -> str:
        return self.model.display_name

    @property
    def answers(self) -> np.ndarray:
        return next(iter(self.predictions.values()))

    def only(self, chosen: np.ndarray) -> "Judged":
        return replace(
            self,
            rows=self.rows[chosen].reset_index(drop=True),
            predictions={name: each[chosen] for name, each in self.predictions.items()},
            **{name: getattr(self, name)[chosen] for name in ("labels", "losses", "outputs")},
        )

    @cached_property
    def findings(self) -> Findings:
        task, labels, groups = self.task, self.labels, self.rows["group"].to_numpy()
        answers = self.predictions | predict_constant_baseline(task, labels, len(labels))
        systems = {name: bootstrap(task, labels, each, groups) for name, each in answers.items()}
        rows, leaked = self.rows, int((self.rows["role"] == "train").sum())
        scored = SplitResult(NEW, rows, labels, self.outputs, systems, leaked)
        return Findings(task, {NEW: labels}, [scored])

    @property
    def estimates(self) -> dict[str, Estimate]:
        return next(iter(self.findings.scored[0].systems.values()))


# --- Drift, which `predict` warns of too


class Drift:
    """A running count of how new rows differ from those of dev."""

    def __init__(self, task: Task, familiar: OodDetector | None) -> None:
        self._task = task
        self._familiar = familiar
        self._rows = 0
        self._checked_rows = 0  # under an early exit, only a sample is checked for `unfamiliar`
        self._unfamiliar_rows = 0
        self._prediction_sums = np.zeros(familiar.dev_answers.shape if familiar else 0)

    def add(self, found: PredictedChunk) -> None:
        """Counts a chunk's predictions, and its unfamiliar rows."""
        if not self._familiar:
            return
        self._rows += len(found.outputs)
        self._prediction_sums += sum_predictions(self._task, found.outputs)
        if found.is_out_of_distribution is not None:
            self._checked_rows += len(found.is_out_of_distribution)
            self._unfamiliar_rows += int(found.is_out_of_distribution.sum())

    def warnings(self) -> list[str]:
        """Returns a message for each difference from dev that chance cannot explain."""
        if not self._familiar:
            return []
        messages = [
            self._describe_unfamiliar_rows(self._familiar),
            self._describe_shifted_predictions(self._familiar),
        ]
        return [message for message in messages if message]

    def _describe_unfamiliar_rows(self, familiar: OodDetector) -> str | None:
        checked = self._checked_rows
        unfamiliar = self._unfamiliar_rows
        if checked < MIN_ROWS_FOR_RATE or unfamiliar <= _FAR_MORE * checked:
            return None
        if _chance_of(unfamiliar, checked, familiar.dev_rows) >= _UNLIKELY:
            return None
        rows = f"the {checked:,} rows" if checked == self._rows else f"{checked:,} sampled rows"
        return (
            f"{unfamiliar:,} of {rows} ({unfamiliar / checked:.0%}) are unlike all that the model "
            f"was trained on, where {FALSE_ALARM_RATE:.0%} are usual. Its scores may not hold for "
            "those. `predict --unfamiliar` marks them."
        )

    def _describe_shifted_predictions(self, familiar: OodDetector) -> str | None:
        rows = self._rows
        dev_rows = familiar.dev_rows
        if min(rows, dev_rows) < MIN_ROWS_FOR_RATE:
            return None
        now = self._prediction_sums[0] / rows
        before = familiar.dev_answers[0] / dev_rows
        mean, mean_square = (self._prediction_sums + familiar.dev_answers) / (rows + dev_rows)
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 1e-12))
        shifts = abs(now - before) / deviation
        least_shift = max(_MOVED, _CLEARLY * np.sqrt(1 / rows + 1 / dev_rows))
        if shifts.max() <= least_shift:
            return None
        output = int(shifts.argmax())
        change = view_of(self._task).describe_shift(output, now[output], before[output])
        return f"The mix of answers has moved: {change}."


def _chance_of(far: int, rows: int, dev: int) -> float:
    """Of so many marks or more among rows like dev's. Few dev rows make a loose threshold."""
    error = np.sqrt(
        FALSE_ALARM_RATE * (1 - FALSE_ALARM_RATE) * (1 / rows + 1 / max(dev, MIN_ROWS_FOR_RATE))
    )
    return float(special.ndtr((FALSE_ALARM_RATE - (far - 0.5) / rows) / error))


# --- Slices


class Slices(NamedTuple):
    column: str
    names: list[str]
    sizes: list[int]
    scores: dict[str, list[BoundedScore]]  # by run
    starts: list[Any]  # of periods, which come first; none if the column has no dates

    def columns(self, metric: str) -> dict[str, list[str]]:
        titles = list(self.scores) if len(self.scores) > 1 else [metric]
        scores = {t: list(map(str, s)) for t, s in zip(titles, self.scores.values(), strict=True)}
        return {
            "": [name[:60] for name in self.names],
            "rows": [f"{n:,}" for n in self.sizes],
            **scores,
        }

    def of_run(self, name: str) -> list[dict[str, Any]]:
        rows = zip(self.names, self.sizes, self.scores[name], strict=True)
        return [{"slice": each, "rows": size, **asdict(score)} for each, size, score in rows]


def sliced(column: str, cells: pd.Series, runs: Sequence[Judged]) -> Slices:
    """`cells` has a date or a text for each row. Periods are in order, others the worst first."""
    starts: dict[str, Any] = {}
    if pd.api.types.is_datetime64_any_dtype(cells):
        cells, starts = _periods(cells)
    else:
        cells = _values(cells)
    members = cells.groupby(cells).indices
    scores = {name: [_slice_score(run, rows) for run in runs] for name, rows in members.items()}
    ranks = {name: n for n, name in enumerate(starts)}
    names = sorted(members, key=lambda name: (ranks.get(str(name), np.inf), scores[name][0].value))
    by_run = {run.name: [scores[name][n] for name in names] for n, run in enumerate(runs)}
    sizes = [len(members[name]) for name in names]
    return Slices(column, list(map(str, names)), sizes, by_run, list(starts.values()))


def _periods(times: pd.Series) -> tuple[pd.Series, dict[str, Any]]:
    """Each row's period, the shortest that gives few enough, and when each starts."""
    most = np.clip(len(times) // (3 * _LEAST_ROWS), 4, _MOST_PERIODS)
    options = [times.dt.to_period(length) for length in _PERIODS]
    periods = next((each for each in options if each.nunique() <= most), options[-1])
    # Dates without a time are days, and dates that are all the first of a month are months.
    periods = [each for each in options if each.nunique() == periods.nunique()][-1]
    starts = {str(each): each.start_time for each in sorted(periods.dropna().unique())}
    return periods.astype(str).where(periods.notna(), _EMPTY), starts


def _values(cells: pd.Series) -> pd.Series:
    """Spellings of one value are one slice. Of very many slices, the small are one too."""
    cells = pd.Series(normalize_labels(cells.tolist())).replace("", _EMPTY)
    spelling = {make_class_key(name): name for name in reversed(cells.value_counts().index)}
    counts = (cells := cells.map(make_class_key).map(spelling)).value_counts()
    if len(counts) <= _FEW_SLICES:
        return cells
    large = counts[counts >= _LEAST_ROWS].index[:_MOST_SLICES]
    return cells.where(cells.isin(large), f"({counted(len(counts) - len(large), 'small one')})")


def _slice_score(run: Judged, rows: Any) -> BoundedScore:
    """The bootstrap sees no doubt in a few rows that are all right. Wilson's interval does."""
    task, groups = run.task, run.rows["group"].to_numpy()[rows]
    estimate = bootstrap(task, run.labels[rows], run.answers[rows], groups)[task.metric]
    zero, one = map(kind_of(task).normalize_metric, (0, 1))
    share, z = (
        np.clip(kind_of(task).normalize_metric(estimate.value), 0, 1),
        1.96**2 / len(set(groups)),
    )
    reach = np.sqrt(z * share * (1 - share) + z**2 / 4)
    low, high = ((share + z / 2 + np.array([-reach, reach])) / (1 + z) - zero) / (one - zero)
    ends = estimate.interval
    return BoundedScore(estimate.value, min(ends[0], float(low)), max(ends[1], float(high)))


# --- A run against the first


class Change(NamedTuple):
    name: str
    gap: Estimate
    standing: str
    words: str
    classes: dict[str, list[Any]]
    rows: dict[str, dict[str, Any]]  # by how they have changed


def compared(first: Judged, other: Judged) -> Change:
    metric, kind = first.task.metric, kind_of(first.task)
    gap, pair = other.estimates[metric] - first.estimates[metric], (first, other)
    before, after = (kind.compute_errors(each.task, each.labels, each.answers) for each in pair)
    gains, words = before - after, judgement(gap, first.rows["group"].nunique())
    sentences = [
        f"{other.name} {words} {first.name}: its {kind.metrics[metric]} differs by {gap:+}.",
        f"It is better in {counted(sum(gains > 0), 'row')}, and worse in {sum(gains < 0):,}.",
    ]
    classes = _class_changes(first, other)
    for verb, sign in (("gains", 1), ("loses", -1)) if len(classes) else ():
        if len(some := classes["change"][sign * classes["change"] >= 0.005][:_CLASSES_NAMED]):
            named = listing(f"{name[:40]!r} ({change:+.2f})" for name, change in some.items())
            sentences.append(f"In F1 it {verb} the most on {named}.")
    shown = classes.assign(change=classes["change"].map("{:+.3f}".format)).reset_index()
    # Among rows that changed alike, those whose loss moved the most come first.
    moved = abs(first.losses - other.losses).reshape(len(gains), -1)[:, 0]
    order = np.lexsort((-moved, -abs(gains)))
    rows = {
        "better": _changed_rows(first, other, order[gains[order] > 0]),
        "worse": _changed_rows(first, other, order[gains[order] < 0]),
    }
    by_class = {str(name): shown[name].tolist() for name in shown if len(shown)}
    return Change(other.name, gap, words, " ".join(sentences), by_class, rows)


def _class_changes(first: Judged, other: Judged) -> pd.DataFrame:
    """From the table of F1 that a kind with classes has."""
    found = []
    for run in (first, other):
        tables = view_of(run.task).build_score_tables(run.labels, run.outputs)
        if "F1" in (scores := next(iter(tables.values()), {})) and "support" in scores:
            found.append(pd.DataFrame(scores).set_index(next(iter(scores))))
    if not found:
        return pd.DataFrame({"change": []})
    before, after = found[0][found[0]["support"] > 0], found[1]["F1"].rename(index=make_class_key)
    now = before.index.map(make_class_key).map(after).fillna(0)
    frame = pd.DataFrame({"rows": before["support"], "F1 before": before["F1"], "F1 after": now})
    return frame.assign(change=now - before["F1"]).sort_values("change", key=abs, ascending=False)


def _changed_rows(first: Judged, other: Judged, order: np.ndarray) -> dict[str, Any]:
    rows = distinct(other.rows.iloc[order]).head(_ROWS_SHOWN)
    before, after = (
        view_of(each.task).build_mistake_columns(each.labels[rows.index], each.outputs[rows.index])
        for each in (first, other)
    )
    answers = {}
    if "predicted" in after:
        answers = {"true": after["true"], "before": before["predicted"]}
        answers["after"] = after["predicted"]
    given = zip(*clean_texts(other.task, get_texts(rows)), strict=True)
    marked = view_of(other.task).mark_texts
    texts = list(map(marked, given, other.labels[rows.index], other.outputs[rows.index]))
    return {**build_place_column(rows), **answers, "text": texts}


def side_by_side(runs: Sequence[Judged], changes: Sequence[Change]) -> dict[str, list[str]]:
    titles = kind_of(runs[0].task).metrics
    shared = (metric for metric in titles if all(metric in run.estimates for run in runs))
    scores = {titles[metric]: [str(run.estimates[metric]) for run in runs] for metric in shared}
    gaps = ["", *(f"{each.gap:+}" for each in changes)]
    return {"": [run.name for run in runs], **scores, "paired difference": gaps}


# --- For the terminal, and the page


def printed(columns: Mapping[str, Sequence[str]]) -> str:
    rows = list(zip(*columns.values(), strict=True))
    rest = f"\n  and {len(rows) - _PRINTED:,} more, which --output_file holds"
    return format_table([list(columns), *rows[:_PRINTED]]) + (rest if rows[_PRINTED:] else "")


def write_evaluation(
    path: Path,
    runs: Sequence[Judged],
    changes: Sequence[Change],
    slices: Sequence[Slices],
    fields: Mapping[str, Any],
) -> None:
    from tfbert.reports import page, plots  # scores alone need not wait for them

    metric = kind_of(runs[0].task).metrics[runs[0].task.metric]

    def curve(each: Slices) -> str | None:
        count = len(each.starts)
        scores = {name: found[:count] for name, found in each.scores.items()}
        return plots.time_plot(each.starts, scores, each.sizes[:count], metric) if count else None

    def section(run: Judged) -> dict[str, Any]:
        stored, findings = run.model, run.findings
        if not has_outputs(stored.folder, run.task.name, "train"):
            return page.task_section(findings, TrainSummary(), run.model)
        train = read_outputs(stored.folder, run.task.name, "train")
        if (labels := column_to_array(train["label"])).shape[1:] == run.labels.shape[1:]:
            findings = replace(findings, labels={"train": labels} | findings.labels)
        return page.task_section(findings, unpack_summary(train), run.model)

    more = {
        "changes": changes,
        "side_by_side": side_by_side(runs, changes),
        "slices": [
            {"column": s.column, "table": s.columns(metric), "image": curve(s)} for s in slices
        ],
        "sections": {run.name: section(run) for run in runs},
        "resamples": f"{RESAMPLES:,}",
    }
    page.write_html(path, "evaluation", {**fields, **more})
