"""Measures what pruning gains and loses on the suite's test rows, in int8 and from raw text.

    make benchmark DATA_FOLDER=FOLDER

It trains the runs that quality.py does, or takes those that it has kept. The peer is the PyTorch
fine-tune of MiniLM, in its stock int8 export. Training would not change its speed, so it has none.
"""

import json
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
from early_exit import parse_suite_flags, score_export
from quality_runs import SEEDS, run_tfbert, train_once
from serving import measure_throughputs
from tables import format_header, format_row


class Export(NamedTuple):
    """One of the int8 exports that are compared."""

    title: str
    model: str  # of its row in quality.py
    flags: tuple[str, ...] = ()


# By their names in trials/serve.py.
_EXPORTS = {
    "teacher": Export("The teacher, `auto --minutes 3`", "auto"),
    "int8": Export("`--speedup 6`", "pruned"),
    "early": Export("The same with `--early_exit`", "pruned", flags=("--early_exit",)),
    "pruned12": Export("`--speedup 12`", "pruned12"),
}
_PEER = "minilm"
_SHORT_TEXTS_PER_ROUND = 512
_LONG_TEXTS_PER_ROUND = 192
_MAX_SHORT_CHARACTERS = 400


def write_exports(name, data, home):
    """Writes a data set's exports into one folder, and returns that."""
    folder = home / f"{name}-exports"
    folder.mkdir(parents=True, exist_ok=True)
    for export_name, export in _EXPORTS.items():
        run_folder = train_once(f"{name}-{export.model}", data, home, SEEDS[0])
        if not (folder / export_name).exists():
            flags = ["--run=run", "--format=onnx", "--quantize=int8", *export.flags]
            run_tfbert(run_folder, "export", *flags, f"--output_dir={folder / export_name}")
    return folder


def time_exports(folder, texts, pytorch, rounds):
    """Returns the texts per second of each export and of any peer, in the median round."""
    texts_file = folder / "texts.json"
    texts_file.write_text(json.dumps(texts.sample(frac=1, random_state=0).tolist()))
    are_short = texts.str.len().mean() <= _MAX_SHORT_CHARACTERS
    count = _SHORT_TEXTS_PER_ROUND if are_short else _LONG_TEXTS_PER_ROUND
    count = min(count, len(texts) - 1)  # a round's first text differs from that of the one before

    pythons = dict.fromkeys(_EXPORTS, sys.executable)
    if pytorch:
        pythons[_PEER] = pytorch
    throughputs = measure_throughputs(
        pythons, folder, texts_file, texts_per_round=count, texts_per_call=count, rounds=rounds
    )
    return {name: statistics.median(values) for name, values in throughputs.items()}


def measure_data_set(name, flags, home):
    """Returns a row of figures for each export of one data set."""
    folder = write_exports(name, flags.data.resolve(), home)
    test = pd.read_csv(flags.data / f"suite/{name}/test.csv.xz", dtype=str)
    throughputs = time_exports(folder, test["text"], flags.pytorch, flags.rounds)

    rows = []
    for export_name, export in _EXPORTS.items():
        throughput = throughputs[export_name]
        row = {
            "export": export.title,
            "data set": name,
            "accuracy": score_export(folder / export_name, test).accuracy,
            "Texts per second": throughput,
            "Times the teacher": throughput / throughputs["teacher"],
            "MB": (folder / export_name / "model.onnx").stat().st_size / 1e6,
        }
        if flags.pytorch:
            row["Times the peer"] = throughput / throughputs[_PEER]
        print(row, file=sys.stderr, flush=True)
        rows.append(row)
    return rows


def print_tables(figures):
    """Prints each export's accuracy and speedup by data set, and then its means."""
    for column, digits in (("accuracy", 3), ("Times the teacher", 1)):
        table = figures.pivot_table(column, index="export", columns="data set", sort=False)
        print(format_header(column.capitalize(), *table.columns))
        for title, values in table.iterrows():
            print(format_row(title, *(f"{value:.{digits}f}" for value in values)))
        print()

    cost_columns = figures.columns.drop(["export", "data set", "accuracy"])
    print(format_header("Means, geometric but for accuracy", "Accuracy", *cost_columns))
    for title, rows in figures.groupby("export", sort=False):
        cells = [f"{statistics.geometric_mean(rows[column]):,.1f}" for column in cost_columns]
        print(format_row(title, f"{rows['accuracy'].mean():.4f}", *cells))


def main():
    flags = parse_suite_flags(__doc__.splitlines()[0])
    rows = []
    with TemporaryDirectory() as scratch:
        home = Path(flags.keep or scratch).resolve()
        for name in flags.sets:
            rows += measure_data_set(name, flags, home)
    print_tables(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
