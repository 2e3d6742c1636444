"""The encoders that `--model auto` chooses among. A named model is the only candidate."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfbert.auto.reasons import Reasons
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.pretrained.named_models import E5_SMALL, MULTILINGUAL_MINILM
from tfbert.runtime.errors import TfbertError
from tfbert.settings.model import ModelSettings


@dataclass(frozen=True)
class Candidate:
    """An encoder's name and size, from which its speed is estimated before any download."""

    name: str
    layers: int
    width: int
    max_length: int = 256  # a step's memory grows with the length
    layer_matrices: float = 12  # a layer's weights, in matrices of width by width

    @property
    def weights(self) -> float:
        """The count of weights in the encoder's layers."""
        return self.layer_matrices * self.layers * self.width**2


# From the fastest up. These and the fallback have the same vocabulary.
ENGLISH = (
    Candidate("sentence-transformers/all-MiniLM-L6-v2", layers=6, width=384),
    Candidate(E5_SMALL, layers=12, width=384),
)
FALLBACK = Candidate("tiny", layers=2, width=128)
MULTILINGUAL = Candidate(MULTILINGUAL_MINILM, layers=12, width=384)
LARGE = Candidate(
    "answerdotai/ModernBERT-base", layers=22, width=768, max_length=128, layer_matrices=8.5
)


def describe_as_candidate(model: Model) -> Candidate:
    """Returns the name and size of a loaded model, whose layers may be gated or pruned."""
    encoder = model.encoder
    width = encoder.hidden_size
    layer_weights = encoder.mean_layer_weights
    if encoder.gated:  # the gate is a third kernel of the feed-forward network
        layer_weights += width * encoder.intermediate_size
    max_length = LARGE.max_length if width >= LARGE.width else Candidate.max_length
    return Candidate(
        model.name,
        layers=encoder.num_hidden_layers,
        width=width,
        max_length=min(max_length, encoder.max_position_embeddings),
        layer_matrices=layer_weights / width**2,
    )


def load_available(
    candidates: Sequence[Candidate], reasons: Reasons, *, only_first: bool = False
) -> dict[Candidate, Model]:
    """Loads the candidates in order, and skips with a warning any that cannot be loaded."""
    models = {}
    for candidate in candidates:
        try:
            models[candidate] = open_model(ModelSettings(model=candidate.name)).load()
        except TfbertError as error:
            reasons.warn(f"Skipped {candidate.name}, which could not be loaded.", error)
        if models and only_first:
            break
    return models


def load_first_available(
    candidates: Sequence[Candidate], reasons: Reasons
) -> dict[Candidate, Model]:
    """Loads the first candidate that can be loaded, and raises an error if there is none."""
    models = load_available(candidates, reasons, only_first=True)
    if not models:
        raise TfbertError("No model could be downloaded. Give --model a folder that holds one.")
    return models
