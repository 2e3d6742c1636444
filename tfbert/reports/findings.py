"""What there is to say of a run: scores beside baselines, a verdict, advice and a summary."""

import hashlib
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfbert.data.records.row_files import get_blocks, is_scored
from tfbert.heads.ngram_model.fitting import NGRAMS_ALONE
from tfbert.io.console import format_table, wrap_paragraph
from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import Estimate, bootstrap
from tfbert.kinds.probabilities import compute_confidence
from tfbert.models.run.description import Run
from tfbert.models.run.files import (
    CROSS_VALIDATION,
    ENCODER_COLUMN,
    NGRAMS_COLUMN,
)
from tfbert.models.run.results import Baselines, Kept, Point, Results, TrainSummary
from tfbert.pretrained.named_models import is_size
from tfbert.reports.baselines import predict_constant_baseline
from tfbert.reports.task_types import view_of
from tfbert.runtime.arrays import Arrays, column_to_array
from tfbert.runtime.errors import counted, listing
from tfbert.runtime.task import Task
from tfbert.settings.flags import format_flags
from tfbert.settings.model import AUTO

BERT, WITH_NGRAMS, BERT_ALONE = "BERT", "BERT with n-grams", "BERT alone"
NO_SCORE = "There are no dev or test records, so nothing is known about this model's quality."
BEATS, WORSE = "beats", "is worse than"
NEW = "new"  # the rows of `evaluate`, in place of a split's name
# The bootstrap knows only the examples it is given, so on fewer its intervals are too narrow.
_ENOUGH_TEXTS = 30
# A smaller difference prints as 0.000. Nearly equal systems can show one in every resample.
_LEAST_GAP = 0.0005

Comparison = dict[str, dict[str, Estimate]]  # by system, then by metric
CONFIDENCE_THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class SplitResult:
    split: str
    rows: pd.DataFrame
    labels: np.ndarray
    outputs: np.ndarray
    systems: Comparison  # the run's own comes first
    leaked: int  # rows whose text train holds too
    # Where some rows are such duplicates and some are not: the systems' scores on the others.
    on_unseen_texts: Comparison | None = None

    @property
    def own(self) -> str:
        return next(iter(self.systems))

    @property
    def title(self) -> str:
        return "the new rows" if self.split == NEW else self.split

    def named(self, metric: str) -> str:
        return metric if self.split == NEW else f"{self.split} {metric}"

    @property
    def baselines(self) -> Comparison:
        return {k: v for k, v in self.systems.items() if k not in (self.own, BERT_ALONE)}


@dataclass(frozen=True)
class Findings:
    task: Task
    labels: Arrays  # by split
    scored: list[SplitResult]  # dev, then test, where they have records
    withheld: int = 0  # train rows that the baselines did not get
    lacking: str = ""  # why there is no learned baseline
    # Without labels: by class, how many texts it gets, and its surest and least sure ones.
    overview: Mapping[str, Any] | None = None

    @property
    def headline(self) -> SplitResult | None:
        """Test or, failing that, dev."""
        return self.scored[-1] if self.scored else None

    @property
    def metric(self) -> str:
        """The metric that the verdict goes by.

        Class weights give up accuracy on purpose, so macro-F1 is what shows whether they work.
        """
        return "macro_f1" if self.task.class_weights == "balanced" else self.task.metric


def assess(
    task: Task,
    tables: Mapping[str, pd.DataFrame],
    summary: TrainSummary,
    baselines: Baselines | None,
    wanted: bool,
) -> Findings:
    """From the tables that a run stores for the task, by split."""
    kind, scored, done = kind_of(task), [], 0
    labels = {
        s: column_to_array(rows["label"]) for s, rows in tables.items() if s != CROSS_VALIDATION
    }
    learned = (
        {}
        if baselines is None
        else {name: column_to_array(baselines.predictions[name]) for name in baselines.predictions}
    )
    for split, rows in ((split, rows) for split, rows in tables.items() if split != "train"):
        places, done = done + np.flatnonzero(is_scored(rows)), done + len(rows)
        rows = rows[is_scored(rows)].reset_index(drop=True)
        outputs, groups = column_to_array(rows["output"]), get_blocks(rows)
        truth = column_to_array(rows["label"])
        parts = {BERT_ALONE: ENCODER_COLUMN, NGRAMS_ALONE: NGRAMS_COLUMN}
        predictions = {
            WITH_NGRAMS if ENCODER_COLUMN in rows else BERT: kind.decide(task, outputs),
            **{
                name: column_to_array(rows[column])
                for name, column in parts.items()
                if column in rows
            },
            **{name: each[places] for name, each in learned.items()},
            # Train may have other shares of the classes, or no labels at all.
            **predict_constant_baseline(task, truth, len(rows)),
        }
        systems = {n: bootstrap(task, truth, p, groups) for n, p in predictions.items()}
        unseen = _score_unseen_texts(task, rows, truth, predictions)
        leaked = rows["leaked"].sum()
        scored.append(SplitResult(split, rows, truth, outputs, systems, leaked, unseen))
    if overview := summary.overview:
        return Findings(task, labels, scored, lacking="there are no labels", overview=overview)
    if (withheld := summary.withheld_rows) is not None:
        return Findings(task, labels, scored, withheld)
    if baselines is None:
        cause = "it could not be fitted" if wanted else "--baselines is false"
        return Findings(task, labels, scored, lacking=cause)
    withheld = len(labels["train"]) - baselines.train_rows
    lacking = "" if learned else "no token stands in two distinct train texts"
    return Findings(task, labels, scored, withheld, lacking)


