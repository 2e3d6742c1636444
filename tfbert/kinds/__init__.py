"""A file for each kind of task. Nothing outside this package asks which kind a task is."""

from tfbert.kinds import classification, regression
from tfbert.kinds.interface import Kind
from tfbert.settings.choices import KindName
from tfbert.tasks import Task

KINDS: dict[KindName, Kind] = {"classification": classification, "regression": regression}
# Google's scripts write no manifest, and the type of a record's label is all there is to go by.
BY_LABEL_TYPE: dict[str, KindName] = {"int64_list": "classification", "float_list": "regression"}


def kind_of(task: Task) -> Kind:
    return KINDS[task.kind]
