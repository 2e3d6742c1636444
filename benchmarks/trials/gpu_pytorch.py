"""PyTorch's examples a second in bfloat16: eager, and then as a compiled CUDA graph.

Batches are grouped by length, cut to a multiple of 32, and already on the device. See ../gpu.py.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import torch
import transformers

_DEVICE, _BATCH, _CLASSES = "cuda" if torch.cuda.is_available() else "cpu", 32, 5


def main(layers: int, width: int, rounds: int, *lengths: int) -> None:
    shape = {"hidden_size": width, "num_hidden_layers": layers, "intermediate_size": 4 * width}
    config = transformers.BertConfig(**shape, num_attention_heads=width // 64, num_labels=_CLASSES)
    model = transformers.BertForSequenceClassification(config).to(_DEVICE).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    labels, batches = torch.arange(_BATCH, device=_DEVICE) % _CLASSES, []
    for sizes in torch.tensor(sorted(lengths)).reshape(-1, _BATCH):
        mask = torch.arange(-(-int(sizes.max()) // 32) * 32) < sizes[:, None]
        batches.append((mask * torch.randint(1000, config.vocab_size, mask.shape)).to(_DEVICE))

    def loss(ids: torch.Tensor) -> torch.Tensor:
        with torch.autocast(_DEVICE, torch.bfloat16):
            return model(ids, ids > 0, labels=labels).loss

    def seconds(forward: Callable[[torch.Tensor], torch.Tensor]) -> float:
        began = time.perf_counter()
        for ids in batches:
            torch.compiler.cudagraph_mark_step_begin()
            forward(ids).backward()
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        float(norm)  # waits for a GPU
        return time.perf_counter() - began

    for forward in (loss, torch.compile(loss, mode="reduce-overhead", dynamic=False)):
        # The first two rounds compile, and record the graphs.
        print(len(lengths) / np.median([seconds(forward) for _ in range(rounds + 2)][2:]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
