"""comparison.json: what a student's report sets beside its own scores."""

from dataclasses import asdict, dataclass

from tfbert.runs.folder import COMPARISON_FILE, Run
from tfbert.stored import read_versioned, write_versioned

_FORMAT, _VERSION = "comparison", 1


@dataclass(frozen=True)
class TextCounts:
    """What a student learned one task from."""

    labelled: int
    unlabelled: int
    new: int

    def __str__(self) -> str:
        return (
            f"{self.labelled:,} labelled, {self.unlabelled:,} unlabelled and {self.new:,} new texts"
        )


@dataclass(frozen=True)
class BoundedScore:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class System:
    name: str
    scores: dict[str, BoundedScore]  # by metric, on test or else on dev
    size: int | None  # in bytes
    texts_a_second: float | None


@dataclass(frozen=True)
class StudentComparison:
    texts: dict[str, TextCounts]  # by task, like the next two
    systems: dict[str, list[System]]  # the teachers, the student, and the student in int8
    baseline_costs: dict[str, System]  # without scores, which come with the baselines
    leaks: tuple[str, ...] = ()  # of a student of release 2, which was scored on trained rows


def save_comparison(run: Run, comparison: StudentComparison) -> None:
    write_versioned(run.folder / COMPARISON_FILE, _FORMAT, _VERSION, asdict(comparison))


def read_comparison(run: Run) -> StudentComparison | None:
    path = run.folder / COMPARISON_FILE
    return read_versioned(path, _FORMAT, _VERSION, StudentComparison) if path.is_file() else None
