"""The models as a user of Keras meets them."""

import json
import re
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import tfbert
from tests import plain_bert, processes, toys
from tests.outputs import features, weights
from tests.toy_runs import AWKWARD, PRICE, SAME, SHORT, TEA, make_run
from tfbert.runtime.layout import Features
from tfbert.training.step import TrainStep

TEXTS = [*SHORT, *AWKWARD]


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


def on_top(encoder, layer, output="pooled_output"):
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in Features._fields}
    return keras.Model(inputs, layer(encoder(inputs)[output]))


@pytest.mark.xla
def test_the_manual_s_example_learns_and_its_file_opens_in_a_new_process(toy_model, capsys):
    manual = (Path(__file__).parents[2] / "docs/how-to/keras.md").read_text()
    example = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    assert len([line for line in example.splitlines() if line]) <= 10
    texts, labels = zip(*toys.reviews(400), strict=True)
    names = {"texts": texts, "labels": pd.factorize(np.array(labels))[0]}
    # A toy's random weights have more to learn than a pretrained model's.
    for old, new in (('"tiny"', repr(str(toy_model))), ("3e-4", "5e-3"), ("epochs=3", "epochs=15")):
        assert old in example
        example = example.replace(old, new)
    exec(example, names)

    model, inputs = names["model"], tfbert.load_tokenizer(toy_model)(texts)
    assert np.mean(model.predict(inputs).argmax(axis=1) == names["labels"]) > 0.9
    np.savez("inputs.npz", **inputs)
    program = """
        import keras, numpy, tfbert
        print(keras.saving.load_model("reviews.keras")(dict(numpy.load("inputs.npz"))).numpy().tolist())
    """
    np.testing.assert_allclose(json.loads(processes.python(program)), model(inputs), atol=1e-5)


def test_a_summary_names_the_parts_and_counts_the_weights(capsys):
    run = make_run(tasks=(TEA, PRICE))
    tfbert.load_encoder(run).summary()
    tfbert.load_run(run).keras_model.summary()
    printed, stored = capsys.readouterr().out, weights(run)
    for part in ("Embeddings", "layer_1 (TransformerBlock)", "Pooler", "head_price (TaskHead)"):
        assert part in printed
    assert "(None, 16)" in printed
    for start in ("bert/", ""):
        count = sum(value.size for name, value in stored.items() if name.startswith(start))
        assert f"Total params: {count:,}" in printed


@pytest.mark.parametrize(
    "options", [{}, {"prefix_id": 9, "head_kind": "bert", "pooling": "mean"}], ids=["plain", "rich"]
)
@pytest.mark.xla
def test_a_run_s_keras_model_gives_predict_s_answers_also_from_a_file(options):
    run = make_run(tasks=(TEA, PRICE), **options)
    trained = tfbert.load_run(run)
    trained.keras_model.save("run.keras")
    for model in (trained.keras_model, keras.saving.load_model("run.keras")):
        tea, price = (model(tfbert.load_tokenizer(run, task=t)(TEXTS))[t] for t in trained.tasks)
        expected = trained.predict(TEXTS, task="tea").iloc[:, 1:]
        np.testing.assert_allclose(softmax(tea, axis=1), expected, atol=1e-5)
        np.testing.assert_allclose(price, trained.predict(TEXTS, task="price"), atol=1e-3)


def test_fitting_a_run_s_model_keeps_a_frozen_encoder_and_the_run_s_own_answers():
    trained = tfbert.load_run(run := make_run(tasks=(PRICE,)))
    model, inputs = trained.keras_model, tfbert.load_tokenizer(run)(SHORT)
    answers, before = trained.predict(SHORT), model.get_weights()
    model.encoder.trainable = False
    model.compile("sgd", {"price": "mse"})
    model.fit(inputs, {"price": np.zeros(len(SHORT))}, verbose=0)
    same = [np.array_equal(a, b) for a, b in zip(before, model.get_weights(), strict=True)]
    assert same.count(False) == 2
    assert trained.predict(SHORT).equals(answers)


def test_a_clone_starts_from_random_weights_and_not_from_zeros(toy_model):
    clone = keras.models.clone_model(tfbert.load_encoder(toy_model))
    assert clone.embeddings.words.numpy().std() == pytest.approx(0.0176, rel=0.1)


def test_a_pooling_layer_on_top_leaves_the_padding_out(toy_model):
    pooling = keras.layers.GlobalAveragePooling1D()
    model = on_top(tfbert.load_encoder(toy_model), pooling, "sequence_output")
    got = model.predict(tfbert.load_tokenizer(toy_model)(TEXTS), verbose=0)
    np.testing.assert_allclose(got, tfbert.load_run(toy_model).embed(TEXTS), atol=1e-5)


def test_the_encoder_follows_keras_s_precision_and_predict_does_not(toy_run):
    inputs, exact = tfbert.load_tokenizer(toy_run)(SHORT), tfbert.load_run(toy_run).predict(SHORT)
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        encoder, trained = tfbert.load_encoder(toy_run), tfbert.load_run(toy_run)
        assert encoder(inputs)["sequence_output"].dtype == "bfloat16"
        assert {each.dtype for each in encoder.weights} == {"float32"}
        assert trained.predict(SHORT).equals(exact)
    finally:
        keras.config.set_dtype_policy("float32")


