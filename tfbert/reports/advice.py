"""The next command to try, where a run's labels, scores or curves call for one."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfbert.kinds import kind_of
from tfbert.models.run.comparison import StudentComparison
from tfbert.models.run.description import Run
from tfbert.models.run.results import Point, Results
from tfbert.models.run.settings import RunSettings, get_run_settings
from tfbert.pretrained.architecture import can_prune
from tfbert.pretrained.named_models import is_size
from tfbert.reports.findings import Findings
from tfbert.reports.student import find_clear_loss
from tfbert.reports.task_types import view_of
from tfbert.reports.verdict import MIN_TEXTS_TO_JUDGE, Standing, judge_task
from tfbert.runtime.errors import listing
from tfbert.settings.flags import format_flags
from tfbert.settings.model import AUTO

# A change in the overall dev score counts from this size, and if it is worth this many rows.
_MIN_GAIN = 0.005
_MIN_FALL = 0.015
_MIN_CHANGED_ROWS = 3

_NEARLY_PERFECT_SCORE = 0.99
_MIN_STRONG_WIDTH = 384  # of the smallest encoder that --model auto takes

_MIN_LAYER_WEIGHTS_TO_PRUNE = 10_000_000  # in all layers together, which MiniLM-L6 just has
_SUGGESTED_SPEEDUP = 6
_MIN_ADVISED_SPEEDUP = 1.5


class Advice(NamedTuple):
    """What holds the model back, and any command that may help."""

    reason: str
    command: str = ""


@dataclass(frozen=True)
class _Command:
    """The command that made a run."""

    name: str
    flags: Sequence[str]

    def format_with(self, changes: Mapping[str, Any]) -> str:
        """Returns the command line with other values for some flags."""
        # A flag that would keep a change from having an effect is dropped too.
        dropped = set(changes)
        if "num_train_steps" in changes:
            dropped.add("num_train_epochs")
        if "minutes" in changes and self.name == "distill":
            dropped |= {"num_train_steps", "num_train_epochs", "teacher_texts"}

        kept_words = []
        flag_name = ""
        for word in self.flags:  # a flag, or a value of the flag before it
            if word.startswith("--"):
                flag_name = word.removeprefix("--").partition("=")[0]
            if flag_name not in dropped:
                kept_words.append(word)
        return shlex.join([self.name, *kept_words, *format_flags(changes)])


class _DevCurve(NamedTuple):
    """The overall dev score and the summed dev loss, at each step that was scored."""

    steps: list[int]
    scores: list[float]
    losses: list[float]


def advise(
    run: Run,
    results: Results,
    findings: Sequence[Findings],
    comparison: StudentComparison | None = None,
) -> list[Advice]:
    """Returns what to try next. The list is empty if nothing calls for another run."""
    command = _Command("distill" if run.teachers else "finetune", results.flags)

    # A student that trails its teacher has that to gain first, whatever its labels and baselines.
    on_teacher = _advise_on_teacher(run, comparison, findings, command) if comparison else None
    on_curves = _advise_on_curves(run, results, findings, command)
    if on_teacher and on_curves and _find_lower_speedup(run):
        return [on_teacher, on_curves]  # more time may close the gap at this speed
    if on_teacher:
        return [on_teacher]

    # While the labels hold the model back, a stronger encoder or more steps would not help.
    on_labels = [_advise_on_labels(task_findings, command) for task_findings in findings]
    if any(on_labels):
        return [advice for advice in on_labels if advice]

    on_baselines = _advise_on_baselines(run, findings, command)
    if on_baselines and get_run_settings(run).minutes:  # it has advised more time already
        return [on_baselines]
    return [advice for advice in (on_baselines, on_curves) if advice]


def suggest_pruning(run: Run, findings: Sequence[Findings]) -> list[Advice]:
    """Returns the command that makes a large fine-tuned encoder cheap. Other runs get none."""
    if any(task_findings.overview for task_findings in findings):  # it needs labels first
        return []
    encoder = run.model.encoder
    layer_weights = encoder.num_hidden_layers * encoder.mean_layer_weights
    is_large = layer_weights >= _MIN_LAYER_WEIGHTS_TO_PRUNE
    if run.teachers or encoder.pruned_sizes or not is_large or not can_prune(encoder):
        return []
    reason = (
        f"To serve this model at about {_SUGGESTED_SPEEDUP} times the throughput, prune it. "
        "The student's report says what that costs in score:"
    )
    command = ["distill", "--teacher", run.name, "--speedup", str(_SUGGESTED_SPEEDUP)]
    return [Advice(reason, shlex.join(command))]


def _advise_on_teacher(
    run: Run, comparison: StudentComparison, findings: Sequence[Findings], command: _Command
) -> Advice | None:
    """Returns how to get nearer to the teacher, if the student is clearly worse on some task."""
    losses_or_none = [find_clear_loss(comparison, task_findings) for task_findings in findings]
    losses = [loss for loss in losses_or_none if loss]
    if not losses:
        return None
    facts = " ".join(loss.sentence for loss in losses)

    if all(loss.is_from_int8 for loss in losses):
        export = shlex.join(["export", "--run", run.name, "--format", "onnx"])
        return Advice(f"{facts} Quantization loses most of that, so serve it in float32:", export)
    lower_speedup = _find_lower_speedup(run)
    if lower_speedup:
        remedy = "A lower --speedup keeps more of the teacher:"
        return Advice(f"{facts} {remedy}", command.format_with({"speedup": f"{lower_speedup:g}"}))
    remedy = "--unlabelled_data helps the most, and then more time:"
    return Advice(f"{facts} {remedy}", _format_with_more_time(run, command))


def _find_lower_speedup(run: Run) -> float | None:
    """Returns half of a pruned student's --speedup, if that is still worth pruning for."""
    if run.speedup is None or run.speedup / 2 < _MIN_ADVISED_SPEEDUP:
        return None
    return run.speedup / 2


