"""What every step of the choice goes by: the flags, the data, the machine's speed and the time."""

from dataclasses import dataclass

from tfbert.auto.candidates import Candidate
from tfbert.auto.lengths import LengthOptions
from tfbert.auto.records import CandidateRecords
from tfbert.data.records.record_set import RecordSet
from tfbert.data.splitting.few_shot import is_few_shot
from tfbert.models.model import Model
from tfbert.runtime.choices import Pooling
from tfbert.settings.finetune import FinetuneSettings
from tfbert.training.time_estimates.measured import estimate_token_seconds
from tfbert.training.workload import Workload

MIN_PROBE_ROWS = 1024  # that an encoder must have the time to read, to be worth choosing


@dataclass(frozen=True, kw_only=True)
class Situation:
    """What is known before any encoder is tried."""

    settings: FinetuneSettings
    named_model: Model | None  # None under --model auto
    pooling: Pooling
    candidate_records: CandidateRecords
    workload: Workload  # of the initial records
    lengths: LengthOptions
    flops_per_second: float
    gpu_bytes: tuple[int, ...]  # the memory that TensorFlow may take on each GPU
    seconds: float  # that were left for the encoder when the choice began

    @property
    def records(self) -> RecordSet:
        """The initial records, whose rows and labels are those of every candidate's."""
        return self.candidate_records.initial

    def estimate_token_seconds(self, candidate: Candidate) -> float:
        """Estimates how long a candidate's forward pass takes for each token."""
        return estimate_token_seconds(candidate.weights, self.flops_per_second)

    def choose_length(self, candidate: Candidate) -> int:
        """Returns the sequence length that the time allows a candidate."""
        affordable_tokens = self.seconds / self.estimate_token_seconds(candidate)
        return self.lengths.choose(affordable_tokens, candidate.max_length)

    def estimate_workload(self, candidate: Candidate) -> Workload:
        """Returns the workload at the length that the time allows a candidate."""
        return self.lengths.workloads[self.choose_length(candidate)]


def are_all_few_shot(records: RecordSet) -> bool:
    """Tells whether every task has only a few labelled rows for each class."""
    return all(is_few_shot(task, records.train(task).labels) for task in records.tasks)
