"""Texts and helpers for the tests of ONNX exports."""

import onnx
import pandas as pd
import pytest

import tfbert
from tests.toy_runs import (
    ANSWER,
    AWKWARD,
    NAMES,
    PRICE,
    SAME,
    SHORT,
    TEA,
    TOPICS,
)

TEXTS = [*SHORT, *AWKWARD]
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))
EVERY_KIND = (TEA, SAME, PRICE, TOPICS, NAMES, ANSWER)

needs_reference_evaluator = pytest.mark.skipif(
    [int(part) for part in onnx.__version__.split(".")[:2]] < [1, 24],
    reason="before 1.24, ONNX's reference GatherElements fails on an axis of over 64 elements",
)


def exported(run, folder="out", **flags):
    return tfbert.export(tfbert.ExportSettings(run=run, format="onnx", output_dir=folder, **flags))


def data_for(task):
    return PAIRS if task.text[1:] else TEXTS


def assert_same(answers, frame):
    """predict.py's dicts and `predict`'s table."""
    found = pd.json_normalize(answers, max_level=1)
    found.columns = found.columns.str.replace("probabilities.", "probability_")
    pd.testing.assert_frame_equal(found, frame, atol=2e-5, rtol=2e-5)
