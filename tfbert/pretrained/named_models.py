"""The models that tfbert knows by name: Google's sizes of BERT, and the encoders it recommends."""

from pathlib import Path

from tfbert.runtime.choices import Hub

E5_SMALL = "intfloat/e5-small-v2"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_TFHUB = "https://tfhub.dev/tensorflow"
# What each hub calls each size.
SIZES: dict[Hub, dict[str, str]] = {
    "huggingface": {
        "tiny": "google/bert_uncased_L-2_H-128_A-2",
        "mini": "google/bert_uncased_L-4_H-256_A-4",
        "small": "google/bert_uncased_L-4_H-512_A-8",
        "medium": "google/bert_uncased_L-8_H-512_A-8",
        "base": "google-bert/bert-base-uncased",
    },
    "tfhub": {
        "tiny": f"{_TFHUB}/small_bert/bert_en_uncased_L-2_H-128_A-2/2",
        "mini": f"{_TFHUB}/small_bert/bert_en_uncased_L-4_H-256_A-4/2",
        "small": f"{_TFHUB}/small_bert/bert_en_uncased_L-4_H-512_A-8/2",
        "medium": f"{_TFHUB}/small_bert/bert_en_uncased_L-8_H-512_A-8/2",
        "base": f"{_TFHUB}/bert_en_uncased_L-12_H-768_A-12/4",
    },
    "kerashub": {
        "tiny": "bert_tiny_en_uncased",
        "small": "bert_small_en_uncased",
        "medium": "bert_medium_en_uncased",
        "base": "bert_base_en_uncased",
    },
}
MAX_POSITIONS_OF_SIZES = 512  # the same for all, so it is known without a download


def is_size(model: str | Path) -> bool:
    """Returns whether `--model` names one of Google's sizes, such as `tiny`."""
    return model in SIZES["huggingface"]
