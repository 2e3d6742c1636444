"""One way to predict from raw text, which takes turns with the others. See ../serving.py.

Each `load_` function imports only its own libraries, since the contenders run in two environments.
"""

import contextlib
import itertools
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
from padding import pad_rows, pool_by_mean
from trial import LENGTH, take_turns, time_call

_BATCH_SIZES = (4, 8, 16, 64)  # of which a peer takes the fastest


def load_contender(name, folder, texts):
    """Loads a contender from a folder of exports. The peers tune themselves on the last texts."""
    if name in ("int8", "early", "teacher", "pruned12"):
        return load_onnx_export(folder / name)
    if name == "run":
        return load_run(folder / "run")
    if name == "pipeline":
        return load_pipeline(folder)
    if name == "pytorch":
        return predict_in_sorted_batches(load_pytorch(folder), folder, texts[-512:], LENGTH)
    if name == "stock":
        return predict_in_sorted_batches(load_stock_int8(folder), folder, texts[-512:], LENGTH)
    if name == "minilm":
        from peer_encoders import load_untrained_in_int8

        return load_untrained_in_int8(folder.parent)
    if name == "encoder":
        layout = json.loads((folder / "int8/export.json").read_text())["layout"]
        length = layout["max_seq_length"]
        return predict_in_sorted_batches(load_encoder(folder), folder, texts[-64:], length)
    raise ValueError(f"There is no contender {name}.")


def load_onnx_export(export):
    """Loads one of tfbert's exports, by the code that it holds."""
    sys.path.insert(0, str(export))
    import predict

    return predict.load(export)


def load_run(run):
    """Loads the run itself, and not an export."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    import tfbert

    return tfbert.load_run(run).predict


def load_pipeline(folder):
    """Loads Transformers' `pipeline`."""
    import transformers

    return transformers.pipeline("text-classification", folder / "huggingface", top_k=None)


def load_pytorch(folder):
    """Returns Transformers' classifier, as a function from padded ids to logits."""
    import torch
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(folder / "huggingface")

    @torch.inference_mode()
    def forward(ids):
        return model(torch.from_numpy(ids), torch.from_numpy(ids > 0)).logits.numpy()

    return forward


def load_encoder(folder):
    """Returns a function from padded ids to mean vectors. A linear head's time is negligible."""
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(folder / "huggingface")

    @torch.inference_mode()
    def forward(ids):
        mask = torch.from_numpy(ids > 0)
        hidden_states = model(torch.from_numpy(ids), mask).last_hidden_state
        return pool_by_mean(hidden_states, mask).numpy()

    return forward


def load_stock_int8(folder):
    """Returns PyTorch's ONNX export, quantized by ONNX Runtime, from padded ids to logits."""
    import onnxruntime
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(
        folder / "huggingface", attn_implementation="eager"
    )
    example_ids = torch.ones((2, 8), dtype=torch.long)
    example_mask = (torch.arange(8) < torch.tensor([[8], [5]])).long()
    input_names = ["input_ids", "attention_mask"]
    torch.onnx.export(
        model,
        (example_ids, example_mask),
        folder / "stock.onnx",
        input_names=input_names,
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in input_names},
        dynamo=False,
    )
    quantize_dynamic(folder / "stock.onnx", folder / "stock-int8.onnx")
    session = onnxruntime.InferenceSession(folder / "stock-int8.onnx")

    def forward(ids):
        return session.run(None, {"input_ids": ids, "attention_mask": np.int64(ids > 0)})[0]

    return forward


def predict_in_sorted_batches(forward, folder, sample_texts, length):
    """Returns a function from texts to probabilities, at the batch size that suits the sample."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder / "huggingface")

    def predict(texts, batch_size):
        rows = tokenizer(texts, truncation=True, max_length=length)["input_ids"]
        rows.sort(key=len)
        probabilities = []
        for start in range(0, len(rows), batch_size):
            odds = np.exp(forward(pad_rows(rows[start : start + batch_size])))
            probabilities += (odds / odds.sum(axis=1, keepdims=True)).tolist()
        return probabilities

    predict(sample_texts[: len(sample_texts) // 8], batch_size=8)  # a warm-up
    fastest = min(_BATCH_SIZES, key=lambda size: time_call(predict, sample_texts, size))
    return partial(predict, batch_size=fastest)


def main(name, folder, texts_file, texts_per_round, texts_per_call):
    texts = json.loads(texts_file.read_text())
    predict = load_contender(name, folder, texts)
    # Each round has new texts, so that no cache has seen them.
    round_starts = itertools.count(0, texts_per_round)

    def run_round():
        first = next(round_starts) % (len(texts) - texts_per_round)
        for start in range(first, first + texts_per_round, texts_per_call):
            predict(texts[start : start + texts_per_call])

    take_turns(run_round)


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):  # stdout is for the reports of rounds
        main(
            name=sys.argv[1],
            folder=Path(sys.argv[2]),
            texts_file=Path(sys.argv[3]),
            texts_per_round=int(sys.argv[4]),
            texts_per_call=int(sys.argv[5]),
        )
