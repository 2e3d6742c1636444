"""The columns that --top_k and --min_confidence add to predictions."""

import numpy as np
import pandas as pd
import pytest

import tfbert


def test_top_k_and_min_confidence_add_columns(command, refused, toy_run, toy_table):
    texts, model = ["great tea", "the jam", "stale okay"], tfbert.load_run(toy_run)
    plain = model.predict(texts)
    chances = plain.iloc[:, 1:].to_numpy()
    threshold = float(np.median(chances.max(axis=1)))
    found = model.predict(texts, top_k=2, min_confidence=threshold)
    added = ["top_1", "top_1_probability", "top_2", "top_2_probability", "confidence", "abstained"]
    assert list(found) == [*plain, *added]
    assert found["top_2"].tolist() == [
        ["bad", "fair", "good"][n] for n in np.argsort(chances)[:, 1]
    ]
    np.testing.assert_allclose(found["top_2_probability"], np.median(chances, axis=1))
    assert found["prediction"].isna().tolist() == (chances.max(axis=1) < threshold).tolist()
    assert found["abstained"].sum() == 1

    flags = ["--run", toy_run, "--data", toy_table, "--output_file=o.csv"]
    assert "Abstained on 400" in command("predict", *flags, "--top_k=9", "--min_confidence=1")
    assert "top_3" in (out := pd.read_csv("o.csv"))
    assert out["prediction"].isna().all()
    with pytest.raises(tfbert.TfbertError, match="top_k is 0"):
        model.predict(texts, top_k=0)
