"""Whole commands by the clock, beside release 2 and PyTorch. Each is a new process.

    make benchmark DATA_FOLDER=FOLDER

FOLDER holds banking77/train.csv. Release 2 comes from git's history.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
from common import megabytes, release_2, spread
from huggingface_hub import hf_hub_download
from turns import KEEP_MEMORY, header, row

ROOT = Path(__file__).resolve().parents[1]
_TRIALS = ROOT / "benchmarks/trials"
_TINY, _STEPS, _FREE_STEPS = "google/bert_uncased_L-2_H-128_A-2", 300, 6000

Commands = dict[str, list[object]]


class Measured(NamedTuple):
    seconds: float
    first_step: float
    later_step: float  # the mean, after the first quarter
    megabytes: float
    accuracy: float


def measure(command: list[object], folder: Path, environment: dict[str, str]) -> Measured:
    """The command writes the times of its steps, and its scores, into the folder."""
    began = time.time()
    with (log := folder / "log").open("w") as file:
        options = {"cwd": folder, "env": os.environ | environment, "stdout": file, "stderr": file}
        process = subprocess.Popen(list(map(str, command)), **options)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{log.read_text()}\n{command} failed, as shown above.")
    seconds, ends = time.time() - began, json.loads((folder / "steps.json").read_text())
    later = ends[len(ends) // 4 - 1 :]
    [dev, *_] = json.loads((folder / "run/metrics.json").read_text())["dev"].values()
    each = (later[-1] - later[0]) / (len(later) - 1)
    return Measured(seconds, ends[0] - began, each, megabytes(usage), dev["accuracy"])


def take_turns(commands: Commands, rounds: int, **environment: str) -> dict[str, pd.DataFrame]:
    results = defaultdict(list)
    for _ in range(rounds):
        for name, command in commands.items():
            with TemporaryDirectory() as folder:
                own = KEEP_MEMORY if name == "PyTorch" else environment
                results[name].append(measure(command, Path(folder), own))
    return {name: pd.DataFrame(each) for name, each in results.items()}


def finetune(checkout: Path, records: Path, data: Path) -> list[object]:
    """Makes the records, untimed, and returns the start of the command that trains on them."""
    table = ["--data", data / "banking77/train.csv", "--label=category", "--output_dir", records]
    making = [sys.executable, checkout / "scripts/make_records.py", *table]
    subprocess.run(making, check=True, capture_output=True)
    program = [sys.executable, _TRIALS / "whole_tfbert.py", checkout, "finetune"]
    return [*program, "--model=tiny", "--records", records, "--output_dir=run"]


def whole(ours: Commands, records: Path, pytorch: str, rounds: int) -> None:
    for split in ("train", "dev", "test"):
        rows = pd.read_parquet(records / f"category/{split}.parquet")
        rows[["text", "label"]].to_csv(records.parent / f"{split}.csv", index=False)
    files = [hf_hub_download(_TINY, n) for n in ("config.json", "vocab.txt", "model.safetensors")]
    peer = [pytorch, _TRIALS / "whole_pytorch.py", Path(files[0]).parent, records.parent, _STEPS]
    commands = {name: [*each, f"--num_train_steps={_STEPS}"] for name, each in ours.items()}
    results = take_turns(commands | {"PyTorch": peer}, rounds)
    titles = "Seconds", "To the first step", "Peak MB", "Dev accuracy", "Times release 2's speed"
    print(header("", *titles))
    for name, own in results.items():
        cells = [spread(list(own[n]), 1) for n in ("seconds", "first_step")]
        cells += [spread(list(own["megabytes"])), f"{own['accuracy'][0]:.3f}"]
        print(row(name, *cells, spread(list(results["Release 2"]["seconds"] / own["seconds"]), 2)))


def overhead(ours: Commands, rounds: int) -> None:
    """All that the loop does for a step, with its curves, where the model costs nothing."""
    print(header("A step, ms", *ours, "Times release 2's"))
    for size, shards in ((32, 1), (256, 8)):
        flags = [f"--num_train_steps={_FREE_STEPS // shards}", f"--train_batch_size={size}"]
        flags += [f"--gradient_accumulation_steps={shards}", "--recipe=google", "--xla"]
        flags += ["--baselines=false", "--eval_steps=0", "--save_checkpoints_steps=0"]
        results = take_turns({k: [*v, *flags] for k, v in ours.items()}, rounds, FREE_MODEL="1")
        new, old = (1000 * each["later_step"] for each in results.values())
        cells = (spread(list(each), 2) for each in (new, old, new / old))
        print(row(f"Batch {size}, in {shards}", *cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--pytorch", required=True, help="the python of PyTorch's environment")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=("whole", "overhead"))
    flags = parser.parse_args()
    with TemporaryDirectory() as name:
        scratch, data = Path(name), flags.data.resolve()
        checkouts = {"tfbert": ROOT, "Release 2": release_2(scratch / "release-2")}
        ours = {name: finetune(each, scratch / name, data) for name, each in checkouts.items()}
        if flags.only != "overhead":
            whole(ours, scratch / "tfbert", str(Path(flags.pytorch).absolute()), flags.rounds)
        if flags.only != "whole":
            overhead(ours, flags.rounds)


if __name__ == "__main__":
    main()
