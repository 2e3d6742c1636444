"""A teacher: a trained model that predicts for the student's tasks, in the student's classes."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfbert.distillation.teacher_engine import (
    TeacherPrecision,
    choose_exact_engine,
    choose_labelling_engine,
)
from tfbert.distillation.teacher_task import AlignedTask, align_teacher_task
from tfbert.io.cache_keys import select_trained_task_fields, spell_cache_key
from tfbert.kinds import kind_of
from tfbert.models.load import open_model
from tfbert.models.model import Model, Pretrained
from tfbert.models.prediction import build_pipeline
from tfbert.pretrained.weights import fingerprint_weights
from tfbert.runtime.engine import Engine
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.layout import Features
from tfbert.runtime.ngram_model import NGRAMS_FILE
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.tokenizer import build_tokenizer


class TeacherPrediction(NamedTuple):
    """What a teacher makes of some texts."""

    outputs: np.ndarray  # of its whole model, with the classes in the student's order
    vectors: np.ndarray | None = None  # that its head has read, as (texts, hidden_size)


_Predictor = Callable[[Texts], TeacherPrediction]


class Teacher:
    """A run, an ONNX export or a fine-tuned hub model. Every `task` argument is the student's."""

    def __init__(
        self, name: str | Path, *, precision: TeacherPrecision, xla: bool, gives_vectors: bool
    ) -> None:
        """Loads the model. With `gives_vectors`, it labels a whole text with a vector too."""
        self.model = open_model(name, is_trained=True).load()
        self.name = self.model.display_name
        if not self.model.tasks:
            raise TfbertError(f"{self.name} has no task to teach. Run: finetune --model {name}")
        self._precision = precision
        self._xla = xla
        self.gives_vectors = gives_vectors
        self._labelling_engine: Engine | None = None
        # Both are by the name of the student's task.
        self._aligned_tasks: dict[str, AlignedTask] = {}
        self._labellers: dict[str, _Predictor] = {}

    def match_tasks(self, tasks: Sequence[Task]) -> None:
        """Decides which of the student's tasks this teacher teaches, and refuses if it has none.

        Two tasks match if they have the same type and classes. They need the same name too, unless
        the teacher has only one.
        """
        teacher_tasks = {task.name: task for task in self.model.tasks}
        candidates = [
            (teacher_tasks[task.name], task) for task in tasks if task.name in teacher_tasks
        ]
        required_matches = max(len(candidates), 1)
        if not candidates and len(teacher_tasks) == 1:
            candidates = [(self.model.tasks[0], task) for task in tasks]

        self._aligned_tasks = {}
        for teacher_task, task in candidates:
            aligned = align_teacher_task(teacher_task, task)
            if aligned:
                self._aligned_tasks[task.name] = aligned
        if len(self._aligned_tasks) != required_matches:
            raise TfbertError(
                f"{self.name} has {_describe_tasks(self.model.tasks)}, and the student "
                f"{_describe_tasks(tasks)}. A teacher's task must have the type and the classes of "
                "exactly one of the student's tasks."
            )

    def teaches(self, task: Task) -> bool:
        """Returns whether one of the teacher's tasks matches this one."""
        return task.name in self._aligned_tasks

    def get_aligned_task(self, task: Task) -> Task:
        """Returns the teacher's task, with its thresholds, and the student's order of classes."""
        return self._aligned_tasks[task.name].task

    @cached_property
    def digest(self) -> str:
        """A hash of all that decides the teacher's labels."""
        model = self.model
        checksums = {} if isinstance(model.source, Pretrained) else model.source.checksums
        weights = checksums if model.is_export else fingerprint_weights(model.weights)
        tasks = [select_trained_task_fields(task) for task in model.tasks]
        key = spell_cache_key((weights, model.config, model.layout, tasks, self._precision))
        key += checksums.get(NGRAMS_FILE, "")
        if self.gives_vectors:
            key += " with vectors"
        return hashlib.sha256(key.encode() + model.vocabulary.to_bytes()).hexdigest()

    def predict(self, task: Task, texts: Texts) -> np.ndarray:
        """Returns the outputs of the teacher's whole model, with any n-gram model, in float32."""
        engine = choose_exact_engine(self.model, xla=self._xla)
        predictor = _build_predictor(self.model, engine, self._aligned_tasks[task.name])
        return predictor(texts).outputs

    def label(self, task: Task, texts: Texts) -> TeacherPrediction:
        """Predicts in the precision for labelling, which the first texts decide."""
        aligned = self._aligned_tasks[task.name]
        if self._labelling_engine is None:
            self._labelling_engine = choose_labelling_engine(
                self.model,
                self._precision,
                xla=self._xla,
                with_vectors=self.gives_vectors,
                task=aligned.task,
                trial_texts=texts,
            )
        if task.name not in self._labellers:
            self._labellers[task.name] = _build_predictor(
                self.model, self._labelling_engine, aligned, with_vectors=self.gives_vectors
            )
        return self._labellers[task.name](texts)


def _build_predictor(
    model: Model, engine: Engine, aligned: AlignedTask, *, with_vectors: bool = False
) -> _Predictor:
    if kind_of(aligned.task).has_windows:
        return _build_window_predictor(model, engine, aligned)

    teacher_task = model.find_task(aligned.task.name)
    pipeline = build_pipeline(model, engine, teacher_task, quiet=True)
    with_vectors = with_vectors and kind_of(teacher_task).is_sequence_level

    def predict(texts: Texts) -> TeacherPrediction:
        # An export may skip its encoder for easy texts, but a teacher gives its best for each.
        outputs, vectors = pipeline.predict_without_exit(texts, with_vectors=with_vectors)
        head_inputs = None if vectors is None else vectors.head_input
        return TeacherPrediction(outputs[..., aligned.output_order], head_inputs)

    return predict


def _build_window_predictor(model: Model, engine: Engine, aligned: AlignedTask) -> _Predictor:
    """Tags are decoded as the windows are merged, so their logits must be reordered before that.

    The pipeline cannot do so, and has nothing to add: such a task has no n-gram model.
    """
    task = aligned.task
    kind = kind_of(task)
    tokenizer = build_tokenizer(model.vocabulary, task.clean)

    def compute_reordered_logits(features: Features, task_name: str) -> np.ndarray:
        return engine.logits(features, task_name)[..., aligned.output_order]

    def predict(texts: Texts) -> TeacherPrediction:
        encoded = kind.encode(task, tokenizer, texts, model.layout)
        return TeacherPrediction(kind.compute_outputs(task, compute_reordered_logits, encoded))

    return predict


def _describe_tasks(tasks: Sequence[Task]) -> str:
    return listing(f"{task.name} ({kind_of(task).describe(task)})" for task in tasks)
