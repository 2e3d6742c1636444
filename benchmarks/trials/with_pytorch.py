"""PyTorch's contender in ../speed.py: batches grouped by length, and MLM at the masks alone."""

import torch
import transformers
from padding import pad_rows
from pytorch_loop import DEVICE, make_optimizer, train
from torch.nn import functional
from trial import BATCH_SIZE, LENGTH, OUTPUTS_BY_TASK, run_contender, take_turns


def _autocast(trial):
    return torch.autocast(DEVICE, torch.bfloat16, enabled=trial.precision == "bfloat16")


def time_training(trial):
    """Takes the same steps in each round, from arrays in memory."""
    steps = trial.make_steps()
    model = transformers.BertForPreTraining.from_pretrained(trial.model).to(DEVICE).train()
    heads = {}
    for task in steps[0]:
        heads[task] = torch.nn.Linear(
            model.config.hidden_size, OUTPUTS_BY_TASK[task], device=DEVICE
        )
    trained = model if trial.work == "mlm" else torch.nn.ModuleList([model.bert, *heads.values()])
    optimizer = make_optimizer(trained.parameters(), 1e-4)

    def compute_task_loss(task, arrays):
        batch = {name: torch.from_numpy(values).to(DEVICE) for name, values in arrays.items()}
        encoded = model.bert(batch["input_ids"], batch["input_mask"], batch["segment_ids"])
        if trial.work == "mlm":
            rows, slots = batch["masked_lm_weights"].nonzero(as_tuple=True)
            positions = batch["masked_lm_positions"][rows, slots]
            logits = model.cls.predictions(encoded.last_hidden_state[rows, positions])
            return functional.cross_entropy(logits, batch["masked_lm_ids"][rows, slots])
        outputs = heads[task](functional.dropout(encoded.pooler_output, 0.1))
        if OUTPUTS_BY_TASK[task] == 1:
            return functional.mse_loss(outputs, batch["label_ids"])
        return functional.cross_entropy(outputs, batch["label_ids"][:, 0])

    def compute_loss(batch_by_task):
        with _autocast(trial):
            return sum(compute_task_loss(task, arrays) for task, arrays in batch_by_task.items())

    take_turns(lambda: train(optimizer, steps, compute_loss))


def time_prediction(trial):
    """Goes from a list of strings to probabilities in each round."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(trial.model)
    model = transformers.BertForSequenceClassification.from_pretrained(
        trial.model, num_labels=OUTPUTS_BY_TASK["stars"]
    )
    model.to(DEVICE).eval()
    texts = trial.read_texts()

    def predict():
        rows = tokenizer(texts, truncation=True, max_length=LENGTH)["input_ids"]
        rows.sort(key=len)
        for start in range(0, len(rows), BATCH_SIZE):
            ids = torch.from_numpy(pad_rows(rows[start : start + BATCH_SIZE])).to(DEVICE)
            with torch.inference_mode(), _autocast(trial):
                model(ids, ids > 0).logits.softmax(-1).cpu()

    take_turns(predict)


if __name__ == "__main__":
    run_contender(time_training, time_prediction)
