from dataclasses import replace

import keras_hub
import numpy as np

import tfbert
from tests import toys
from tests.outputs import weights
from tests.toy_runs import PRICE, SAME, SHORT, TEA, make_run, printed_code

EXPORT = ("export", "--format=kerashub", "--output_dir=out", "--overwrite")
LONG = " ".join(toys.FILLERS * 3)


def test_keras_hub_gives_the_run_s_answers_and_tfbert_reads_it_back(command):
    run = make_run(tasks=(TEA, SAME, PRICE), truncation="head")
    model, texts = tfbert.load_run(run), [*SHORT, LONG]
    others = [*SHORT[1:], LONG, LONG]
    for task, theirs, ours in (
        ("tea", texts, texts),
        ("same", (texts, others), list(zip(texts, others, strict=True))),
        ("price", texts, texts),
    ):
        loaded = {}
        exec(printed_code(command(*EXPORT, "--run", run, "--task", task)), loaded)
        got = loaded["classifier"].predict(theirs, verbose=0)
        expected = model.predict(ours, task=task).iloc[:, -got.shape[1] :]
        np.testing.assert_allclose(got, expected, atol=1e-5, rtol=1e-5)

    bert = toys.loaded("out")
    assert (bert.encoder, bert.vocabulary) == (toys.CONFIG, toys.VOCABULARY)
    np.testing.assert_equal(bert.weights, {k: v for k, v in weights(run).items() if "bert/" in k})


def test_what_keras_hub_lacks_is_named_and_the_encoder_offered(command, refused):
    run = make_run(config=replace(toys.CONFIG, hidden_act="gelu_erf"), pooling="cls")
    assert "no erf GELU and no --pooling cls" in refused(*EXPORT, "--run", run)
    output = command(*EXPORT, "--run", run, "--encoder_only")
    assert "no erf GELU" in output
    assert "new and untrained" in output
    exec(printed_code(output), loaded := {})
    assert isinstance(loaded["backbone"], keras_hub.models.BertBackbone)
    cls = loaded["backbone"](loaded["prepare"](SHORT))["sequence_output"][:, 0]
    np.testing.assert_allclose(cls, tfbert.load_run(run).embed(SHORT), atol=1e-2)

    relu = make_run("relu", config=replace(toys.CONFIG, hidden_act="relu"))
    assert "no ReLU" in refused(*EXPORT, "--run", relu, "--encoder_only")
    pretraining = make_run("pretraining", tasks=(), mlm="tied")
    assert "--encoder_only" in refused(*EXPORT, "--run", pretraining)
