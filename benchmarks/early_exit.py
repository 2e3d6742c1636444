"""What the early exit gains and loses on the suite's test rows, for `auto` in int8.

    make benchmark DATA_FOLDER=FOLDER

It trains the runs that quality.py does, or takes those that it has kept.
"""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import quality
from serving import speeds
from turns import header, row

from tfbert.models.load import open_model
from tfbert.reports.findings import calibration_error
from tfbert.runtime.decoding import Wanted, softmax
from tfbert.runtime.layout import Features
from tfbert.runtime.texts import iter_text_chunks

_EXPORTS = {
    "int8": "--format=onnx --quantize=int8",
    "early": "--format=onnx --quantize=int8 --early_exit",
    "huggingface": "--format=huggingface --encoder_only",
}
_TOKENS_IN_A_ROUND = 12_000


def scores(export: Path, test: pd.DataFrame) -> tuple[float, float, float]:
    """The accuracy, the calibration error, and the share of the texts that the encoder read."""
    model, read = open_model(export).load(), []
    [task], session = model.run.tasks, model.forward()

    def forward(features: Features, wanted: Wanted) -> np.ndarray:
        read.append(len(features.input_ids))
        return session(features, wanted)

    found = model.pipeline(forward, task, is_quiet=True)(
        iter_text_chunks([test["text"].tolist()], 512)
    )
    chances = softmax(np.concatenate([each.outputs for _, each in found]))
    is_right = np.array(task.classes)[chances.argmax(axis=1)] == test["label"].to_numpy()
    return is_right.mean(), calibration_error(chances.max(axis=1), is_right), sum(read) / len(test)


def measured(name: str, flags: argparse.Namespace, home: Path) -> dict[str, float]:
    folder = home / f"{name}-auto-{quality.SEEDS[0]}"
    if not (folder / "run").exists():
        folder.mkdir(parents=True, exist_ok=True)
        quality.train(f"{name}-auto", flags.data.resolve(), folder, quality.SEEDS[0])
    for export, how in _EXPORTS.items():
        if not (folder / export).exists():
            quality.tfbert(folder, "export", "--run=run", *how.split(), f"--output_dir={export}")
    test = pd.read_csv(flags.data / f"suite/{name}/test.csv.xz", dtype=str)
    (before, error, _), (after, its_error, read) = (
        scores(folder / e, test) for e in ("int8", "early")
    )
    texts = test["text"].sample(frac=1, random_state=0)
    (home / "texts.json").write_text(json.dumps(texts.tolist()))
    count = int(_TOKENS_IN_A_ROUND / min(texts.str.len().mean() / 4, 96))
    count = min(count, len(texts) // (flags.rounds + 2))  # each round has new texts
    pythons = dict.fromkeys(("ours", "early"), sys.executable) | {"encoder": flags.pytorch}
    found = pd.DataFrame(speeds(pythons, folder, "texts.json", count, count, flags.rounds))
    early, whole, peer = (1 / (1 / found[each]).mean() for each in ("early", "ours", "encoder"))
    return {
        **{"Answered early": 1 - read, "Accuracy": after, "Without": before},
        **{"Calibration error": its_error, "Its without": error, "Texts a second": early},
        **{"Times without": early / whole, "Times PyTorch": early / peer},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--pytorch", required=True, help="the python of PyTorch's environment")
    parser.add_argument("--keep", type=Path, help="as in quality.py")
    parser.add_argument("--rounds", type=int, default=3)
    flags, _ = parser.parse_known_args()  # make gives it the flags of speed.py too
    with TemporaryDirectory() as scratch:
        home = Path(flags.keep or scratch).resolve()
        frame = pd.DataFrame([measured(each, flags, home) for each in quality.SUITE], quality.SUITE)
    means = frame.mean()
    means[-3:] = np.exp(np.log(frame).mean())[-3:]
    print(header("", *frame))
    for name, own in (*frame.iterrows(), ("Mean, which for speeds is geometric", means)):
        digits = 2, 4, 4, 3, 3, 0, 2, 2
        print(row(name, *(f"{value:,.{n}f}" for value, n in zip(own, digits, strict=True))))


if __name__ == "__main__":
    main()
