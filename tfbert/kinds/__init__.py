"""The task types. Each has a file with a subclass of `base.Kind`, which `kind_of` looks up."""

from importlib import import_module
from typing import get_args

from tfbert.kinds.base import Kind
from tfbert.runtime.choices import KindName
from tfbert.runtime.task import Task

KINDS: dict[str, Kind] = {
    name: import_module(f"tfbert.kinds.{name}").KIND for name in get_args(KindName)
}


def kind_of(task: Task) -> Kind:
    """Returns the object that implements the task's type."""
    return KINDS[task.kind]
