"""Trains one peer on the splits in a folder, and prints its test accuracy, speed and seconds.

Each is set up as a careful user would, and chooses its settings without the test rows.
"""

import contextlib
import copy
import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

Answer = Callable[[list[str]], Sequence[str]]
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"  # what --model auto takes for these texts
_BATCH, _ROUNDS = 32, 5


def export(folder: Path, *_: pd.DataFrame) -> Answer:
    """tfbert's own, which is trained already."""
    sys.path.insert(0, str(folder / "int8"))
    import predict

    answer = predict.load(folder / "int8")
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
    """The best of 16 settings, on lower-case words with their punctuation set apart."""
    import fasttext
    from sklearn.model_selection import ParameterGrid

    def plain(text: str) -> str:
        return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))

    def fit(rows: pd.DataFrame, settings: dict[str, float]) -> Answer:
        lines = "__label__" + rows["label"] + " " + rows["text"].map(plain) + "\n"
        (path := folder / "fasttext.txt").write_text("".join(lines), encoding="utf-8")
        # Each thread fills a tenth of the first weights, so fewer than 11 leave some unset.
        model = fasttext.train_supervised(
            str(path), bucket=200_000, thread=11, verbose=0, **settings
        )
        return lambda texts: [
            label.removeprefix("__label__") for [label] in model.predict(list(map(plain, texts)))[0]
        ]

    train = train.sample(frac=1, random_state=0)  # it reads its file in order
    held = dev if len(dev) else train.groupby("label").head(2)
    seen = train if len(dev) else train.drop(held.index)
    shared = {
        "lr": [0.2, 0.6],
        "epoch": [25, 100] if len(dev) else [100, 500],
        "wordNgrams": [1, 2],
    }
    grid = ParameterGrid([shared, shared | {"minn": [3], "maxn": [5]}])
    return fit(train, max(grid, key=lambda settings: accuracy(fit(seen, settings), held)))


def setfit(folder: Path, train: pd.DataFrame, dev: pd.DataFrame) -> Answer:
    """Contrastive steps for about as long as tfbert takes, and then a tuned logistic head."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV

    model = SetFitModel.from_pretrained(ENCODER)
    model.model_head = GridSearchCV(LogisticRegression(max_iter=300), {"C": [1, 10, 100]}, cv=3)
    plan = {"batch_size": 16, "num_iterations": 5, "max_steps": 400 if len(dev) else 200}
    quiet = {"output_dir": str(folder / "setfit"), "save_strategy": "no", "report_to": "none"}
    rows = Dataset.from_dict(train.to_dict("list"))
    arguments = TrainingArguments(body_learning_rate=5e-5, **plan, **quiet)
    Trainer(model, arguments, train_dataset=rows).train()
    return lambda texts: model.predict(texts, as_numpy=True)


def pytorch(_: Path, train: pd.DataFrame, dev: pd.DataFrame) -> Answer:
    """Mean pooling, a faster head, batches of like length, and the best epoch on dev."""
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER)
    labels, classes = pd.factorize(train["label"])
    encoder = transformers.AutoModel.from_pretrained(ENCODER)
    head = torch.nn.Linear(encoder.config.hidden_size, len(classes))
    model, epochs = torch.nn.ModuleList([encoder, head]), 4 if len(dev) else 10

    def batches(texts: list[str], ties: np.ndarray) -> list[tuple[np.ndarray, torch.Tensor]]:
        ids = tokenizer(texts, truncation=True, max_length=128)["input_ids"]
        order = np.argsort(np.array(list(map(len, ids))) + ties)
        parts = np.array_split(order, -(-len(ids) // _BATCH))
        pad = torch.nn.utils.rnn.pad_sequence
        return [(rows, pad([torch.tensor(ids[n]) for n in rows], True)) for rows in parts]

    def logits(ids: torch.Tensor) -> torch.Tensor:
        mask = (ids > 0)[..., None]
        return head((encoder(ids, ids > 0).last_hidden_state * mask).sum(1) / mask.sum(1))

    @torch.inference_mode()
    def answer(texts: list[str]) -> Sequence[str]:
        model.eval()
        found = np.zeros(len(texts), int)
        for rows, ids in batches(texts, np.zeros(len(texts))):
            found[rows] = logits(ids).argmax(1).numpy()
        return classes[found]

    groups = [{"params": encoder.parameters()}, {"params": head.parameters(), "lr": 3e-3}]
    optimizer, steps = torch.optim.AdamW(groups, 1e-4, fused=True), epochs * len(train) // _BATCH
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    rng, kept = np.random.default_rng(0), []
    for _ in range(epochs):
        model.train()
        epoch = batches(train["text"].tolist(), rng.uniform(0, 4, len(train)))
        for rows, ids in (epoch[n] for n in rng.permutation(len(epoch))):
            torch.nn.functional.cross_entropy(logits(ids), torch.tensor(labels[rows])).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        if len(dev):
            kept.append((accuracy(answer, dev), copy.deepcopy(model.state_dict())))
    if kept:
        model.load_state_dict(max(kept, key=lambda pair: pair[0])[1])
    return answer


def accuracy(answer: Answer, rows: pd.DataFrame) -> float:
    return float(np.mean(np.array(answer(rows["text"].tolist())) == rows["label"]))


def main(name: str, folder: Path) -> list[float]:
    train, dev, test = (pd.read_csv(folder / f"{s}.split.csv") for s in ("train", "dev", "test"))
    began = time.perf_counter()
    answer = globals()[name](folder, train, dev)
    seconds, score, speeds = time.perf_counter() - began, accuracy(answer, test), []
    # Each round has other texts, so that no cache has seen them.
    for texts in np.array_split(train["text"].sample(frac=1, random_state=0).to_numpy(), _ROUNDS):
        began = time.perf_counter()
        answer(texts.tolist())
        speeds.append(len(texts) / (time.perf_counter() - began))
    return [score, statistics.median(speeds), seconds]


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        results = main(sys.argv[1], Path(sys.argv[2]))
    print(json.dumps(results))
