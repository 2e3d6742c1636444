"""Races from a CSV to a saved model of a given accuracy, against a tuned PyTorch script.

    python benchmarks/race.py --data FOLDER --pytorch PYTHON

Both train `tiny` on 9,003 rows of Banking77, and are scored on the other 1,000. Each takes the
shortest of its schedules that reaches the target. A time is that of the whole process.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import KEEP_MEMORY, ROOT, TRIALS, add_pytorch_flag, download_tiny, time_program
from tables import format_header, format_ratio, format_row, format_spread

_TEST_ROWS = 1000
_TFBERT_STEPS = (0, 150, 300, 600, 1200, 2400)
_PYTORCH_EPOCHS = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 12)


def run_contender(command, environment):
    """Runs a command in a new folder. Returns its seconds, and its accuracy on the test rows."""
    with TemporaryDirectory() as folder:
        seconds = time_program(command, cwd=folder, env=os.environ | environment)
        metrics = json.loads(Path(folder, "run/metrics.json").read_text())
    return seconds, metrics["test"]["category"]["accuracy"]


def find_shortest_schedule(commands, environment, target):
    """Returns the first schedule that reaches the target, with its command and its accuracy."""
    for schedule, command in commands.items():
        _, accuracy = run_contender(command, environment)
        if accuracy >= target:
            return schedule, command, accuracy
    sys.exit(f"No schedule of {command} reached {target}.")


def list_contenders(train_file, test_file, pytorch):
    """Returns each contender's environment, and its commands by schedule, the shortest first."""
    finetune = [sys.executable, ROOT / "scripts/finetune.py", "--model=tiny", "--label=category"]
    finetune += ["--data", train_file, "--test_data", test_file, "--output_dir=run"]
    by_steps = {f"{n:,} steps": [*finetune, f"--num_train_steps={n}"] for n in _TFBERT_STEPS}
    contenders = {"tfbert": ({}, by_steps)}
    if pytorch:
        script = [pytorch, TRIALS / "race_pytorch.py", download_tiny(), train_file, test_file]
        by_epochs = {f"{epochs} epochs": [*script, epochs] for epochs in _PYTORCH_EPOCHS}
        contenders["PyTorch"] = (KEEP_MEMORY, by_epochs)
    return contenders


def main():
    """Prints each contender's schedule, accuracy and time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that has banking77/")
    add_pytorch_flag(parser)
    parser.add_argument("--target", type=float, default=0.88)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    table = pd.read_csv(flags.data / "banking77/train.csv").sample(frac=1, random_state=0)

    with TemporaryDirectory() as folder:
        train_file = Path(folder, "train.csv")
        test_file = Path(folder, "test.csv")
        table[_TEST_ROWS:].to_csv(train_file, index=False)
        table[:_TEST_ROWS].to_csv(test_file, index=False)
        contenders = list_contenders(train_file, test_file, flags.pytorch)
        shortest = {
            name: find_shortest_schedule(commands, environment, flags.target)
            for name, (environment, commands) in contenders.items()
        }
        seconds = {name: [] for name in contenders}
        for _ in range(flags.rounds):
            for name, (environment, _) in contenders.items():
                _, command, _ = shortest[name]
                seconds[name].append(run_contender(command, environment)[0])

    print(format_header(f"To {flags.target}", "Schedule", "Accuracy", "Seconds", "Times tfbert's"))
    for name, (schedule, _, accuracy) in shortest.items():
        cells = [format_spread(seconds[name], 1), format_ratio(seconds[name], seconds["tfbert"])]
        print(format_row(name, schedule, f"{accuracy:.3f}", *cells))


if __name__ == "__main__":
    main()