def _score_unseen_texts(
    task: Task, rows: pd.DataFrame, labels: np.ndarray, predictions: Arrays
) -> Comparison | None:
    """Scores each system on the rows whose text train lacks, if those are some but not all."""
    is_unseen = ~rows["leaked"].to_numpy()
    if is_unseen.all() or not is_unseen.any():
        return None
    labels = labels[is_unseen]
    groups = get_blocks(rows)[is_unseen]
    predictions = {system: each[is_unseen] for system, each in predictions.items()}
    predictions |= predict_constant_baseline(task, labels, len(labels))
    return {system: bootstrap(task, labels, each, groups) for system, each in predictions.items()}


def distinct(rows: pd.DataFrame) -> pd.DataFrame:
    """The first of each text's copies, or of each group."""
    return rows[~pd.Index(get_blocks(rows)).duplicated()]


def lead(scored: SplitResult, metric: str) -> tuple[str, Estimate]:
    """The strongest baseline, and how far the run is ahead of it."""
    estimates = {system: metrics[metric] for system, metrics in scored.baselines.items()}
    rival = max(estimates, key=lambda system: estimates[system].value)
    return rival, scored.systems[scored.own][metric] - estimates[rival]


def confidence_of(task: Task, scored: SplitResult) -> tuple[np.ndarray, np.ndarray] | None:
    """Each answer's probability and whether it is right, if the task has probabilities."""
    kind, outputs = kind_of(task), scored.outputs
    if task.kind != "classification":
        return None
    return compute_confidence(task, outputs), kind.decide(task, outputs) == scored.labels


def judgement(gap: Estimate, texts: int) -> str:
    """What one system is to another that it is so far ahead of, on so many independent texts."""
    low, high = gap.interval
    can_tell = texts >= _ENOUGH_TEXTS
    if can_tell and low >= _LEAST_GAP:
        return BEATS
    if can_tell and high <= -_LEAST_GAP:
        return WORSE
    return "is not clearly better than" if gap.value >= _LEAST_GAP else "is no better than"


def standing(findings: Findings) -> str | None:
    """The judgement against the strongest baseline, if there is a score."""
    if scored := findings.headline:
        return judgement(lead(scored, findings.metric)[1], len(set(get_blocks(scored.rows))))
    return None


def opening(findings: Sequence[Findings]) -> str:
    """The verdict on a whole run, in one sentence."""
    if len(findings) == 1:
        return verdict(findings[0])[0]
    tasks = defaultdict(list)
    for each in findings:
        words = standing(each)
        tasks[f"{words} the best baseline" if words else "has no score"].append(each.task.name)
    return f"The model {'; it '.join(f'{k} on {listing(v)}' for k, v in tasks.items())}."


