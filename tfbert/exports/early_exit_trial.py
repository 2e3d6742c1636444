"""Says what an ONNX export's early exits cost and gain on dev. `heads/early_exit.py` tunes them."""

from typing import NamedTuple

from tfbert.exports.dev_trials import DevSamples, Trial, compare_trials
from tfbert.heads.early_exit import NoEarlyExitError, TunedExit, add_early_exit
from tfbert.models.model import Model
from tfbert.models.prediction import predict_and_time
from tfbert.models.run.kept_data import DevSample
from tfbert.runtime.engine import Engine
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.task import Task


class ModelWithExits(NamedTuple):
    """A model with its early exits, and the notes on them."""

    model: Model
    notes: list[str]


def try_early_exits(model: Model, engine: Engine, dev: DevSamples) -> ModelWithExits:
    """Gives an early exit to each task that can have one, and raises an error if none can."""
    notes = []
    obstacles = []
    for task in model.tasks:
        try:
            tuned = add_early_exit(model, engine, task, dev.get(task.name))
        except NoEarlyExitError as error:
            obstacles.append(str(error))
        else:
            model = tuned.model
            notes.append(_describe_exit(tuned, engine, task, dev[task.name]))
    if not notes:
        raise TfbertError(f"--early_exit {obstacles[0]}.")
    notes += [f"An early exit {obstacle}." for obstacle in obstacles]
    return ModelWithExits(model, notes)


def _describe_exit(tuned: TunedExit, engine: Engine, task: Task, dev: DevSample) -> str:
    with_exit = Trial("with the exit", predict_and_time(tuned.model, engine, task, dev.texts))
    without_exit = Trial("without", tuned.without_exit)
    comparison = compare_trials(task, dev.labels, fast=with_exit, exact=without_exit)
    return f"{comparison} The n-gram model predicts {tuned.exit_share:.0%} of the texts early."
