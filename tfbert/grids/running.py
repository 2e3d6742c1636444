"""Runs a grid's jobs one after another. A job that fails does not stop the others."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from tfbert.grids.folder import redo_outdated_job
from tfbert.grids.job_process import run_job
from tfbert.grids.plan import Job
from tfbert.io.console import say, warn
from tfbert.io.remote import upload_outputs


def list_pending_jobs(root: Path, jobs: Sequence[Job], outdated: Sequence[Job]) -> list[Job]:
    """Returns the jobs that are unfinished or outdated."""
    return [job for job in jobs if job in outdated or not job.is_done(root)]


def run_pending_jobs(root: Path, jobs: Sequence[Job], outdated: Sequence[Job]) -> dict[Path, str]:
    """Runs what is unfinished or outdated. Returns why each failed job failed, by its folder."""
    pending = list_pending_jobs(root, jobs, outdated)
    failures: dict[Path, str] = {}
    run_seconds: dict[Path, list[float]] = defaultdict(list)  # by a cell's folder
    with TemporaryDirectory() as scratch:
        for index, job in enumerate(pending):
            failed_needs = [need for need in job.needs if need.folder in failures]
            if failed_needs:
                failures[job.folder] = failures[failed_needs[0].folder]
                continue

            time_left = _describe_time_left(pending[index:], run_seconds)
            say(f"[{index + 1}/{len(pending)}] {job.command} {job.folder}{time_left}")
            began = time.monotonic()
            is_outdated = job in outdated
            run = partial(run_job, root, job, overwrite=is_outdated, scratch=Path(scratch))
            failure = redo_outdated_job(root, job, run) if is_outdated else run()
            if failure:
                failures[job.folder] = failure
                warn(f"{job.folder} failed, and the grid goes on. {failure}")
            elif job.command == "finetune":
                run_seconds[job.folder.parent].append(time.monotonic() - began)
            upload_outputs()
    return failures


def _describe_time_left(jobs: Sequence[Job], run_seconds: Mapping[Path, list[float]]) -> str:
    """A run takes as long as its cell's others or, if it is the first, as the average cell."""
    if not run_seconds:
        return ""
    cell_means = {cell: fmean(seconds) for cell, seconds in run_seconds.items()}
    overall_mean = fmean(cell_means.values())
    total = sum(cell_means.get(job.folder.parent, overall_mean) for job in jobs)
    return f" (about {timedelta(seconds=round(total))} left in all)"
