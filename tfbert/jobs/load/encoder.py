"""load_encoder: any model's encoder as a Keras model, to build on."""

from pathlib import Path
from typing import TYPE_CHECKING

from tfbert.io.console import warn
from tfbert.io.remote import local_copies, localize_model
from tfbert.models.load import open_model
from tfbert.pretrained.weights import has_pooler
from tfbert.runtime.errors import TfbertError

if TYPE_CHECKING:
    import keras


def load_encoder(model: str | Path) -> "keras.Model":
    """Returns the encoder of a run or of any pretrained model, as a Keras model.

    Its outputs are `sequence_output` and, if the encoder has a pooler, `pooled_output`.

    Example:
        >>> features = load_tokenizer("tiny")(["My favourite tea."])
        >>> load_encoder("tiny")(features)["pooled_output"]
    """
    # These load Keras.
    from tfbert.models.bert import Encoder
    from tfbert.models.variables import build_from_weights

    with local_copies():
        loaded = open_model(localize_model(model)).load()
    if loaded.is_export:
        raise TfbertError(
            f"{loaded.display_name} is an ONNX export, and holds no Keras model. Name its run."
        )
    with_pooler = has_pooler(loaded.weights)
    if not with_pooler:
        warn(f"{loaded.display_name} has no pooler, so its encoder gives no `pooled_output`.")
    return build_from_weights(loaded.weights, Encoder, loaded.encoder, with_pooler)
