"""What a report shows of a regression task."""

import numpy as np

from tfbert.kinds.regression import find_outliers
from tfbert.reports.task_types.base import Remedy, TaskView
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.decoder import Columns
from tfbert.runtime.errors import counted


class RegressionView(TaskView):
    """Shows the true and the predicted numbers, and points out outliers among the labels."""

    def find_remedy(self, labels: Arrays, outputs: np.ndarray) -> Remedy | None:
        all_labels = np.concatenate(list(labels.values()))
        outlier_count = int(find_outliers(all_labels).sum())
        if not outlier_count:
            return None
        reason = (
            f"the loss and the scores are dominated by {counted(outlier_count, 'outlier')} among "
            "the labels, which a warning names. Correct or remove those rows, and train again."
        )
        return Remedy(reason, flags={})

    def build_mistake_columns(self, labels: np.ndarray, outputs: np.ndarray) -> Columns:
        return {
            "true": [f"{label:.4g}" for label in labels],
            "predicted": [f"{prediction:.4g}" for prediction in self._decode(outputs)],
        }
