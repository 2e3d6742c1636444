"""One way of answering from raw text, which takes turns with the others. See ../serving.py."""

import contextlib
import json
import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np
from trial import LENGTH, take_turns, timed

Answer = Callable[[list[str]], object]


def ours(folder: Path, name: str = "int8") -> Answer:
    sys.path.insert(0, str(folder / name))
    import predict

    return predict.load(folder / name)


def early(folder: Path) -> Answer:
    return ours(folder, "early")


def release_2(folder: Path) -> Answer:
    return ours(folder, "release_2")


def run(folder: Path) -> Answer:
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    import tfbert

    return tfbert.load_run(folder / "run").predict


def pipeline(folder: Path) -> Answer:
    import transformers

    return transformers.pipeline("text-classification", folder / "huggingface", top_k=None)


def pytorch(folder: Path) -> Answer:
    import torch

    model = _transformers_model(folder)

    @torch.inference_mode()
    def logits(ids: np.ndarray) -> np.ndarray:
        return model(torch.from_numpy(ids), torch.from_numpy(ids > 0)).logits.numpy()

    return _in_sorted_batches(folder, logits)


def encoder(folder: Path) -> Answer:
    """PyTorch with mean pooling, at the run's length. A linear head would add no time to see."""
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(folder / "huggingface")
    length = json.loads((folder / "int8/export.json").read_text())["layout"]["max_seq_length"]

    @torch.inference_mode()
    def vectors(ids: np.ndarray) -> np.ndarray:
        mask = torch.from_numpy(ids > 0)
        states = model(torch.from_numpy(ids), mask).last_hidden_state
        return ((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)).numpy()

    return _in_sorted_batches(folder, vectors, length, 64)


def stock(folder: Path) -> Answer:
    import onnxruntime
    import torch
    from onnxruntime.quantization import quantize_dynamic

    names, ids = ["input_ids", "attention_mask"], torch.ones((2, 8), dtype=torch.long)
    torch.onnx.export(
        _transformers_model(folder, attn_implementation="eager"),
        (ids, (torch.arange(8) < torch.tensor([[8], [5]])).long()),
        folder / "stock.onnx",
        input_names=names,
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in names},
        dynamo=False,
    )
    quantize_dynamic(folder / "stock.onnx", folder / "stock-int8.onnx")
    session = onnxruntime.InferenceSession(folder / "stock-int8.onnx")

    def logits(ids: np.ndarray) -> np.ndarray:
        return session.run(None, dict(zip(names, (ids, np.int64(ids > 0)), strict=True)))[0]

    return _in_sorted_batches(folder, logits)


def _transformers_model(folder: Path, **options: str) -> Callable:
    from transformers import AutoModelForSequenceClassification

    return AutoModelForSequenceClassification.from_pretrained(folder / "huggingface", **options)


def _in_sorted_batches(
    folder: Path, logits: Callable[[np.ndarray], np.ndarray], length: int = LENGTH, tried: int = 512
) -> Answer:
    """With the batch size that is fastest here."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder / "huggingface")

    def answer(texts: list[str], size: int) -> None:
        ids = sorted(tokenizer(texts, truncation=True, max_length=length)["input_ids"], key=len)
        for rows in (ids[start : start + size] for start in range(0, len(ids), size)):
            odds = np.exp(logits(np.array([r + [0] * (len(rows[-1]) - len(r)) for r in rows])))
            (odds / odds.sum(axis=1, keepdims=True)).tolist()

    sample = json.loads(Path(sys.argv[3]).read_text())[-tried:]
    answer(sample[: tried // 8], 8)
    best = min((4, 8, 16, 64), key=lambda size: timed(lambda: answer(sample, size)))
    return lambda texts: answer(texts, best)


def main(name: str, folder: str, texts_file: str, in_a_round: str, in_a_call: str) -> None:
    answer, texts = globals()[name](Path(folder)), json.loads(Path(texts_file).read_text())
    total, size = int(in_a_round), int(in_a_call)
    starts = count(0, total)

    def a_round() -> None:
        """Of new texts, so that no cache has seen them."""
        start = next(starts) % (len(texts) - total)
        for n in range(start, start + total, size):
            answer(texts[n : n + size])

    take_turns(a_round)


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        main(*sys.argv[1:])
