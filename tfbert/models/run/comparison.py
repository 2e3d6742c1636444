"""comparison.json: the figures that a student's report sets beside its own scores."""

from dataclasses import asdict, dataclass, field

from tfbert.io.stored import read_versioned, write_versioned
from tfbert.kinds.confidence_intervals import BoundedScore
from tfbert.models.run.description import Run
from tfbert.models.run.files import COMPARISON_FILE


@dataclass(frozen=True)
class TextCounts:
    """What a student learned one task from."""

    labelled: int
    unlabelled: int
    new: int  # from data augmentation

    def __str__(self) -> str:
        real = f"{self.labelled:,} labelled, {self.unlabelled:,} unlabelled"
        return f"{real} and {self.new:,} augmented texts"


@dataclass(frozen=True)
class System:
    """One model's row in the comparison."""

    name: str
    scores: dict[str, BoundedScore]  # by metric, on test or else on dev
    size: int | None  # in bytes
    texts_a_second: float | None  # its throughput
    # Of a student: the paired differences of its scores from those of the task's first teacher.
    differences: dict[str, BoundedScore] = field(default_factory=dict)


@dataclass(frozen=True)
class StudentComparison:
    """The fields of comparison.json."""

    texts: dict[str, TextCounts]  # by task, like the next three
    systems: dict[str, list[System]]  # the teachers, the student, and the student in int8
    baseline_costs: dict[str, System]  # without scores, which come with the baselines
    # Only with --speedup. These have no scores, and the teachers above then have nothing else.
    int8_teachers: dict[str, System] = field(default_factory=dict)
    # Notes on trained rows that the student was scored on. Only earlier releases wrote any.
    leaks: tuple[str, ...] = ()


def save_comparison(run: Run, comparison: StudentComparison) -> None:
    """Writes the comparison into the student's run."""
    write_versioned(run.folder / COMPARISON_FILE, "comparison", asdict(comparison))


def read_comparison(run: Run) -> StudentComparison | None:
    """Returns the run's comparison. Only a student has one."""
    path = run.folder / COMPARISON_FILE
    return read_versioned(path, "comparison", StudentComparison) if path.is_file() else None
