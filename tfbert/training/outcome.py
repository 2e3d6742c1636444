"""What training leaves, and the outcome of a run that takes no step."""

from dataclasses import dataclass
from typing import Generic

from tfbert.io.console import say
from tfbert.models.gpu_presence import has_gpu, warn_of_idle_gpu
from tfbert.models.run.description import Run
from tfbert.models.run.files import TENSORBOARD_FOLDER
from tfbert.models.run.results import Point
from tfbert.reports.tensorboard.curves import History
from tfbert.training.evaluation import Evaluate
from tfbert.training.model_selection import Candidate, select_best
from tfbert.training.plan import PlanT
from tfbert.training.setup import TrainingSetup

CPU_DESCRIPTION = "the CPU (no GPU is visible)"


@dataclass(frozen=True, kw_only=True)
class Outcome(Generic[PlanT]):
    """The weights that training has kept, with its curves and its final plan."""

    kept: Candidate  # the best weights on dev or, without a dev split, the last
    history: list[Point]
    plan: PlanT  # with the count of steps that any time budget allowed
    run: Run  # whose settings have that count too
    devices: str  # in words


def announce_training(setup: TrainingSetup[PlanT], run: Run, devices: str) -> None:
    """Says where the run trains, and by which plan."""
    say(f"Training on {devices}.")
    say(f"{setup.plan}. Watch with: tensorboard --logdir {run.output_dir}")


def keep_first_weights(
    setup: TrainingSetup[PlanT], run: Run, evaluate: Evaluate | None
) -> Outcome[PlanT] | None:
    """Scores the model as it is, which needs no TensorFlow. Only the chief gets an outcome."""
    warn_of_idle_gpu()
    devices = "a GPU" if has_gpu() else CPU_DESCRIPTION
    announce_training(setup, run, devices)
    if not setup.cluster.is_chief:
        return None
    history = History(run.folder / TENSORBOARD_FOLDER)
    kept = Candidate(step=0, averaged=False, weights=setup.model.weights)
    if evaluate:
        kept = select_best(None, [kept], evaluate, history)
    return Outcome(kept=kept, history=history.points, plan=setup.plan, run=run, devices=devices)
