"""What the benchmarks share: a process for each measurement, and larger data from the reviews."""

import contextlib
import csv
import io
import multiprocessing
import os
import random
import resource
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ["KERAS_BACKEND"] = "tensorflow"

FINE_FOODS_ROWS = 568_454


def in_new_process(function: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    """The function's result, and its process's peak memory in MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_quietly, function, *arguments).result()


def _quietly(function: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        result = function(*arguments)
    return result, megabytes(resource.getrusage(resource.RUSAGE_SELF))


def megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def release_2(folder: Path) -> Path:
    """A new folder with its code, from git's history."""
    archive = subprocess.check_output(["git", "archive", "2647a10"], cwd=Path(__file__).parents[1])
    folder.mkdir()
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    return folder


def spread(values: list[float], digits: int = 0) -> str:
    low, middle, high = (f"{f(values):,.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def varied_reviews(path: Path) -> Iterator[dict[str, str]]:
    """The file's rows without end. After the first pass, each text has five words swapped."""
    rng, first = random.Random(0), True
    while True:
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                words = row["Text"].split(" ")
                for _ in range(0 if first else 5):
                    a, b = rng.randrange(len(words)), rng.randrange(len(words))
                    words[a], words[b] = words[b], words[a]
                yield row | {"Text": " ".join(words)}
        first = False


def write_reviews(source: Path, target: Path, rows: int) -> Path:
    reviews = varied_reviews(source)
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(first := next(reviews)))
        writer.writeheader()
        writer.writerow(first)
        writer.writerows(next(reviews) for _ in range(rows - 1))
    return target
