"""Score against speed on Banking77, beside other ways to classify texts. quality.py runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure
from turns import KEEP_MEMORY, header, row

_ROOT = Path(__file__).resolve().parents[1]
DATA, MODELS = ("banking77", "few"), ("auto", "tiny")
_PEERS = {"PyTorch": "pytorch", "SetFit": "setfit", "TF-IDF": "tfidf", "fastText": "fasttext"}


class Result(NamedTuple):
    accuracy: float
    texts_a_second: float
    seconds: float  # of training
    test_rows: int

    @property
    def reach(self) -> float:
        """Half of the accuracy's 95% interval."""
        return 1.96 * (self.accuracy * (1 - self.accuracy) / self.test_rows) ** 0.5


def compare(folders: dict[str, Path], python: str, plot: Path | None) -> None:
    """`folders` hold finished rows of quality.py, all on one split. `python` has the peers."""
    results: dict[str, list[Result]] = {}
    for model in MODELS:
        results[f"tfbert, {model}"] = [_own(folders[f"{data}-{model}"]) for data in DATA]
    for title, name in _PEERS.items():
        results[title] = [_trial(python, name, folders[f"{data}-tiny"]) for data in DATA]
    print(header("", "Accuracy", "From ten rows a class", "Texts a second", "Training, minutes"))
    for title, (whole, few) in results.items():
        costs = f"{whole.texts_a_second:,.0f}", f"{whole.seconds / 60:.1f}"
        print(row(title, f"{whole.accuracy:.3f}", f"{few.accuracy:.3f}", *costs))
    if plot:
        _figure(results).savefig(plot, dpi=120)


def _own(folder: Path) -> Result:
    """The run's int8 export. Its training time is that of the whole command, with its report."""
    flags = "--run=run --format=onnx --quantize=int8 --output_dir=int8 --overwrite"
    _output([sys.executable, _ROOT / "scripts/export.py", *flags.split()], folder)
    for split in ("train", "dev", "test"):
        files = folder.glob(f"records/*/*/{split}.parquet")
        parts = [pd.DataFrame(columns=["text", "label"]), *map(pd.read_parquet, files)]
        pd.concat(parts)[["text", "label"]].to_csv(folder / f"{split}.split.csv", index=False)
    seconds = json.loads((folder / "seconds.json").read_text())
    return _trial(sys.executable, "export", folder)._replace(seconds=seconds)


def _trial(python: str, name: str, folder: Path) -> Result:
    if not (kept := folder / f"{name}.json").exists():
        kept.write_text(
            _output([python, _ROOT / "benchmarks/trials/peer.py", name, folder], folder)
        )
    return Result(*json.loads(kept.read_text()), len(pd.read_csv(folder / "test.split.csv")))


def _output(command: list[str | Path], folder: Path) -> str:
    environment = os.environ | KEEP_MEMORY | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def _figure(results: dict[str, list[Result]]) -> Figure:
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    titles = "Banking77, from all train rows", "From ten rows a class"
    for n, (axes, title) in enumerate(zip(figure.subplots(1, 2), titles, strict=True)):
        for (name, own), marker in zip(results.items(), "oo^vsD", strict=True):
            point = own[0].texts_a_second, own[n].accuracy, own[n].reach
            axes.errorbar(*point, fmt=marker, ecolor="#ccc", label=None if n else name)
        axes.set(
            xscale="log",
            xlabel="texts a second",
            ylabel="test accuracy, with 95% interval",
            title=title,
        )
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    return figure
