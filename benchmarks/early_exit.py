"""Measures what the early exit gains and loses on the suite's test rows, for `auto` in int8.

    make benchmark DATA_FOLDER=FOLDER

It trains the runs that quality.py does, or takes those that it has kept.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import add_pytorch_flag
from quality_runs import SEEDS, SUITE, run_tfbert, train_once
from serving import measure_throughputs
from tables import format_header, format_row

from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.load import open_model
from tfbert.models.prediction import build_pipeline
from tfbert.reports.confidence import compute_calibration_error
from tfbert.runtime.activations import softmax
from tfbert.runtime.texts import iter_text_chunks

_EXPORT_FLAGS = {
    "int8": ["--format=onnx", "--quantize=int8"],
    "early": ["--format=onnx", "--quantize=int8", "--early_exit"],
    "huggingface": ["--format=huggingface", "--encoder_only"],
}
_DIGITS_BY_COLUMN = {
    "Exited early": 2,
    "Accuracy": 4,
    "Without": 4,
    "Calibration error": 3,
    "Its without": 3,
    "Texts per second": 0,
    "Times without": 2,
    "Times PyTorch": 2,
}
_SPEED_COLUMNS = ("Texts per second", "Times without", "Times PyTorch")
_TOKENS_PER_ROUND = 12_000
_CHARACTERS_PER_TOKEN = 4
_MAX_TOKENS_PER_TEXT = 96
_CHUNK_ROWS = 512


class Scores(NamedTuple):
    """How an export does on the test rows."""

    accuracy: float
    calibration_error: float
    encoded_share: float  # of the texts, those that the encoder read


def score_export(export, test):
    """Returns the Scores of an ONNX export."""
    model = open_model(export).load()
    [task] = model.tasks
    engine = choose_engine(model, EngineUse.PREDICTION)
    pipeline = build_pipeline(model, engine, task, quiet=True)
    texts = [test["text"].tolist()]
    chunks = iter_text_chunks(texts, _CHUNK_ROWS)
    logits = np.concatenate([chunk.outputs for _, chunk in pipeline.predict(chunks)])
    ensemble_logits, _ = pipeline.predict_without_exit(texts, with_vectors=False)
    is_encoded = np.isclose(logits, ensemble_logits, atol=1e-4).all(axis=1)

    probabilities = softmax(logits)
    predictions = np.array(task.classes)[probabilities.argmax(axis=1)]
    is_correct = predictions == test["label"].to_numpy()
    error = compute_calibration_error(probabilities.max(axis=1), is_correct)
    return Scores(is_correct.mean(), error, encoded_share=is_encoded.mean())


def time_exports(folder, test, pytorch, rounds):
    """Returns the texts per second over all rounds: with the exit, without, and of any PyTorch."""
    texts = test["text"].sample(frac=1, random_state=0)
    texts_file = folder / "texts.json"
    texts_file.write_text(json.dumps(texts.tolist()))
    tokens_per_text = min(texts.str.len().mean() / _CHARACTERS_PER_TOKEN, _MAX_TOKENS_PER_TEXT)
    count = int(_TOKENS_PER_ROUND / tokens_per_text)
    count = min(count, len(texts) // (rounds + 2))  # each round has new texts

    pythons = {"int8": sys.executable, "early": sys.executable}
    if pytorch:
        pythons["encoder"] = pytorch
    throughputs = measure_throughputs(
        pythons, folder, texts_file, texts_per_round=count, texts_per_call=count, rounds=rounds
    )
    return {name: statistics.harmonic_mean(values) for name, values in throughputs.items()}


def measure_data_set(name, flags, home):
    """Returns a data set's figures, by column."""
    folder = train_once(f"{name}-auto", flags.data.resolve(), home, SEEDS[0])
    for export, export_flags in _EXPORT_FLAGS.items():
        if not (folder / export).exists():
            run_tfbert(folder, "export", "--run=run", *export_flags, f"--output_dir={export}")

    test = pd.read_csv(flags.data / f"suite/{name}/test.csv.xz", dtype=str)
    without_exit = score_export(folder / "int8", test)
    with_exit = score_export(folder / "early", test)
    throughputs = time_exports(folder, test, flags.pytorch, flags.rounds)
    figures = {
        "Exited early": 1 - with_exit.encoded_share,
        "Accuracy": with_exit.accuracy,
        "Without": without_exit.accuracy,
        "Calibration error": with_exit.calibration_error,
        "Its without": without_exit.calibration_error,
        "Texts per second": throughputs["early"],
        "Times without": throughputs["early"] / throughputs["int8"],
    }
    if flags.pytorch:
        figures["Times PyTorch"] = throughputs["early"] / throughputs["encoder"]
    return figures


def print_table(table):
    """Prints a row for each data set, and their mean."""
    means = {}
    for column, values in table.items():
        is_speed = column in _SPEED_COLUMNS
        means[column] = statistics.geometric_mean(values) if is_speed else values.mean()
    table.loc["Mean, which for speeds is geometric"] = means

    print(format_header("", *table.columns))
    for name, figures in table.iterrows():
        cells = [f"{value:,.{_DIGITS_BY_COLUMN[column]}f}" for column, value in figures.items()]
        print(format_row(name, *cells))


def parse_suite_flags(description):
    """Returns the flags of a benchmark that times exports of the suite's runs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True)
    add_pytorch_flag(parser)
    parser.add_argument("--keep", type=Path, help="as in quality.py")
    parser.add_argument("--sets", nargs="+", choices=SUITE, default=SUITE)
    parser.add_argument("--rounds", type=int, default=3)
    flags, _ = parser.parse_known_args()  # make gives it the flags of speed.py too
    return flags


def main():
    flags = parse_suite_flags(__doc__.splitlines()[0])
    with TemporaryDirectory() as scratch:
        home = Path(flags.keep or scratch).resolve()
        rows = [measure_data_set(name, flags, home) for name in flags.sets]
    print_table(pd.DataFrame(rows, index=flags.sets))


if __name__ == "__main__":
    main()
