"""Prints PyTorch's examples per second in bfloat16: eager, and then as a compiled CUDA graph.

Batches are grouped by length, cut to a multiple of 32, and already on the device. See ../gpu.py.
"""

import sys

import numpy as np
import torch
import transformers
from padding import round_up
from pytorch_loop import DEVICE, make_optimizer, train
from trial import time_call

_BATCH_SIZE = 32
_CLASSES = 5
_LENGTH_MULTIPLE = 32
_WARM_UP_ROUNDS = 2  # which compile, and record the graphs


def make_batches(lengths, vocab_size):
    """Returns batches of random token ids, for examples of these lengths."""
    batches = []
    for batch_lengths in torch.tensor(sorted(lengths)).reshape(-1, _BATCH_SIZE):
        padded_length = round_up(int(batch_lengths.max()), _LENGTH_MULTIPLE)
        mask = torch.arange(padded_length) < batch_lengths[:, None]
        ids = mask * torch.randint(1000, vocab_size, mask.shape)
        batches.append(ids.to(DEVICE))
    return batches


def measure_throughput(optimizer, batches, forward, rounds):
    """Returns the examples per second of the median round. `forward` gives a batch's loss."""

    def compute_loss(ids):
        torch.compiler.cudagraph_mark_step_begin()
        return forward(ids)

    for _ in range(_WARM_UP_ROUNDS):
        train(optimizer, batches, compute_loss)
    seconds = [time_call(train, optimizer, batches, compute_loss) for _ in range(rounds)]
    return len(batches) * _BATCH_SIZE / np.median(seconds)


def main():
    layers, width, rounds, *lengths = (int(word) for word in sys.argv[1:])
    config = transformers.BertConfig(
        hidden_size=width,
        num_hidden_layers=layers,
        intermediate_size=4 * width,
        num_attention_heads=width // 64,
        num_labels=_CLASSES,
    )
    model = transformers.BertForSequenceClassification(config).to(DEVICE).train()
    optimizer = make_optimizer(model.parameters(), 1e-4)
    batches = make_batches(lengths, config.vocab_size)
    labels = torch.arange(_BATCH_SIZE, device=DEVICE) % _CLASSES

    def eager(ids):
        with torch.autocast(DEVICE, torch.bfloat16):
            return model(ids, ids > 0, labels=labels).loss

    compiled = torch.compile(eager, mode="reduce-overhead", dynamic=False)
    for forward in (eager, compiled):
        print(measure_throughput(optimizer, batches, forward, rounds))


if __name__ == "__main__":
    main()
