"""The JSON files of run_squad.py, in which each prediction stands under its question's id."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfbert.runtime.span_decoder import choose_answer_text, compute_null_gap, list_n_best
from tfbert.runtime.task import Task

# Turns one example's output into its entry in the file.
EntryMaker = Callable[[Task, Any], Any]

# A question without any candidate answer has infinite odds, which JSON cannot hold.
_MAX_NULL_ODDS = 1e6


def find_entry_maker(task: Task, output_file: Path) -> EntryMaker | None:
    """Returns the function for the entries of this file, if its name is one of run_squad.py's."""
    for name_ending, make_entry in get_json_formats(task).items():
        if output_file.name.lower().endswith(name_ending):
            return make_entry
    return None


def get_json_formats(task: Task) -> dict[str, EntryMaker]:
    """Returns the task's formats, by how a file's name ends. The first that matches counts."""
    if task.kind != "span":
        return {}
    return {
        "nbest_predictions.json": list_n_best,
        "predictions.json": choose_answer_text,
        "null_odds.json": _compute_null_odds,
    }


def _compute_null_odds(task: Task, output: Any) -> float:
    return min(compute_null_gap(output), _MAX_NULL_ODDS)
