"""A tuned PyTorch script from a CSV to a saved classifier, for ../race.py.

    python race_pytorch.py MODEL TRAIN_CSV TEST_CSV EPOCHS

It has mean pooling, no dropout, batches of like length, a higher learning rate for the head, and an
embedding matrix of only the rows that the texts use. Those settings reached the target soonest, on
rows that were held out of the train table.
"""

import csv
import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from padding import pad_rows
from pytorch_loop import DEVICE, make_optimizer, train

_BATCHES_PER_GROUP = 50  # that are sorted by length together, as in Transformers' sampler
_SCORING_BATCH_SIZE = 128
_LENGTH = 128


class Recipe(NamedTuple):
    """The settings that were tuned."""

    batch_size: int = 32
    learning_rate: float = 7e-4
    head_learning_rate: float = 3e-2


class Classifier(torch.nn.Module):
    """An encoder, mean pooling and a linear head."""

    def __init__(self, folder, used_ids, class_count):
        super().__init__()
        self.encoder = transformers.BertModel.from_pretrained(
            folder, add_pooling_layer=False, hidden_dropout_prob=0, attention_probs_dropout_prob=0
        )
        self.all_words = self.encoder.embeddings.word_embeddings.weight.detach()
        used_words = torch.nn.Embedding.from_pretrained(self.all_words[used_ids], freeze=False)
        self.encoder.embeddings.word_embeddings = used_words
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, class_count)

    def forward(self, ids):
        mask = ids > 0
        hidden_states = self.encoder(ids, mask).last_hidden_state
        return self.head((hidden_states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def read_table(path):
    """Returns the texts and the labels."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [row["text"] for row in rows], [row["category"] for row in rows]


def draw_batches(lengths, epochs, batch_size):
    """Returns the rows of each step's batch."""
    rng = np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(lengths)) for _ in range(int(np.ceil(epochs)))])
    order = order[: int(epochs * len(lengths))]
    batches = []
    for start in range(0, len(order), batch_size * _BATCHES_PER_GROUP):
        group = order[start : start + batch_size * _BATCHES_PER_GROUP]
        group = group[np.argsort(lengths[group], kind="stable")]
        in_order = np.split(group, range(batch_size, len(group), batch_size))
        batches += [in_order[index] for index in rng.permutation(len(in_order))]
    return batches


def fit_and_score(folder, train_file, test_file, epochs, recipe):
    """Trains and saves a model, and returns its accuracy on the test table."""
    torch.manual_seed(0)
    train_texts, train_labels = read_table(train_file)
    test_texts, test_labels = read_table(test_file)
    classes, labels = np.unique(train_labels + test_labels, return_inverse=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(train_texts + test_texts, truncation=True, max_length=_LENGTH)["input_ids"]
    used_ids = np.unique(np.concatenate([[0], *ids]))
    ids = [np.searchsorted(used_ids, row).tolist() for row in ids]
    lengths = np.array([len(row) for row in ids])

    model = Classifier(folder, used_ids, len(classes)).to(DEVICE).train()
    groups = [
        {"params": model.encoder.parameters()},
        {"params": model.head.parameters(), "lr": recipe.head_learning_rate},
    ]
    optimizer = make_optimizer(groups, recipe.learning_rate)
    batches = draw_batches(lengths[: len(train_texts)], epochs, recipe.batch_size)
    steps = len(batches)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)

    def compute_logits(rows):
        return model(torch.from_numpy(pad_rows([ids[row] for row in rows])).to(DEVICE))

    def compute_loss(rows):
        targets = torch.from_numpy(labels[rows]).to(DEVICE)
        return torch.nn.functional.cross_entropy(compute_logits(rows), targets)

    train(optimizer, batches, compute_loss, schedule)

    test_rows = len(train_texts) + np.argsort(lengths[len(train_texts) :])
    with torch.inference_mode():
        parts = np.array_split(test_rows, len(test_rows) // _SCORING_BATCH_SIZE)
        predictions = torch.cat([compute_logits(rows).argmax(1) for rows in parts]).cpu().numpy()
    Path("run").mkdir(exist_ok=True)
    model.all_words[used_ids] = model.encoder.embeddings.word_embeddings.weight.detach().cpu()
    whole_words = {"encoder.embeddings.word_embeddings.weight": model.all_words}
    torch.save(model.state_dict() | whole_words, "run/model.pt")
    return float(np.mean(predictions == labels[test_rows]))


if __name__ == "__main__":
    model_folder, train_name, test_name, epoch_count = sys.argv[1:]
    accuracy = fit_and_score(
        model_folder, Path(train_name), Path(test_name), float(epoch_count), Recipe()
    )
    Path("run/metrics.json").write_text(json.dumps({"test": {"category": {"accuracy": accuracy}}}))
