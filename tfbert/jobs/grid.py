"""grid: trains every cell of a file with several seeds, and says which differences are real."""

import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tfbert.data.tables import write_table
from tfbert.data.tables.dataframes import read_dataframe
from tfbert.grids.cells import Values
from tfbert.grids.comparison import GridComparison, compare_cells
from tfbert.grids.folder import BEST_FOLDER, copy_best_run, find_outdated_jobs, lock_grid
from tfbert.grids.grid_file import read_grid
from tfbert.grids.job_process import build_arguments
from tfbert.grids.plan import GridPlan, plan_grid
from tfbert.grids.report import write_grid_report
from tfbert.grids.results import read_grid_results, write_hparams, write_runs_table
from tfbert.grids.running import list_pending_jobs, run_pending_jobs
from tfbert.grids.summary import format_summary
from tfbert.io.console import say
from tfbert.io.files import slugify
from tfbert.io.output_folder import find_unused_folder
from tfbert.io.remote import localize_settings, takes_urls
from tfbert.jobs.api import takes_keywords
from tfbert.models.run.files import REPORT_FILE, RUNS_FOLDER
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.settings.flags import DataFrame
from tfbert.settings.grid import GridSettings
from tfbert.settings.table import TABLE_FLAGS

_OUTPUT_NOUNS = {"make_records": "record set", "pretrain": "pretrained encoder", "finetune": "run"}
_MAX_FAILURES_LISTED = 6


@takes_keywords(GridSettings)
@takes_urls("output_dir")
def grid(settings: GridSettings) -> Path:
    """Trains every cell of a grid with several seeds, compares them, and returns the folder.

    A run that fails does not stop the others, and raises `TfbertError` at the end.

    Example:
        >>> grid(file="rates.toml", seeds=3, base={"data": "reviews.csv"})
    """
    with TemporaryDirectory() as folder:
        base = _write_dataframes(settings.base or {}, Path(folder))
        return _run_grid(replace(settings, base=base))


def _write_dataframes(base: Values, folder: Path) -> Values:
    """Replaces each DataFrame by a file, since the jobs that read it are other processes."""
    base = dict(base)
    for name in TABLE_FLAGS:
        if isinstance(base.get(name), DataFrame):
            table = read_dataframe(base[name])
            path = folder / f"{name}.parquet"
            write_table(path, table.header, (row for _, row in table.rows()))
            base[name] = str(path)
    return base


def _run_grid(settings: GridSettings) -> Path:
    # Read the file, and plan the jobs.
    definition = read_grid(settings)
    if settings.output_dir:
        root = Path(settings.output_dir)
    else:
        root = find_unused_folder(RUNS_FOLDER, slugify(f"grid-{definition.name}"))
    cells = [replace(cell, values=localize_settings(cell.values)) for cell in definition.cells]
    plan = plan_grid(cells, settings.seeds, root)
    _print_plan(root, plan, settings)
    if settings.dry_run:
        return root

    with lock_grid(root, plan, overwrite=settings.overwrite) as outdated:
        # Run the jobs, and read their scores.
        say(f"To carry on after a stop, repeat the command with --output_dir {root}")
        job_failures = run_pending_jobs(root, plan.list_jobs(), outdated)
        results = read_grid_results(root, plan.trials, job_failures)
        write_runs_table(root, plan.trials, results)
        if not results.finished:
            reasons = list(results.failures.values())
            raise TfbertError(f"Every run failed. The first: {reasons[0]}")

        # Compare the runs that have finished.
        comparison = compare_cells(results.finished)
        failures = _name_failures(plan, results.failures)
        write_hparams(root, results.finished)
        write_grid_report(root, definition, comparison, failures)
        copy_best_run(root, root / comparison.best_run.folder)

    _print_outcome(root, comparison)
    if failures:
        names = listing(failures, _MAX_FAILURES_LISTED)
        reasons = list(failures.values())
        raise TfbertError(
            f"These failed, and the report compares the rest: {names}. The first: {reasons[0]}"
        )
    return root


def _name_failures(plan: GridPlan, failures: Mapping[Path, str]) -> dict[str, str]:
    """Returns the reason for each cell that could not run and each run that failed, by its name."""
    reasons = dict(plan.unavailable)
    for trial in plan.trials:
        if trial.job.folder in failures:
            reasons[f"{trial.cell.name}, seed {trial.seed}"] = failures[trial.job.folder]
    return reasons


def _print_plan(root: Path, plan: GridPlan, settings: GridSettings) -> None:
    """Counts the jobs. A dry run also gets the command of each one that is pending."""
    jobs = plan.list_jobs()
    outdated = find_outdated_jobs(root, plan, overwrite=settings.overwrite)
    pending = list_pending_jobs(root, jobs, outdated)

    job_counts = Counter[str](job.command for job in jobs)
    outputs = [counted(job_counts[command], noun) for command, noun in _OUTPUT_NOUNS.items()]
    cells = counted(len(plan.trials) // settings.seeds, "cell")
    say(f"{cells} with {counted(settings.seeds, 'seed')}: {listing(outputs)}.")
    done_count = len(jobs) - len(pending)
    if done_count:
        say(f"Of those, {root} has {done_count:,} already.")
    if settings.dry_run:
        for job in pending:
            say(f"tfbert {shlex.join(build_arguments(root, job, overwrite=job in outdated))}")


def _print_outcome(root: Path, comparison: GridComparison) -> None:
    best_run = comparison.best_run
    say(format_summary(comparison))
    say(f"\n{root / BEST_FOLDER} is that cell's best run on dev, seed {best_run.seed}.")
    say(best_run.summary)
    say(f"Report: {root / REPORT_FILE}")
