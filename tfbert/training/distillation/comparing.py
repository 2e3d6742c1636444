"""The score, size and speed of the teachers, the student and TF-IDF, on the same rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tfbert.configs.weights import Weights
from tfbert.datasets.examples import texts_of
from tfbert.kinds import kind_of
from tfbert.kinds.tfidf import MOST_ROWS, tfidf_cost
from tfbert.onnx_model.multitask import onnx_bytes
from tfbert.records.record_set import RecordSet
from tfbert.runs.answering import pipeline_of, timed_outputs
from tfbert.runs.comparison import BoundedScore, StudentComparison, System
from tfbert.runs.folder import Run, read_weights
from tfbert.runs.results import read_table, table_file
from tfbert.scoring.intervals import bootstrap
from tfbert.serving.session import Session
from tfbert.tables.arrays import as_array
from tfbert.tasks import Task, Texts
from tfbert.training.distillation.labelling import Lesson
from tfbert.training.distillation.sources import clean_texts, taken
from tfbert.training.distillation.teachers import Teacher
from tfbert.training.distillation.transfer import text_counts

_TIMED_ROWS, _TIMED_FOR_TEACHER = 2048, 128


def compare(run: Run, records: RecordSet, lessons: Sequence[Lesson]) -> StudentComparison:
    """`run` is the student's, and saved."""
    systems, costs, weights = {}, {}, read_weights(run)
    for task, lesson in zip(run.tasks, lessons, strict=True):
        split = next((s for s in ("test", "dev") if len(records.splits[s][task.name])), None)
        if split is None:
            continue
        rows = _Rows(run, task, split)
        teachers = [rows.of_teacher(each) for each in lesson.teachers]
        systems[task.name] = [*teachers, *rows.of_student(weights)]
        if run.settings["baselines"] and not kind_of(task).windowing:
            train = [column[:MOST_ROWS] for column in lesson.real.labelled]
            sample = clean_texts(task, rows.some(_TIMED_ROWS))
            outputs = run.model.head(task.name).outputs
            if cost := tfidf_cost(train, sample, outputs):
                costs[task.name] = System("TF-IDF", {}, *cost)
    counts = {lesson.task.name: text_counts(lesson) for lesson in lessons}
    return StudentComparison(counts, systems, costs)


class _Rows:
    """One split of one task. Sizes and speeds are those of ONNX files, on the CPU."""

    def __init__(self, run: Run, task: Task, split: str) -> None:
        self._run, self._task, self._split = run, task, split
        self._rows = read_table(run, task.name, split)
        self._labels, self._texts = as_array(self._rows["label"]), texts_of(self._rows)
        windowing = kind_of(task).windowing
        self._read = windowing.as_labelled(self._texts, self._labels) if windowing else self._texts

    def some(self, count: int) -> Texts:
        return taken(self._read, np.random.default_rng(0).permutation(len(self._labels))[:count])

    def of_teacher(self, teacher: Teacher) -> System:
        run, own, graph = teacher.run, teacher.task_for(self._task), teacher.graph()
        outputs = self._stored(run)
        if outputs is None:
            outputs = teacher.outputs(self._task, self._read, teacher.exact())
        pipeline = pipeline_of(run, Session(graph, run.model, run.layout), run.task(own.name), True)
        speed = timed_outputs(pipeline, self.some(_TIMED_FOR_TEACHER))[1]
        return System(f"Teacher, {teacher.name}", self._scores(own, outputs), len(graph), speed)

    def of_student(self, weights: Weights) -> Iterator[System]:
        run, task = self._run, self._task
        model = replace(run.model, heads=(run.model.head(task.name),))
        for name, is_int8 in (("Student", False), ("Student, int8", True)):
            graph = onnx_bytes(model, weights, is_int8)
            pipeline = pipeline_of(run, Session(graph, model, run.layout), task, True)
            outputs, speed = timed_outputs(
                pipeline, self._read if is_int8 else self.some(_TIMED_ROWS)
            )
            outputs = outputs if is_int8 else as_array(self._rows["output"])
            yield System(name, self._scores(task, outputs), len(graph), speed)

    def _stored(self, teacher: Run) -> np.ndarray | None:
        """The outputs that a teacher's run has kept for these very rows."""
        has_task = any(self._task.has_same_answers(each) for each in teacher.tasks)
        if not (has_task and table_file(teacher, self._task.name, self._split).is_file()):
            return None
        rows = read_table(teacher, self._task.name, self._split)
        return as_array(rows["output"]) if texts_of(rows) == self._texts else None

    def _scores(self, own: Task, outputs: np.ndarray) -> dict[str, BoundedScore]:
        predictions, groups = kind_of(own).decide(own, outputs), self._rows["group"].to_numpy()
        estimates = bootstrap(self._task, self._labels, predictions, groups)
        return {name: BoundedScore(each.value, *each.interval) for name, each in estimates.items()}
