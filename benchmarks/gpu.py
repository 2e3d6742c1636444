"""Our model, loss and optimizer on JAX, beside PyTorch, for a GPU machine without TensorFlow.

    python benchmarks/gpu.py --pytorch PYTHON

It checks some steps against the CPU's, and then times them in bfloat16. The weights are random, and
the examples have about the lengths of reviews. Without a GPU, all of it runs on the CPU.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import jax
import keras
import numpy as np

from tfbert.kinds import kind_of
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.packing import pack_batches
from tfbert.models.variables import build_from_weights, get_named_variables
from tfbert.pretrained.shapes import list_model_shapes
from tfbert.pretrained.weights import Weights, initialize_weights
from tfbert.runtime.layout import Features, Layout
from tfbert.runtime.model_config import BertConfig, HeadConfig, ModelConfig
from tfbert.runtime.task import Task
from tfbert.training.losses import Batch, MultitaskObjective, Targets, TaskLoss
from tfbert.training.optimizer import Adam

SIZES = {"tiny": (2, 128), "mini": (4, 256), "small": (4, 512), "base": (12, 768)}
BATCH, LENGTH, CLASSES, VOCABULARY = 32, 128, 5, 30_522


def trainer(
    config: ModelConfig, weights: Weights, dtype: str, rate: float = 1e-4
) -> tuple[Callable[..., Any], Any]:
    """A function from a state and stacked batches to the next state and the losses; and a state."""
    model = build_from_weights(weights, MultitaskModel, config, Layout(LENGTH, "head"), dtype=dtype)
    variables = get_named_variables(model)
    objective = MultitaskObjective((TaskLoss({"label": kind_of(Task("label"))}),))
    adam = Adam(0.01, dict.fromkeys(variables, 1.0))

    def loss(values: Weights, batch: Batch) -> Any:
        with keras.StatelessScope([(variables[name], value) for name, value in values.items()]):
            return objective(model, batch, {}, 1).total

    def step(state: Weights, batch: Batch) -> tuple[Weights, Any]:
        value, gradients = jax.value_and_grad(loss)({k: state[k] for k in variables}, batch)
        return {**state, **adam.update(state, gradients, rate)[0]}, value

    first = {name: weights[name] for name in variables}
    steps = jax.jit(lambda state, batches: jax.lax.scan(step, state, batches), donate_argnums=0)
    return steps, first | adam.first_state(first)


def stacked_batches(lengths: np.ndarray) -> Batch:
    """Of one shape, as a run on a GPU has them. `lengths` has a row for each step."""
    rng, mask = np.random.default_rng(0), np.int32(np.arange(LENGTH) < lengths[..., None])
    features = Features(mask * rng.integers(1000, VOCABULARY, mask.shape, np.int32), mask, 0 * mask)
    rows = max(len(each.input_ids) for each in pack_batches(features, int))
    places, ones = np.arange(BATCH, dtype=np.int32), np.ones(BATCH, np.float32)
    targets = {"label": Targets(places, places % CLASSES, ones / BATCH, ones)}
    packed = pack_batches(features, lambda _: rows)
    batches = [Batch(each, targets, np.int32(n), places) for n, each in enumerate(packed)]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *batches)


def measured(size: str, lengths: np.ndarray, rounds: int) -> tuple[float, float, float]:
    """How far the losses are from the CPU's, in float32 and in bfloat16, and examples a second."""
    layers, width = SIZES[size]
    encoder = BertConfig(VOCABULARY, width, layers, width // 64, 4 * width)
    config = ModelConfig(encoder, (HeadConfig("label", CLASSES),))
    weights, batches = (
        initialize_weights(list_model_shapes(config), encoder, 0),
        stacked_batches(lengths),
    )
    exact, state = trainer(config, weights, "float32")
    first = jax.tree.map(lambda each: each[:3], batches)
    with jax.default_matmul_precision("highest"):
        on_cpu, here = (
            np.array(exact(*jax.device_put((state, first), device))[1])
            for device in (jax.devices("cpu")[0], jax.devices()[0])
        )
    steps, state = trainer(config, weights, "mixed_bfloat16")
    state, losses = steps(state, batches)
    errors, seconds = [float(abs(each[:3] - on_cpu).max()) for each in (here, np.array(losses))], []
    for _ in range(rounds):
        began = time.perf_counter()
        state, _ = jax.block_until_ready(steps(state, batches))
        seconds.append(time.perf_counter() - began)
    return *errors, lengths.size / np.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pytorch", required=True, help="the python of PyTorch's environment")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["mini", "small", "base"])
    parser.add_argument("--steps", type=int, default=50, help="in a round")
    parser.add_argument("--rounds", type=int, default=5)
    flags, rng = parser.parse_args(), np.random.default_rng(0)
    lengths = rng.lognormal(4.35, 0.7, (flags.steps, BATCH)).clip(8, LENGTH).astype(int)
    peer = [flags.pytorch, Path(__file__).with_name("trials") / "gpu_pytorch.py"]
    print(f"Examples a second, on: {jax.devices()[0].device_kind}\n")
    titles = (
        "tfbert",
        "PyTorch, eager",
        "compiled",
        "Times the faster",
        "Loss off by",
        "in bfloat16",
    )
    print("| |", " | ".join(titles), f"|\n{'|---' * 7}|")
    for size in flags.sizes:
        exact, rounded, own = measured(size, lengths, flags.rounds)
        if exact > 1e-3 or rounded > 0.05:
            sys.exit(f"With {size}, the losses are {exact} and {rounded} from the CPU's.")
        words = [*peer, *map(str, (*SIZES[size], flags.rounds, *lengths.ravel()))]
        theirs = list(map(float, subprocess.check_output(words).split()))
        cells = *(f"{each:,.0f}" for each in (own, *theirs)), f"{own / max(theirs):.2f}"
        print("|", " | ".join([size, *cells, f"{exact:.0e}", f"{rounded:.0e}"]), "|", flush=True)


if __name__ == "__main__":
    main()
