import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import accuracy_score, f1_score

import tfbert
from tests import plain_bert
from tests.toy_runs import ANSWER, make_run
from tests.toys import TOKENS, reviews, tokens, write_table
from tfbert.models.run.description import read_run
from tfbert.models.run.storage import read_model, read_weights
from tfbert.runtime.layout import Features


def test_predictions_are_the_padded_model_s_in_the_input_s_order(command, toy_run, tmp_path):
    texts = [text for text, _ in reviews(9, seed=1)] + ["", " ".join(["tea"] * 20 + ["great"])]
    rows = [(f"{n:03d}", text) for n, text in enumerate(texts)]
    table = write_table(tmp_path / "new.csv", ["id", "Text"], rows, delimiter=";")
    command(
        "predict", "--run", toy_run, "--data", table, "--output_file=o.csv", "--eval_batch_size=4"
    )

    ids = np.zeros((len(texts), 16), np.int32)
    for row, words in zip(ids, map(str.split, texts), strict=True):
        kept = ["[CLS]", *(words if len(words) <= 14 else words[:7] + words[-7:]), "[SEP]"]
        row[: len(kept)] = list(map(TOKENS.index, kept))
    run = read_run(toy_run)
    features = Features(ids, ids > 0, 0 * ids)
    encoder = plain_bert.outputs(read_weights(run), run.model, features, "label")
    head = read_model(run).find_trained_task("label").ngram_model
    whole = [list(map(TOKENS.index, t.split())) for t in texts]
    expected = softmax(head.encoder_weight * encoder + head.ngram_weight * head([tokens(whole)]), 1)

    got = pd.read_csv("o.csv", dtype={"id": str}, keep_default_na=False)
    classes = np.array(["bad", "fair", "good"])
    assert list(got) == ["id", "Text", "prediction", *(f"probability_{c}" for c in classes)]
    assert list(zip(got["id"], got["Text"], strict=True)) == rows
    np.testing.assert_allclose(got.iloc[:, 3:], expected, atol=1e-5)
    assert got["prediction"].tolist() == classes[expected.argmax(axis=1)].tolist()


def test_evaluate_scores_what_predict_answers(command, toy_run, tmp_path):
    rows = [(text, "bad" if n % 4 == 0 else y) for n, (text, y) in enumerate(reviews(50, seed=2))]
    table = write_table(tmp_path / "t.csv", ["body", "label"], rows)
    flags = ("--run", toy_run, "--data", table, "--text=body")
    command("predict", *flags, "--output_file=out.csv")
    command("evaluate", *flags, "--output_file=scores.json")
    out, scores = pd.read_csv("out.csv"), json.loads(Path("scores.json").read_text())
    pair = out["label"], out["prediction"]
    assert scores["overall"] == scores["label"]["accuracy"] == accuracy_score(*pair) < 1
    assert scores["label"]["macro_f1"] == pytest.approx(f1_score(*pair, average="macro"))


def test_bad_input_gets_one_message(refused, toy_run, tmp_path):
    table = write_table(tmp_path / "t.csv", ["text", "label"], [("tea", "good"), ("jam", "odd")])
    flags = ("--run", toy_run, "--data", table)
    assert "has no task 'x'" in refused("evaluate", *flags, "--task=x")
    assert "takes one text column" in refused("evaluate", *flags, "--text", "a", "b")
    assert "--overwrite" in refused("predict", *flags, "--output_file", table)
    assert "does not exist" in refused("evaluate", "--run=absent", "--data", table)


def test_every_row_gets_an_answer_and_empty_lines_are_counted(command, toy_run):
    Path("t.csv").write_text('text\ngreat tea\n \n\n""\n茶 茶\n')
    printed = command("predict", "--run", toy_run, "--data=t.csv", "--output_file=o.parquet")
    assert pd.read_parquet("o.parquet")["text"].tolist() == ["great tea", " ", "", "茶 茶"]
    assert "skipped 1 empty row (line 4)" in printed
    assert "50% of the tokens are [UNK]" in printed


def test_a_dataframe_may_hold_arrays_and_broken_emoji(toy_run, capsys):
    texts = pd.Series(["great tea", "stale jam \ud83d"], dtype=object)
    frame = pd.DataFrame({"text": texts, "vector": [np.ones(2000), np.zeros(2000)]})
    for name in ("o.csv", "o.parquet"):
        tfbert.predict(tfbert.PredictSettings(run=toy_run, data=frame, output_file=name))
    assert json.loads(pd.read_csv("o.csv")["vector"][0]) == [1] * 2000
    found = pd.read_parquet("o.parquet")
    assert np.stack(found["vector"]).shape == (2, 2000)

    model = tfbert.load_run(toy_run)
    assert model.predict(texts)["prediction"].tolist() == found["prediction"].tolist()
    model.predict(["茶"]), model.predict(["茶"])
    assert capsys.readouterr().err.count("[UNK]") == 1


def test_the_flags_for_a_table_work_in_evaluate_and_predict(command, toy_run):
    Path("t.txt").write_text("good@great tea\n?@the jam\nbad@stale jam\n")
    flags = ["--run", toy_run, "--data=t.txt", "--columns", "label", "text", "--separator=@"]
    assert "On 2 rows" in command("evaluate", *flags, "--missing_label=?")
    command("predict", *flags, "--output_file=o.jsonl")
    assert pd.read_json("o.jsonl", lines=True)["label"].tolist() == ["good", "?", "bad"]


def test_texts_that_are_cut_are_counted(command):
    rows = [("tea " * 14, "good"), ("tea " * 15, "bad"), ("jam " * 99, "bad")]
    flags = "--run", make_run(), "--data", write_table(Path("t.csv"), ["text", "label"], rows)
    message = "Cut 2 of 3 texts to the 16 tokens that the model reads"
    assert message in command("predict", *flags, "--output_file=out.csv")
    assert message in command("evaluate", *flags)
    rows = [("tea tea tea", "jam " * 99), ("tea tea tea tea", "jam")]
    table = write_table(Path("t.csv"), ["question", "context"], rows)
    flags = "--run", make_run("answers", tasks=(ANSWER,)), "--data", table
    assert "Cut 1 of 2 questions to the 3" in command("predict", *flags, "--output_file=a.csv")
