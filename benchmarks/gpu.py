"""Times tfbert's step on JAX beside PyTorch, for a GPU machine without TensorFlow.

    python benchmarks/gpu.py --pytorch PYTHON

The model, the loss and the optimizer are tfbert's own. It checks some steps against the CPU's, and
then times them in bfloat16. The weights are random, and the examples have about the lengths of
reviews. Without a GPU, all of it runs on the CPU.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

# This script does without common.py, which chooses TensorFlow as the back end.
os.environ["KERAS_BACKEND"] = "jax"
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import jax
import keras
import numpy as np

from benchmarks.tables import format_header, format_row
from tfbert.kinds import kind_of
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.packing import pack_batches
from tfbert.models.variables import build_from_weights, get_named_variables
from tfbert.pretrained.shapes import list_model_shapes
from tfbert.pretrained.weights import initialize_weights
from tfbert.runtime.layout import Features, Layout
from tfbert.runtime.model_config import BertConfig, HeadConfig, ModelConfig
from tfbert.runtime.task import Task
from tfbert.training.batches.batch import Batch, Targets
from tfbert.training.losses import MultitaskObjective, TaskLoss
from tfbert.training.optimizer import AdamWeightDecay

# Layers and width.
_SHAPES = {"tiny": (2, 128), "mini": (4, 256), "small": (4, 512), "base": (12, 768)}
_BATCH_SIZE = 32
_LENGTH = 128
_CLASSES = 5
_VOCABULARY_SIZE = 30_522
_WEIGHT_DECAY = 0.01
_CHECKED_STEPS = 3
_MAX_FLOAT32_ERROR = 1e-3
_MAX_BFLOAT16_ERROR = 0.05


class Measurement(NamedTuple):
    """How fast the steps are, and how far their first losses are from the CPU's."""

    throughput: float  # in examples per second
    float32_error: float
    bfloat16_error: float


def trainer(config, weights, dtype, rate=1e-4):
    """Returns a function that takes steps, and the first state of the weights and the optimizer.

    The function maps a state and stacked batches to the next state and each step's loss.
    """
    layout = Layout(_LENGTH, "head")
    model = build_from_weights(weights, MultitaskModel, config, layout, dtype=dtype)
    variables = get_named_variables(model)
    objective = MultitaskObjective((TaskLoss({"label": kind_of(Task("label"))}),))
    adam = AdamWeightDecay(_WEIGHT_DECAY, dict.fromkeys(variables, 1.0))

    def compute_loss(values, batch):
        with keras.StatelessScope([(variables[name], value) for name, value in values.items()]):
            return objective(model, batch, {}, 1).total

    def take_step(state, batch):
        values = {name: state[name] for name in variables}
        loss, gradients = jax.value_and_grad(compute_loss)(values, batch)
        changes, _ = adam.apply_gradients(state, gradients, rate)
        return state | changes, loss

    def take_steps(state, batches):
        return jax.lax.scan(take_step, state, batches)

    first_weights = {name: weights[name] for name in variables}
    first_state = first_weights | adam.create_state(first_weights)
    return jax.jit(take_steps, donate_argnums=0), first_state


def make_stacked_batches(lengths):
    """Returns random batches of one shape, as on a GPU. `lengths` is [steps, examples]."""
    mask = np.int32(np.arange(_LENGTH) < lengths[..., None])
    ids = mask * np.random.default_rng(0).integers(1000, _VOCABULARY_SIZE, mask.shape, np.int32)
    features = Features(ids, mask, np.zeros_like(mask))
    most_rows = max(len(packed.input_ids) for packed in pack_batches(features, rounding=int))

    examples = np.arange(_BATCH_SIZE, dtype=np.int32)
    ones = np.ones(_BATCH_SIZE, np.float32)
    targets = Targets(
        examples=examples,
        labels=examples % _CLASSES,
        loss_weights=ones / _BATCH_SIZE,
        class_weights=ones,
    )
    batches = [
        Batch(packed, {"label": targets}, dropout_seed=np.int32(step), noise_seeds=examples)
        for step, packed in enumerate(pack_batches(features, rounding=lambda _: most_rows))
    ]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *batches)


