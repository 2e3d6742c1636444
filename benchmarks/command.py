"""Times whole commands beside release 2 and PyTorch. Each is a new process.

    make benchmark DATA_FOLDER=FOLDER

FOLDER holds banking77/train.csv. Release 2 comes from git's history.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
from common import (
    KEEP_MEMORY,
    ROOT,
    TRIALS,
    add_pytorch_flag,
    check_out_release_2,
    run_program,
    wait_for_peak_megabytes,
)
from huggingface_hub import hf_hub_download
from tables import format_header, format_ratio, format_row, format_spread

_TINY = "google/bert_uncased_L-2_H-128_A-2"
_STEPS = 300
_STEPS_OF_FREE_MODEL = 6000


class Measurement(NamedTuple):
    """What one training command took, and what it reached."""

    seconds: float
    seconds_to_first_step: float
    seconds_per_step: float  # the mean, after the first quarter
    peak_megabytes: float
    dev_accuracy: float


def measure(command, folder, environment):
    """Runs a command that writes steps.json and run/metrics.json into the folder."""
    log = folder / "log"
    began = time.time()
    with log.open("w") as file:
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=folder,
            env=os.environ | environment,
            stdout=file,
            stderr=file,
        )
        peak_megabytes = wait_for_peak_megabytes(process, log)
    seconds = time.time() - began

    step_ends = json.loads((folder / "steps.json").read_text())
    later_ends = step_ends[len(step_ends) // 4 - 1 :]
    metrics = json.loads((folder / "run/metrics.json").read_text())
    first_task_scores = next(iter(metrics["dev"].values()))
    return Measurement(
        seconds=seconds,
        seconds_to_first_step=step_ends[0] - began,
        seconds_per_step=(later_ends[-1] - later_ends[0]) / (len(later_ends) - 1),
        peak_megabytes=peak_megabytes,
        dev_accuracy=first_task_scores["accuracy"],
    )


def measure_in_turns(commands, rounds, *, free_model=False):
    """Returns a table for each command, with a Measurement for each round."""
    measurements = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            environment = {}
            if name == "PyTorch":
                environment = KEEP_MEMORY
            elif free_model:
                environment = {"FREE_MODEL": "1"}
            with TemporaryDirectory() as folder:
                measurements[name].append(measure(command, Path(folder), environment))
    return {name: pd.DataFrame(rows) for name, rows in measurements.items()}


def prepare_tfbert_command(checkout, records, data):
    """Makes the records, untimed, and returns the start of the command that trains on them."""
    flags = ["--data", data / "banking77/train.csv", "--label=category", "--output_dir", records]
    run_program([sys.executable, checkout / "scripts/make_records.py", *flags])
    program = [sys.executable, TRIALS / "whole_tfbert.py", checkout]
    return [*program, "finetune", "--model=tiny", "--records", records, "--output_dir=run"]


def prepare_pytorch_command(python, records):
    """Downloads the model and writes the records' splits as CSV, and returns the command."""
    splits_folder = records.parent
    for split in ("train", "dev", "test"):
        rows = pd.read_parquet(records / f"category/{split}.parquet")
        rows[["text", "label"]].to_csv(splits_folder / f"{split}.csv", index=False)
    names = ("config.json", "vocab.txt", "model.safetensors")
    model_files = [Path(hf_hub_download(_TINY, name)) for name in names]
    return [python, TRIALS / "whole_pytorch.py", model_files[0].parent, splits_folder, _STEPS]


def print_whole_commands(commands, rounds):
    """Prints the time, memory and accuracy of each command."""
    results = measure_in_turns(commands, rounds)
    titles = ["Seconds", "To the first step", "Peak MB", "Dev accuracy", "Times release 2's speed"]
    print(format_header("", *titles))
    for name, table in results.items():
        cells = [
            format_spread(table["seconds"], digits=1),
            format_spread(table["seconds_to_first_step"], digits=1),
            format_spread(table["peak_megabytes"]),
            f"{table['dev_accuracy'][0]:.3f}",
        ]
        speed_up = ""
        if "Release 2" in results:
            speed_up = format_ratio(results["Release 2"]["seconds"], table["seconds"])
        print(format_row(name, *cells, speed_up))


def print_overhead(programs, rounds):
    """Prints the time of all that the loop does for a step, where the model costs nothing."""
    print(format_header("A step, ms", *programs, "Times release 2's"))
    for batch_size, shards in ((32, 1), (256, 8)):
        flags = [
            f"--num_train_steps={_STEPS_OF_FREE_MODEL // shards}",
            f"--train_batch_size={batch_size}",
            f"--gradient_accumulation_steps={shards}",
            "--recipe=google",
            "--xla",
            "--baselines=false",
            "--eval_steps=0",
            "--save_checkpoints_steps=0",
        ]
        commands = {name: [*program, *flags] for name, program in programs.items()}
        results = measure_in_turns(commands, rounds, free_model=True)
        milliseconds = {name: 1000 * table["seconds_per_step"] for name, table in results.items()}
        cells = [format_spread(values, digits=2) for values in milliseconds.values()]
        ratio = ""
        if "Release 2" in results:
            ratio = format_ratio(milliseconds["tfbert"], milliseconds["Release 2"])
        print(format_row(f"Batch {batch_size}, in {shards}", *cells, ratio), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    add_pytorch_flag(parser)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=("whole", "overhead"))
    flags = parser.parse_args()

    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        checkouts = {"tfbert": ROOT}
        if flags.pytorch:
            checkouts["Release 2"] = check_out_release_2(folder / "release-2")
        programs = {}
        for name, checkout in checkouts.items():
            programs[name] = prepare_tfbert_command(checkout, folder / name, flags.data.resolve())

        if flags.only != "overhead":
            length = f"--num_train_steps={_STEPS}"
            commands = {name: [*program, length] for name, program in programs.items()}
            if flags.pytorch:
                commands["PyTorch"] = prepare_pytorch_command(flags.pytorch, folder / "tfbert")
            print_whole_commands(commands, flags.rounds)
        if flags.only != "whole":
            print_overhead(programs, flags.rounds)


if __name__ == "__main__":
    main()
