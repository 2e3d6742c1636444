"""Score against speed over the suite, beside other ways to classify texts. quality.py runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from turns import KEEP_MEMORY, header, row

_ROOT = Path(__file__).resolve().parents[1]
_OURS = {  # the row of quality.py, and the export's flags
    "tfbert, auto": ("auto", []),
    "tfbert, auto, early exit": ("auto", ["--early_exit"]),
    "tfbert, tiny": ("tiny", []),
}
_PEERS = {"PyTorch": "pytorch", "SetFit": "setfit", "TF-IDF": "tfidf", "fastText": "fasttext"}


def compare(folders: dict[str, dict[str, Path]], python: str, plot: Path | None) -> None:
    """`folders` hold quality.py's finished rows, by data set and model. `python` has the peers."""
    found = {}
    for data, own in folders.items():
        for title, (model, flags) in _OURS.items():
            found[title, data] = _own(own[model], flags)
        for title, name in _PEERS.items():
            found[title, data] = _trial(python, name, own["tiny"], name)
    frame = pd.DataFrame(found.values(), found.keys(), ["accuracy", "speed", "seconds"])
    by_tool = frame.groupby(level=0, sort=False)
    means = by_tool.mean().assign(speed=by_tool["speed"].agg(lambda v: np.exp(np.log(v).mean())))
    print(header("", *folders, "Mean", "Texts a second", "Minutes"))
    for title, mean in means.iterrows():
        scores = (f"{each:.3f}" for each in (*frame["accuracy"][title], mean["accuracy"]))
        print(row(title, *scores, f"{mean['speed']:,.0f}", f"{mean['seconds'] / 60:.1f}"))
    if plot:
        _figure(means).savefig(plot, dpi=120)


def _own(folder: Path, flags: list[str]) -> list[float]:
    """The run's int8 export. Its training time is that of the whole command, with its report."""
    if not (folder / f"{(name := 'export' + ''.join(flags))}.json").exists():
        how = "--run=run --format=onnx --quantize=int8 --output_dir=served --overwrite"
        _output([sys.executable, _ROOT / "scripts/export.py", *how.split(), *flags], folder)
    score, speed, _ = _trial(sys.executable, "export", folder, name)
    return [score, speed, json.loads((folder / "seconds.json").read_text())]


def _trial(python: str, name: str, folder: Path, kept_as: str) -> list[float]:
    if not (kept := folder / f"{kept_as}.json").exists():
        _write_splits(folder)
        command = [python, _ROOT / "benchmarks/trials/peer.py", name, folder]
        kept.write_text(_output(command, folder))
        print(folder.name, kept_as, kept.read_text(), end="", file=sys.stderr, flush=True)
    return json.loads(kept.read_text())


def _write_splits(folder: Path) -> None:
    """The run's rows. Of dev and test, those are the ones without a copy in train."""
    records = json.loads((folder / "run/run.json").read_text())["settings"]["records"]
    for split in ("train", "dev", "test"):
        [rows] = map(pd.read_parquet, (folder / records).glob(f"*/{split}.parquet"))
        for scored in map(pd.read_parquet, folder.glob(f"run/outputs/*/{split}.parquet")):
            rows = rows[rows["row"].isin(scored["row"])] if "row" in scored else rows
        rows[["text", "label"]].to_csv(folder / f"{split}.split.csv", index=False)


def _output(command: list[str | Path], folder: Path) -> str:
    environment = os.environ | KEEP_MEMORY | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def _figure(means: pd.DataFrame) -> Figure:
    axes = (figure := Figure(figsize=(7, 3.6), layout="constrained")).subplots()
    for name, each in means.iterrows():
        point, colour = (each["speed"], each["accuracy"]), "#1f6fb2" if name in _OURS else "#5c6875"
        axes.plot(*point, "o", color=colour)
        axes.annotate(name, point, (0, 7), textcoords="offset points", ha="center", color=colour)
    axes.set(xscale="log", xlabel="texts a second, on two cores", ylabel="mean test accuracy")
    axes.margins(0.12)
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    return figure
