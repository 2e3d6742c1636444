"""What `--model` can name."""

from pathlib import Path

from tfbert.errors import TfbertError, listing
from tfbert.pretrained import huggingface
from tfbert.pretrained.bert import Pretrained
from tfbert.text.vocabulary import Vocabulary

SIZES = {
    "tiny": "google/bert_uncased_L-2_H-128_A-2",
    "mini": "google/bert_uncased_L-4_H-256_A-4",
    "small": "google/bert_uncased_L-4_H-512_A-8",
    "medium": "google/bert_uncased_L-8_H-512_A-8",
    "base": "google-bert/bert-base-uncased",
}


def load_pretrained(model: str) -> Pretrained:
    if model in SIZES:
        # Google trained these with the tanh GELU, whatever their converted configs say.
        return huggingface.load(SIZES[model], plain_gelu="gelu_tanh", do_lower_case=True)
    return huggingface.load(_known(model), plain_gelu="gelu_erf", do_lower_case=None)


def load_vocabulary(model: str) -> Vocabulary:
    """A model's vocabulary, without its weights."""
    if model in SIZES:
        return huggingface.load_vocabulary(SIZES[model], do_lower_case=True)
    return huggingface.load_vocabulary(_known(model), do_lower_case=None)


def _known(model: str) -> str:
    if not Path(model).is_dir() and "/" not in model and "bert" not in model.lower():
        raise TfbertError(
            f"Unknown model {model!r}. Use one of {listing(SIZES)}, a folder, or a Hugging Face "
            "name such as google-bert/bert-base-cased."
        )
    return model