def compute_exact_losses(config, weights, batches, device):
    """Returns the losses of the first steps on a device, in float32 at its full precision."""
    take_steps, state = trainer(config, weights, "float32")
    first_batches = jax.tree.map(lambda array: array[:_CHECKED_STEPS], batches)
    with jax.default_matmul_precision("highest"):
        _, losses = take_steps(jax.device_put(state, device), jax.device_put(first_batches, device))
    return np.array(losses)


def measure_tfbert(size, lengths, rounds):
    """Returns the Measurement of a model of this size."""
    layers, width = _SHAPES[size]
    encoder = BertConfig(
        vocab_size=_VOCABULARY_SIZE,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        intermediate_size=4 * width,
    )
    config = ModelConfig(encoder, (HeadConfig("label", _CLASSES),))
    weights = initialize_weights(list_model_shapes(config), encoder, seed=0)
    batches = make_stacked_batches(lengths)

    cpu_losses = compute_exact_losses(config, weights, batches, jax.devices("cpu")[0])
    float32_losses = compute_exact_losses(config, weights, batches, jax.devices()[0])
    take_steps, state = trainer(config, weights, "mixed_bfloat16")
    state, losses = take_steps(state, batches)  # this compiles
    bfloat16_losses = np.array(losses)[:_CHECKED_STEPS]

    seconds = []
    for _ in range(rounds):
        began = time.perf_counter()
        state, _ = jax.block_until_ready(take_steps(state, batches))
        seconds.append(time.perf_counter() - began)
    return Measurement(
        throughput=lengths.size / np.median(seconds),
        float32_error=float(np.abs(float32_losses - cpu_losses).max()),
        bfloat16_error=float(np.abs(bfloat16_losses - cpu_losses).max()),
    )


def measure_pytorch(python, size, lengths, rounds):
    """Returns PyTorch's examples per second: eager, and compiled."""
    script = Path(__file__).with_name("trials") / "gpu_pytorch.py"
    command = [python, script, *_SHAPES[size], rounds, *lengths.ravel()]
    printed = subprocess.check_output([str(word) for word in command])
    return [float(word) for word in printed.split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pytorch", required=True, help="the python of PyTorch's environment")
    parser.add_argument("--sizes", nargs="+", choices=_SHAPES, default=["mini", "small", "base"])
    parser.add_argument("--steps", type=int, default=50, help="in a round")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    lengths = np.random.default_rng(0).lognormal(4.35, 0.7, (flags.steps, _BATCH_SIZE))
    lengths = lengths.clip(8, _LENGTH).astype(int)

    print(f"Examples per second, on: {jax.devices()[0].device_kind}")
    contenders = ["tfbert", "PyTorch, eager", "compiled"]
    print(format_header("", *contenders, "Times the faster", "Loss off by", "in bfloat16"))
    for size in flags.sizes:
        ours = measure_tfbert(size, lengths, flags.rounds)
        if ours.float32_error > _MAX_FLOAT32_ERROR or ours.bfloat16_error > _MAX_BFLOAT16_ERROR:
            sys.exit(
                f"With {size}, the losses are {ours.float32_error} and {ours.bfloat16_error} from "
                "the CPU's."
            )
        theirs = measure_pytorch(flags.pytorch, size, lengths, flags.rounds)
        cells = [f"{throughput:,.0f}" for throughput in (ours.throughput, *theirs)]
        cells.append(f"{ours.throughput / max(theirs):.2f}")
        cells += [f"{ours.float32_error:.0e}", f"{ours.bfloat16_error:.0e}"]
        print(format_row(size, *cells), flush=True)


if __name__ == "__main__":
    main()
