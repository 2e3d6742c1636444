"""An entity's confidence, which is that of its least confident word."""

import json

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import toys
from tests.toy_runs import NAMES, SHORT, make_run
from tfbert.runtime.serving import ServedModel
from tfbert.runtime.tag_decoder import TagDecoder
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.windows import build_windows


def test_it_is_the_lowest_probability_of_the_predicted_tags():
    text = "great tea okay jam"
    [windows] = build_windows(NAMES, build_tokenizer(toys.VOCABULARY), [[text]], 8)
    probabilities = np.full((1, 8, 5), 0.2, np.float32)
    probabilities[0, 1:5] = [  # O, B-LOC, I-LOC, B-PER, I-PER
        [0.07, 0.01, 0.01, 0.90, 0.01],
        [0.10, 0.01, 0.50, 0.01, 0.38],  # I-LOC cannot follow B-PER, so I-PER is predicted
        [0.96, 0.01, 0.01, 0.01, 0.01],
        [0.27, 0.70, 0.01, 0.01, 0.01],
    ]
    entities = TagDecoder().merge_windows(NAMES, text, windows, np.log(probabilities))["entities"]
    found = {entity["text"]: entity["confidence"] for entity in entities}
    assert found == pytest.approx({"great tea": 0.38, "jam": 0.70})


def test_every_route_and_format_has_it():
    model = tfbert.load_run(make_run(tasks=[NAMES], scale=0.1))
    export = model.export("out")
    routes = [[each["prediction"] for each in ServedModel(export)(SHORT)]]
    for name in ("out.parquet", "out.csv"):
        tfbert.predict(run=export, data=pd.DataFrame({"text": SHORT}), output_file=name)
    routes.append(pd.read_parquet("out.parquet")["prediction"])
    routes.append(pd.read_csv("out.csv")["prediction"].map(json.loads))

    def list_confidences(rows):
        return [entity["confidence"] for entities in rows for entity in entities]

    expected = list_confidences(model.predict(SHORT)["prediction"])
    assert len(set(expected)) > 2
    for rows in routes:
        assert list_confidences(rows) == pytest.approx(expected, abs=1e-5)
