"""What a report shows and draws for each task type. `view_of` is the way in."""

from tfbert.reports.task_types.base import TaskView
from tfbert.reports.task_types.classification import ClassificationView
from tfbert.reports.task_types.multilabel import MultilabelView
from tfbert.reports.task_types.regression import RegressionView
from tfbert.reports.task_types.span import SpanView
from tfbert.reports.task_types.tagging import TaggingView
from tfbert.runtime.task import Task

VIEWS: dict[str, type[TaskView]] = {
    "classification": ClassificationView,
    "multilabel": MultilabelView,
    "regression": RegressionView,
    "span": SpanView,
    "tagging": TaggingView,
}


def view_of(task: Task) -> TaskView:
    """Returns the view of the task. A task type without a view of its own gets the defaults."""
    view_class = VIEWS.get(task.kind, TaskView)
    return view_class(task)
