"""Each family's ids, outputs and exports, against those of Transformers itself."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from safetensors.numpy import load_file
from scipy import special
from seqeval.metrics.sequence_labeling import get_entities

import tfbert
from tests import toys
from tests.pretrained.families.models import INPUTS, MODELS, NAMES, copied, expected
from tfbert.models.packing import Packed, pack
from tfbert.runtime.tokenizer import build_tokenizer

THEIRS = {"input_ids": "input_ids", "input_mask": "attention_mask", "segment_ids": "token_type_ids"}


def features(recorded, given):
    return {ours: recorded[f"{given}/{theirs}"].astype(np.int32) for ours, theirs in THEIRS.items()}


@pytest.mark.parametrize("name", NAMES)
def test_the_features_are_those_of_its_tokenizer(name):
    tokenizer = tfbert.load_tokenizer(copied(name), max_seq_length=128)
    for given, data in INPUTS.items():
        np.testing.assert_equal(tokenizer(data), features(expected(name), given))


@pytest.mark.parametrize(("name", "head"), MODELS)
def test_the_outputs_are_the_same_padded_and_packed(name, head):
    folder, recorded = copied(name, head), expected(name)
    own = {k: np.concatenate([features(recorded, g)[k] for g in INPUTS]) for k in THEIRS}
    hidden, logits = (
        np.concatenate([recorded[f"{given}/{head}/{part}"] for given in INPUTS])
        for part in ("hidden", "logits")
    )
    is_token, packed = own["input_mask"] == 1, pack(*own.values())
    assert len(packed.input_ids) < len(is_token)
    if head == "MaskedLM":
        bert = toys.loaded(folder)
        found = toys.pretraining_logits(bert, packed, np.ones((len(is_token), 1)))["mlm"]
        np.testing.assert_allclose(found, logits, atol=1e-4)
        found = tfbert.load_encoder(folder)(own)["sequence_output"]
        np.testing.assert_allclose(found[is_token], hidden, atol=1e-4)
        return
    model = tfbert.load_run(folder).keras_model
    if head == "TokenClassification":
        logits = logits[:, [2, 0, 1, 3, 4]]  # O comes first
    for inputs in (own, Packed(*map(tf.constant, packed))):
        found = model(inputs)["label"].numpy()
        np.testing.assert_allclose(found[is_token] if found.ndim == 3 else found, logits, atol=1e-4)


@pytest.mark.parametrize(("name", "head"), [each for each in MODELS if each[1] != "MaskedLM"])
def test_its_export_has_the_files_that_transformers_wrote(command, name, head):
    folder = copied(name, head)
    command("export", "--run", folder, "--format=huggingface", "--output_dir=out")
    ours, theirs = (load_file(each / "model.safetensors") for each in (Path("out"), folder))
    own, config = (json.loads((each / "config.json").read_text()) for each in (Path("out"), folder))
    order = [2, 0, 1, 3, 4] if head == "TokenClassification" else slice(None)
    for key in theirs:
        theirs[key] = (
            theirs[key][order] if key in ("classifier.weight", "classifier.bias") else theirs[key]
        )
        if key.startswith("roberta.embeddings.position"):
            theirs[key][:2] = 0  # no token reads these
    np.testing.assert_equal(ours, theirs)
    assert own["architectures"] == config["architectures"]
    before, after = (toys.loaded(m) for m in (folder, "out"))
    assert (after.encoder, after.vocabulary) == (before.encoder, before.vocabulary)


def test_a_classifier_answers_texts_and_pairs_with_its_own_names(command):
    folder, recorded = copied("roberta", "SequenceClassification"), expected("roberta")
    model = tfbert.load_run(folder)
    for given, data in INPUTS.items():
        chances = special.softmax(recorded[f"{given}/SequenceClassification/logits"], axis=1)
        found = model.predict(data)
        assert list(found)[1:] == ["probability_good", "probability_bad", "probability_fair"]
        np.testing.assert_allclose(found.iloc[:, 1:], chances, atol=1e-4)

    # A table may give the labels by their ids.
    rows = [
        (*pair, index) for pair, index in zip(INPUTS["pairs"], chances.argmax(axis=1), strict=True)
    ]
    flags = ("--run", folder, "--data", toys.write_table(Path("t.csv"), ["a", "b", "label"], rows))
    command("evaluate", *flags, "--text", "a", "b", "--output_file=scores.json")
    assert json.loads(Path("scores.json").read_text())["overall"] == 1
    command("predict", *flags, "--text", "a", "b", "--output_file=out.csv")
    assert pd.read_csv("out.csv")["prediction"].tolist() == found["prediction"].tolist()


def test_a_tagger_takes_each_word_s_likeliest_tag_also_in_its_savedmodel(command):
    folder, recorded = copied("bert-added"), expected("bert-added")
    model, words = tfbert.load_run(folder), INPUTS["texts"][0].replace(",", " ,")[:-1].split()
    vocabulary = toys.loaded(folder).vocabulary
    pieces = [vocabulary.tokens[n] for n in recorded["texts/input_ids"][0]]
    firsts = [n for n in range(1, pieces.index("[SEP]")) if not pieces[n].startswith("##")]
    names = np.array(["B-LOC", "I-LOC", "O", "B-PER", "I-PER"])
    theirs = names[recorded["texts/TokenClassification/logits"][firsts].argmax(axis=1)].tolist()
    [ours] = model.predict([[*words, "."]])["prediction"]
    assert get_entities(ours) == get_entities(theirs) != []

    command("export", "--run", folder, "--format=savedmodel", "--output_dir=out")
    served = tf.saved_model.load("out").signatures
    found = served["label/words"](words=tf.constant([[*words, "."]]))["prediction"]
    assert [tag.decode() for tag in found[0].numpy()] == ours
    found = served["label"](text=tf.constant(INPUTS["texts"]))
    for n, entities in enumerate(model.predict(INPUTS["texts"])["prediction"]):
        for key in ("start", "end"):
            assert [x for x in found[key][n].numpy() if x >= 0] == [e[key] for e in entities]


@pytest.mark.parametrize("name", ["roberta", "xlm-roberta"])
def test_offsets_leave_the_spaces_out_and_cover_the_rest(name):
    tokenizer = build_tokenizer(toys.loaded(copied(name)).vocabulary)
    for text, offsets in zip(INPUTS["texts"], tokenizer.offsets(INPUTS["texts"]), strict=True):
        covered = {n for start, end in offsets for n in range(start, end)}
        assert covered == {n for n, each in enumerate(text) if not each.isspace()}
