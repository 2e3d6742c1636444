"""What a model can read, so that records are never made for one that training would refuse."""

from dataclasses import dataclass
from pathlib import Path

from tfbert.configs.model import BertConfig
from tfbert.errors import TfbertError
from tfbert.pretrained import checkpoint
from tfbert.pretrained.bert import check_vocabulary_fits, checked_shapes
from tfbert.pretrained.families import FAMILIES
from tfbert.pretrained.sources import POSITIONS_OF_SIZES, find_source, is_size
from tfbert.runs.folder import read_weights
from tfbert.runs.start import as_run
from tfbert.settings.common import AUTO, VocabularySettings
from tfbert.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Limits:
    positions: int
    lacks_nsp: str = ""  # why


def start_limits(settings: VocabularySettings, vocabulary: Vocabulary) -> Limits | None:
    """What the model can read, if one is known. Refuses a model that `load_start` would refuse.

    A hub's model is judged by its config, where that comes apart from its weights.
    """
    model = settings.model
    if model is None and settings.vocab_file is not None:
        return None
    if model is None or model == AUTO or is_size(model):
        return Limits(POSITIONS_OF_SIZES)
    if run := as_run(model):
        config, weights = run.model.encoder, read_weights(run)
    elif (prefix := checkpoint.find_prefix(Path(model))) and not checkpoint.has_config(prefix):
        return None  # finetune may still be given --bert_config_file
    elif (source := find_source(model, settings.hub)).config and not Path(model).exists():
        config, weights = source.config(), None
    else:
        config, weights = source.encoder()
    check_vocabulary_fits(str(model), config, vocabulary)
    if weights is not None:
        checked_shapes(str(model), config, weights)
    return limits_of(config)


def limits_of(config: BertConfig) -> Limits:
    family, cause = FAMILIES[config.family], ""
    if not family.HAS_NSP:
        cause = f"{family.TITLE} has no head for it"
    elif config.type_vocab_size < 2:
        cause = "the model has no segment ids to tell the two texts apart"
    return Limits(config.max_position_embeddings, cause)


def check_limits(limits: Limits | None, length: int) -> None:
    if limits and length > limits.positions:
        raise TfbertError(
            f"--max_seq_length is {length}, but the model has only {limits.positions} positions. "
            "Lower it, or name another --model."
        )


def check_nsp(limits: Limits | None, vocabulary: Vocabulary, cure: str) -> None:
    cause = limits.lacks_nsp if limits else ""
    if not cause and (vocabulary.special.separators, vocabulary.special.second_segment) != (1, 1):
        cause = "the tokenizer gives no segment ids to tell the two texts apart"
    if cause:
        raise TfbertError(f"NSP cannot be trained, because {cause}. {cure} --next_sentence false.")
