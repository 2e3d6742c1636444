"""Trains one peer on the splits in a folder, and prints its test accuracy, speed and seconds.

Each is set up as a careful user would, chooses its settings without the test rows, and may take as
long as tfbert. The encoders train in bfloat16 where the processor has it, and answer in int8.
"""

import contextlib
import copy
import json
import re
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

Answer = Callable[[list[str]], Sequence[str]]
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"  # one of those that --model auto takes
_SECONDS = 180  # which --model auto gets
_BATCH, _LENGTH, _EPOCHS = 32, 128, 5


def export(folder: Path, *_: pd.DataFrame) -> Answer:
    """tfbert's own, which is trained already."""
    sys.path.insert(0, str(folder / "served"))
    import predict

    answer = predict.load(folder / "served")
    return lambda texts: [each["prediction"] for each in answer(texts)]


def tfidf(_: Path, train: pd.DataFrame, dev: pd.DataFrame) -> Answer:
    """Words, word pairs and runs of letters, under a linear SVM."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(ngram_range=(2, 5), sublinear_tf=True, analyzer="char_wb"),
    )
    search = GridSearchCV(LinearSVC(), {"C": [0.1, 0.3, 1, 3]}, cv=3, n_jobs=-1)
    return make_pipeline(features, search).fit(train["text"], train["label"]).predict


def fasttext(folder: Path, train: pd.DataFrame, dev: pd.DataFrame) -> Answer:
    """The best of as many settings as the time allows, on lower-case words and their marks."""
    import fasttext

    def plain(text: str) -> str:
        return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))

    def fit(rows: pd.DataFrame, settings: dict[str, float]) -> Answer:
        ids, classes = pd.factorize(rows["label"])  # its labels cannot hold a space
        lines = (f"__label__{n} {plain(text)}\n" for n, text in zip(ids, rows["text"], strict=True))
        (path := folder / "fasttext.txt").write_text("".join(lines), encoding="utf-8")
        # Each thread fills a tenth of the first weights, so fewer than 11 leave some unset.
        model = fasttext.train_supervised(
            str(path), bucket=200_000, thread=11, verbose=0, **settings
        )
        return lambda texts: [
            classes[int(label.removeprefix("__label__"))]
            for [label] in model.predict(list(map(plain, texts)))[0]
        ]

    train = train.sample(frac=1, random_state=0)  # it reads its file in order
    end, best = time.monotonic() + _SECONDS, (-1.0, None)
    for letters, epoch, pairs, rate in product((0, 5), (25, 100), (1, 2), (0.2, 0.6)):
        began, settings = time.monotonic(), {"epoch": epoch, "wordNgrams": pairs, "lr": rate}
        answer = fit(train, settings | ({"minn": 3, "maxn": letters} if letters else {}))
        best = max(best, (accuracy(answer, dev), answer), key=lambda pair: pair[0])
        if end - time.monotonic() < 4 * (time.monotonic() - began):  # the next may be that slow
            break
    return best[1]


def setfit(folder: Path, train: pd.DataFrame, dev: pd.DataFrame) -> Answer:
    """As many contrastive steps as fit the time, and then a tuned logistic head."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from transformers import TrainerCallback

    end, texts, ends = time.monotonic() + _SECONDS, train["text"].tolist(), []

    class Clock(TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(time.monotonic())

    def trained(steps: int) -> SetFitModel:
        model = SetFitModel.from_pretrained(ENCODER)
        model.model_body.max_seq_length = _LENGTH
        plan = {"batch_size": 16, "num_iterations": 5, "max_steps": steps}
        quiet = {"output_dir": str(folder / "setfit"), "save_strategy": "no", "report_to": "none"}
        arguments = TrainingArguments(body_learning_rate=5e-5, **plan, **quiet)
        rows = Dataset.from_dict(train.to_dict("list"))
        trainer = Trainer(model, arguments, train_dataset=rows, callbacks=[Clock()])
        with _half_precision():
            trainer.train_embeddings(texts, pd.factorize(train["label"])[0].tolist())
        return model

    trained(8)
    pace = np.median(np.diff(ends))
    reading = pace * len(texts) / _BATCH / 4  # a step's texts, without the backward pass
    body = trained(max(int((end - time.monotonic() - reading - 10) / pace), 20)).model_body
    embed = _in_int8(body[0].auto_model, folder)

    def vectors(texts: list[str]) -> np.ndarray:
        return (found := embed(texts)) / np.linalg.norm(found, axis=1, keepdims=True)

    head = GridSearchCV(LogisticRegression(max_iter=300), {"C": [1, 10, 100]}, cv=3)
    head.fit(vectors(texts), train["label"])
    return lambda texts: head.predict(vectors(texts))


def pytorch(folder: Path, train: pd.DataFrame, dev: pd.DataFrame) -> Answer:
    """Mean pooling, a faster head, batches of like length, and the best epoch on dev."""
    import torch
    import transformers

    began, rng, kept = time.monotonic(), np.random.default_rng(0), []
    torch.manual_seed(0)
    labels, classes = pd.factorize(train["label"])
    encoder = transformers.AutoModel.from_pretrained(ENCODER)
    head = torch.nn.Linear(encoder.config.hidden_size, len(classes))
    model, steps = torch.nn.ModuleList([encoder, head]), _EPOCHS * -(-len(train) // _BATCH)

    def logits(padded: np.ndarray) -> torch.Tensor:
        mask = (ids := torch.from_numpy(padded)) > 0
        with _half_precision():
            states = encoder(ids, mask).last_hidden_state
        return head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

    @torch.inference_mode()
    def answer(texts: list[str]) -> Sequence[str]:
        model.eval()
        found = np.zeros(len(texts), int)
        for rows, ids in _batches(texts, _BATCH):
            found[rows] = logits(ids).argmax(1).numpy()
        return classes[found]

    groups = [{"params": encoder.parameters()}, {"params": head.parameters(), "lr": 3e-3}]
    optimizer, done = torch.optim.AdamW(groups, 1e-4, fused=True), 0.0

    def rate(step: int) -> float:
        """It ends with the epochs or with the time, whichever runs out first."""
        nonlocal done
        done = min(max(step / steps, (time.monotonic() - began) / (0.97 * _SECONDS)), 1)
        return min(done / 0.1, (1 - done) / 0.9)

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
    while done < 1:
        model.train()
        epoch = _batches(train["text"].tolist(), _BATCH, rng.uniform(0, 4, len(train)))
        for rows, ids in (epoch[n] for n in rng.permutation(len(epoch)) if done < 1):
            torch.nn.functional.cross_entropy(logits(ids), torch.tensor(labels[rows])).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        kept.append((accuracy(answer, dev), copy.deepcopy(model.state_dict())))
    model.load_state_dict(max(reversed(kept), key=lambda pair: pair[0])[1])
    embed, (weights, bias) = (
        _in_int8(encoder, folder),
        (p.detach().numpy() for p in head.parameters()),
    )
    return lambda texts: classes[(embed(texts) @ weights.T + bias).argmax(axis=1)]


def _half_precision() -> contextlib.AbstractContextManager:
    import torch

    is_fast = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast("cpu", torch.bfloat16, enabled=is_fast, cache_enabled=False)


@cache
def _tokenizer() -> Callable:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(ENCODER)


def _batches(texts: list[str], size: int, ties: object = 0) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows of like length, and their padded ids."""
    ids = _tokenizer()(texts, truncation=True, max_length=_LENGTH)["input_ids"]
    lengths = np.array(list(map(len, ids)))
    return [
        (rows, np.array([ids[n] + [0] * (lengths[rows].max() - lengths[n]) for n in rows]))
        for rows in np.array_split(np.argsort(lengths + ties), -(-len(ids) // size))
    ]


def _in_int8(encoder: Callable, folder: Path) -> Callable[[list[str]], np.ndarray]:
    """The mean of a text's tokens, by the stock ONNX export and ONNX Runtime's own rounding."""
    import onnxruntime
    import torch
    from onnxruntime.quantization import quantize_dynamic

    class Pooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = encoder

        def forward(self, ids: torch.Tensor) -> torch.Tensor:
            mask = (ids > 0).long()
            states = self.encoder(ids, mask).last_hidden_state
            return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    encoder.set_attn_implementation("eager")
    [(_, example)], path = _batches(["A text.", "And a longer one."], 2), folder / "peer.onnx"
    axes = {"input_names": ["ids"], "dynamic_axes": {"ids": {0: "batch", 1: "sequence"}}}
    torch.onnx.export(Pooled().eval(), (torch.from_numpy(example),), path, dynamo=False, **axes)
    quantize_dynamic(path, path, per_channel=True)
    session = onnxruntime.InferenceSession(path)

    def embed(texts: list[str]) -> np.ndarray:
        vectors = np.zeros((len(texts), encoder.config.hidden_size), np.float32)
        for rows, ids in _batches(texts, 16):
            [vectors[rows]] = session.run(None, {"ids": ids})
        return vectors

    return embed


def accuracy(answer: Answer, rows: pd.DataFrame) -> float:
    return float(np.mean(np.array(answer(rows["text"].tolist())) == rows["label"]))


def main(name: str, folder: Path) -> list[float]:
    train, dev, test = (
        pd.read_csv(folder / f"{split}.split.csv", dtype=str, na_filter=False)
        for split in ("train", "dev", "test")
    )
    began = time.perf_counter()
    answer = globals()[name](folder, train, dev)
    seconds = time.perf_counter() - began
    accuracy(answer, dev)  # a warm-up, on other texts than those that are timed
    began = time.perf_counter()
    return [accuracy(answer, test), len(test) / (time.perf_counter() - began), seconds]


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        results = main(sys.argv[1], Path(sys.argv[2]))
    print(json.dumps(results))
