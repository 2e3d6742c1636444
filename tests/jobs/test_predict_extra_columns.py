"""The columns `unfamiliar` and `evidence`, and the warnings of drift."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import toys
from tests.toy_runs import ANSWER, NAMES, PRICE, SAME, TEA, TOPICS, make_run
from tfbert.runtime.serving import ServedModel

ALIKE = [text for text, _ in toys.reviews(200, seed=9)]
OTHERS = ["".join(np.random.default_rng(n).choice(list("qwxyz kv"), 12)) for n in range(60)]


@pytest.fixture(scope="module")
def model(toy_run):
    return tfbert.load_run(toy_run)


def test_a_twentieth_of_dev_is_unfamiliar_and_nearly_all_of_other_texts(toy_run, model):
    dev = pd.read_parquet(toy_run / "outputs/label/dev.parquet")
    assert model.predict(dev, unfamiliar=True)["unfamiliar"].mean() == pytest.approx(0.05, abs=0.01)
    assert model.predict(OTHERS, unfamiliar=True)["unfamiliar"].mean() > 0.95
    assert not {"unfamiliar", "evidence"} & set(model.predict(OTHERS))
    assert list(model.predict([], explain=True, unfamiliar=True))[-2:] == ["evidence", "unfamiliar"]


@pytest.mark.parametrize("quantize", ["none", "int8"])
def test_an_export_marks_and_explains_as_its_run_does(toy_run, model, command, quantize):
    command("export", "--run", toy_run, "--format=onnx", "--quantize", quantize, "--output_dir=out")
    texts, asked = ALIKE[:40] + OTHERS[:20], {"explain": True, "unfamiliar": True}
    expected = model.predict(texts, **asked)
    served = pd.DataFrame(ServedModel(Path("out"))(texts, **asked))
    pd.DataFrame({"text": texts}).to_csv("t.csv")
    command(
        "predict", "--run=out", "--data=t.csv", "--output_file=o.jsonl", "--explain", "--unfamiliar"
    )
    for found in (served, pd.read_json("o.jsonl", lines=True)):
        assert (found["unfamiliar"] != expected["unfamiliar"]).sum() <= (quantize == "int8")
        assert found["evidence"].str[0][:40].tolist() == expected["evidence"].str[0][:40].tolist()
    with np.load("out/familiar.npz") as stored:
        assert {each.dtype.kind for each in stored.values()} <= {"f", "i"}
    Path("out/familiar.npz").write_bytes(b"")
    with pytest.raises(tfbert.TfbertError, match=r"familiar\.npz is missing, damaged"):
        ServedModel(Path("out"))


@pytest.mark.parametrize(
    ("texts", "warnings"),
    [
        (ALIKE, []),
        (OTHERS[:10], []),
        (ALIKE[:100] + OTHERS, ["are unlike all that the model was trained on"]),
        ([t for t in ALIKE if toys.cue_of(t)[1] == "bad"], ["100% of the rows get 'bad'"]),
    ],
)
def test_drift_is_told_unasked(toy_run, model, command, capsys, texts, warnings):
    pd.DataFrame({"text": texts, "label": "bad"}).to_csv("t.csv")
    model.predict(texts)
    flags = "--run", toy_run, "--data=t.csv"
    printed = capsys.readouterr().err, command("predict", *flags, "--output_file=o.csv")
    for said in (*printed, command("evaluate", *flags)):
        assert re.findall(r"are unlike all .*? on|100% of the rows get 'bad'", said) == warnings


def test_deleting_the_evidence_costs_far_more_than_deleting_other_words(model):
    # Long enough for two rounds, and with the word that tells where only the n-grams read it.
    padding = " ".join(a + b for a in "bcdefg" for b in "hijk")
    texts = ALIKE[:20] + [f"{padding} {text.upper()}! {padding[::-1]}" for text in ALIKE[:10]]
    found = model.predict(texts, explain=True)
    cues = [toys.cue_of(text)[0] for text in ALIKE[:20]]
    assert found["evidence"].str[0][:20].tolist() == cues
    is_told = found["prediction"][20:] == [toys.cue_of(text)[1] for text in ALIKE[:10]]
    assert is_told.any()
    assert all(cues[n - 20].upper() in found["evidence"][n] for n in is_told.index[is_told])

    def probability(deleted):
        rest = [
            " ".join(w for w in t.split() if w not in d)
            for t, d in zip(ALIKE, deleted, strict=False)
        ]
        chances = model.predict(rest)
        return np.mean([chances[f"probability_{found['prediction'][n]}"][n] for n in range(20)])

    strongest = found["evidence"][:20]
    others = [
        [w for w in t.split() if w not in e][: len(e)]
        for t, e in zip(ALIKE, strongest, strict=False)
    ]
    assert probability(strongest) < 0.6 < 0.9 < probability(others)


@pytest.mark.parametrize("task", [PRICE, TOPICS, SAME])
def test_the_first_word_of_evidence_is_that_whose_deletion_costs_the_most(task):
    model = tfbert.load_run(make_run(tasks=(task,)))
    row = ("the tea was great", "stale jam")[: len(task.text)]
    words = " ".join(row).split()
    rows = [row, *(tuple(text.replace(word, "") for text in row) for word in words)]
    found = model.predict(rows, explain=True)
    if task is PRICE:
        support = found["prediction"] * np.sign(found["prediction"][0] - 30)
    else:
        chances = found[[f"probability_{name}" for name in np.ravel(found["prediction"][0])]]
        support = np.log(chances / (1 - chances)).sum(axis=1)
    assert found["evidence"][0][0] == words[support[1:].argmin()]


@pytest.mark.parametrize(
    ("task", "flag", "cause"),
    [
        (NAMES, "--explain", "so it has no --explain"),
        (ANSWER, "--unfamiliar", "so it has no --unfamiliar"),
        (TEA, "--unfamiliar", "no out-of-distribution detector"),
    ],
)
def test_a_model_that_cannot_have_a_part_says_so(refused, task, flag, cause):
    pd.DataFrame({name: ["tea"] for name in task.text}).to_csv("t.csv")
    flags = "--run", make_run(tasks=(task,)), "--data=t.csv", "--output_file=o.csv"
    assert cause in refused("predict", *flags, flag)
    assert not Path("o.csv").exists()


def test_the_report_shows_a_leaked_label_and_few_rows_have_a_summary_too(toy_model):
    frame = pd.DataFrame(toys.reviews(60), columns=["text", "label"])
    frame["text"] += np.where(frame["label"] == "bad", " Refund", "")
    run = tfbert.finetune(tfbert.FinetuneSettings(model=toy_model, data=frame, num_train_steps=0))
    page = " ".join(html.unescape((run / "report.html").read_text()).split())
    assert re.search(
        r"<td>bad</td> <td>refund, [^<]*</td> <td>100% of its rows, 0% of others", page
    )
    model = tfbert.load_run(run)
    assert model.predict(OTHERS, unfamiliar=True)["unfamiliar"].mean() > 0.9
    assert model.predict(ALIKE, unfamiliar=True)["unfamiliar"].mean() < 0.4
