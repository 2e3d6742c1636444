"""Where the student comes from: a model that the user names, or its teacher.

With --speedup it starts as the whole teacher, and `pruned_student.py` cuts it down later.
"""

from dataclasses import replace

from tfbert.distillation.pruning.sublayers import keep_lowest_layers
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.models.run.settings import get_run_settings
from tfbert.pretrained.architecture import can_prune
from tfbert.pretrained.families import FAMILIES
from tfbert.pretrained.names import WORD_EMBEDDINGS, get_head_scope
from tfbert.runtime.errors import TfbertError
from tfbert.settings.distill import DistillSettings

_DEFAULT_STUDENT = "tiny"


def with_default_student(settings: DistillSettings) -> DistillSettings:
    """Returns the settings with the default --model, if no flag says where the student starts."""
    if settings.model or settings.init_checkpoint or settings.starts_from_teacher:
        return settings
    return replace(settings, model=_DEFAULT_STUDENT)


def load_student(settings: DistillSettings, first_teacher: Model) -> Model:
    """Returns the model that the student starts from."""
    if not settings.starts_from_teacher:
        return open_model(settings).load()
    name = first_teacher.display_name
    if first_teacher.is_export:
        raise TfbertError(
            f"{name} is an ONNX export, whose weights cannot be trained. "
            "To make the student from the teacher, give --teacher the run that was exported."
        )

    # Training writes into the student's embedding matrix, and the teacher is scored after that.
    embeddings = first_teacher.weights[WORD_EMBEDDINGS].copy()
    student = first_teacher.with_weights({**first_teacher.weights, WORD_EMBEDDINGS: embeddings})
    depth = student.encoder.num_hidden_layers
    if settings.teacher_layers is not None:
        if settings.teacher_layers > depth:
            raise TfbertError(
                f"--teacher_layers is {settings.teacher_layers}, but {name} has {depth}."
            )
        return keep_lowest_layers(student, settings.teacher_layers)

    _check_can_prune(settings, first_teacher)
    return student


def adopt_task_name(student: Model, task_name: str) -> Model:
    """Returns a model of one task with that task and its head renamed, so the head carries over."""
    [trained] = student.trained_tasks
    [head] = student.config.heads
    old_scope = f"{get_head_scope(head.task)}/"
    new_scope = f"{get_head_scope(task_name)}/"
    return replace(
        student,
        config=replace(student.config, heads=(replace(head, task=task_name),)),
        trained_tasks=(replace(trained, task=replace(trained.task, name=task_name)),),
        weights={
            name.replace(old_scope, new_scope): values for name, values in student.weights.items()
        },
    )


def _check_can_prune(settings: DistillSettings, teacher: Model) -> None:
    """Refuses a family that pruning does not know, and flags that the student could not follow."""
    if not can_prune(teacher.encoder):
        raise TfbertError(
            f"{teacher.display_name} is a {FAMILIES[teacher.encoder.family].title}, which "
            "--speedup cannot prune. It needs the layers of BERT, which RoBERTa and DistilBERT "
            "have too. Use --teacher_layers or --model in its place."
        )
    if settings.frozen_layers:
        raise TfbertError("Every pruned layer must train again, so drop --frozen_layers.")

    task_prefix = get_run_settings(teacher.run).task_prefix if teacher.run else None
    teacher_values = {
        "pooling": teacher.config.pooling,
        "head": teacher.config.head_kind,
        "task_prefix": task_prefix or "none",
    }
    for flag, value in teacher_values.items():
        if getattr(settings, flag) not in (None, value):
            raise TfbertError(
                f"A pruned student learns its teacher's vectors, so it keeps the teacher's "
                f"--{flag} {value}. Drop that flag."
            )
