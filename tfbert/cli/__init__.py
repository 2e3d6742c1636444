"""The command line: a command for each job, and a flag for each of its settings."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from typing import NamedTuple

from tfbert.cli.json_result import JSON_FLAG, print_json_result
from tfbert.cli.parser import build_settings, parse_arguments
from tfbert.cli.process import import_job, prepare_process, skip_if_up_to_date
from tfbert.io.gate_error import WorseRunError
from tfbert.io.job_log import open_job_log
from tfbert.io.status import write_status
from tfbert.runtime.errors import TfbertError, command_line_wording, describe_error, redact_urls
from tfbert.settings.commands import SETTINGS_BY_COMMAND

_EXIT_FAULT = 1  # as Python ends after a traceback
_EXIT_USER_ERROR = 2
_EXIT_WORSE_RUN = 3
_EXIT_INTERRUPTED = 130  # as a shell reports SIGINT


class _Ending(NamedTuple):
    status: int
    error: str | None = None


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status.

    A problem that the user can put right is printed as one message. Any other exception is a fault
    of tfbert, and keeps its traceback.
    """
    if arguments is None:
        arguments = sys.argv[1:]
    # The parser cannot tell this, since a mistake in another flag gets a JSON document too.
    wants_json = JSON_FLAG in arguments

    ending = None  # --help and --version have no result
    with command_line_wording(), open_job_log() as log:
        try:
            ending = _run_and_explain(arguments, wants_json=wants_json)
        except SystemExit as stop:
            if isinstance(stop.code, int) and stop.code != 0:
                ending = _Ending(stop.code, "Stopped by a signal.")
            raise
        except Exception as error:
            ending = _Ending(_EXIT_FAULT, f"{describe_error(error)}.")
            write_status("error", f"{describe_error(error)}.")
            raise
        finally:
            if wants_json and ending is not None:
                command = arguments[0] if arguments[0] in SETTINGS_BY_COMMAND else None
                print_json_result(command, log, ending.status, ending.error)
    return ending.status


def _run_and_explain(arguments: Sequence[str], *, wants_json: bool) -> _Ending:
    """Runs the command, and prints the message of any problem that is not tfbert's fault."""
    try:
        _run_command(arguments, wants_json=wants_json)
    except WorseRunError as error:
        return _fail(_EXIT_WORSE_RUN, str(error))
    except TfbertError as error:
        return _fail(_EXIT_USER_ERROR, str(error))
    except OSError as error:
        return _fail(_EXIT_USER_ERROR, f"{error}. Check the path, its permissions and the disk.")
    except MemoryError:
        message = "The memory ran out. Give this command fewer rows, or more memory."
        return _fail(_EXIT_USER_ERROR, message)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _Ending(_EXIT_INTERRUPTED, "Interrupted.")
    return _Ending(0)


def _run_command(arguments: Sequence[str], *, wants_json: bool) -> None:
    command, flags = parse_arguments(arguments)
    settings = build_settings(command, flags)
    with redirect_stdout(sys.stderr) if wants_json else nullcontext():
        # The job is imported only now, so that --help and mistakes in flags need not wait for it.
        prepare_process()
        if skip_if_up_to_date(command, settings):
            return
        job = import_job(command)
        job(settings)


def _fail(status: int, message: str) -> _Ending:
    message = redact_urls(message)
    write_status("error", message)
    print(f"error: {message}", file=sys.stderr)
    return _Ending(status, message)
