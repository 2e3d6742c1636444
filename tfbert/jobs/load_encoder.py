"""load_encoder: a pretrained or fine-tuned BERT, as a Keras model."""

from pathlib import Path

import keras

from tfbert.buckets.copies import local_copies, local_model
from tfbert.configs.weights import has_pooler
from tfbert.console import warn
from tfbert.errors import TfbertError
from tfbert.model.encoder import Encoder
from tfbert.model.variables import from_weights
from tfbert.runs.opening import open_model


def load_encoder(model: str | Path) -> keras.Model:
    """The encoder of anything that --model takes. It gives `sequence_output` and `pooled_output`.

    load_encoder("tiny")(load_tokenizer("tiny")(["My favourite tea."]))["pooled_output"]
    """
    with local_copies():
        run, weights = open_model(local_model(model), embeds=False)
    if run.is_export:
        raise TfbertError(
            f"{run.name} is an ONNX export, which holds no Keras model. Name its run."
        )
    if not has_pooler(weights):
        warn(f"{run.name} has no pooler, so its encoder gives no `pooled_output`.")
    return from_weights(weights, Encoder, run.model.encoder, has_pooler(weights))
