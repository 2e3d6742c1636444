"""Compares the teachers, the student and its n-gram model by score, size and throughput.

All are scored on the same rows. Sizes and throughputs are those of ONNX exports, on the CPU.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_blocks, get_texts
from tfbert.distillation.label_stream import LabelStream
from tfbert.distillation.teacher import Teacher
from tfbert.distillation.throughput import measure_throughputs, sample_timed_texts
from tfbert.heads.ngram_model.fitting import NGRAMS_ALONE, compute_ngram_outputs
from tfbert.io.console import warn
from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import Estimate, bootstrap
from tfbert.models.engines import EngineUse, choose_engine, with_onnx_graph
from tfbert.models.model import Model
from tfbert.models.prediction import build_pipeline, predict_and_time
from tfbert.models.run.comparison import StudentComparison, System, save_comparison
from tfbert.models.run.description import Run
from tfbert.models.run.results import has_outputs, read_outputs
from tfbert.models.run.storage import read_model
from tfbert.runtime.arrays import column_to_array, encode_npz
from tfbert.runtime.errors import describe_error
from tfbert.runtime.ngram_model import NgramModel
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import build_tokenizer

_TIMING_SECONDS = 4  # for all models and tasks together

_Scores = dict[str, Estimate]  # by metric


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
    student = read_model(run)
    scored_count = sum(bool(records.scored_splits(task)) for task in run.tasks)
    comparer = _Comparer(student, is_pruned=run.speedup is not None)
    systems = {}
    int8_teachers = {}
    baseline_costs = {}
    for task, stream in zip(run.tasks, streams, strict=True):
        splits = records.scored_splits(task)
        if not splits:
            continue
        rows = _ScoredRows(run, task, splits[-1])
        compared = comparer.compare(stream.teachers, rows, seconds=_TIMING_SECONDS / scored_count)
        systems[task.name] = compared.systems
        if compared.int8_teacher:
            int8_teachers[task.name] = compared.int8_teacher
        ngram_model = student.find_trained_task(task.name).ngram_model
        if ngram_model:
            baseline_costs[task.name] = _measure_ngram_model(ngram_model, student, rows)
    text_counts = {stream.task.name: stream.count_texts() for stream in streams}
    return StudentComparison(text_counts, systems, baseline_costs, int8_teachers)


class _ScoredRows:
    """One split of one task, as the student's run has stored it."""

    def __init__(self, run: Run, task: Task, split: str) -> None:
        self.task = task
        self.split = split
        self.table = read_outputs(run.folder, task.name, split)
        self._labels = column_to_array(self.table["label"])
        self.texts = kind_of(task).align_texts(get_texts(self.table), self._labels)
        self.student_outputs = column_to_array(self.table["output"])
        self.timed_texts = sample_timed_texts(self.texts)

    def score(self, outputs: np.ndarray, deciding_task: Task) -> _Scores:
        """Scores a model's outputs. `deciding_task` has that model's thresholds."""
        predictions = kind_of(deciding_task).decide(deciding_task, outputs)
        return bootstrap(self.task, self._labels, predictions, get_blocks(self.table))


class _Export:
    """A model with its ONNX graph, and an engine that runs it."""

    def __init__(self, model: Model, *, int8: bool) -> None:
        self.model = with_onnx_graph(model, int8=int8)
        self.engine = choose_engine(self.model, EngineUse.CPU)

    @property
    def size(self) -> int:
        """The size of the graph, in bytes."""
        assert isinstance(self.model.graph, bytes)  # as `with_onnx_graph` leaves it
        return len(self.model.graph)


class _Costs(NamedTuple):
    """What it takes to serve one task with an export."""

    size: int  # in bytes
    throughput: float  # in texts per second


class _ComparedTask(NamedTuple):
    """One task's rows in the comparison."""

    systems: list[System]
    int8_teacher: System | None


