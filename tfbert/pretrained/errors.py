"""The errors that the readers of all model formats raise."""

from tfbert.pretrained.named_models import MULTILINGUAL_MINILM
from tfbert.runtime.errors import TfbertError, first_line


def build_damaged_error(path: object, cause: BaseException) -> TfbertError:
    """Returns the error for a file that could not be parsed."""
    return TfbertError(
        f"{path} is cut short or damaged ({first_line(cause)}). Fetch or copy it again."
    )


def build_no_vocabulary_error(source: object) -> TfbertError:
    """Returns the error for a model that comes without a vocabulary."""
    return TfbertError(
        f"{source} holds no vocabulary. Give --vocab_file its vocab.txt or tokenizer.json."
    )


def build_not_bert_error(source: object, reason: str) -> TfbertError:
    """Returns the error for a model whose architecture tfbert does not have."""
    return TfbertError(
        f"{source} is not a BERT encoder: {reason}. Choose another, such as tiny for English, or "
        f"{MULTILINGUAL_MINILM} for other languages."
    )
