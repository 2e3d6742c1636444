"""Times whole commands beside release 3. Each is a new process, with `tiny` on Banking77.

    make benchmark DATA_FOLDER=FOLDER

FOLDER holds banking77/train.csv. Release 3 comes from git's history.
"""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import ROOT, TRIALS, check_out_release_3, run_program, time_program
from tables import format_header, format_ratio, format_row, format_spread

_STEPS_OF_FREE_MODEL = 6000
_FINETUNE = "finetune --model tiny --records records --output_dir"
# A command writes only under out/. The tables have as many rows as their names say.
_COMMANDS = {
    "`predict`, 10 rows": "predict --run run --data 10.csv --output_file out/out.csv",
    "`predict`, 61,600 rows to CSV": "predict --run run --data 61600.csv --output_file out/out.csv",
    "`evaluate`, 3,000 rows": "evaluate --run run --data 3000.csv",
    "`finetune`, 300 steps, to the report": f"{_FINETUNE} out --num_train_steps 300",
    "`finetune`, only the linear probe": f"{_FINETUNE} out --num_train_steps 0",
}


def time_command(checkout, folder, command):
    """Runs a command of this checkout in the folder, and returns its seconds."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    name, *flags = command.split()
    return time_program([sys.executable, checkout / f"scripts/{name}.py", *flags], cwd=folder)


def prepare_folder(checkout, folder, data):
    """Writes the tables, and has the checkout make its own records and its own run."""
    folder.mkdir()
    table = pd.read_csv(data / "banking77/train.csv")
    table.to_csv(folder / "train.csv", index=False)
    for row_count in (10, 3000, 61_600):
        rows = table.sample(row_count, replace=row_count > len(table), random_state=0)
        rows.to_csv(folder / f"{row_count}.csv", index=False)
    make_records = "make_records --data train.csv --label category --output_dir records"
    for command in (make_records, f"{_FINETUNE} run --num_train_steps 300"):
        time_command(checkout, folder, command)


def print_whole_commands(folders, rounds, only):
    """Prints each command's seconds. `folders` has ours and then release 3's, by checkout."""
    print(format_header("Seconds", "tfbert", "Release 3", "Times as fast"))
    for title, command in _COMMANDS.items():
        if only not in title:
            continue
        seconds = {checkout: [] for checkout in folders}
        for _ in range(rounds):
            for checkout, folder in folders.items():
                seconds[checkout].append(time_command(checkout, folder, command))
        ours, theirs = seconds.values()
        cells = [format_spread(ours, 1), format_spread(theirs, 1), format_ratio(theirs, ours)]
        print(format_row(title, *cells), flush=True)


def time_free_step(folder, batch_size, shards):
    """Returns the milliseconds of a step whose model costs nothing, after the first quarter."""
    flags = [
        f"--num_train_steps={_STEPS_OF_FREE_MODEL // shards}",
        f"--train_batch_size={batch_size}",
        f"--gradient_accumulation_steps={shards}",
        "--recipe=google",
        "--xla",
        "--baselines=false",
        "--eval_steps=0",
        "--save_checkpoints_steps=0",
        "--overwrite",
    ]
    command = [sys.executable, TRIALS / "free_model.py", *_FINETUNE.split(), "free", *flags]
    run_program(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)})
    step_ends = json.loads((folder / "steps.json").read_text())
    later_ends = step_ends[len(step_ends) // 4 - 1 :]
    return 1000 * (later_ends[-1] - later_ends[0]) / (len(later_ends) - 1)


def print_overhead(folder, rounds):
    """Prints the time of all that the loop does for a step, which no GPU can beat."""
    print(format_header("A step without a model", "Milliseconds"))
    for batch_size, shards in ((32, 1), (256, 8)):
        milliseconds = [time_free_step(folder, batch_size, shards) for _ in range(rounds)]
        title = f"Batch {batch_size}, in {shards}"
        print(format_row(title, format_spread(milliseconds, digits=2)), flush=True)


def main():
    """Prints the table of commands, and that of the loop's overhead."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="overhead, or a part of a command's title")
    flags = parser.parse_args()

    with TemporaryDirectory() as scratch:
        release_3 = check_out_release_3(Path(scratch, "checkout"))
        folders = {ROOT: Path(scratch, "ours"), release_3: Path(scratch, "theirs")}
        for checkout, folder in folders.items():
            prepare_folder(checkout, folder, flags.data)
        if flags.only != "overhead":
            print_whole_commands(folders, flags.rounds, flags.only)
        if flags.only in ("", "overhead"):
            print_overhead(folders[ROOT], flags.rounds)


if __name__ == "__main__":
    main()
