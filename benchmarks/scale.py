"""The time and memory of each job, on a table the size of the full Fine Foods and on a tenth of it.

    python benchmarks/scale.py --data Reviews.csv

The model is tiny, for one epoch at batch 64. Times leave out the imports.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import FINE_FOODS_ROWS, in_new_process, megabytes, write_reviews

import tfbert

Costs = dict[str, tuple[float, float]]  # by stage: its seconds, and the peak MB up to its end


def measured(costs: Costs, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: object) -> Any:
        start, result = time.perf_counter(), function(*arguments)
        memory = megabytes(resource.getrusage(resource.RUSAGE_SELF))
        costs[stage] = time.perf_counter() - start, memory
        return result

    return call


def make_records(table: Path, folder: Path) -> Costs:
    costs: Costs = {}
    flags = {"dataset": "finefoods", "data": table, "output_dir": folder / "records"}
    measured(costs, "make_records", tfbert.make_records)(tfbert.MakeRecordsSettings(**flags))
    return costs


def finetune(table: Path, folder: Path) -> Costs:
    costs: Costs = {}
    flags = {"model": "tiny", "records": folder / "records", "output_dir": folder / "run"}
    settings = tfbert.FinetuneSettings(
        recipe="google", num_train_epochs=1, train_batch_size=64, eval_steps=1100, **flags
    )
    measured(costs, "finetune", tfbert.finetune)(settings)
    return costs


def predict(table: Path, folder: Path) -> Costs:
    costs: Costs = {}
    flags = {"run": folder / "run", "data": table, "output_file": folder / "out.csv"}
    measured(costs, "predict", tfbert.predict)(tfbert.PredictSettings(**flags))
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="Fine Foods' Reviews.csv")
    flags = parser.parse_args()
    sizes: dict[int, Costs] = {FINE_FOODS_ROWS // 10: {}, FINE_FOODS_ROWS: {}}
    for rows, costs in sizes.items():
        with tempfile.TemporaryDirectory() as scratch:
            table = write_reviews(flags.data, Path(scratch, "Reviews.csv"), rows)
            for job in (make_records, finetune, predict):
                costs.update(in_new_process(job, table, Path(scratch))[0])

    print(f"| | {' | '.join(f'{rows:,} rows' for rows in sizes)} | Times as long |")
    print("|---|---|---|---|")
    small, large = sizes.values()
    for stage in small:
        cells = ("{:,.0f} s, {:,.0f} MB".format(*costs[stage]) for costs in (small, large))
        print(f"| {stage} | {' | '.join(cells)} | {large[stage][0] / small[stage][0]:.1f} |")


if __name__ == "__main__":
    main()