def verdict(findings: Findings) -> list[str]:
    """BERT against the strongest baseline, on the task's own metric, and then what to mind."""
    scored, metric, kind = findings.headline, findings.metric, kind_of(findings.task)
    if scored is None and findings.overview:
        return [
            "The model has seen no label, so it has no score, and its probabilities are not "
            "calibrated.",
            "For a score, run `review` on the texts, label the rows on top, and give that file to "
            "`finetune`, which also learns from them.",
        ]
    if scored is None:
        return [NO_SCORE]
    rival, gap = lead(scored, metric)
    value = scored.systems[scored.own][metric].value
    texts, words = len(set(get_blocks(scored.rows))), standing(findings)
    sentences = [
        f"{scored.own} {words} the best baseline ({rival}): its "
        f"{scored.named(kind.metrics[metric])} is {value:.3f}, which differs by {gap:+}."
    ]
    if BERT_ALONE in scored.systems:
        alone = scored.systems[BERT_ALONE][metric] - scored.systems[rival][metric]
        adds = "BERT adds to the n-grams" if words == BEATS else "BERT adds nothing clear here"
        sentences.append(f"{adds}. By itself, it differs from the baseline by {alone.value:+.3f}.")
    sentences += [] if scored.split == NEW else view_of(findings.task).list_remarks(scored.outputs)
    if metric != findings.task.metric:
        sentences.append("The verdict goes by macro-F1, because class weights give up accuracy.")
    if findings.lacking:
        sentences.append(f"There is no learned baseline, because {findings.lacking}.")
    if texts < _ENOUGH_TEXTS:
        noun = "group" if "block" in scored.rows else "text"
        sentences.append(f"With {counted(texts, noun)}, even the intervals mean little.")
    if scored.split == "dev":
        sentences.append("There is no test split, and dev chose the weights, which flatters BERT.")
    if scored.split == CROSS_VALIDATION:
        sentences.append(
            "There is no dev or test split, so these scores are from five folds of the train rows. "
            "They are those of a head on the frozen encoder, and leave out any later fine-tuning."
        )
    if "chosen" in scored.rows:
        sentences.append("The rows that `review` chose were learned from, and are not scored.")
    if findings.task.thresholds and scored.split not in ("test", NEW):
        sentences.append("The thresholds were chosen on these rows, which flatters every score.")
    if findings.withheld:
        total = len(findings.labels["train"])
        sentences.append(
            f"The baselines learned from only {total - findings.withheld:,} of the {total:,} "
            "train rows, which flatters BERT."
        )
    if scored.leaked:
        sentences.append(_describe_duplicates(findings.task, scored))
    return sentences


def _describe_duplicates(task: Task, scored: SplitResult) -> str:
    """Says how many scored rows repeat a train text, and how the model does on the others."""
    rows = f"the {len(scored.labels):,} {scored.split} rows"
    if scored.split in task.later_splits:
        texts = f"the text of {scored.leaked:,} of {rows}"
        sentence = f"Train holds {texts}, as it will of future rows."
    else:
        copies = f"a copy of {scored.leaked:,} of {rows}"
        sentence = f"Train holds {copies}, which flatters every learned score."
    if not scored.on_unseen_texts:
        return sentence
    others = counted(len(scored.labels) - scored.leaked, "row")
    metric = kind_of(task).metrics[task.metric]
    estimate = scored.on_unseen_texts[scored.own][task.metric]
    return f"{sentence} On the {others} with an unseen text, the {metric} is {estimate}."


# --- How far the probability of an answer can be believed


_BINS = 10


