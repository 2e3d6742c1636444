"""The peers of peer.py that fine-tune an encoder: plain PyTorch, and SetFit.

Both train in bfloat16 where the processor has it, and predict in int8.
"""

import copy
import math
import time
from functools import cache

import numpy as np
import onnxruntime
import pandas as pd
import pytorch_loop
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from padding import pad_rows, pool_by_mean

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"  # one of those that --model auto takes
_HIDDEN_SIZE = 384
_BATCH_SIZE = 32
_INT8_BATCH_SIZE = 16
_LENGTH = 128
_EPOCHS = 5
_WARM_UP_SHARE = 0.1
_SETFIT_TRIAL_STEPS = 8
_MIN_SETFIT_STEPS = 20
_SETFIT_SPARE_SECONDS = 10


class MeanPooled(torch.nn.Module):
    """Maps padded token ids to the mean of an encoder's vectors for each text."""

    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, ids):
        mask = (ids > 0).long()
        return pool_by_mean(self.encoder(ids, mask).last_hidden_state, mask)


class Classifier(torch.nn.Module):
    """Maps padded token ids to logits, by mean pooling and a linear head."""

    def __init__(self, class_count):
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(_ENCODER)
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, class_count)

    def forward(self, padded_ids):
        ids = torch.from_numpy(padded_ids)
        mask = ids > 0
        with _autocast():
            hidden_states = self.encoder(ids, mask).last_hidden_state
        return self.head(pool_by_mean(hidden_states, mask))

    @torch.inference_mode()
    def predict(self, texts):
        """Returns the index of each text's class."""
        self.eval()
        predictions = np.zeros(len(texts), int)
        for rows, ids in make_batches(texts, _BATCH_SIZE):
            predictions[rows] = self(ids).argmax(1).numpy()
        return predictions


class TimedSchedule:
    """A linear warm-up and decay, which end when either the steps or the time run out."""

    def __init__(self, steps, seconds):
        self._steps = steps
        self._seconds = seconds
        self._began = time.monotonic()
        self.is_over = False

    def compute_factor(self, step):
        """Returns the share of the peak learning rate that this step gets."""
        time_used = (time.monotonic() - self._began) / self._seconds
        progress = min(max(step / self._steps, time_used), 1)
        self.is_over = progress == 1
        return min(progress / _WARM_UP_SHARE, (1 - progress) / (1 - _WARM_UP_SHARE))


def train_pytorch(folder, train, dev, budget_seconds):
    """Fine-tunes with a higher learning rate for the head, and keeps the best epoch on dev."""
    steps = _EPOCHS * math.ceil(len(train) / _BATCH_SIZE)
    timed = TimedSchedule(steps, seconds=0.97 * budget_seconds)
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    labels, classes = pd.factorize(train["label"])
    model = Classifier(len(classes))
    groups = [
        {"params": model.encoder.parameters()},
        {"params": model.head.parameters(), "lr": 3e-3},
    ]
    optimizer = pytorch_loop.make_optimizer(groups, 1e-4)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, timed.compute_factor)

    def draw_epoch():
        length_noise = rng.uniform(0, 4, len(train))
        batches = make_batches(train["text"].tolist(), _BATCH_SIZE, length_noise)
        for index in rng.permutation(len(batches)):
            if timed.is_over:
                return
            yield batches[index]

    def compute_loss(batch):
        rows, ids = batch
        return torch.nn.functional.cross_entropy(model(ids), torch.tensor(labels[rows]))

    best_accuracy = -1.0
    best_state = None
    while not timed.is_over:
        model.train()
        pytorch_loop.train(optimizer, draw_epoch(), compute_loss, schedule)
        predictions = np.array(classes[model.predict(dev["text"].tolist())])
        accuracy = np.mean(predictions == dev["label"])
        if accuracy >= best_accuracy:
            best_accuracy = accuracy
            best_state = copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)

    embed = export_in_int8(model.encoder, folder)
    kernel = model.head.weight.detach().numpy().T
    bias = model.head.bias.detach().numpy()
    return lambda texts: classes[(embed(texts) @ kernel + bias).argmax(axis=1)]


