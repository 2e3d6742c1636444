"""Writes a BERT with random weights, in Hugging Face's layout. Speed does not depend on them."""

import json
import shutil

import numpy as np
from safetensors.numpy import save_file


def write_random_model(folder, shape, vocab_file):
    """Writes a new folder with a model of this shape, which is its layers and its width."""
    layers, width = shape
    vocab_size = vocab_file.read_bytes().count(b"\n")
    rng = np.random.default_rng(0)
    tensors = {}
    for name, tensor_shape in _list_shapes(layers, width, vocab_size).items():
        mean = 1.0 if name.endswith("LayerNorm.weight") else 0.0
        tensors[f"bert.{name}"] = np.float32(rng.normal(mean, 0.02, tensor_shape))
    config = {
        "model_type": "bert",
        "vocab_size": vocab_size,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // 64,
        "intermediate_size": 4 * width,
        "hidden_act": "gelu_pytorch_tanh",
    }
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(vocab_file, folder)


def _list_shapes(layers, width, vocab_size):
    # The layers that have both a weight and a bias, with the weight's shape.
    parts = {"embeddings.LayerNorm": (width,), "pooler.dense": (width, width)}
    for layer in range(layers):
        block = f"encoder.layer.{layer}"
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            parts[f"{block}.attention.{part}"] = (width, width)
        parts[f"{block}.intermediate.dense"] = (4 * width, width)
        parts[f"{block}.output.dense"] = (width, 4 * width)
        parts[f"{block}.attention.output.LayerNorm"] = (width,)
        parts[f"{block}.output.LayerNorm"] = (width,)

    shapes = {f"{part}.weight": shape for part, shape in parts.items()}
    shapes |= {f"{part}.bias": shape[:1] for part, shape in parts.items()}
    for matrix, rows in (("word", vocab_size), ("position", 512), ("token_type", 2)):
        shapes[f"embeddings.{matrix}_embeddings.weight"] = (rows, width)
    return shapes
