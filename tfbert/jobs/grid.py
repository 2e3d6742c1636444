"""grid: every cell of a file, with several seeds, and which of their differences are real."""

import shlex
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tfbert.console import counted, say
from tfbert.errors import TfbertError, listing
from tfbert.files import slug
from tfbert.grids.cells import read_grid
from tfbert.grids.compare import compare
from tfbert.grids.folder import BEST_FOLDER, claimed, keep_best, outdated
from tfbert.grids.plan import GridPlan, plan_grid
from tfbert.grids.report import summary, write_report
from tfbert.grids.results import read_result, without_details, write_hparams, write_table
from tfbert.grids.running import command, run_jobs
from tfbert.jobs.edge import takes_urls, with_copies
from tfbert.outputs import unused_folder
from tfbert.runs.folder import REPORT_FILE, RUNS_FOLDER
from tfbert.settings.checks import DataFrame
from tfbert.settings.grid import GridSettings
from tfbert.tables import writing
from tfbert.tables.frames import frame_table


@takes_urls("output_dir")
def grid(settings: GridSettings) -> Path:
    """Runs and compares the cells, and returns the grid's folder. Failed runs raise at the end.

    grid(GridSettings(file="rates.toml", seeds=3, base={"data": "reviews.csv"}))
    """
    if not isinstance(data := (settings.base or {}).get("data"), DataFrame):
        return _grid(settings)
    # Each job is a process of its own, which can only read a file.
    with TemporaryDirectory() as folder:
        table, path = frame_table(data), Path(folder, "data.parquet")
        writing.write_table(path, table.header, (row for _, row in table.rows()))
        return _grid(replace(settings, base={**(settings.base or {}), "data": str(path)}))


def _grid(settings: GridSettings) -> Path:
    spec = read_grid(settings)
    root = Path(settings.output_dir or unused_folder(RUNS_FOLDER, slug(f"grid-{spec.name}")))
    cells = [replace(cell, values=with_copies(cell.values)) for cell in spec.cells]
    plan = plan_grid(cells, settings.seeds, root)
    _print_plan(root, plan, settings)
    if settings.dry_run:
        return root

    with claimed(root, plan, settings.overwrite) as stale:
        say(f"To carry on after a stop, repeat the command with --output_dir {root}")
        failed = run_jobs(root, plan.jobs(), stale)
        failed |= {k: v for k, v in without_details(root, plan.trials).items() if k not in failed}
        results = [read_result(root, each) for each in plan.trials if each.job.folder not in failed]
        failures = plan.unavailable | {
            f"{each.cell.name}, seed {each.seed}": failed[each.job.folder]
            for each in plan.trials
            if each.job.folder in failed
        }
        write_table(root, plan.trials, results, failed)
        if not results:
            raise TfbertError(f"Every run failed. The first: {next(iter(failed.values()))}")
        comparison = compare(results)
        write_hparams(root, results)
        write_report(root, spec, comparison, failures)
        keep_best(root, root / comparison.best_run.folder)

    say(summary(comparison))
    say(f"\n{root / BEST_FOLDER} is that cell's best run on dev, seed {comparison.best_run.seed}.")
    say(comparison.best_run.details["summary"])
    say(f"Report: {root / REPORT_FILE}")
    if failures:
        raise TfbertError(
            f"These failed, and the report compares the rest: {listing(failures, 6)}. "
            f"The first: {next(iter(failures.values()))}"
        )
    return root


def _print_plan(root: Path, plan: GridPlan, settings: GridSettings) -> None:
    jobs, stale = plan.jobs(), outdated(root, plan, settings.overwrite)
    waiting = [job for job in jobs if job in stale or not job.is_done(root)]
    nouns = {"make_records": "record set", "pretrain": "pretrained encoder", "finetune": "run"}
    counts = [counted(sum(job.verb == v for job in jobs), noun) for v, noun in nouns.items()]
    cells = counted(len(plan.trials) // settings.seeds, "cell")
    say(f"{cells} with {counted(settings.seeds, 'seed')}: {listing(counts)}.")
    if done := len(jobs) - len(waiting):
        say(f"Of those, {root} has {done:,} already.")
    for job in waiting if settings.dry_run else ():
        say(f"tfbert {shlex.join(command(root, job, job in stale))}")
