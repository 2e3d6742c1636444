"""Measures each job's time and memory, on a table as large as all of Fine Foods and on a tenth.

    python benchmarks/scale.py --data Reviews.csv

The model is tiny, for one epoch at batch 64. Times leave out the imports.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from common import call_in_new_process, get_peak_megabytes
from reviews import FINE_FOODS_ROWS, write_reviews
from tables import format_header, format_row

import tfbert


class Cost(NamedTuple):
    """What a job took."""

    seconds: float
    peak_megabytes: float

    def __str__(self):
        return f"{self.seconds:,.0f} s, {self.peak_megabytes:,.0f} MB"


def measure_job(name, settings):
    """Runs a job in this process, and returns its Cost."""
    job = getattr(tfbert, name)  # this imports it
    began = time.perf_counter()
    job(**settings)
    return Cost(time.perf_counter() - began, get_peak_megabytes())


def measure_jobs(data, rows):
    """Takes a table of this many rows from records to predictions, and returns each job's Cost."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        table = write_reviews(data, folder / "Reviews.csv", rows)
        jobs = {
            "make_records": {
                "dataset": "finefoods",
                "data": table,
                "output_dir": folder / "records",
            },
            "finetune": {
                "model": "tiny",
                "records": folder / "records",
                "output_dir": folder / "run",
                "recipe": "google",
                "num_train_epochs": 1,
                "train_batch_size": 64,
                "eval_steps": 1100,
            },
            "predict": {"run": folder / "run", "data": table, "output_file": folder / "out.csv"},
        }
        return {name: call_in_new_process(measure_job, name, jobs[name]) for name in jobs}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="Fine Foods' Reviews.csv")
    parser.add_argument("--rows", type=int, default=FINE_FOODS_ROWS, help="of the larger table")
    flags = parser.parse_args()

    small = measure_jobs(flags.data, flags.rows // 10)
    large = measure_jobs(flags.data, flags.rows)
    print(format_header("", f"{flags.rows // 10:,} rows", f"{flags.rows:,} rows", "Times as long"))
    for job in small:
        growth = large[job].seconds / small[job].seconds
        print(format_row(job, str(small[job]), str(large[job]), f"{growth:.1f}"))


if __name__ == "__main__":
    main()
