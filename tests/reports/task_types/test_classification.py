import numpy as np
from matplotlib.figure import Figure

from tfbert.reports.task_types import view_of
from tfbert.runtime.task import Task


def test_thousands_of_classes_get_no_huge_plot():
    labels, axes = np.repeat(np.arange(2300, 2500), 2), Figure().subplots()
    task = Task("t", classes=tuple(map(str, range(2500))))
    view_of(task).draw_predictions(axes, labels, np.eye(2500)[labels])
    np.testing.assert_equal(np.asarray(axes.images[0].get_array()), np.eye(200))
