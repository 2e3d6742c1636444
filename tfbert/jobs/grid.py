"""grid: every cell of a file, with several seeds, and which of their differences are real."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import IO

from tfbert.data.tables import frame_table, write_table
from tfbert.grids import read_grid, report
from tfbert.grids.plan import (
    BEST_FOLDER,
    GridPlan,
    Job,
    keep_best,
    locked_grid,
    outdated,
    plan_grid,
    redo,
)
from tfbert.io.console import say, warn
from tfbert.io.files import slugify
from tfbert.io.output_folder import find_unused_folder
from tfbert.io.remote import localize_settings, takes_urls, upload_outputs
from tfbert.io.status import STATUS_VARIABLE, read_new_statuses
from tfbert.jobs.api import takes_keywords
from tfbert.models.run.files import REPORT_FILE, RUNS_FOLDER
from tfbert.runtime.errors import TfbertError, counted, listing, redact_urls
from tfbert.settings.flags import DataFrame, format_flags
from tfbert.settings.grid import GridSettings
from tfbert.settings.table import TABLE_FLAGS

_SECONDS_BETWEEN_LOOKS = 1


@takes_keywords(GridSettings)
@takes_urls("output_dir")
def grid(settings: GridSettings) -> Path:
    """Runs and compares the cells, and returns the grid's folder. Failed runs raise at the end.

    grid(file="rates.toml", seeds=3, base={"data": "reviews.csv"})
    """
    base = dict(settings.base or {})
    # Each job is a process of its own, which can only read a file.
    with TemporaryDirectory() as folder:
        for name in (name for name in TABLE_FLAGS if isinstance(base.get(name), DataFrame)):
            table, base[name] = frame_table(base[name]), str(Path(folder, f"{name}.parquet"))
            write_table(Path(base[name]), table.header, (row for _, row in table.rows()))
        return _grid(replace(settings, base=base))


def _grid(settings: GridSettings) -> Path:
    spec = read_grid(settings)
    root = Path(
        settings.output_dir or find_unused_folder(RUNS_FOLDER, slugify(f"grid-{spec.name}"))
    )
    cells = [replace(cell, values=localize_settings(cell.values)) for cell in spec.cells]
    plan = plan_grid(cells, settings.seeds, root)
    _print_plan(root, plan, settings)
    if settings.dry_run:
        return root

    with locked_grid(root, plan, settings.overwrite) as stale:
        say(f"To carry on after a stop, repeat the command with --output_dir {root}")
        failed = _run_jobs(root, plan.jobs(), stale)
        finished = [each for each in plan.trials if each.job.folder not in failed]
        failed |= report.without_details(root, finished)
        results = [report.read_result(root, t) for t in finished if t.job.folder not in failed]
        failures = plan.unavailable | {
            f"{each.cell.name}, seed {each.seed}": failed[each.job.folder]
            for each in plan.trials
            if each.job.folder in failed
        }
        report.write_runs_table(root, plan.trials, results, failed)
        if not results:
            raise TfbertError(f"Every run failed. The first: {next(iter(failed.values()))}")
        comparison = report.compare_cells(results)
        report.write_hparams(root, results)
        report.write_grid_report(root, spec, comparison, failures)
        keep_best(root, root / comparison.best_run.folder)

    say(report.grid_summary(comparison))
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
        say(f"tfbert {shlex.join(_command(root, job, job in stale))}")


# --- Each job runs in a process of its own, so no memory stays, and no crash spreads


LOGS_FOLDER = "logs"


def _run_jobs(root: Path, jobs: Sequence[Job], stale: Sequence[Job]) -> dict[Path, str]:
    """Runs what is not done, or is stale. Returns why each job that failed did, by its folder."""
    waiting = [job for job in jobs if job in stale or not job.is_done(root)]
    failures: dict[Path, str] = {}
    seconds: dict[Path, list[float]] = defaultdict(list)  # by cell
    with TemporaryDirectory() as scratch:
        for number, job in enumerate(waiting):
            if failed := [need.folder for need in job.needs if need.folder in failures]:
                failures[job.folder] = failures[failed[0]]
                continue
            left = _time_left(waiting[number:], seconds)
            say(f"[{number + 1}/{len(waiting)}] {job.verb} {job.folder}{left}")
            start = time.monotonic()
            run = partial(_run, root, job, job in stale, scratch)
            if reason := redo(root, job, run) if job in stale else run():
                failures[job.folder] = reason
                warn(f"{job.folder} failed, and the grid goes on. {reason}")
            elif job.verb == "finetune":
                seconds[job.folder.parent].append(time.monotonic() - start)
            upload_outputs()
    return failures


def _command(root: Path, job: Job, overwrite: bool) -> list[str]:
    """The job's verb and flags."""
    words = [job.verb, *format_flags(job.settings.given() | {"output_dir": root / job.folder})]
    return [*words, "--overwrite"] if overwrite else words


def _run(root: Path, job: Job, overwrite: bool, scratch: str) -> str:
    """Returns the reason for a failure, or else nothing. What the job prints goes to its log."""
    words, log = _command(root, job, overwrite), root / LOGS_FOLDER / f"{job.folder}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a", encoding="utf-8") as file, NamedTemporaryFile(dir=scratch) as notes:
        print(redact_urls(f"tfbert {shlex.join(words)}"), file=file, flush=True)
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "tfbert", *words],
            env=_environment(scratch) | {STATUS_VARIABLE: notes.name},
            stdout=file,
            stderr=subprocess.STDOUT,
            process_group=0,  # so that Ctrl-C reaches it once; a second would cut its save short
        ) as process:
            try:
                reason = _follow(process, notes)
            except BaseException:
                process.terminate()
                process.wait()
                raise
    if process.returncode < 0:
        reason = f"It was ended by {signal.Signals(-process.returncode).name}."
    reason = reason or f"It ended with exit status {process.returncode}."
    return f"{reason} See {log}" if process.returncode else ""


def _follow(process: subprocess.Popen[bytes], notes: IO[bytes]) -> str:
    """Shows the job's progress and warnings until it ends, and returns its error, if any."""
    error, running = "", True
    while running:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_BETWEEN_LOOKS)
        running = process.returncode is None
        for topic, message in read_new_statuses(notes):
            if topic == "error":
                error = message
            elif topic == "saved":
                upload_outputs()
            else:
                say(f"  warning: {message}" if topic == "warning" else f"  {message}")
    return error


def _environment(scratch: str) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if k != "TF_CONFIG"}
    paths = [str(Path(__file__).parents[2]), *filter(None, [inherited.get("PYTHONPATH")])]
    # A cell's later seeds may reuse some of what XLA compiled for its first.
    flags = f"--tf_xla_persistent_cache_directory={scratch} {inherited.get('TF_XLA_FLAGS', '')}"
    added = {"PYTHONPATH": os.pathsep.join(paths), "PYTHONIOENCODING": "utf-8"}
    added |= {"TF_XLA_FLAGS": flags}
    return inherited | added


def _time_left(jobs: Sequence[Job], seconds: dict[Path, list[float]]) -> str:
    """A run takes as long as its cell's others or, if it is the first, as the average cell."""
    if not seconds:
        return ""
    means = {cell: fmean(each) for cell, each in seconds.items()}
    total = sum(means.get(job.folder.parent, fmean(means.values())) for job in jobs)
    return f" (about {timedelta(seconds=round(total))} left in all)"
