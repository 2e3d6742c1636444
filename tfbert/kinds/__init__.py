"""The task types. Each has a file with a subclass of `base.Kind`, which `kind_of` looks up."""

from importlib import import_module
from typing import get_args

from tfbert.kinds.base import Kind
from tfbert.runtime.config import KindName, Task

KINDS: dict[str, Kind] = {
    name: import_module(f"tfbert.kinds.{name}").KIND for name in get_args(KindName)
}


def kind_of(task: Task) -> Kind:
    """Returns the object that implements the task's type."""
    return KINDS[task.kind]


from tfbert.kinds.task_flags import apply_task_flags as with_flags  # noqa: E402, F401, I001  # fmt: skip  # MOVED
from tfbert.kinds.task_flags import apply_label_flag as labelled_by  # noqa: E402, F401  # fmt: skip  # MOVED
from tfbert.kinds.task_flags import name_kinds_with_key as owners  # noqa: E402, F401  # fmt: skip  # MOVED
from tfbert.kinds.imported_tasks import infer_kind_from_features as kind_of_features  # noqa: E402, F401  # fmt: skip  # MOVED
from tfbert.kinds.imported_tasks import build_placeholder_task as bare_task  # noqa: E402, F401  # fmt: skip  # MOVED
from tfbert.kinds.imported_tasks import import_transformers_task as imported_task  # noqa: E402, F401  # fmt: skip  # MOVED
from tfbert.distillation.teacher_task import align_teacher_task as aligned  # noqa: E402, F401  # fmt: skip  # MOVED
