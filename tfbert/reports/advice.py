"""The next command to try, where a run's scores or curves call for one."""

import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfbert.reports.findings import Findings, lead
from tfbert.runs.folder import Run
from tfbert.runs.results import Results
from tfbert.settings.common import AUTO, as_flags

_NOTABLE_GAIN, _NOTABLE_FALL = 0.005, 0.015  # of the overall dev score


class Advice(NamedTuple):
    reason: str
    command: str


def advise(run: Run, results: Results, findings: Sequence[Findings]) -> list[Advice]:
    scored = [(each.task, each.headline) for each in findings if each.headline]
    losing = [task.name for task, split in scored if lead(task, split)[1].value < 0]
    minutes, steps = run.settings.get("minutes") or 0, run.settings["num_train_steps"]
    verb, advice = "distill" if "teacher" in run.settings else "finetune", []
    if losing and verb == "distill":
        reason = (
            f"A baseline wins on {', '.join(losing)}. If it beats the teacher too, train a "
            "stronger one. Otherwise --unlabelled_data helps the most, and then more time:"
        )
        advice.append(
            Advice(reason, _changed(verb, results.flags, {"minutes": f"{3 * minutes:g}"}))
        )
    elif losing:
        more = {"model": AUTO, "minutes": f"{3 * minutes if minutes else 10:g}"}
        command = ["finetune", *as_flags(more | {"records": run.settings["records"]})]
        cure = "More time allows more training" if minutes else "A stronger encoder gains the most"
        advice.append(
            Advice(f"A baseline wins on {', '.join(losing)}. {cure}:", shlex.join(command))
        )

    best: dict[int, float] = {}  # on dev, by step
    for point in (point for point in results.history if point.split != "train" and point.step):
        best[point.step] = max(best.get(point.step, 0), point.values["overall"])
    if len(curve := list(best.values())) < 2 or not results.kept.step:
        return advice
    if curve[-1] - max(curve[:-1]) >= _NOTABLE_GAIN and not (losing and minutes):
        longer = {"minutes": f"{2 * minutes:g}"} if minutes else {"num_train_steps": 2 * steps}
        reason = (
            f"Dev was still improving at the end, by {curve[-1] - curve[-2]:.3f}. Train longer:"
        )
        advice.append(Advice(reason, _changed(verb, results.flags, longer)))
    elif max(curve) - curve[-1] >= _NOTABLE_FALL and not minutes:
        peak = max(best, key=best.__getitem__)
        shorter = {"num_train_steps": min(3 * peak // 2, max(best) * 3 // 4 + 1), "dropout": 0.1}
        reason = (
            f"It overfitted: dev fell by {max(curve) - curve[-1]:.3f} after step {peak:,}. "
            "More rows help the most. Otherwise try a shorter run, with dropout:"
        )
        advice.append(Advice(reason, _changed(verb, results.flags, shorter)))
    return advice


def _changed(verb: str, flags: Sequence[str], changes: dict[str, Any]) -> str:
    """The run's own command, with other values for some flags."""
    dropped = {*changes, *(["num_train_epochs"] if "num_train_steps" in changes else [])}
    if "minutes" in changes and verb == "distill":  # these would keep it from having an effect
        dropped |= {"num_train_steps", "num_train_epochs", "teacher_texts"}
    kept, name = [], ""
    for word in flags:
        name = word[2:].partition("=")[0] if word.startswith("--") else name
        kept += [] if name in dropped else [word]
    return shlex.join([verb, *kept, *as_flags(changes)])
