"""A folder for each kind of task. Nothing outside this package asks which one it has."""

from tfbert.kinds import classification, multilabel, regression, span, tagging
from tfbert.kinds.interface import Kind
from tfbert.settings.choices import KindName
from tfbert.tasks import Task

KINDS: dict[KindName, Kind] = {
    "classification": classification,
    "regression": regression,
    "multilabel": multilabel,
    "tagging": tagging,
    "span": span,
}


def kind_of(task: Task) -> Kind:
    return KINDS[task.kind]
