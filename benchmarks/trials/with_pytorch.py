"""PyTorch with Transformers: length-grouped batches, fused AdamW, and MLM at the masks alone."""

import numpy as np
import torch
import transformers
from torch.nn import functional
from trial import BATCH, LENGTH, OUTPUTS, Arrays, Trial, run, take_turns

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def precision(trial: Trial) -> object:
    return torch.autocast(_DEVICE, torch.bfloat16, enabled=trial.precision == "bfloat16")


def train(trial: Trial) -> None:
    steps = trial.batches()
    model = transformers.BertForPreTraining.from_pretrained(trial.model).to(_DEVICE).train()
    heads = {
        task: torch.nn.Linear(model.config.hidden_size, OUTPUTS[task], device=_DEVICE)
        for task in steps[0]
    }
    modules = [model] if trial.work == "mlm" else [model.bert, *heads.values()]
    weights = [each for module in modules for each in module.parameters()]
    optimizer = torch.optim.AdamW(weights, 1e-4, fused=True)

    def loss(task: str, arrays: Arrays) -> torch.Tensor:
        batch = {name: torch.from_numpy(values).to(_DEVICE) for name, values in arrays.items()}
        outputs = model.bert(batch["input_ids"], batch["input_mask"], batch["segment_ids"])
        if trial.work == "mlm":
            rows, slots = batch["masked_lm_weights"].nonzero(as_tuple=True)
            states = outputs.last_hidden_state[rows, batch["masked_lm_positions"][rows, slots]]
            logits = model.cls.predictions(states)
            return functional.cross_entropy(logits, batch["masked_lm_ids"][rows, slots])
        answers = heads[task](functional.dropout(outputs.pooler_output, 0.1))
        if OUTPUTS[task] == 1:
            return functional.mse_loss(answers, batch["label_ids"])
        return functional.cross_entropy(answers, batch["label_ids"][:, 0])

    def step(batches: dict[str, Arrays]) -> torch.Tensor:
        with precision(trial):
            total = sum(loss(task, arrays) for task, arrays in batches.items())
        total.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return total.detach()

    # Reading a value waits for a GPU.
    take_turns(lambda: float(sum(map(step, steps))))


def predict(trial: Trial) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(trial.model)
    kind = transformers.BertForSequenceClassification
    model = kind.from_pretrained(trial.model, num_labels=OUTPUTS["stars"]).to(_DEVICE).eval()
    texts = trial.texts()

    def answer() -> None:
        ids = tokenizer(texts, truncation=True, max_length=LENGTH)["input_ids"]
        order = np.argsort(list(map(len, ids)))
        for start in range(0, len(order), BATCH):
            rows = [ids[n] for n in order[start : start + BATCH]]
            batch = torch.tensor(
                [row + [0] * (len(rows[-1]) - len(row)) for row in rows], device=_DEVICE
            )
            with torch.inference_mode(), precision(trial):
                model(batch, batch > 0).logits.softmax(-1).cpu()

    take_turns(answer)


if __name__ == "__main__":
    run(train, predict)
