"""Sets accuracy against throughput over the suite, beside other tools. quality.py runs it."""

import json
import os
import sys
from typing import NamedTuple

import pandas as pd
from common import KEEP_MEMORY, TRIALS, run_program
from matplotlib.figure import Figure
from quality_runs import SEEDS, SUITE, SUITE_STUDENTS, read_training_seconds, run_tfbert, train_once
from scipy.stats import gmean
from tables import format_header, format_row

# The model of quality.py, and the export's flags.
_EXPORTS = {
    "tfbert, auto": ("auto", []),
    "tfbert, auto, early exit": ("auto", ["--early_exit"]),
    "tfbert, pruned": ("pruned", []),
    "tfbert, pruned, early exit": ("pruned", ["--early_exit"]),
    "tfbert, tiny": ("tiny", []),
}
# The names in trials/peer.py.
_PEERS = {"PyTorch": "pytorch", "SetFit": "setfit", "TF-IDF": "tfidf", "fastText": "fasttext"}
_OUR_COLOUR = "#1f6fb2"


class Result(NamedTuple):
    """How one tool did on one data set."""

    accuracy: float
    throughput: float  # in texts per second
    training_seconds: float


def compare(data, home, python, plot_file):
    """Prints the table, from the runs that quality.py kept in `home`. `python` has the peers."""
    results = {title: [] for title in (*_EXPORTS, *_PEERS)}  # a Result for each data set
    for data_set in SUITE:
        for title, (model, flags) in _EXPORTS.items():
            folder = train_once(f"{data_set}-{model}", data, home, SEEDS[0])
            result = _measure_export(folder, flags)
            if model in SUITE_STUDENTS:  # its teacher's time counts too
                teacher_folder = train_once(f"{data_set}-auto", data, home, SEEDS[0])
                seconds = result.training_seconds + read_training_seconds(teacher_folder)
                result = result._replace(training_seconds=seconds)
            results[title].append(result)
        folder = train_once(f"{data_set}-tiny", data, home, SEEDS[0])
        for title, name in _PEERS.items():
            results[title].append(_run_trial(python, name, folder, folder / f"{name}.json"))

    print(format_header("", *SUITE, "Mean", "Texts per second", "Minutes"))
    means = {}
    for title, tool_results in results.items():
        table = pd.DataFrame(tool_results)
        mean = Result(
            accuracy=table["accuracy"].mean(),
            throughput=gmean(table["throughput"]),
            training_seconds=table["training_seconds"].mean(),
        )
        cells = [f"{accuracy:.3f}" for accuracy in (*table["accuracy"], mean.accuracy)]
        cells += [f"{mean.throughput:,.0f}", f"{mean.training_seconds / 60:.1f}"]
        print(format_row(title, *cells))
        means[title] = mean
    if plot_file:
        _draw(means).savefig(plot_file, dpi=120)


def _measure_export(folder, flags):
    """Measures a run's int8 export. Its training time is the whole command's, with its report."""
    cache_file = folder / f"export{''.join(flags)}.json"
    if not cache_file.exists():
        int8_flags = ["--run=run", "--format=onnx", "--quantize=int8"]
        run_tfbert(folder, "export", *int8_flags, *flags, "--output_dir=served", "--overwrite")
    result = _run_trial(sys.executable, "export", folder, cache_file)
    return result._replace(training_seconds=read_training_seconds(folder))


def _run_trial(python, name, folder, cache_file):
    if not cache_file.exists():
        _write_splits(folder)
        environment = os.environ | KEEP_MEMORY | {"CUDA_VISIBLE_DEVICES": ""}
        printed = run_program(
            [python, TRIALS / "peer.py", name, folder], cwd=folder, env=environment
        )
        cache_file.write_text(printed)
        print(folder.name, cache_file.stem, printed, end="", file=sys.stderr, flush=True)
    return Result(*json.loads(cache_file.read_text()))


def _write_splits(folder):
    """Writes the run's rows as CSV. Of dev and test, it scored those with no duplicate in train."""
    records = folder / json.loads((folder / "run/run.json").read_text())["settings"]["records"]
    for split in ("train", "dev", "test"):
        [path] = records.glob(f"*/{split}.parquet")
        rows = pd.read_parquet(path)
        for outputs_path in folder.glob(f"run/outputs/*/{split}.parquet"):
            scored = pd.read_parquet(outputs_path)
            if "row" in scored:
                rows = rows[rows["row"].isin(scored["row"])]
        rows[["text", "label"]].to_csv(folder / f"{split}.split.csv", index=False)


def _draw(means):
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for title, mean in means.items():
        point = (mean.throughput / means["PyTorch"].throughput, mean.accuracy)
        colour = _OUR_COLOUR if title in _EXPORTS else "#5c6875"
        axes.plot(*point, "o", color=colour)
        label = title.removeprefix("tfbert, ")  # the colour says whose it is
        axes.annotate(
            label, point, xytext=(0, 7), textcoords="offset points", ha="center", color=colour
        )
    axes.set(xscale="log", xlabel="throughput, times PyTorch's", ylabel="mean test accuracy")
    axes.set_title("tfbert's models are blue", loc="right", color=_OUR_COLOUR)
    axes.margins(0.12)
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    return figure