def train_setfit(folder, train, budget_seconds):
    """Takes as many contrastive steps as fit the time, and then tunes a logistic head."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV

    deadline = time.monotonic() + budget_seconds
    texts = train["text"].tolist()
    labels, _ = pd.factorize(train["label"])

    def train_encoder(steps, callbacks):
        model = SetFitModel.from_pretrained(_ENCODER)
        model.model_body.max_seq_length = _LENGTH
        arguments = TrainingArguments(
            body_learning_rate=5e-5,
            batch_size=16,
            num_iterations=5,
            max_steps=steps,
            output_dir=str(folder / "setfit"),
            save_strategy="no",
            report_to="none",
        )
        dataset = Dataset.from_dict(train.to_dict("list"))
        trainer = Trainer(model, arguments, train_dataset=dataset, callbacks=callbacks)
        with _autocast():
            trainer.train_embeddings(texts, labels.tolist())
        return model.model_body[0].auto_model

    # A short trial gives the pace, and so the number of steps.
    clock = _StepClock()
    train_encoder(_SETFIT_TRIAL_STEPS, callbacks=[clock])
    step_seconds = np.median(np.diff(clock.step_ends))
    # Embedding a step's texts needs no backward pass, and takes about a quarter of the step.
    embedding_seconds = step_seconds / 4 * len(texts) / _BATCH_SIZE
    seconds_left = deadline - time.monotonic() - embedding_seconds - _SETFIT_SPARE_SECONDS
    steps = max(int(seconds_left / step_seconds), _MIN_SETFIT_STEPS)
    embed = export_in_int8(train_encoder(steps, callbacks=[]), folder)

    def embed_normalized(texts):
        vectors = embed(texts)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    head = GridSearchCV(LogisticRegression(max_iter=300), {"C": [1, 10, 100]}, cv=3)
    head.fit(embed_normalized(texts), train["label"])
    return lambda texts: head.predict(embed_normalized(texts))


class _StepClock(transformers.TrainerCallback):
    def __init__(self):
        self.step_ends = []

    def on_step_end(self, *_, **__):
        self.step_ends.append(time.monotonic())


def load_untrained_in_int8(folder):
    """Returns the peers' encoder as they serve it, for a timing that needs no predictions."""
    path = folder / "untrained-peer.onnx"
    if not path.exists():
        _write_in_int8(transformers.AutoModel.from_pretrained(_ENCODER), path)
    return _load_onnx(path)


def export_in_int8(encoder, folder):
    """Returns a function from texts to mean vectors, by the stock ONNX export and quantization."""
    path = folder / "peer.onnx"
    _write_in_int8(encoder, path)
    return _load_onnx(path)


def _write_in_int8(encoder, path):
    encoder.set_attn_implementation("eager")
    [(_, example_ids)] = make_batches(["A text.", "And a longer one."], batch_size=2)
    torch.onnx.export(
        MeanPooled(encoder).eval(),
        (torch.from_numpy(example_ids),),
        path,
        input_names=["ids"],
        dynamic_axes={"ids": {0: "batch", 1: "sequence"}},
        dynamo=False,
    )
    quantize_dynamic(path, path, per_channel=True)


def _load_onnx(path):
    session = onnxruntime.InferenceSession(path)

    def embed(texts):
        vectors = np.zeros((len(texts), _HIDDEN_SIZE), np.float32)
        for rows, ids in make_batches(texts, _INT8_BATCH_SIZE):
            vectors[rows] = session.run(None, {"ids": ids})[0]
        return vectors

    return embed


def make_batches(texts, batch_size, length_noise=0):
    """Returns batches of texts of like length, each as its row numbers and its padded ids.

    Noise on the lengths gives each epoch other batches.
    """
    ids = _load_tokenizer()(texts, truncation=True, max_length=_LENGTH)["input_ids"]
    lengths = np.array([len(row) for row in ids])
    order = np.argsort(lengths + length_noise)
    batches = []
    for rows in np.array_split(order, math.ceil(len(ids) / batch_size)):
        batches.append((rows, pad_rows([ids[row] for row in rows])))
    return batches


@cache
def _load_tokenizer():
    return transformers.AutoTokenizer.from_pretrained(_ENCODER)


def _autocast():
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16, cache_enabled=False)