def test_the_loop_trains_the_model_that_a_run_gives(command, toy_model, toy_records, monkeypatch):
    trainers, real_step = [], TrainStep.__call__
    monkeypatch.setattr(TrainStep, "__call__", lambda *a: trainers.append(a[0]) or real_step(*a))
    flags = ("--num_train_steps=2", "--average_weights=false", "--eval_steps=0", "--output_dir=run")
    command("finetune", "--model", toy_model, "--records", toy_records, *flags, "--calibrate=false")
    loaded = tfbert.load_run("run").keras_model
    assert type(trainers[0].model) is type(loaded)
    np.testing.assert_equal(trainers[0].model.get_weights(), loaded.get_weights())


def test_on_jax_and_without_tensorflow_it_gives_the_padded_model_s_outputs_and_trains(toy_model):
    run = make_run(tasks=(TEA, SAME), head_kind="bert", prefix_id=9)
    program = f"""
        import json, keras, numpy as np, tfbert
        from tfbert.models.packing import pack

        keras.utils.set_random_seed(0)
        inputs = tfbert.load_tokenizer("run", task="tea")({SHORT!r})
        encoder, model = tfbert.load_encoder("run"), tfbert.load_run("run").keras_model
        assert tfbert.load_encoder({str(toy_model)!r}).count_params()
        found = inputs | encoder.predict(inputs, verbose=0) | model.predict(inputs, verbose=0)
        found["packed"] = encoder(pack(**inputs))["pooled_output"]
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(1e-2), dict(tea=loss, same=loss))
        labels = dict.fromkeys(["tea", "same"], np.ones(5))
        found["losses"] = model.fit(inputs, labels, epochs=10, verbose=0).history["loss"]
        found["trained"] = model.predict(inputs, verbose=0)["tea"]
        model.save("jax.keras")
        np.savez("found.npz", **found)
        print(keras.backend.backend())
    """
    printed = processes.python(program, ["tensorflow"], KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
    assert printed == "jax\n"
    found, w = np.load("found.npz"), weights(run)
    inputs = Features(*(found[name] for name in Features._fields))
    states, real = plain_bert.sequence_output(w, toys.CONFIG, inputs), inputs.input_mask == 1
    np.testing.assert_allclose(found["sequence_output"][real], states[real], atol=1e-5)
    pooled = np.tanh(plain_bert.dense(w, "bert/pooler/dense", states[:, 0]))
    np.testing.assert_allclose([found["pooled_output"], found["packed"]], [pooled] * 2, atol=1e-5)

    short = inputs.input_mask[:, -1] == 0
    pairs = zip(inputs, (9, 1, 0), strict=True)
    prefixed = Features(*(np.insert(each[short], 1, value, axis=1) for each, value in pairs))
    config = tfbert.load_run(run).keras_model.config
    expected = plain_bert.outputs(w, config, prefixed, "tea")
    np.testing.assert_allclose(found["tea"][short], expected, atol=1e-5)
    assert found["losses"][-1] < found["losses"][0] / 2
    on_tensorflow = keras.saving.load_model("jax.keras")(inputs._asdict())["tea"]
    np.testing.assert_allclose(on_tensorflow, found["trained"], atol=1e-4)


def test_a_run_s_tokenizer_gives_its_records(toy_run, toy_records):
    texts = pd.read_parquet(toy_records / "label/dev.parquet")["text"]
    stored = features(*toy_records.glob("label/dev-*"))
    got = tfbert.load_tokenizer(toy_run)(texts)
    np.testing.assert_equal(got, {name: stored[name] for name in Features._fields})


def test_pairs_get_the_features_of_google_s_script(reference):
    table = pd.read_csv(reference / "classifier_input.tsv", sep="\t", na_filter=False)
    tokenize = tfbert.load_tokenizer(reference / "tf1_checkpoint", max_seq_length=32)
    stored = features(reference / "classifier.tfrecord")
    for data in (table[["text_a", "text_b"]], zip(table["text_a"], table["text_b"], strict=True)):
        np.testing.assert_equal(tokenize(data), {name: stored[name] for name in Features._fields})


def test_a_tokenizer_fits_its_model_s_positions(tmp_path):
    model = toys.save_huggingface(
        tmp_path / "m", config=replace(toys.CONFIG, max_position_embeddings=20)
    )
    assert tfbert.load_tokenizer(model)(TEXTS)["input_ids"].shape == (len(TEXTS), 20)
    assert tfbert.load_tokenizer(model, max_seq_length=8)([])["input_mask"].shape == (0, 8)
    with pytest.raises(tfbert.TfbertError, match="only 20 positions"):
        tfbert.load_tokenizer(model, max_seq_length=21)
    with pytest.raises(tfbert.TfbertError, match="only 20 positions"):
        tfbert.load_encoder(model)(toys.random_features([3], length=21)._asdict())


def test_what_a_model_lacks_is_said_and_never_made_up(toy_model, capsys):
    run = make_run(tasks=(TEA, SAME), pooling="mean")
    inputs = tfbert.load_tokenizer(run, task="same")(SHORT)
    assert list(tfbert.load_encoder(run)(inputs)) == ["sequence_output"]
    assert "has no pooler" in capsys.readouterr().err
    for call, message in (
        (lambda: tfbert.load_tokenizer(run), "has several tasks"),
        (lambda: tfbert.load_tokenizer(toy_model, task="tea"), "has no task 'tea'"),
        (lambda: tfbert.load_tokenizer(toy_model)("one string"), "Give a list"),
        (lambda: tfbert.load_encoder(toy_model)(inputs["input_ids"]), "takes a dict"),
        (lambda: tfbert.load_run(toy_model).keras_model, "Use load_encoder"),
        (lambda: tfbert.load_run(toy_model).predict(SHORT), "First run: finetune --model"),
        (lambda: tfbert.load_run(Path("runs/absent")), "does not exist"),
    ):
        with pytest.raises(tfbert.TfbertError, match=message):
            call()
