"""Each export of a real run, opened by its own library without tfbert, predicts as the run does."""

import sys

import numpy as np
import pytest

import tfbert
from tfbert.runtime.activations import softmax

REVIEWS = 1000
MAX_SHORT_CHARACTERS = 300
TOLERANCE = 1e-4
AWKWARD_TEXTS = [
    "",
    " ",
    "\x00\u200b",
    "Café 茶 😀 Straße",
    "[SEP] &amp; <b>a</b>",
    "a" * 999,
    "so " * 99_999,
]


@pytest.fixture(scope="module")
def run(data_folder, tmp_path_factory):
    """A Fine Foods run with the linear head on the pooler, which every format can hold."""
    folder = tmp_path_factory.mktemp("finefoods")
    records = tfbert.make_records(
        dataset="finefoods",
        data=data_folder / "finefoods/Reviews.csv",
        output_dir=folder / "records",
    )
    return tfbert.finetune(
        model="tiny",
        records=records,
        pooling="pooler",
        num_train_steps=20,
        output_dir=folder / "run",
    )


@pytest.fixture(scope="module")
def plain_reviews(reviews):
    """Short ones without HTML, since other tokenizers have no head+tail and no clean-up."""
    short = [text for text in reviews if len(text) < MAX_SHORT_CHARACTERS]
    return [text for text in short if "<" not in text and "&" not in text][:REVIEWS]


def predict_with_encoder_alone(run, texts):
    """Returns the probabilities without the n-gram model, which only a SavedModel holds here."""
    features = tfbert.load_tokenizer(run)(texts)
    [logits] = tfbert.load_run(run).keras_model.predict(features, verbose=0).values()
    return softmax(logits)


def assert_close(probabilities, expected):
    print(f"The probabilities differ by at most {np.abs(probabilities - expected).max():.1e}.")
    np.testing.assert_allclose(probabilities, expected, rtol=0, atol=TOLERANCE)


def test_a_savedmodel_gives_the_probabilities_of_predict(run, reviews, call_in_other_process):
    texts = [*reviews[:REVIEWS], max(reviews, key=len), *AWKWARD_TEXTS]
    export = tfbert.export(run=run, format="savedmodel", output_dir="export")
    probabilities = call_in_other_process(
        "classify_with_savedmodel", export, texts, python=sys.executable
    )
    expected = tfbert.load_run(run).predict(texts).filter(like="probability_").to_numpy()
    assert_close(probabilities, expected)


def test_kerashub_gives_the_probabilities_of_the_encoder(run, plain_reviews, call_in_other_process):
    export = tfbert.export(run=run, format="kerashub", output_dir="export")
    probabilities = call_in_other_process(
        "classify_with_kerashub", export, plain_reviews, python=sys.executable
    )
    assert_close(probabilities, predict_with_encoder_alone(run, plain_reviews))


def test_transformers_gives_the_probabilities_of_the_encoder(
    run, plain_reviews, call_in_other_process
):
    export = tfbert.export(run=run, format="huggingface", output_dir="export")
    probabilities = call_in_other_process("classify_with_transformers", export, plain_reviews)
    assert_close(probabilities, predict_with_encoder_alone(run, plain_reviews))
