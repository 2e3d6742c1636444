"""Compares the teachers, the student and its n-gram model by score, size and throughput.

All are scored on the same rows. Sizes and throughputs are those of ONNX exports, on the CPU.
"""

import time
from collections.abc import Sequence

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_blocks, get_texts
from tfbert.distillation.label_stream import LabelStream
from tfbert.distillation.teacher import Teacher
from tfbert.heads.ngram_model.fitting import NGRAMS_ALONE, compute_ngram_outputs
from tfbert.io.console import warn
from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import BoundedScore, bootstrap
from tfbert.models.engines import EngineUse, choose_engine, with_onnx_graph
from tfbert.models.model import Model
from tfbert.models.prediction import TimedOutputs, predict_and_time
from tfbert.models.run.comparison import StudentComparison, System, save_comparison
from tfbert.models.run.description import Run
from tfbert.models.run.results import has_outputs, read_outputs
from tfbert.models.run.storage import read_model
from tfbert.runtime.arrays import column_to_array, encode_npz
from tfbert.runtime.errors import describe_error
from tfbert.runtime.ngram_model import NgramModel
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, select_texts
from tfbert.runtime.tokenizer import build_tokenizer

_MAX_TIMED_ROWS = 2048
_MAX_TIMED_TEACHER_ROWS = 128


def write_comparison(run: Run, *, records: RecordSet, streams: Sequence[LabelStream]) -> None:
    """Writes comparison.json into a student's saved run. A failure is only a warning."""
    try:
        save_comparison(run, compare_with_teachers(run, records, streams))
    except Exception as error:  # the model is saved by now, and nothing may hide that
        warn(
            f"The student could not be compared with its teacher ({describe_error(error)}). "
            "The saved student is not affected."
        )


def compare_with_teachers(
    run: Run, records: RecordSet, streams: Sequence[LabelStream]
) -> StudentComparison:
    """Measures each task on test, or else on dev. A task with neither gets only its text counts."""
    model = read_model(run)
    systems = {}
    baseline_costs = {}
    for task, stream in zip(run.tasks, streams, strict=True):
        splits = records.scored_splits(task)
        if not splits:
            continue
        rows = _ScoredRows(run, task, splits[-1])
        trained = model.find_trained_task(task.name)
        student = model.with_tasks([trained])
        systems[task.name] = [
            *(_measure_teacher(teacher, rows) for teacher in stream.teachers),
            _measure_student(student, rows),
            _measure_int8_student(student, rows),
        ]
        if trained.ngram_model:
            baseline_costs[task.name] = _measure_ngram_model(trained.ngram_model, student, rows)
    text_counts = {stream.task.name: stream.count_texts() for stream in streams}
    return StudentComparison(text_counts, systems, baseline_costs)


class _ScoredRows:
    """One split of one task, as the student's run has stored it."""

    def __init__(self, run: Run, task: Task, split: str) -> None:
        self.task = task
        self.split = split
        self._table = read_outputs(run.folder, task.name, split)
        self._labels = column_to_array(self._table["label"])
        self.texts = kind_of(task).align_texts(get_texts(self._table), self._labels)
        self.student_outputs = column_to_array(self._table["output"])

    def sample_texts(self, count: int) -> Texts:
        """Returns up to so many random rows, and the same ones on every call."""
        order = np.random.default_rng(0).permutation(len(self._labels))
        return select_texts(self.texts, order[:count])

    def score(self, outputs: np.ndarray, deciding_task: Task) -> dict[str, BoundedScore]:
        """Scores a model's outputs. `deciding_task` has that model's thresholds."""
        predictions = kind_of(deciding_task).decide(deciding_task, outputs)
        estimates = bootstrap(self.task, self._labels, predictions, get_blocks(self._table))
        return {metric: estimate.bounded for metric, estimate in estimates.items()}


def _measure_teacher(teacher: Teacher, rows: _ScoredRows) -> System:
    aligned_task = teacher.get_aligned_task(rows.task)
    outputs = _read_stored_outputs(teacher.model, rows)
    if outputs is None:
        outputs = teacher.predict(rows.task, rows.texts, exact=True)

    export = with_onnx_graph(teacher.model)
    task = export.find_task(aligned_task.name)
    timed = _time_export(export, task, rows.sample_texts(_MAX_TIMED_TEACHER_ROWS))
    return System(
        name=f"Teacher, {teacher.name}",
        scores=rows.score(outputs, aligned_task),
        size=_count_export_bytes(export, task),
        texts_a_second=timed.throughput,
    )


def _read_stored_outputs(teacher: Model, rows: _ScoredRows) -> np.ndarray | None:
    """Returns the outputs that a teacher's run has kept, if they are for these very rows."""
    has_same_task = any(rows.task.has_same_outputs(task) for task in teacher.tasks)
    if not has_same_task or not has_outputs(teacher.folder, rows.task.name, rows.split):
        return None
    table = read_outputs(teacher.folder, rows.task.name, rows.split)
    if get_texts(table) != rows.texts:
        return None
    return column_to_array(table["output"])


def _measure_student(student: Model, rows: _ScoredRows) -> System:
    export = with_onnx_graph(student)
    timed = _time_export(export, rows.task, rows.sample_texts(_MAX_TIMED_ROWS))
    return System(
        name="Student",
        scores=rows.score(rows.student_outputs, rows.task),
        size=_count_export_bytes(export, rows.task),
        texts_a_second=timed.throughput,
    )


def _measure_int8_student(student: Model, rows: _ScoredRows) -> System:
    """Quantization changes the outputs, so this student predicts every row again."""
    export = with_onnx_graph(student, int8=True)
    timed = _time_export(export, rows.task, rows.texts)
    return System(
        name="Student, int8",
        scores=rows.score(timed.outputs, rows.task),
        size=_count_export_bytes(export, rows.task),
        texts_a_second=timed.throughput,
    )


def _measure_ngram_model(ngram_model: NgramModel, student: Model, rows: _ScoredRows) -> System:
    """Measures the n-gram model's size and throughput. The report has its scores already."""
    texts = rows.sample_texts(_MAX_TIMED_ROWS)
    began = time.perf_counter()
    tokenizer = build_tokenizer(student.vocabulary, rows.task.clean)
    compute_ngram_outputs(ngram_model, tokenizer, texts)
    seconds = time.perf_counter() - began
    return System(
        name=NGRAMS_ALONE,
        scores={},
        size=_count_ngram_bytes(student, rows.task),
        texts_a_second=len(texts[0]) / seconds,
    )


def _time_export(export: Model, task: Task, texts: Texts) -> TimedOutputs:
    return predict_and_time(export, choose_engine(export, EngineUse.CPU), task, texts)


def _count_export_bytes(export: Model, task: Task) -> int:
    assert isinstance(export.graph, bytes)  # as `with_onnx_graph` leaves it
    return len(export.graph) + _count_ngram_bytes(export, task)


def _count_ngram_bytes(model: Model, task: Task) -> int:
    ngram_model = model.find_trained_task(task.name).ngram_model
    return len(encode_npz({task.name: ngram_model})) if ngram_model else 0
