import keras_hub
import numpy as np

from tests import toys
from tfbert.model.encoder import encode
from tfbert.model.layers import Layers
from tfbert.pretrained.sources import load_pretrained
from tfbert.records.packing import pack


def test_outputs_equal_keras_hub_s_from_the_same_folder(tmp_path):
    tensors = {f"bert.{name}": value for name, value in toys.huggingface_tensors().items()}
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
        for name, value in tensors.items()
    }
    folder = toys.save_huggingface(tmp_path / "m", tensors, toys.CONFIG)
    features = toys.random_features([16, 3, 9, 5])
    inputs = dict(zip(("token_ids", "padding_mask", "segment_ids"), features, strict=True))
    expected = keras_hub.models.BertBackbone.from_preset(str(folder))(inputs)["sequence_output"]

    bert, packed = load_pretrained(str(folder)), pack(*features)
    got = encode(Layers(bert.config, bert.weights), packed).numpy()
    for example, mask in enumerate(features.input_mask):
        ours = got[packed.example_ids.ravel() == example]
        np.testing.assert_allclose(ours, expected[example][mask == 1], atol=1e-5)
