"""The exports of the kinds that read every token."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file
from scipy.special import softmax

import tfbert
from tests import toys
from tests.exports.savedmodel_helpers import serialize_rows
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


def check_entity_confidences(task, run, signature):
    """Compares with the Keras model's logits, on texts of one window with a token for each word."""
    texts = [" ".join(toys.FILLERS[start : start + 8]) for start in range(6)]
    words = [text.split() for text in texts]
    model = tfbert.load_run(run)
    logits = model.keras_model(tfbert.load_tokenizer(run)(texts))[task.name]
    probabilities = softmax(np.asarray(logits)[:, 1:], axis=2)  # without [CLS]
    tags = model.predict(words)["prediction"]

    rows = listed(signature(examples=tf.constant(serialize_rows(text=[*texts, ""]))))
    assert set(rows.pop()["confidence"]) == {-1}
    entity_sizes = []
    for index, row in enumerate(rows):
        for start, end, confidence in zip(row["start"], row["end"], row["confidence"], strict=True):
            if start < 0:
                assert confidence == -1
                continue
            positions = range(texts[index][:start].count(" "), texts[index][:end].count(" ") + 1)
            tag_ids = [task.classes.index(tags[index][position]) for position in positions]
            lowest = probabilities[index, positions, tag_ids].min()
            assert confidence == pytest.approx(lowest, abs=1e-5)
            entity_sizes.append(len(positions))
    assert max(entity_sizes) > 1


@pytest.mark.parametrize("task", [NAMES, PLAIN], ids=["BIO", "plain"])
def test_a_tagger_s_savedmodel_gives_the_answers_of_predict(command, task):
    model, export = tfbert.load_run(run := make_run(tasks=[task], scale=0.1)), served(command, run)
    rows = listed(export.signatures["serving_default"](text=tf.constant(TEXTS)))
    found = [
        [
            {"text": text, "type": kind, "start": start, "end": end}
            for text, kind, start, end in zip(
                *map(row.get, ("prediction", "type", "start", "end")), strict=False
            )
            if start >= 0
        ]
        for row in rows
    ]
    expected = [
        [{key: entity[key] for key in ("text", "type", "start", "end")} for entity in entities]
        for entities in model.predict(TEXTS)["prediction"]
    ]
    assert found == expected
    assert sum(map(len, found)) > 20
    check_entity_confidences(task, run, export.signatures["serving_examples"])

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
    questions, passages = zip(*pairs, strict=True)
    signatures = served(command, run).signatures
    found = signatures["answer"](text=tf.constant(questions), text_b=tf.constant(passages))
    assert listed(found) == expected.to_dict("records")
    examples = tf.constant(serialize_rows(question=questions, context=passages))
    assert listed(signatures["answer/examples"](examples=examples)) == listed(found)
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
