"""All that training has produced for one task, beside the weights of the encoder and its head."""

from dataclasses import dataclass, replace

from .choices import Number
from .ngram_model import NgramModel
from .out_of_distribution import OodDetector
from .task import Task


@dataclass(frozen=True)
class EncoderPart:
    """How the encoder and its head do by themselves, as some exports hold them."""

    thresholds: tuple[Number, ...]
    scores: dict[str, dict[str, float]]  # by split, and then by metric


@dataclass(frozen=True)
class NgramPart:
    """What is known of an n-gram model without its weights, which an export's graph holds."""

    thresholds: tuple[Number, ...]  # that suit it alone
    has_early_exit: bool


@dataclass(frozen=True)
class TrainedTask:
    """A task with its tuned thresholds, its n-gram model and its out-of-distribution detector."""

    task: Task  # its thresholds suit the whole model
    ngram_model: NgramModel | None = None  # with the ensemble's weights, and any early exit
    encoder_part: EncoderPart | None = None  # only with an n-gram model, or in a hierarchy
    ood_detector: OodDetector | None = None
    ngram_part_in_graph: NgramPart | None = None  # an export has this in place of `ngram_model`

    @property
    def name(self) -> str:
        return self.task.name

    @property
    def ngram_part(self) -> NgramPart | None:
        """Describes the task's n-gram model, if it has one here or in a graph."""
        if self.ngram_model is None:
            return self.ngram_part_in_graph
        thresholds = tuple(float(threshold) for threshold in self.ngram_model.thresholds)
        return NgramPart(thresholds, self.ngram_model.has_early_exit)

    @property
    def has_ngram_model(self) -> bool:
        return self.ngram_model is not None or self.ngram_part_in_graph is not None

    @property
    def has_early_exit(self) -> bool:
        if self.ngram_model is not None:
            return self.ngram_model.has_early_exit
        return self.ngram_part_in_graph is not None and self.ngram_part_in_graph.has_early_exit

    def as_encoder_alone(self) -> "TrainedTask":
        """Returns the task for the encoder alone, with the thresholds that suit its outputs."""
        task = replace(self.task, parents=())
        if self.encoder_part:
            task = replace(task, thresholds=self.encoder_part.thresholds)
        return replace(self, task=task, ngram_model=None, ngram_part_in_graph=None)
