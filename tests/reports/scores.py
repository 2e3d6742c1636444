"""A scored split, made from given outputs."""

import numpy as np
import pandas as pd

from tfbert.kinds.confidence_intervals import bootstrap
from tfbert.reports.findings import ScoredSplit
from tfbert.runtime.task import Task

TASK = Task("t", classes=("1", "2", "3"))


def score_outputs(labels, outputs, baseline=None):
    """Scores the outputs beside a baseline, which by default is always right."""
    labels = np.array(labels)
    outputs = np.array(outputs, float)
    groups = np.arange(len(labels))
    predictions = {"BERT": outputs.argmax(1), "TF-IDF": labels if baseline is None else baseline}
    return ScoredSplit(
        split="test",
        rows=pd.DataFrame({"row": groups, "text": "tea", "group": groups}),
        unit="row",
        labels=labels,
        outputs=outputs,
        systems={name: bootstrap(TASK, labels, each, groups) for name, each in predictions.items()},
        leaked_rows=0,
    )
