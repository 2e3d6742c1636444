"""Runs one job of a grid in a process of its own, so no memory stays, and no crash spreads."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from tfbert.grids.plan import Job
from tfbert.io.console import say
from tfbert.io.remote import upload_outputs
from tfbert.io.status import STATUS_VARIABLE, read_new_statuses
from tfbert.runtime.errors import redact_urls
from tfbert.settings.flags import format_flags

LOGS_FOLDER = "logs"

_POLL_SECONDS = 1
_PACKAGE_PARENT = Path(__file__).parents[2]  # so that a job runs this very copy of tfbert


def build_arguments(root: Path, job: Job, *, overwrite: bool) -> list[str]:
    """Returns the job's command and flags, as they follow `tfbert` on a command line."""
    flags = format_flags(job.settings.given() | {"output_dir": root / job.folder})
    arguments = [job.command, *flags]
    if overwrite:
        arguments.append("--overwrite")
    return arguments


def run_job(root: Path, job: Job, *, overwrite: bool, scratch: Path) -> str | None:
    """Runs the job, and returns why it failed, or None. All that it prints goes to its log.

    `scratch` is a temporary folder that the grid's jobs share.
    """
    arguments = build_arguments(root, job, overwrite=overwrite)
    log_path = root / LOGS_FOLDER / f"{job.folder}.log"
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with log_path.open("a", encoding="utf-8") as log, NamedTemporaryFile(dir=scratch) as statuses:
        print(redact_urls(f"tfbert {shlex.join(arguments)}"), file=log, flush=True)
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "tfbert", *arguments],
            env=_build_environment(scratch) | {STATUS_VARIABLE: statuses.name},
            stdout=log,
            stderr=subprocess.STDOUT,
            process_group=0,  # so that Ctrl-C reaches it once; a second would cut its save short
        ) as process:
            try:
                error = _follow_process(process, statuses)
            except BaseException:
                process.terminate()
                process.wait()
                raise

    if process.returncode == 0:
        return None
    if process.returncode < 0:
        error = f"It was ended by {signal.Signals(-process.returncode).name}."
    elif not error:
        error = f"It ended with exit status {process.returncode}."
    return f"{error} See {log_path}"


def _follow_process(process: subprocess.Popen[bytes], statuses: IO[bytes]) -> str | None:
    """Shows the job's progress and warnings until it ends, and returns its error, if any."""
    error = None
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
        for topic, message in read_new_statuses(statuses):
            if topic == "error":
                error = message
            elif topic == "saved":
                upload_outputs()
            elif topic == "warning":
                say(f"  warning: {message}")
            else:
                say(f"  {message}")
    return error


def _build_environment(scratch: Path) -> dict[str, str]:
    environment = dict(os.environ)
    environment.pop("TF_CONFIG", None)  # a job runs on this machine alone
    python_paths = [str(_PACKAGE_PARENT)]
    if environment.get("PYTHONPATH"):
        python_paths.append(environment["PYTHONPATH"])
    environment["PYTHONPATH"] = os.pathsep.join(python_paths)
    environment["PYTHONIOENCODING"] = "utf-8"
    # A cell's later seeds may reuse some of what XLA compiled for its first.
    xla_flags = environment.get("TF_XLA_FLAGS", "")
    environment["TF_XLA_FLAGS"] = f"--tf_xla_persistent_cache_directory={scratch} {xla_flags}"
    return environment
