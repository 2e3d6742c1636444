"""Times every command and every Python entry point, on 10 rows and on 100,000.

    python benchmarks/entry_points.py --data FOLDER

The texts are the suite's tweets, each made distinct by a number. The model is `tiny`, and the
tagger is trained on WNUT-17. A command is a new process. So is a Python call, whose time leaves out
only the loading of its model.
"""

import argparse
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import ROOT, call_in_new_process, run_program, time_program
from tables import format_header, format_row

import tfbert

_FEW_ROWS = 10
_TFBERT = [sys.executable, "-m", "tfbert"]
_ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}

_PREDICT = "predict --run run --data rows.csv --output_file"
_COMMANDS = {
    "`make_records`": "make_records --data rows.csv --output_dir out",
    "`make_records --pretraining`": "make_records --pretraining --data rows.csv --output_dir out",
    "`finetune`, only the linear probe": (
        "finetune --model tiny --data rows.csv --num_train_steps 0 --output_dir out"
    ),
    "`finetune`, 100 steps": (
        "finetune --model tiny --data rows.csv --num_train_steps 100 --output_dir out"
    ),
    "`review`": "review --model tiny --data rows.csv --output_file out.csv",
    "`evaluate`": "evaluate --run run --data rows.csv",
    "`evaluate`, to a page": "evaluate --run run --data rows.csv --output_file out.html",
    "`predict`, to CSV": f"{_PREDICT} out.csv",
    "`predict`, to Parquet": f"{_PREDICT} out.parquet",
    "`predict --explain`": f"{_PREDICT} out.csv --explain",
    "`predict`, from the int8 export": "predict --run int8 --data rows.csv --output_file out.csv",
    "`predict`, tagging": "predict --run tagger --data rows.csv --text text --output_file out.csv",
}
# These read no table of ours, so they have one time.
_COMMANDS_WITHOUT_ROWS = {
    "`export --quantize int8`": "export --run run --format onnx --quantize int8 --output_dir out",
    "`export --format savedmodel`": "export --run run --format savedmodel --output_dir out",
    "`report`": "report --run run",
}


def load_exported_model():
    sys.path.insert(0, "int8")
    import predict

    return predict.load("int8")


def fit_classifier():
    table = pd.read_csv("train.csv")
    classifier = tfbert.BertClassifier("tiny", settings={"num_train_steps": 0})
    return classifier.fit(table["text"], table["label"])


# Each returns the function to time, which takes a list of texts.
_PYTHON_CALLS = {
    "`load_run(run).predict`": lambda: tfbert.load_run("run").predict,
    "`load_run(run).embed`": lambda: tfbert.load_run("run").embed,
    "`load_tokenizer(run)`": lambda: tfbert.load_tokenizer("run"),
    "`BertClassifier.predict`": lambda: fit_classifier().predict,
    "`BertEmbedder.transform`": lambda: tfbert.BertEmbedder("tiny").fit(["a"]).transform,
    "An export's `predict.load`": load_exported_model,
}


def time_python_call(name, folder):
    """Returns the seconds of a first call, on the texts of the folder's rows.csv."""
    os.chdir(folder)
    texts = pd.read_csv("rows.csv")["text"].tolist()
    function = _PYTHON_CALLS[name]()
    began = time.perf_counter()
    function(texts)
    return time.perf_counter() - began


def time_command(command, folder):
    """Returns the seconds of a command, whose output is removed again."""
    seconds = time_program([*_TFBERT, *command.split()], cwd=folder, env=_ENVIRONMENT)
    run_program(["sh", "-c", "rm -rf out out.* .out.* records"], cwd=folder)
    return seconds


def prepare_models(data, folder):
    """Trains a classifier and a tagger, and exports the first."""
    pd.read_csv(data / "suite/tweet_emotion/train.csv.xz").to_csv(folder / "train.csv", index=False)
    finetune = ["finetune", "--model=tiny", "--num_train_steps=100"]
    commands = [
        [*finetune, "--data=train.csv", "--output_dir=run"],
        [*finetune, "--data", data / "wnut17/wnut17train.conll", "--output_dir=tagger"],
        ["export", "--run=run", "--format=onnx", "--quantize=int8", "--output_dir=int8"],
    ]
    for command in commands:
        run_program([*_TFBERT, *command], cwd=folder, env=_ENVIRONMENT)


def write_rows(data, row_count, path):
    """Writes so many distinct texts, with all classes in turn."""
    table = pd.read_csv(data / "suite/tweet_emotion/test.csv.xz")
    table = table.iloc[table.groupby("label").cumcount().argsort(kind="stable")]
    rows = table.iloc[[index % len(table) for index in range(row_count)]]
    numbers = [f" {index}" for index in range(row_count)]
    rows.assign(text=rows["text"] + numbers).to_csv(path, index=False)


def main():
    """Prints the seconds of each entry point."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has suite/ and wnut17/")
    parser.add_argument("--rows", type=int, default=100_000, help="of the larger table")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of entry points' names")
    flags = parser.parse_args()
    data = flags.data.resolve()

    def is_chosen(title):
        return any(part in title for part in flags.only)

    print(format_header("Seconds", f"{_FEW_ROWS} rows", f"{flags.rows:,} rows"))
    with TemporaryDirectory() as name:
        folder = Path(name)
        prepare_models(data, folder)
        for title in (*_COMMANDS, *_PYTHON_CALLS):
            if not is_chosen(title):
                continue
            cells = []
            for row_count in (_FEW_ROWS, flags.rows):
                write_rows(data, row_count, folder / "rows.csv")
                if title in _COMMANDS:
                    seconds = time_command(_COMMANDS[title], folder)
                else:
                    seconds = call_in_new_process(time_python_call, title, folder)
                cells.append(f"{seconds:.2g}" if seconds < 10 else f"{seconds:.0f}")
            print(format_row(title, *cells), flush=True)
        for title, command in _COMMANDS_WITHOUT_ROWS.items():
            if is_chosen(title):
                print(format_row(title, f"{time_command(command, folder):.1f}", ""), flush=True)


if __name__ == "__main__":
    main()
