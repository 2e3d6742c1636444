import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfbert
from tests import toys
from tests.toy_runs import AWKWARD, PRICE, SAME, SHORT, TEA, make_run, printed_code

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
    command(*EXPORT, "--run", run)
    signatures, model = tf.saved_model.load("out").signatures, tfbert.load_run(run)
    assert set(signatures) == {"tea", "same", "price"}

    others = TEXTS[3:] + TEXTS[:3]
    for task, data, inputs in (
        ("tea", TEXTS, {"text": TEXTS}),
        ("same", list(zip(TEXTS, others, strict=True)), {"text": TEXTS, "text_b": others}),
    ):
        got, expected = served(signatures[task], **inputs), model.predict(data, task=task)
        np.testing.assert_allclose(got["probabilities"], expected.iloc[:, 1:], atol=1e-5)
        assert got["prediction"].astype(str).tolist() == list(map(str, expected["prediction"]))
    [(name, prices)] = served(signatures["price"], text=TEXTS).items()
    np.testing.assert_allclose(prices, model.predict(TEXTS, task="price")[name], atol=1e-3)

    assert served(signatures["tea"], text=[])["probabilities"].shape == (0, 3)
    assert served(signatures["price"], text=TEXTS[:1])[name] == pytest.approx(prices[:1], abs=1e-3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="as many strings"):
        served(signatures["same"], text=["a"], text_b=["b", "c"])


def test_the_encoder_alone_gives_embeddings(command, refused):
    run = make_run(tasks=(), truncation="random", mlm="tied")
    assert "--encoder_only" in refused(*EXPORT, "--run", run)
    assert not Path("out").exists()
    command(*EXPORT, "--run", run, "--encoder_only")
    assert "only for serving" in refused("make_records", "--model=out")
    got = served(tf.saved_model.load("out").signatures["serving_default"], text=SHORT)
    np.testing.assert_allclose(got["embedding"], tfbert.load_run(run).embed(SHORT), atol=1e-5)
