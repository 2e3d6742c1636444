"""Real pretrained models give the token ids and the outputs that they give in Transformers."""

import numpy as np
import tensorflow as tf

import tfbert
from tfbert.exports.savedmodel.tokenizer import GraphWordPiece
from tfbert.models.load import open_model
from tfbert.models.packing import Packed, pack
from tfbert.runtime.tokenizer import build_tokenizer

MODELS = (
    "google/bert_uncased_L-2_H-128_A-2",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
)
LENGTH = 256  # over ModernBERT's local window of 128
TOLERANCE = 1e-4
# No word ends in a capital sigma, which Google lowers to its final form and Transformers does not.
AWKWARD_TEXTS = [
    "",
    " ",
    "  two  spaces \t\r\n and a line  ",
    "don't re-use e.g. $3.50, 1/2 or #tags",
    "Café, cafe\u0301, Straße, İstanbul, ǅ, ﬁ, ①",
    "zero\u200bwidth, no\xa0break, soft\xadhyphen",
    "Привет, как дела?",
    "Καλημέρα, ΕΛΛΑΔΑ",
    "مرحبا بالعالم",
    "שלום עולם",
    "नमस्ते दुनिया",
    "我的卡还没到。",
    "カードがまだ届きません",
    "카드가 아직 안 왔어요",
    "สวัสดีชาวโลก",
    "ሰላም ዓለም",
    "😀 👨\u200d👩\u200d👧 ❤\ufe0f 🇫🇷",
    "\uff26\uff55\uff4c\uff4c width",
    "a\x00b\x1fc\ufffd",
]


def list_differing_texts(texts, ids, expected_ids):
    rows = zip(texts, ids, expected_ids, strict=True)
    return [text for text, ours, theirs in rows if ours != theirs]


def test_the_token_ids_are_those_of_transformers(model_name, reviews, call_in_other_process):
    texts = [*reviews, *AWKWARD_TEXTS]
    expected = call_in_other_process("tokenize", model_name, texts)

    vocabulary = open_model(model_name).vocabulary
    ids = build_tokenizer(vocabulary)(texts).to_list()
    assert list_differing_texts(texts, ids, expected) == []

    if vocabulary.rules:  # it is a WordPiece, so a SavedModel can hold it
        tokens = GraphWordPiece(vocabulary)(tf.constant(texts))
        ids = tf.RaggedTensor.from_row_lengths(tokens.ids, tokens.lengths).to_list()
        assert list_differing_texts(texts, ids, expected) == []


def test_the_outputs_are_those_of_transformers(model_name, reviews, call_in_other_process):
    # Three long pairs that fit, and three short ones that share a packed row.
    long_texts = [text for text in reviews if 600 < len(text) < 650 and "<" not in text]
    first_texts = [*long_texts[:3], *AWKWARD_TEXTS[-3:]]
    pairs = list(zip(first_texts, AWKWARD_TEXTS[3:9], strict=True))
    expected = call_in_other_process("encode", model_name, pairs, LENGTH)

    features = tfbert.load_tokenizer(model_name, max_seq_length=LENGTH)(pairs)
    np.testing.assert_array_equal(features["input_ids"], expected["input_ids"])

    encoder = tfbert.load_encoder(model_name)
    padded_states = encoder(features)["sequence_output"][features["input_mask"] == 1]
    packed = pack(**features)
    outputs = encoder(Packed(*map(tf.constant, packed)))
    packed_states = np.concatenate(
        [outputs["sequence_output"][packed.example_ids == row] for row in range(len(pairs))]
    )

    errors = {
        "padded": np.abs(np.array(padded_states) - expected["hidden_states"]).max(),
        "packed": np.abs(packed_states - expected["hidden_states"]).max(),
    }
    if "pooled_output" in outputs and expected["pooled"] is not None:
        errors["pooled"] = np.abs(np.array(outputs["pooled_output"]) - expected["pooled"]).max()
    largest_error = np.max(list(errors.values()))
    print(
        f"The outputs differ by {largest_error:.1e}. Transformers' own differ from its float64 "
        f"ones by {expected['rounding_error']:.1e}."
    )
    assert largest_error < max(TOLERANCE, 2 * expected["rounding_error"]), errors
