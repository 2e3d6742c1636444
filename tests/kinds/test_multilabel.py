import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfbert
from tests import toys
from tests.kinds.rows import gathered
from tests.toy_runs import SHORT, TOPICS, make_run
from tfbert.data.splitting.stratified import assign_splits
from tfbert.kinds import multilabel
from tfbert.runtime.errors import TfbertError

LABELS = [["food", "price"], ["food"], [], ["food", "price"], ["price", "staff"], ["staff"]]
TEXTS = [f"text {n}" for n in range(len(LABELS))]
NAMES = ("food", "price", "staff")


def csv(cells):
    return toys.write_table(Path("t.csv"), ["text", "label"], zip(TEXTS, cells, strict=True))


def frame(cells=LABELS):
    return pd.DataFrame({"text": TEXTS, "label": cells})


def columns(yes, no):
    return frame().assign(**{n: [yes if n in own else no for own in LABELS] for n in NAMES})


def saved(name, write):
    write(name)
    return Path(name)


def fasttext():
    lines = (
        " ".join([*(f"__label__{n}" for n in own), t])
        for t, own in zip(TEXTS, LABELS, strict=False)
    )
    return saved("t.txt", lambda name: Path(name).write_text("\n".join(lines)))


WAYS = {
    "lists": lambda: (frame(), {}),
    "JSON Lines": lambda: (toys.write_lines(Path("t.jsonl"), frame().to_dict("records")), {}),
    "Parquet": lambda: (saved("t.parquet", frame().to_parquet), {}),
    "lists that pandas wrote to CSV": lambda: (saved("t.csv", frame().to_csv), {}),
    "fastText": lambda: (fasttext(), {}),
    "in any order, twice": lambda: (frame([own[::-1] * 2 for own in LABELS]), {}),
    "commas": lambda: (csv(map(", ".join, LABELS)), {"kind": "multilabel"}),
    "bars": lambda: (csv(map("|".join, LABELS)), {"kind": "multilabel"}),
    "spaces": lambda: (csv(map(" ".join, LABELS)), {"label_separator": "space"}),
    "another case": lambda: (frame([["FOOD", "price"], *LABELS[1:]]), {}),
    "0 and 1": lambda: (columns(1, 0), {"label": NAMES}),
    "floats": lambda: (saved("t.csv", columns(1.0, 0.0).to_csv), {"label": NAMES}),
    "true and false": lambda: (columns(True, False), {"label": NAMES}),
    "ticks": lambda: (saved("t.xlsx", columns("x", None).to_excel), {"label": NAMES}),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_hold_the_labels_gives_the_same_task(way):
    data, flags = WAYS[way]()
    rows = gathered(data, **flags)
    assert (rows.task.kind, rows.task.classes) == ("multilabel", NAMES)
    # These have no way to tell a text with none of the labels from one that is not labelled.
    is_blank = way in ("fastText", "commas", "bars", "spaces", "ticks")
    assert rows.frame["label"].tolist() == [own for own in LABELS if own or not is_blank]
    assert rows.unlabelled == is_blank


def test_ids_with_commas_are_no_decimals():
    rows = gathered(csv(["1,0", "10", "2,00", "1.0", "[]", "0"]), label_separator=",")
    assert rows.frame["label"].map(len).tolist() == [2, 1, 2, 1, 0, 1]
    assert rows.frame["label"][0] == ["0", "1"]


def test_lists_of_one_label_stay_classes():
    assert gathered(frame([own[:1] or ["food"] for own in LABELS])).task.kind == "classification"


def test_a_mark_for_no_label_is_refused_until_it_is_named():
    table = columns(1, 0)
    table.loc[1, list(NAMES)] = -1
    with pytest.raises(TfbertError, match=r"row 2: the row has '-1' for 'food'.*--missing_label"):
        gathered(table, label=NAMES)
    assert gathered(table, label=NAMES, missing_label=-1).unlabelled == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"kind": "classification"}, "several labels.*--kind multilabel"),
        (
            {"kind": "regression", "label_separator": ","},
            "label_separator is for the task type multi",
        ),
        (
            {"kind": "multilabel", "doc_stride": 3},
            "doc_stride is for the task type tagging or span",
        ),
    ],
)
def test_flags_that_contradict_each_other_are_refused(flags, message):
    with pytest.raises(TfbertError, match=message):
        gathered(columns(1, 0), **flags)


def test_an_unnamed_separator_is_suspected():
    warnings = gathered(csv(map("/".join, LABELS)), kind="multilabel").warnings
    assert any("'price/staff'" in each and "--label_separator" in each for each in warnings)


@given(st.integers(0, 999), st.integers(4, 30), st.sampled_from([0.05, 0.2, 0.5]))
def test_every_label_reaches_train(seed, count, share):
    labels = np.random.default_rng(seed).random((count, 12)) < share
    shares = {"dev": 0.45, "test": 0.45}
    splits = assign_splits(np.arange(count), multilabel.KIND.assign_strata(labels), shares, seed)
    np.testing.assert_equal(labels[splits == "train"].any(axis=0), labels.any(axis=0))


def test_a_csv_file_holds_the_lists_as_json_beside_the_likeliest(command, refused):
    run = make_run(tasks=[TOPICS])
    flags = (
        "predict",
        "--run",
        run,
        "--data",
        toys.write_table(Path("t.csv"), ["text"], zip(SHORT)),
    )
    command(*flags, "--output_file=out.csv", "--top_k=1")
    out, expected = pd.read_csv("out.csv"), tfbert.load_run(run).predict(SHORT)
    assert out["prediction"].map(json.loads).tolist() == expected["prediction"].tolist()
    np.testing.assert_allclose(out["top_1_probability"], expected.iloc[:, 1:].max(axis=1), 1e-5)
    assert "thresholds of its own" in refused(*flags, "--output_file=b.csv", "--min_confidence=0.5")


def test_goemotions_has_28_labels(shared):
    names = ("text", "label", "id")
    rows = gathered(shared / "data/goemotions/dev.tsv", columns=names, kind="multilabel")
    assert (len(rows.frame), rows.task.classes) == (5426, tuple(map(str, range(28))))
