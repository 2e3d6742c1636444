"""All that training has produced for one task, beside the weights of the encoder and its head."""

from dataclasses import dataclass, replace

from .choices import Number
from .ngram_model import NgramModel
from .out_of_distribution import OodDetector
from .task import Task


@dataclass(frozen=True)
class EncoderPart:
    """How the encoder and its head do without the n-gram model, as some exports hold them."""

    thresholds: tuple[Number, ...]
    scores: dict[str, dict[str, float]]  # by split, and then by metric


@dataclass(frozen=True)
class TrainedTask:
    """A task with its tuned thresholds, its n-gram model and its out-of-distribution detector."""

    task: Task  # its thresholds suit the whole model
    ngram_model: NgramModel | None = None  # with the ensemble's weights, and any early exit
    encoder_part: EncoderPart | None = None  # only where there is an n-gram model
    ood_detector: OodDetector | None = None

    @property
    def name(self) -> str:
        return self.task.name

    @property
    def has_early_exit(self) -> bool:
        return self.ngram_model is not None and self.ngram_model.has_early_exit

    def without_ngram_model(self) -> "TrainedTask":
        """Returns the task for the encoder alone, with the thresholds that suit its outputs."""
        task = self.task
        if self.encoder_part:
            task = replace(task, thresholds=self.encoder_part.thresholds)
        return replace(self, task=task, ngram_model=None)
