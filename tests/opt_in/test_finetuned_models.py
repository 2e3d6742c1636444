"""tfbert predicts as Transformers does: with the hub's fine-tuned models, and with its own runs."""

import json

import numpy as np
import pytest

import tfbert
from tfbert.models.load import open_model

MODELS = (
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilbert-base-cased-distilled-squad",
)
INPUTS = 50
MAX_PASSAGE_CHARACTERS = 700
TOLERANCE = 1e-3


@pytest.fixture(scope="module")
def pairs(data_folder):
    """Questions of XQuAD, each with its passage."""
    pairs = []
    for article in json.loads((data_folder / "xquad/xquad.en.json").read_bytes())["data"]:
        for paragraph in article["paragraphs"]:
            if len(paragraph["context"]) < MAX_PASSAGE_CHARACTERS:
                pairs.append((paragraph["qas"][0]["question"], paragraph["context"]))
    assert len(pairs) >= INPUTS
    return pairs[:INPUTS]


def assert_close(numbers, expected):
    print(f"The numbers differ by at most {np.abs(numbers - np.array(expected)).max():.1e}.")
    np.testing.assert_allclose(numbers, expected, rtol=0, atol=TOLERANCE)


def assert_transformers_agrees(name, pairs, call_in_other_process):
    """Transformers opens a hub model as it is, and a run as its export."""
    stored = open_model(name, is_trained=True).load()
    [task] = stored.tasks
    their_name = name
    if stored.run:
        their_name = tfbert.export(run=name, format="huggingface", output_dir="export")
    model = tfbert.load_run(name)
    sentences = [passage.split(". ")[0] for _, passage in pairs]

    if task.kind == "span":
        expected = call_in_other_process("answer_questions", their_name, pairs)
        assert model.predict(pairs)["prediction"].tolist() == expected
    elif task.kind == "tagging" and task.is_imported:
        spans = []
        for entities in model.predict(sentences)["prediction"]:
            spans.append([[entity["type"], entity["start"], entity["end"]] for entity in entities])
        assert any(spans)
        assert spans == call_in_other_process("find_entities", their_name, sentences)
    elif task.kind == "tagging":
        # No pipeline takes the best valid sequence, as a run's tagger does, so compare the logits.
        features = tfbert.load_tokenizer(name)(sentences)
        logits = np.array(model.keras_model(features)[task.name])[features["input_mask"] > 0]
        assert_close(logits, call_in_other_process("compute_token_logits", their_name, sentences))
    else:
        inputs = pairs if len(task.text) > 1 else [(sentence,) for sentence in sentences]
        numbers = model.predict(inputs).select_dtypes("float").to_numpy()
        assert_close(numbers, call_in_other_process("predict_numbers", their_name, inputs))


def test_a_model_predicts_as_in_transformers(model_name, pairs, call_in_other_process):
    assert_transformers_agrees(model_name, pairs, call_in_other_process)


def test_transformers_gives_the_logits_of_an_exported_tagger(
    data_folder, pairs, call_in_other_process
):
    run = tfbert.finetune(
        model="tiny", data=data_folder / "wnut17/emerging.dev.conll", num_train_steps=10
    )
    assert_transformers_agrees(str(run), pairs, call_in_other_process)
