"""What the reader of each model format returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tfbert.runtime.arrays import Arrays
from tfbert.runtime.model_config import BertConfig
from tfbert.runtime.vocabulary import Vocabulary


class RawEncoder(NamedTuple):
    """An encoder as it was read. The weights have our names and layouts, but are not checked."""

    config: BertConfig
    weights: Arrays


@dataclass(frozen=True)
class ModelSource:
    """Functions that each load one part of a model, so that a tokenizer fetches no weights."""

    # It takes a `do_lower_case` that overrides the model's own, or None.
    vocabulary: Callable[[bool | None], Vocabulary]
    encoder: Callable[[], RawEncoder]
    # Only for a format whose config can be read without the weights.
    config: Callable[[], BertConfig] | None = None
    # The name or folder of a model in Hugging Face's layout, whose other files say more.
    hub_name: str | None = None
