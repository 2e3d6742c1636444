"""What an encoder can read: how many tokens, and whether it can be trained on sentence pairs."""

from dataclasses import dataclass, replace

from tfbert.pretrained.families import FAMILIES
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import BertConfig
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.settings.make_records import MakeRecordsSettings

MAX_DEFAULT_LENGTH = 512  # a longer row costs memory by its square, even for short texts
_EMBEDDING_LENGTH = 128  # as in Google's extract_features.py, which also keeps a text's head


@dataclass(frozen=True)
class Limits:
    """What records must keep to, for an encoder to be trained on them."""

    positions: int
    why_no_nsp: str = ""  # empty if next-sentence prediction can be trained


def find_limits(config: BertConfig) -> Limits:
    """Returns the limits of an encoder with this config."""
    family = FAMILIES[config.family]
    why_no_nsp = ""
    if not family.has_nsp:
        why_no_nsp = f"{family.title} has no head for it"
    elif config.type_vocab_size < 2:
        why_no_nsp = "the model has no segment ids to tell the two texts apart"
    return Limits(config.max_position_embeddings, why_no_nsp)


def check_length(limits: Limits | None, length: int) -> None:
    """Raises an error if the encoder is known to have fewer positions than --max_seq_length."""
    if limits and length > limits.positions:
        raise TfbertError(
            f"--max_seq_length is {length}, but the model has only {limits.positions} positions. "
            "Lower it, or name another --model."
        )


def check_nsp(limits: Limits | None, vocabulary: Vocabulary, advice: str) -> None:
    """Raises an error unless next-sentence prediction can be trained. A flag follows `advice`."""
    cause = limits.why_no_nsp if limits else ""
    has_bert_pairs = vocabulary.special.separators == 1 and vocabulary.special.second_segment == 1
    if not cause and not has_bert_pairs:
        cause = "the tokenizer gives no segment ids to tell the two texts apart"
    if cause:
        raise TfbertError(
            f"NSP cannot be trained, because {cause}. {advice} --next_sentence false."
        )


def make_default_layout(
    vocabulary: Vocabulary, config: BertConfig, length: int | None = None
) -> Layout:
    """Returns the layout of a model that tfbert has not trained. It keeps the head of a text."""
    length = min(length or _EMBEDDING_LENGTH, MAX_DEFAULT_LENGTH, config.max_position_embeddings)
    return Layout(length, "head").for_vocabulary(vocabulary)


def resize_layout(layout: Layout, max_seq_length: int | None, config: BertConfig) -> Layout:
    """Returns the layout at the length that a caller asks for, if the encoder allows that."""
    if max_seq_length is None:
        return layout
    checked = MakeRecordsSettings(max_seq_length=max_seq_length)
    length = checked.max_seq_length or 0
    positions = config.max_position_embeddings
    if length > positions:
        raise TfbertError(
            f"max_seq_length is {length}, but the model has only {positions} positions. Lower it."
        )
    return replace(layout, max_seq_length=length)