def calibration_error(confidence: np.ndarray, correct: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten bins of equal width."""
    counts, stated, found = confidence_bins(confidence, correct)
    return float(counts @ abs(stated - found) / counts.sum())


def by_threshold(confidence: np.ndarray, correct: np.ndarray) -> dict[str, list[str]]:
    masks = {each: confidence >= each for each in (0, *CONFIDENCE_THRESHOLDS)}
    kept = {each: rows for each, rows in masks.items() if rows.any()}
    return {
        "--min_confidence": [f"{each:g}" for each in kept],
        "answered": [f"{rows.mean():.1%}" for rows in kept.values()],
        "accuracy of those": [f"{correct[rows].mean():.3f}" for rows in kept.values()],
    }


def confidence_bins(confidence: np.ndarray, correct: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each bin that has rows: their number, their mean confidence and their accuracy."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    counts, stated, found = (np.bincount(bins, each) for each in (None, confidence, correct))
    used = counts > 0
    return counts[used], stated[used] / counts[used], found[used] / counts[used]


# --- The next command to try, where a run's scores or curves call for one


_NOTABLE_GAIN, _NOTABLE_FALL, _NOTABLE_ROWS = 0.005, 0.015, 3  # of the overall dev score
_NEARLY_ALL = 0.99
_AUTO_WIDTH = 384  # the least of the encoders that --model auto takes


class Advice(NamedTuple):
    reason: str
    command: str = ""


def advise(run: Run, results: Results, findings: Sequence[Findings]) -> list[Advice]:
    verb = "distill" if run.teachers else "finetune"
    # While the labels hold the model back, a stronger encoder or more steps would not help.
    remedies = [_remedy_for_labels(verb, results.flags, each) for each in findings]
    if any(remedies):
        return list(filter(None, remedies))
    behind = _against_baselines(run, verb, results.flags, findings)
    if behind and run.settings.get("minutes"):  # which has advised more time already
        return [behind]
    return list(filter(None, [behind, _by_the_curves(run, verb, results, findings)]))


def _remedy_for_labels(verb: str, flags: Sequence[str], findings: Findings) -> Advice | None:
    """Returns what to do, if the task's labels are what keeps its model from learning."""
    task, scored = findings.task, findings.headline
    if scored is None or findings.overview:
        return None
    remedy = view_of(task).find_remedy(findings.labels, scored.outputs)
    if remedy is None:
        return None
    command = _changed(verb, flags, remedy.flags) if remedy.flags else ""
    return Advice(task.about(remedy.reason), command)


def _against_baselines(
    run: Run, verb: str, flags: Sequence[str], findings: Sequence[Findings]
) -> Advice | None:
    judged = list(filter(_could_gain, findings))
    worse = [each.task.name for each in judged if standing(each) == WORSE]
    if not (names := worse or [each.task.name for each in judged if standing(each) != BEATS]):
        return None
    fact = "A baseline wins" if worse else "The model is not clearly ahead of a baseline"
    fact += f" on {listing(names)}." if findings[1:] else "."
    minutes = run.settings.get("minutes") or 0
    more_time = _changed(verb, flags, {"minutes": f"{3 * minutes:g}"})
    if verb == "distill":
        cure = (
            "If the teacher is no better, train a stronger one. Otherwise --unlabelled_data helps "
            "the most, and then more time:"
        )
        return Advice(f"{fact} {cure}", more_time)
    if minutes and (run.settings.get("frozen_layers") or not run.settings["num_train_steps"]):
        cure = "Some of the encoder stayed frozen, and more time may allow its training:"
        return Advice(f"{fact} {cure}", more_time)
    is_weak = run.model.encoder.hidden_size < _AUTO_WIDTH or is_size(run.settings["model"] or "")
    if is_weak and not minutes:
        stronger = {"model": AUTO, "records": run.settings["records"]}
        if run.settings.get("class_weights"):  # without them, the rare classes would be lost again
            stronger["class_weights"] = run.settings["class_weights"]
        command = format_flags(stronger)
        return Advice(f"{fact} A stronger encoder gains the most:", shlex.join([verb, *command]))
    return Advice(f"{fact} The encoder is a strong one, so more labelled rows help the most.")


def _could_gain(findings: Findings) -> bool:
    """Whether a better model could show that it is one."""
    task, scored = findings.task, findings.headline
    if not scored or len(scored.labels) < _ENOUGH_TEXTS:
        return False
    return (
        kind_of(task).normalize_metric(scored.systems[scored.own][findings.metric].value)
        < _NEARLY_ALL
    )


def _by_the_curves(
    run: Run, verb: str, results: Results, findings: Sequence[Findings]
) -> Advice | None:
    """Only where dev's score moved by more than a few rows, and its loss agrees."""
    best: dict[int, Point] = {}  # on dev, by step
    for point in (point for point in results.history if point.split != "train" and point.step):
        if point.values["overall"] > best.setdefault(point.step, point).values["overall"]:
            best[point.step] = point
    if len(best) < 2 or not results.kept.step:
        return None
    curve = [point.values["overall"] for point in best.values()]
    losses = [sum(p.values.get(f"{t.name}/loss", 0) for t in run.tasks) for p in best.values()]
    rows = sum(len(each.labels.get("dev", ())) for each in findings)
    noise, minutes = _NOTABLE_ROWS / max(rows, 1), run.settings.get("minutes")
    gain, fall = curve[-1] - max(curve[:-1]), max(curve) - curve[-1]
    if gain >= max(_NOTABLE_GAIN, noise) and losses[-1] < min(losses[:-1]):
        steps = run.settings["num_train_steps"]
        longer = {"minutes": f"{2 * minutes:g}"} if minutes else {"num_train_steps": 2 * steps}
        reason = f"Dev was still improving at the end, by {gain:.3f}, and its loss falling."
        return Advice(f"{reason} Train longer:", _changed(verb, results.flags, longer))
    if fall >= max(_NOTABLE_FALL, noise) and losses[-1] > min(losses) and not minutes:
        peak = list(best)[curve.index(max(curve))]
        shorter = {"num_train_steps": min(3 * peak // 2, max(best) * 3 // 4 + 1), "dropout": 0.1}
        reason = (
            f"It overfitted: dev fell by {fall:.3f} after step {peak:,}. "
            "More rows help the most. Otherwise try a shorter run, with dropout:"
        )
        return Advice(reason, _changed(verb, results.flags, shorter))
    return None


def _changed(verb: str, flags: Sequence[str], changes: dict[str, Any]) -> str:
    """The run's own command, with other values for some flags."""
    dropped = {*changes, *(["num_train_epochs"] if "num_train_steps" in changes else [])}
    if "minutes" in changes and verb == "distill":  # these would keep it from having an effect
        dropped |= {"num_train_steps", "num_train_epochs", "teacher_texts"}
    kept, name = [], ""
    for word in flags:
        name = word[2:].partition("=")[0] if word.startswith("--") else name
        kept += [] if name in dropped else [word]
    return shlex.join([verb, *kept, *format_flags(changes)])


# --- For the terminal, and for a grid that compares the run with others


def summary(
    findings: Sequence[Findings], metrics: Mapping[str, Any], kept: Kept, advice: list[Advice]
) -> str:
    parts = [f"\n{kept_weights(kept)}"]
    for each in findings:
        if scored := each.headline:
            rows = counted(len(scored.labels), f"{scored.split} row")
            parts.append(each.task.about(f"on {rows}, with 95% intervals:"))
            parts[-1] += f"\n{score_table(scored.systems, kind_of(each.task).metrics)}"
            if sure := confidence_of(each.task, scored):
                parts[-1] += f"\n{calibration_sentence(*sure)}"
            if scored.on_unseen_texts:
                rows = counted(len(scored.labels) - scored.leaked, f"{scored.split} row")
                scores = score_table(scored.on_unseen_texts, kind_of(each.task).metrics)
                parts.append(f"On the {rows} with an unseen text:\n{scores}")
        if each.overview:
            sizes = sorted(each.overview.items(), key=lambda item: -item[1][0])
            shown = listing(f"{name} {size:,}" for name, (size, _, _) in sizes)
            parts.append(wrap_paragraph(f"Of the unlabelled texts, the classes get: {shown}."))
        parts.append(wrap_paragraph(" ".join(verdict(each))))
    if len(findings) > 1:
        parts += [f"Overall on {s}: {m['overall']:.3f}" for s, m in metrics.items() if m]
    parts += [f"{wrap_paragraph(each.reason)}\n    {each.command}".rstrip() for each in advice]
    return "\n\n".join(parts) + "\n"


def calibration_sentence(confidence: np.ndarray, correct: np.ndarray) -> str:
    return (
        f"Its mean confidence is {confidence.mean():.3f}, and its calibration error "
        f"{calibration_error(confidence, correct):.3f}."
    )


def kept_weights(kept: Kept) -> str:
    which = "the mean of the weights up to" if kept.averaged else "the weights of"
    reason = "the best on dev" if kept.chosen_on_dev else "the last, as there is no dev split"
    if not kept.step:
        return "Kept the first weights, so the encoder is as it came."
    return f"Kept {which} step {kept.step:,}, {reason}."


def score_table(systems: Comparison, titles: Mapping[str, str]) -> str:
    names = [titles.get(metric, metric) for metric in next(iter(systems.values()))]
    rows = [["", *names], *([system, *map(str, each.values())] for system, each in systems.items())]
    return format_table(rows)


def details(results: Results, findings: Sequence[Findings], summary: str) -> dict[str, Any]:
    train = [point for point in results.history if point.split == "train"]
    dev = [(each.task, s) for each in findings for s in each.scored if s.split == "dev"]
    resamples = {
        f"{task.name}/{metric}": estimate.resamples
        for task, scored in dev
        for metric, estimate in scored.systems[scored.own].items()
    }
    normalized = [kind_of(t).normalize_metric(resamples[f"{t.name}/{t.metric}"]) for t, _ in dev]
    resamples = {"overall": np.mean(normalized, axis=0)} | resamples if dev else {}
    rows = b"".join(scored.rows["row"].to_numpy().tobytes() for _, scored in dev)
    kept = max(results.kept.step, train[0].step if train else 0)
    return {
        "summary": summary,
        "kept_step": results.kept.step,
        "training_seconds": _seconds(train),
        "train": _means([p for p in train if 0.9 * kept <= p.step <= kept]),
        "dev_fingerprint": hashlib.sha256(rows).hexdigest(),
        "dev_resamples": {tag: each.round(6).tolist() for tag, each in resamples.items()},
    }


def _seconds(train: Sequence[Point]) -> float:
    """All steps at the median pace, which leaves out compilation, dev scores and pauses."""
    paces = [(b.time - a.time) / (b.step - a.step) for a, b in pairwise(train)]
    return float(np.median(paces or [0])) * train[-1].step if train else 0.0


def _means(points: Sequence[Point]) -> dict[str, float]:
    values = defaultdict(list)
    for point in points:
        for tag, value in point.values.items():
            if "/" in tag or tag == "overall":
                values[tag].append(value)
    return {tag: float(np.mean(each)) for tag, each in values.items()}
