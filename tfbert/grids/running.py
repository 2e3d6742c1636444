"""Running a grid's jobs, each in a process of its own: no memory stays, and no crash spreads."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import IO

from tfbert.buckets.copies import saved
from tfbert.console import say, warn
from tfbert.errors import redacted
from tfbert.grids.folder import redo
from tfbert.grids.plan import Job
from tfbert.runs.folder import BASELINES_CACHE_VARIABLE
from tfbert.settings.common import as_flags, given
from tfbert.status import STATUS_VARIABLE, new_notes

LOGS_FOLDER = "logs"
_SECONDS_BETWEEN_LOOKS = 1


def run_jobs(root: Path, jobs: Sequence[Job], stale: Sequence[Job]) -> dict[Path, str]:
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
            saved()
    return failures


def command(root: Path, job: Job, overwrite: bool) -> list[str]:
    """The job's verb and flags."""
    words = [job.verb, *as_flags(given(job.settings) | {"output_dir": root / job.folder})]
    return [*words, "--overwrite"] if overwrite else words


def _run(root: Path, job: Job, overwrite: bool, scratch: str) -> str:
    """Returns the reason for a failure, or else nothing. What the job prints goes to its log."""
    words, log = command(root, job, overwrite), root / LOGS_FOLDER / f"{job.folder}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a", encoding="utf-8") as file, NamedTemporaryFile(dir=scratch) as notes:
        print(redacted(f"tfbert {shlex.join(words)}"), file=file, flush=True)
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
        for topic, message in new_notes(notes):
            if topic == "error":
                error = message
            elif topic == "saved":
                saved()
            else:
                say(f"  warning: {message}" if topic == "warning" else f"  {message}")
    return error


def _environment(scratch: str) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if k != "TF_CONFIG"}
    paths = [str(Path(__file__).parents[2]), *filter(None, [inherited.get("PYTHONPATH")])]
    # A cell's later seeds may reuse some of what XLA compiled for its first.
    flags = f"--tf_xla_persistent_cache_directory={scratch} {inherited.get('TF_XLA_FLAGS', '')}"
    own = {"PYTHONPATH": os.pathsep.join(paths), "PYTHONIOENCODING": "utf-8", "TF_XLA_FLAGS": flags}
    return inherited | own | {BASELINES_CACHE_VARIABLE: scratch}


def _time_left(jobs: Sequence[Job], seconds: dict[Path, list[float]]) -> str:
    """A run takes as long as its cell's others or, if it is the first, as the average cell."""
    if not seconds:
        return ""
    means = {cell: fmean(each) for cell, each in seconds.items()}
    total = sum(means.get(job.folder.parent, fmean(means.values())) for job in jobs)
    return f" (about {timedelta(seconds=round(total))} left in all)"
