"""Times the int8 ONNX export beside PyTorch and a stock ONNX export, from raw text to predictions.

    make benchmark DATA=Reviews.csv

All have the same weights. Those of tiny are trained on the reviews, and mini's are random.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from common import TRIALS, add_pytorch_flag, call_in_new_process, wait_for_peak_megabytes
from tables import format_header, format_ratio, format_row, format_spread
from turns import run_rounds

_REVIEWS_PER_ROUND = {"tiny": 2048, "mini": 512}
_SINGLE_CALLS_PER_ROUND = 200
_SHORT_TEXT_WORDS = 12
_HELD_OUT_REVIEWS = 4096  # on which the exports' predictions are compared with the run's
_EXPORTS = {
    "huggingface": {"format": "huggingface"},
    "float32": {"format": "onnx"},
    "int8": {"format": "onnx", "quantize": "int8"},
}


def prepare(folder, data):
    """Writes the texts, and each size's run and exports.

    Returns, for tiny's two ONNX exports, the share of the predictions that equal the run's.
    """
    # Imported here, in a process of its own, since a command's peak memory starts at its parent's.
    import pandas as pd
    from trials.random_model import write_random_model
    from trials.trial import SHAPES

    import tfbert

    table = pd.read_csv(data, na_filter=False).drop_duplicates("Text")
    table = table.sample(frac=1, random_state=0)
    reviews = table["Text"].tolist()
    short_texts = [" ".join(text.split()[:_SHORT_TEXT_WORDS]) for text in reviews]
    (folder / "reviews.json").write_text(json.dumps(reviews))
    (folder / "short.json").write_text(json.dumps(short_texts))
    train_rows = table[_HELD_OUT_REVIEWS:]

    records = tfbert.make_records(
        data=train_rows,
        text="Text",
        label="Score",
        truncation="head",
        output_dir=folder / "records",
    )
    write_random_model(folder / "random", SHAPES["mini"], records / "vocab.txt")
    settings_by_size = {
        "tiny": {"model": "tiny", "num_train_epochs": 1},
        "mini": {"model": folder / "random", "num_train_steps": 0, "recipe": "google"},
    }
    for size, settings in settings_by_size.items():
        run = tfbert.finetune(
            records=records, baselines=False, output_dir=folder / size / "run", **settings
        )
        for name, export_settings in _EXPORTS.items():
            tfbert.export(run=run, output_dir=folder / size / name, **export_settings)

    def predict(name):
        model = tfbert.load_run(folder / "tiny" / name)
        return model.predict(reviews[:_HELD_OUT_REVIEWS])["prediction"]

    expected = predict("run")
    return [float((predict(name) == expected).mean()) for name in ("float32", "int8")]


def measure_throughputs(pythons, folder, texts_file, *, texts_per_round, texts_per_call, rounds):
    """Returns each contender's texts per second in each round.

    `pythons` has an interpreter for each name in trials/serve.py, and `folder` has the exports.
    """
    arguments = [folder, texts_file, texts_per_round, texts_per_call]
    commands = {}
    for name, python in pythons.items():
        commands[name] = [python, TRIALS / "serve.py", name, *arguments]
    contenders = run_rounds(commands, rounds=rounds, examples=texts_per_round, log_folder=folder)
    return {name: contender.throughputs for name, contender in contenders.items()}


def _format_lead(throughputs, peer):
    if peer not in throughputs:
        return ""
    return format_ratio(throughputs["int8"], throughputs[peer])


def print_throughputs(folder, pytorch, rounds):
    """Prints the table of reviews per second, where one call takes a whole round's."""
    ratio_titles = ["Times PyTorch", "Times stock"]
    print(format_header("Reviews/s", "int8", "PyTorch", "Stock int8", *ratio_titles))
    for size, count in _REVIEWS_PER_ROUND.items():
        pythons = {"int8": sys.executable}
        if pytorch:
            pythons |= {"pytorch": pytorch, "stock": pytorch}
        throughputs = measure_throughputs(
            pythons,
            folder / size,
            folder / "reviews.json",
            texts_per_round=count,
            texts_per_call=count,
            rounds=rounds,
        )
        cells = []
        for name in ("int8", "pytorch", "stock"):
            cells.append(format_spread(throughputs[name]) if name in throughputs else "")
        leads = [_format_lead(throughputs, peer) for peer in ("pytorch", "stock")]
        print(format_row(size, *cells, *leads), flush=True)


def print_latencies(folder, pytorch, rounds):
    """Prints the table of milliseconds for a call with one short text."""
    print(
        format_header("One short text, ms", "int8", "pipeline", "load_run(RUN)", "Times pipeline")
    )
    pythons = {"int8": sys.executable, "pipeline": pytorch, "run": sys.executable}
    if not pytorch:
        del pythons["pipeline"]
    throughputs = measure_throughputs(
        pythons,
        folder / "tiny",
        folder / "short.json",
        texts_per_round=_SINGLE_CALLS_PER_ROUND,
        texts_per_call=1,
        rounds=rounds,
    )
    cells = []
    for name in ("int8", "pipeline", "run"):
        milliseconds = [1000 / throughput for throughput in throughputs.get(name, [])]
        cells.append(format_spread(milliseconds, digits=2) if milliseconds else "")
    print(format_row("tiny", *cells, _format_lead(throughputs, "pipeline")), flush=True)


def print_footprint(export, folder_bytes, agreements, rounds):
    """Prints the export's size, the cost of a command that predicts once, and its agreement."""
    seconds = []
    megabytes = []
    for _ in range(rounds):
        began = time.perf_counter()
        command = [sys.executable, export / "predict.py", "A text."]
        process = subprocess.Popen(command, stdout=subprocess.PIPE)
        megabytes.append(wait_for_peak_megabytes(process))
        seconds.append(time.perf_counter() - began)

    titles = ["Folder, MB", "First prediction, s", "Memory, MB", "Equal: float32", "int8"]
    cells = [
        f"{folder_bytes / 1e6:.2f}",
        format_spread(seconds, digits=2),
        format_spread(megabytes),
    ]
    cells += [f"{share:.2%}" for share in agreements]
    print(format_header("", *titles))
    print(format_row("tiny", *cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", required=True, help="Fine Foods' Reviews.csv")
    add_pytorch_flag(parser)
    parser.add_argument("--rounds", type=int, default=5)
    flags, _ = parser.parse_known_args()  # make gives it the flags of speed.py too
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        agreements = call_in_new_process(prepare, folder, flags.data)
        export = folder / "tiny/int8"
        folder_bytes = sum(path.stat().st_size for path in export.rglob("*") if path.is_file())

        print_throughputs(folder, flags.pytorch, flags.rounds)
        print_latencies(folder, flags.pytorch, flags.rounds)
        print_footprint(export, folder_bytes, agreements, flags.rounds)


if __name__ == "__main__":
    main()