def _format_with_more_time(run: Run, command: _Command) -> str:
    minutes = get_run_settings(run).minutes or 0
    return command.format_with({"minutes": f"{3 * minutes:g}"})


def _advise_on_labels(findings: Findings, command: _Command) -> Advice | None:
    """Returns what to do, if the task's labels are what keeps its model from learning."""
    scored = findings.headline
    if scored is None or findings.overview:
        return None
    remedy = view_of(findings.task).find_remedy(findings.labels, scored.outputs)
    if remedy is None:
        return None
    next_command = command.format_with(remedy.flags) if remedy.flags else ""
    return Advice(findings.task.about(remedy.reason), next_command)


def _advise_on_baselines(
    run: Run, findings: Sequence[Findings], command: _Command
) -> Advice | None:
    """Returns how to get a better model, if this one does not clearly beat the baselines."""
    shortfall = _describe_shortfall(findings)
    if shortfall is None:
        return None

    settings = get_run_settings(run)
    minutes = settings.minutes or 0
    with_more_time = _format_with_more_time(run, command)
    if run.teachers:
        remedy = (
            "If the teacher is no better, train a stronger one. Otherwise --unlabelled_data helps "
            "the most, and then more time:"
        )
        return Advice(f"{shortfall} {remedy}", with_more_time)

    is_partly_frozen = settings.frozen_layers > 0 or settings.num_train_steps == 0
    if minutes and is_partly_frozen:
        remedy = "Some of the encoder stayed frozen, and more time may allow its training:"
        return Advice(f"{shortfall} {remedy}", with_more_time)

    if run.model.encoder.pruned_sizes:  # its width does not tell how strong it is
        return Advice(f"{shortfall} More labelled rows help the most.")
    is_weak = run.model.encoder.hidden_size < _MIN_STRONG_WIDTH or is_size(settings.model or "")
    if is_weak:
        remedy = "A stronger encoder gains the most:"
        return Advice(f"{shortfall} {remedy}", _format_auto_command(settings))
    return Advice(f"{shortfall} The encoder is a strong one, so more labelled rows help the most.")


