"""The rows that `review` picks for labelling, and the label errors that it finds."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests import toys
from tests.few_labels import CLASSES, ROWS, TRUTH
from tfbert.heads.frozen_encoder import FrozenEncoder
from tfbert.heads.vector_cache import VECTORS_FOLDER


def test_rounds_keep_every_cell_and_read_each_text_once(review, monkeypatch):
    given = ROWS.assign(text="@" + ROWS["text"], id=[f"00{n}" for n in ROWS.index], note="=1+1")
    given.drop(columns="label").to_csv("0.csv", index=False)
    for n, kind in enumerate(("typical", "uncertain", "uncertain")):
        rows = review(f"{n}.csv", "next.csv", "--rows=30", "--overwrite", *CLASSES)
        assert list(rows) == ["text", "id", "note", "label", "suggested_label", "reason"]
        assert rows["reason"][:30].value_counts().to_dict() == {kind: 24, "random": 6}
        assert (rows["label"] != "").sum() == 30 * n
        assert np.mean(rows["suggested_label"] == rows["text"].str[2:].map(TRUTH)) > 0.8
        rows.loc[:29, "label"] = rows["text"].str[2:].map(TRUTH)
        rows.to_csv(f"{n + 1}.csv", index=False)
        monkeypatch.setattr(FrozenEncoder, "embed", None)  # all vectors are kept by now
    kept = review("3.csv", "last.parquet", *CLASSES)[["text", "id", "note"]]
    assert sorted(kept.to_numpy().tolist()) == sorted(given[list(kept)].to_numpy().tolist())


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_wrong_labels_come_first_with_the_right_ones_beside_them(review, is_multilabel):
    def spelled(text, label):
        return sorted(toys.with_labels(text, label)["label"]) if is_multilabel else label

    wrong = {"bad": "good", "good": "fair", "fair": "bad"}
    labels = [wrong[each] if n % 20 == 0 else each for n, each in enumerate(ROWS["label"])]
    ROWS.assign(label=list(map(spelled, ROWS["text"], labels))).to_parquet("t.parquet", index=False)
    top = review("t.parquet", "out.parquet", "--rows=20")[:20]
    top = top[top["text"].isin(ROWS["text"][::20])]
    assert len(top) == len(ROWS[::20])
    assert set(top["reason"]) == {"disputed"}
    right = [
        TRUTH[text] in each for text, each in zip(top["text"], top["suggested_label"], strict=True)
    ]
    assert np.mean(right) > 0.9
    again = review("out.parquet", "again.parquet", "--rows=20").set_index("text")["reason"]
    assert set(again[top["text"]]) == {"was disputed"}


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_the_rows_of_very_small_classes_are_not_disputed(review, is_multilabel):
    rows = ROWS[:120].reset_index(drop=True)
    rows.loc[:2, "label"] = ["rare", "rare", "single"]
    rows.loc[3, "label"] = "good" if rows["label"][3] == "bad" else "bad"
    rows.to_csv("t.csv", index=False)
    flags = ["--kind=multilabel"] if is_multilabel else []
    found = review("t.csv", "out.csv", "--rows=10", *flags).set_index("text")
    assert found["reason"][rows["text"][3]] == "disputed"
    small = found.loc[rows["text"][:3]]
    assert set(small["reason"]) == set(small["suggested_label"]) == {""}


def test_review_refuses_numbers_and_an_existing_file(refused, encoder, toy_table):
    flags = "review", "--model", encoder, "--data", toy_table
    assert "regression" in refused(*flags, "--kind=regression", "--output_file=a.csv")
    Path("a.csv").write_text("mine")
    assert "--overwrite" in refused(*flags, "--output_file=a.csv")


def test_a_gpu_embeds_the_texts_where_there_is_one(review, monkeypatch):
    engines = []
    real_embed = FrozenEncoder.embed

    def embed(encoder, features):
        engines.append(type(encoder.engine).__name__)
        return real_embed(encoder, features)

    monkeypatch.setattr(FrozenEncoder, "embed", embed)
    ROWS[:40].to_csv("t.csv", index=False)
    on_cpu = review("t.csv", "cpu.csv")
    assert set(engines) == {"OnnxEngine"}

    engines.clear()
    shutil.rmtree(VECTORS_FOLDER)
    monkeypatch.setattr("tensorflow.config.get_visible_devices", lambda kind: ["GPU:0"])
    monkeypatch.setattr("tensorflow.config.experimental.get_device_details", lambda gpu: {})
    on_gpu = review("t.csv", "gpu.csv")
    assert set(engines) == {"KerasEngine"}
    assert sorted(on_gpu["suggested_label"]) == sorted(on_cpu["suggested_label"])
