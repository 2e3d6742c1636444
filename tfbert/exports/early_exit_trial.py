"""Says what an ONNX export's early exits cost and gain on dev. `heads/early_exit.py` tunes them."""

from dataclasses import replace
from typing import NamedTuple

from tfbert.exports.dev_trials import DevSamples, Trial, compare_trials
from tfbert.heads.early_exit import NoEarlyExitError, TunedExit, tune_early_exit
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.model import Model
from tfbert.models.onnx.model import build_whole_graph
from tfbert.models.prediction import predict_and_time
from tfbert.models.run.kept_data import DevSample
from tfbert.runtime.engine import Engine
from tfbert.runtime.errors import TfbertError


class ModelWithExits(NamedTuple):
    """A model with its early exits, and the notes on them."""

    model: Model
    notes: list[str]


def try_early_exits(
    model: Model, dev: DevSamples, *, is_int8: bool, target_precision: float | None
) -> ModelWithExits:
    """Gives an early exit to each task that can have one, and raises an error if none can.

    The model comes with its graph, and is returned with one that has the exits.
    """
    engine = choose_engine(model, EngineUse.CPU)
    tuned_exits = []
    obstacles = []
    for task in model.tasks:
        try:
            tuned = tune_early_exit(model, engine, task, dev.get(task.name), target_precision)
            tuned_exits.append(tuned)
        except NoEarlyExitError as error:
            obstacles.append(str(error))
    if not tuned_exits:
        raise TfbertError(f"--early_exit {obstacles[0]}.")

    with_exits = {tuned.trained.name: tuned.trained for tuned in tuned_exits}
    model = model.with_tasks([with_exits.get(each.name, each) for each in model.trained_tasks])
    model = replace(model, graph=build_whole_graph(model, is_int8=is_int8))
    engine = choose_engine(model, EngineUse.CPU)
    notes = [_describe_exit(model, engine, tuned, dev[tuned.trained.name]) for tuned in tuned_exits]
    notes += [f"An early exit {obstacle}." for obstacle in obstacles]
    return ModelWithExits(model, notes)


def _describe_exit(model: Model, engine: Engine, tuned: TunedExit, dev: DevSample) -> str:
    task = tuned.trained.task
    with_exit = Trial("with the exit", predict_and_time(model, engine, task, dev.texts))
    without_exit = Trial("without", tuned.without_exit)
    comparison = compare_trials(task, dev.labels, fast=with_exit, exact=without_exit)
    return f"{comparison} The n-gram model predicts {tuned.exit_share:.0%} of the texts early."
