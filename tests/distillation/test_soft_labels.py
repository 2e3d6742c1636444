import numpy as np

from tfbert.distillation.soft_labels import build_student_labels
from tfbert.kinds.multilabel import UNKNOWN
from tfbert.runtime.task import Task

TASK = Task("t", kind="multilabel", classes=("a", "b"))


def test_a_student_takes_its_teacher_s_word_for_an_unknown_label():
    labels = np.array([[1, UNKNOWN]], np.int8)
    soft = build_student_labels(
        TASK, labels, np.array([[0.6, 0.3]]), np.array([0]), label_weight=0.5
    )
    np.testing.assert_allclose(soft, [[0.8, 0.3]])