def _describe_shortfall(findings: Sequence[Findings]) -> str | None:
    """Says on which tasks a baseline wins or, failing that, on which one keeps up."""
    standings = {
        task_findings.task.name: judge_task(task_findings)
        for task_findings in findings
        if _could_show_a_gain(task_findings)
    }
    lost = [name for name, standing in standings.items() if standing is Standing.WORSE]
    not_won = [name for name, standing in standings.items() if standing is not Standing.BEATS]
    if not not_won:
        return None
    fact = "A baseline wins" if lost else "The model is not clearly ahead of a baseline"
    if len(findings) == 1:
        return f"{fact}."
    return f"{fact} on {listing(lost or not_won)}."


def _could_show_a_gain(findings: Findings) -> bool:
    """Returns whether the scored rows could show that a better model is better."""
    scored = findings.headline
    if scored is None or len(scored.labels) < MIN_TEXTS_TO_JUDGE:
        return False
    score = scored.model_scores[findings.metric].value
    return kind_of(findings.task).normalize_metric(score) < _NEARLY_PERFECT_SCORE


def _format_auto_command(settings: RunSettings) -> str:
    flags = {"model": AUTO, "records": settings.records}
    if settings.minutes:  # a stronger encoder is a slower one
        flags["minutes"] = f"{3 * settings.minutes:g}"
    if settings.class_weights:  # without them, the rare classes would be lost again
        flags["class_weights"] = settings.class_weights
    return shlex.join(["finetune", *format_flags(flags)])


def _advise_on_curves(
    run: Run, results: Results, findings: Sequence[Findings], command: _Command
) -> Advice | None:
    """Advises a longer or a shorter run, where the dev score moved clearly and the loss agrees."""
    steps, scores, losses = _trace_dev_curve(run, results.history)
    if len(steps) < 2 or not results.kept.step:
        return None
    settings = get_run_settings(run)
    dev_rows = sum(len(task_findings.labels.get("dev", ())) for task_findings in findings)
    noise = _MIN_CHANGED_ROWS / max(dev_rows, 1)

    last_gain = scores[-1] - max(scores[:-1])
    is_improving = last_gain >= max(_MIN_GAIN, noise) and losses[-1] < min(losses[:-1])
    if is_improving:
        longer: dict[str, Any] = {}
        if settings.minutes:
            longer["minutes"] = f"{2 * settings.minutes:g}"
        # More time alone may give `finetune` no more steps, since its plan has an upper limit.
        if command.name == "finetune" or not settings.minutes:
            longer["num_train_steps"] = 2 * steps[-1]
        reason = f"Dev was still improving at the end, by {last_gain:.3f}, and its loss falling."
        return Advice(f"{reason} Train longer:", command.format_with(longer))

    fall = max(scores) - scores[-1]
    has_overfitted = fall >= max(_MIN_FALL, noise) and losses[-1] > min(losses)
    if has_overfitted and not settings.minutes:
        peak_step = steps[scores.index(max(scores))]
        fewer_steps = min(3 * peak_step // 2, max(steps) * 3 // 4 + 1)
        reason = (
            f"It overfitted: dev fell by {fall:.3f} after step {peak_step:,}. "
            "More rows help the most. Otherwise try a shorter run, with dropout:"
        )
        return Advice(reason, command.format_with({"num_train_steps": fewer_steps, "dropout": 0.1}))
    return None


def _trace_dev_curve(run: Run, history: Sequence[Point]) -> _DevCurve:
    """Takes the better of the plain and the averaged weights at each step after the start."""
    best_by_step: dict[int, Point] = {}
    for point in history:
        if point.split == "train" or point.step == 0:
            continue
        best = best_by_step.get(point.step)
        if best is None or point.values["overall"] > best.values["overall"]:
            best_by_step[point.step] = point

    scores = []
    losses = []
    for point in best_by_step.values():
        scores.append(point.values["overall"])
        losses.append(sum(point.values.get(f"{task.name}/loss", 0) for task in run.tasks))
    return _DevCurve(list(best_by_step), scores, losses)
