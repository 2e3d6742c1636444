import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfbert
from tests import toys
from tests.exports.savedmodel_helpers import serialize, serialize_rows
from tests.toy_runs import AWKWARD, PRICE, SAME, SHORT, TEA, make_run, printed_code
from tfbert.jobs.export import export_model
from tfbert.models.load import open_model
from tfbert.runtime.trained_task import TrainedTask

WITH_NUL = ["the tea\0 was awful", "\0great &amp;\0 <b>fresh</b>"]
TEXTS = [*SHORT, *AWKWARD, *WITH_NUL, *(text for text, _ in toys.reviews(60))]
EXPORT = ("export", "--format=savedmodel", "--output_dir=out")


def served(signature, **texts):
    outputs = signature(**{name: tf.constant(each, tf.string) for name, each in texts.items()})
    return {name: value.numpy() for name, value in outputs.items()}


def test_a_fresh_process_without_tfbert_gives_predict_s_answers(command, toy_run):
    code = printed_code(command(*EXPORT, "--run", toy_run))
    pd.DataFrame({"text": TEXTS}).to_parquet("new.parquet")
    command("predict", "--run", toy_run, "--data=new.parquet", "--output_file=out.csv")
    code += f"""
import json, sys
outputs = model.signatures["serving_default"](text=tf.constant({TEXTS!r}))
assert "tfbert" not in sys.modules
names = [each.decode() for each in outputs["prediction"].numpy()]
print(json.dumps([names, outputs["probabilities"].numpy().tolist()]))
"""
    result = subprocess.run([sys.executable, "-I", "-c", code], capture_output=True, check=True)
    names, probabilities = json.loads(result.stdout)
    expected = pd.read_csv("out.csv")
    assert names == expected["prediction"].tolist()
    np.testing.assert_allclose(probabilities, expected.filter(like="probability"), atol=1e-5)
    assert json.loads(Path("out/export.json").read_text())["format_version"] == 1


def test_each_task_has_a_signature_with_its_clean_up_prefix_and_head(command):
    run = make_run(tasks=(TEA, SAME, PRICE), prefix_id=9, head_kind="bert", pooling="mean")
    printed = command(*EXPORT, "--run", run)
    signatures, model = tf.saved_model.load("out").signatures, tfbert.load_run(run)
    endings = ("", "/columns", "/examples")
    assert set(signatures) == {task + end for task in ("tea", "same", "price") for end in endings}
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    assert "# tea, tea/columns text" in lines
    assert "# same text, text_b" in lines
    assert "# same/columns a, b" in lines
    assert "# same/examples examples: serialized tf.Examples with 'a', 'b'" in lines

    others = TEXTS[3:] + TEXTS[:3]
    pairs = list(zip(TEXTS, others, strict=True))
    predictions = {
        "tea": model.predict(TEXTS, task="tea"),
        "same": model.predict(pairs, task="same"),
    }
    for name, inputs in (
        ("tea", {"text": TEXTS}),
        ("same", {"text": TEXTS, "text_b": others}),
        ("same/columns", {"a": TEXTS, "b": others}),
        ("same/examples", {"examples": serialize_rows(a=TEXTS, b=others)}),
    ):
        got = served(signatures[name], **inputs)
        expected = predictions[name.partition("/")[0]]
        assert set(got) == {"prediction", "probabilities"}
        np.testing.assert_allclose(got["probabilities"], expected.iloc[:, 1:], atol=1e-5)
        assert got["prediction"].astype(str).tolist() == list(map(str, expected["prediction"]))
    [(name, prices)] = served(signatures["price"], text=TEXTS).items()
    np.testing.assert_allclose(prices, model.predict(TEXTS, task="price")[name], atol=1e-3)

    assert served(signatures["tea"], text=[])["probabilities"].shape == (0, 3)
    assert served(signatures["price"], text=TEXTS[:1])[name] == pytest.approx(prices[:1], abs=1e-3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="as many strings"):
        served(signatures["same"], text=["a"], text_b=["b", "c"])
    with pytest.raises(tf.errors.InvalidArgumentError, match="signature `tea/examples`"):
        served(signatures["tea"], text=[serialize(text=["tea"])])
    with pytest.raises(tf.errors.InvalidArgumentError, match="one string in its feature `b`"):
        served(signatures["same/examples"], examples=[serialize(a=["tea"], text_b=["jam"])])


def test_a_classifier_abstains_below_its_threshold():
    task = replace(TEA, text=("Review body",), thresholds=(0.15, 0.6, 0.25))
    run = make_run(tasks=[task])
    expected = tfbert.load_run(run).predict(TEXTS)
    probabilities = expected.filter(like="probability").to_numpy()
    class_ids = [task.classes.index(name) for name in expected["prediction"]]
    confidences = probabilities[np.arange(len(TEXTS)), class_ids]
    assert (confidences < probabilities.max(axis=1)).any()  # the thresholds overrule the likeliest

    # Halfway between two confidences, so that rounding decides no row.
    distinct = np.unique(confidences.round(4))
    threshold = float(distinct[len(distinct) // 2 :][:2].mean())
    model = open_model(run, is_trained=True).load(embeds=True)
    model = model.with_tasks([TrainedTask(replace(task, min_confidence=threshold))])
    export_model(model, tfbert.ExportSettings(run=run, format="savedmodel", output_dir="out"))

    signatures = tf.saved_model.load("out").signatures
    abstains = confidences < threshold
    assert 5 < abstains.sum() < len(TEXTS) - 5
    for name, inputs in (
        ("serving_columns", {"Review_body": TEXTS}),
        ("serving_examples", {"examples": serialize_rows(**{"Review body": TEXTS})}),
    ):
        got = served(signatures[name], **inputs)
        np.testing.assert_allclose(got["confidence"], confidences, atol=1e-5)
        np.testing.assert_array_equal(got["abstained"], abstains)
        names = got["prediction"].astype(str)
        np.testing.assert_array_equal(names, np.where(abstains, "", expected["prediction"]))
    assert served(signatures["serving_examples"], examples=[])["abstained"].shape == (0,)


def test_the_encoder_alone_gives_embeddings(command, refused):
    run = make_run(tasks=(), truncation="random", mlm="tied")
    assert "--encoder_only" in refused(*EXPORT, "--run", run)
    assert not Path("out").exists()
    command(*EXPORT, "--run", run, "--encoder_only")
    assert "only for serving" in refused("make_records", "--model=out")
    signatures = tf.saved_model.load("out").signatures
    expected = tfbert.load_run(run).embed(SHORT)
    for got in (
        served(signatures["serving_default"], text=SHORT),
        served(signatures["serving_examples"], examples=serialize_rows(text=SHORT)),
    ):
        np.testing.assert_allclose(got["embedding"], expected, atol=1e-5)
