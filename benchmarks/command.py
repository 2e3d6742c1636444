"""Whole commands by the clock, beside release 1 and PyTorch. Each is a new process.

    make benchmark DATA_FOLDER=FOLDER

FOLDER holds banking77/train.csv and finefoods/Reviews.csv. Release 1 comes from git's history.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import tomllib
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
from common import megabytes, spread
from huggingface_hub import hf_hub_download
from turns import KEEP_MEMORY, header, row

from tfbert.settings import as_flags

ROOT = Path(__file__).resolve().parents[1]
_TRIALS = ROOT / "benchmarks/trials"
_RELEASE_1, _TINY, _STEPS = "feaaeea", "google/bert_uncased_L-2_H-128_A-2", 300


class Measured(NamedTuple):
    seconds: float
    first_step: float
    megabytes: float
    dev: dict[str, float]


def measure(command: list[object], folder: Path, environment: dict[str, str]) -> Measured:
    """The command writes the time of its first step, and its scores, into the folder."""
    began = time.time()
    with (log := folder / "log").open("w") as file:
        options = {"cwd": folder, "env": os.environ | environment, "stdout": file, "stderr": file}
        process = subprocess.Popen(list(map(str, command)), **options)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{log.read_text()}\n{command} failed, as shown above.")
    seconds, first = time.time() - began, float((folder / "first_step").read_text()) - began
    dev = json.loads((folder / "run/metrics.json").read_text())["dev"]
    return Measured(seconds, first, megabytes(usage), next(iter(dev.values())))


def with_records(checkout: Path, folder: Path, *flags: object) -> list[object]:
    """Makes them, untimed, and returns the start of the command that trains on them."""
    making = [sys.executable, checkout / "scripts/make_records.py", *flags, "--output_dir", folder]
    subprocess.run(making, check=True, capture_output=True)
    program = [sys.executable, _TRIALS / "whole_tfbert.py", checkout, "finetune"]
    return [*program, "--records", folder, "--output_dir=run"]


def take_turns(commands: dict[str, list[object]], scratch: Path, rounds: int) -> None:
    results = defaultdict(list)
    for _ in range(rounds):
        for name, command in commands.items():
            with TemporaryDirectory(dir=scratch) as folder:
                own = KEEP_MEMORY if name == "PyTorch" else {}
                results[name].append(measure(command, Path(folder), own))
    peers = [name for name in ("Release 1", "PyTorch") if name in commands]

    def times(name: str, peer: str, field: str) -> str:
        pairs = zip(results[name], results[peer], strict=True)
        return spread([getattr(a, field) / getattr(b, field) for a, b in pairs], 2)

    titles = [f"Times {peer}'s speed" for peer in peers]
    titles += [f"{what}, times {peers[-1]}'s" for what in ("Wait", "Memory")]
    print(header("", "Seconds", "To the first step", "Peak MB", "Dev accuracy, macro-F1", *titles))
    for name, own in results.items():
        seconds, first, memory, dev = zip(*own, strict=True)
        cells = [spread(seconds, 1), spread(first, 1), spread(memory)]
        cells += [f"{dev[0]['accuracy']:.3f}, {dev[0]['macro_f1']:.3f}"]
        cells += [times(peer, name, "seconds") for peer in peers]
        cells += [times(name, peers[-1], field) for field in ("first_step", "megabytes")]
        print(row(name, *cells), flush=True)


def banking77(data: Path, scratch: Path, release_1: Path, pytorch: str) -> dict[str, list[object]]:
    table = ["--data", data / "banking77/train.csv", "--label", "category"]
    flags = ["--model=tiny", f"--num_train_steps={_STEPS}"]
    own = [*with_records(ROOT, records := scratch / "banking77", *table), *flags]
    for split in ("train", "dev", "test"):
        rows = pd.read_parquet(records / f"category/{split}.parquet")
        rows[["text", "label"]].to_csv(scratch / f"{split}.csv", index=False)
    files = [hf_hub_download(_TINY, n) for n in ("config.json", "vocab.txt", "model.safetensors")]
    model = Path(files[0]).parent
    return {
        "tfbert": own,
        "tfbert, on Google's recipe": [*own, "--recipe=google", "--learning_rate=3e-4"],
        "Release 1": [*with_records(release_1, scratch / "banking77-1", *table), *flags],
        "PyTorch": [pytorch, _TRIALS / "whole_pytorch.py", model, scratch, _STEPS],
    }


def finefoods(data: Path, scratch: Path, release_1: Path, _: str) -> dict[str, list[object]]:
    def command(checkout: Path, study: str) -> list[object]:
        base = tomllib.loads((checkout / f"studies/{study}.toml").read_text())["base"]
        table = ["--dataset", base.pop("dataset"), "--data", data / "finefoods/Reviews.csv"]
        making = [*table, "--model", base["model"]]
        return [*with_records(checkout, scratch / study, *making), *as_flags(base)]

    return {
        "tfbert, `finefoods-fast`": command(ROOT, "finefoods-fast"),
        "Release 1": command(release_1, "finefoods-best"),
    }


def main() -> None:
    tables = {each.__name__: each for each in (banking77, finefoods)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--pytorch", required=True, help="the python of PyTorch's environment")
    parser.add_argument("--rounds", type=int, default=3, help="of Banking77; Fine Foods has one")
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    flags = parser.parse_args()
    with TemporaryDirectory() as name:
        (release_1 := (scratch := Path(name)) / "release-1").mkdir()
        archive = subprocess.check_output(["git", "archive", _RELEASE_1], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=release_1, check=True)
        for table in flags.only:
            python = str(Path(flags.pytorch).absolute())
            commands = tables[table](flags.data.resolve(), scratch, release_1, python)
            take_turns(commands, scratch, flags.rounds if table == "banking77" else 1)


if __name__ == "__main__":
    main()