class _Comparer:
    """Compares a student with its teachers, task by task. It builds each export only once."""

    def __init__(self, student: Model, *, is_pruned: bool) -> None:
        self._is_pruned = is_pruned
        self._student = _Export(student, int8=False)
        self._int8_student = _Export(student, int8=True)
        self._teacher_exports: dict[Teacher, _Export] = {}

    def compare(
        self, teachers: Sequence[Teacher], rows: _ScoredRows, *, seconds: float
    ) -> _ComparedTask:
        """Scores and times the task's teachers and the student. `seconds` are for the timing."""
        # --speedup is a ratio in int8 to the pruned teacher, which alone gives vectors.
        timed_teachers = teachers
        if self._is_pruned:
            timed_teachers = [teacher for teacher in teachers if teacher.gives_vectors]
        timed = [self._export_teacher(teacher, rows.task) for teacher in timed_teachers]
        timed += [(self._student, rows.task), (self._int8_student, rows.task)]
        *teacher_costs, student_costs, int8_costs = _measure_costs(timed, rows, seconds)

        teacher_scores = [_score_teacher(teacher, rows) for teacher in teachers]
        systems = []
        for index, teacher in enumerate(teachers):
            costs = None if self._is_pruned else teacher_costs[index]
            systems.append(_build_system(f"Teacher, {teacher.name}", teacher_scores[index], costs))

        reference = teacher_scores[0] if teachers else None
        student_scores = rows.score(rows.student_outputs, rows.task)
        systems.append(_build_system("Student", student_scores, student_costs, reference))
        int8_scores = self._score_int8_student(rows)
        systems.append(_build_system("Student, int8", int8_scores, int8_costs, reference))

        int8_teacher = None
        if self._is_pruned and timed_teachers:
            int8_teacher = _build_system("Teacher, int8", scores={}, costs=teacher_costs[0])
        return _ComparedTask(systems, int8_teacher)

    def _export_teacher(self, teacher: Teacher, task: Task) -> tuple[_Export, Task]:
        """Returns the teacher's export, and its own task that teaches the student's."""
        if teacher not in self._teacher_exports:
            self._teacher_exports[teacher] = _Export(teacher.model, int8=self._is_pruned)
        teacher_task = teacher.model.find_task(teacher.get_aligned_task(task).name)
        return self._teacher_exports[teacher], teacher_task

    def _score_int8_student(self, rows: _ScoredRows) -> _Scores:
        """Quantization changes the outputs, so this student predicts every row again."""
        export = self._int8_student
        outputs, _ = predict_and_time(export.model, export.engine, rows.task, rows.texts)
        return rows.score(outputs, rows.task)


def _measure_costs(
    timed: Sequence[tuple[_Export, Task]], rows: _ScoredRows, seconds: float
) -> list[_Costs]:
    """Returns the size and the throughput of each export, for the task beside it."""
    pipelines = [
        build_pipeline(export.model, export.engine, task, quiet=True) for export, task in timed
    ]
    throughputs = measure_throughputs(pipelines, rows.timed_texts, seconds)
    return [
        _Costs(export.size, throughput)
        for (export, _), throughput in zip(timed, throughputs, strict=True)
    ]


def _build_system(
    name: str, scores: _Scores, costs: _Costs | None, reference: _Scores | None = None
) -> System:
    """Returns a model's row, with the paired differences from any `reference`."""
    differences = {}
    if reference:
        differences = {metric: (scores[metric] - reference[metric]).bounded for metric in scores}
    return System(
        name=name,
        scores={metric: estimate.bounded for metric, estimate in scores.items()},
        size=costs.size if costs else None,
        texts_a_second=costs.throughput if costs else None,
        differences=differences,
    )


def _score_teacher(teacher: Teacher, rows: _ScoredRows) -> _Scores:
    outputs = _read_stored_outputs(teacher.model, rows)
    if outputs is None:
        outputs = teacher.predict(rows.task, rows.texts)
    return rows.score(outputs, teacher.get_aligned_task(rows.task))


def _read_stored_outputs(teacher: Model, rows: _ScoredRows) -> np.ndarray | None:
    """Returns the outputs that a teacher's run has kept, if it has them for all of these rows.

    The student may be scored on only some of the teacher's rows, since it loses any leaked ones.
    """
    has_same_task = any(rows.task.has_same_outputs(task) for task in teacher.tasks)
    if not has_same_task or not has_outputs(teacher.folder, rows.task.name, rows.split):
        return None
    table = read_outputs(teacher.folder, rows.task.name, rows.split)
    positions = {key: position for position, key in enumerate(_list_row_keys(table))}
    keys = _list_row_keys(rows.table)
    if not all(key in positions for key in keys):
        return None
    return column_to_array(table["output"])[[positions[key] for key in keys]]


def _list_row_keys(table: pd.DataFrame) -> list[tuple[object, ...]]:
    """Identifies each stored row by its place in the user's table, and by its texts."""
    return list(zip(table["row"], *get_texts(table), strict=True))


def _measure_ngram_model(ngram_model: NgramModel, student: Model, rows: _ScoredRows) -> System:
    """Measures the n-gram model's size and throughput. The report has its scores already."""
    tokenizer = build_tokenizer(student.vocabulary, rows.task.clean)
    compute_ngram_outputs(ngram_model, tokenizer, rows.timed_texts)  # a warm-up, as the others have
    began = time.perf_counter()
    compute_ngram_outputs(ngram_model, tokenizer, rows.timed_texts)
    seconds = time.perf_counter() - began
    size = len(encode_npz({rows.task.name: ngram_model}))
    costs = _Costs(size, len(rows.timed_texts[0]) / seconds)
    return _build_system(NGRAMS_ALONE, scores={}, costs=costs)
