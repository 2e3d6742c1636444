"""The training loop of every PyTorch peer. A peer brings its own model, batches and loss."""

import time

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_MAX_GRADIENT_NORM = 1.0


def make_optimizer(parameters, learning_rate, **options):
    """Returns AdamW in its fused form, which is the fastest."""
    return torch.optim.AdamW(parameters, learning_rate, fused=True, **options)


def train(optimizer, batches, compute_loss, schedule=None):
    """Takes a step on each batch, and returns the time at which each step ended.

    A GPU runs behind those times. It is waited for only once, before this returns.
    """
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    step_ends = []
    gradient_norm = 0.0
    for batch in batches:
        compute_loss(batch).backward()
        gradient_norm = torch.nn.utils.clip_grad_norm_(weights, _MAX_GRADIENT_NORM, foreach=True)
        optimizer.step()
        if schedule is not None:
            schedule.step()
        optimizer.zero_grad()
        step_ends.append(time.time())
    float(gradient_norm)  # reading a value waits for a GPU
    return step_ends
