"""The exports of the kinds that read every token."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file

import tfbert
from tests import toys
from tests.toy_runs import ANSWER, AWKWARD, NAMES, SHORT, make_run

# Shuffled, since a text that repeats has equal windows, and only rounding would choose among them.
LONG = " ".join(np.random.default_rng(0).permutation(" ".join(SHORT * 30).split()))
TEXTS = [*SHORT, *AWKWARD, "Thé\u0301 ≠ İs 한글, (jam)…", LONG]
TEXTS += ["さくらです tea ตัวอย่าง, jam がっこう・ひと"]
PLAIN = replace(NAMES, name="names", classes=("O", "W", "X", "Y", "Z"))


def served(command, run):
    command("export", "--run", run, "--format=savedmodel", "--output_dir=out")
    return tf.saved_model.load("out")


def listed(answers):
    """A dict of lists for each row, with strings in place of bytes."""
    decoded = np.vectorize(lambda x: x.decode() if isinstance(x, bytes) else x, otypes=[object])
    columns = {name: decoded(each.numpy()).tolist() for name, each in answers.items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize("task", [NAMES, PLAIN], ids=["BIO", "plain"])
def test_a_tagger_s_savedmodel_gives_the_answers_of_predict(command, task):
    model, export = tfbert.load_run(run := make_run(tasks=[task], scale=0.1)), served(command, run)
    found = [
        [
            {"text": text, "type": kind, "start": start, "end": end}
            for text, kind, start, end in zip(
                *map(row.get, ("prediction", "type", "start", "end")), strict=False
            )
            if start >= 0
        ]
        for row in listed(export.signatures["serving_default"](text=tf.constant(TEXTS)))
    ]
    assert found == model.predict(TEXTS)["prediction"].tolist()
    assert sum(map(len, found)) > 20

    words = [text.split() for text in TEXTS]
    rows = listed(export.signatures["names/words"](words=tf.ragged.constant(words).to_tensor()))
    found = [list(filter(None, row["prediction"])) for row in rows]
    assert found == model.predict(words)["prediction"].tolist()


def test_the_savedmodel_of_questions_gives_the_answers_of_predict(command):
    pairs = [
        *zip(TEXTS[::-1], TEXTS, strict=False),
        *((a, b) for a, b in toys.reviews(20) for a, b in [(b, a)]),
    ]
    run = make_run(tasks=[replace(ANSWER, null_score_diff_threshold=-0.5)])
    expected = tfbert.load_run(run).predict(pairs)[["prediction", "start", "end"]]
    questions, passages = map(tf.constant, zip(*pairs, strict=True))
    found = served(command, run).signatures["answer"](text=questions, text_b=passages)
    assert listed(found) == expected.to_dict("records")
    assert 2 < (expected["start"] >= 0).sum() < len(pairs) - 2


@pytest.mark.parametrize(
    ("task", "head", "architecture"),
    [(NAMES, "classifier", "TokenClassification"), (ANSWER, "qa_outputs", "QuestionAnswering")],
)
def test_the_transformers_folder_has_the_logits_and_kerashub_refuses(
    command, refused, task, head, architecture
):
    run = make_run(tasks=[task], pooling="mean")
    command("export", "--run", run, "--format=huggingface", "--output_dir=out")
    config, tensors = (
        json.loads(Path("out/config.json").read_text()),
        load_file("out/model.safetensors"),
    )
    assert config["architectures"] == [f"BertFor{architecture}"]
    [vectors] = tfbert.load_run("out").embed(SHORT[:1], pooling="none")
    logits = tfbert.load_run(run).keras_model(tfbert.load_tokenizer(run)(SHORT[:1]))[task.name]
    found = vectors.to_numpy() @ tensors[f"{head}.weight"].T + tensors[f"{head}.bias"]
    np.testing.assert_allclose(found, logits[0, : len(found)], atol=1e-4)
    assert "no head that reads every token" in refused("export", "--run", run, "--format=kerashub")
