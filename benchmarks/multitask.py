"""Measures what a second label column costs, and what a hierarchy gains, on HWU64 with `tiny`.

    python benchmarks/multitask.py --data FOLDER

An intent's first word is its scenario, so the table has two label columns, of which one follows
from the other. In the sparse table, most rows have only the scenario.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import call_in_new_process
from tables import format_header, format_row

import tfbert

_ROUNDS = 15
_SPARSE_SHARE = 0.15  # of the train rows keep their intent
_TEXT_REPEATS = 10


def read_split(folder, split):
    """Returns a split with the columns text, scenario and intent."""
    table = pd.read_csv(folder / f"suite/hwu64/{split}.csv.xz").rename(columns={"label": "intent"})
    return table.assign(scenario=table["intent"].str.split().str[0])


def train(table, test, labels, run):
    """Trains and exports a run. Returns the seconds that `finetune` took."""
    began = time.perf_counter()
    tfbert.finetune(model="tiny", data=table, test_data=test, label=labels, output_dir=run)
    job_seconds = time.perf_counter() - began
    tfbert.export(run=run, format="onnx", quantize="int8", output_dir=f"{run}-int8")
    return job_seconds


def read_step_seconds(run):
    """Returns the mean seconds of a run's step, with its share of the dev scores."""
    history = json.loads((run / "history.json").read_text())["history"]
    # The first steps wait for the compiler.
    _, first, *_, last = (entry for entry in history if entry["split"] == "dev")
    return (last["time"] - first["time"]) / (last["step"] - first["step"])


def time_predictions(folders, texts):
    """Returns each model's median seconds for these texts. The models take turns."""
    models = [tfbert.load_run(folder) for folder in folders]
    seconds = np.zeros((_ROUNDS, len(models)))
    for round_index, model_index in np.ndindex(seconds.shape):
        began = time.perf_counter()
        models[model_index].predict(texts)
        seconds[round_index, model_index] = time.perf_counter() - began
    return np.median(seconds, axis=0)


def predict(run, test):
    """Returns a run's predicted scenarios and intents. A run of intents looks the scenario up."""
    model = tfbert.load_run(run)
    predicted = model.predict(test)
    if len(model.tasks) > 1:
        return predicted["scenario_prediction"], predicted["intent_prediction"]
    return predicted["prediction"].str.split().str[0], predicted["prediction"]


def main():
    """Prints the table of costs, and that of accuracies."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that has suite/")
    flags = parser.parse_args()
    full = read_split(flags.data, "train")
    test = read_split(flags.data, "test")
    keeps_intent = np.random.default_rng(0).random(len(full)) < _SPARSE_SHARE
    sparse = full.assign(intent=full["intent"].where(keeps_intent))
    trials = {
        "Intent alone, with a lookup": (full, ["intent"]),
        "Both columns": (full, ["scenario", "intent"]),
        "Sparse: intent alone, with a lookup": (sparse, ["intent"]),
        "Sparse: both columns": (sparse, ["scenario", "intent"]),
    }

    with TemporaryDirectory() as folder:
        runs = {name: Path(folder, str(index)) for index, name in enumerate(trials)}
        seconds = [
            call_in_new_process(train, table, test, labels, runs[name])
            for name, (table, labels) in trials.items()
        ]
        compared = list(runs.values())[:2]
        exports = [f"{run}-int8" for run in compared]
        texts = test["text"].tolist() * _TEXT_REPEATS
        costs = {
            "`finetune`, to the report": seconds[:2],
            "A training step": map(read_step_seconds, compared),
            "`predict` from the run": call_in_new_process(time_predictions, compared, texts),
            "`predict` from the int8 export": call_in_new_process(time_predictions, exports, texts),
        }
        print(format_header("Seconds", "One task", "Two tasks", "Ratio"))
        for name, (one, two) in costs.items():
            print(format_row(name, f"{one:.3g}", f"{two:.3g}", f"{two / one:.2f}"))

        print(format_header("Test accuracy", "Scenario", "Intent", "Contradictions"))
        for name, run in runs.items():
            scenarios, intents = call_in_new_process(predict, run, test)
            accuracies = [
                (scenarios == test["scenario"]).mean(),
                (intents == test["intent"]).mean(),
            ]
            contradictions = (intents.str.split().str[0] != scenarios).sum()
            print(format_row(name, *(f"{each:.3f}" for each in accuracies), str(contradictions)))


if __name__ == "__main__":
    main()
