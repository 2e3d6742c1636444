"""The command line: a command for each job, and a flag for each of its settings."""

import sys
from collections.abc import Sequence

from tfbert.cli.parser import build_settings, parse_arguments
from tfbert.cli.process import import_job, prepare_process
from tfbert.io.status import write_status
from tfbert.runtime.errors import TfbertError, command_line_wording, describe_error, redact_urls

_EXIT_USER_ERROR = 2
_EXIT_INTERRUPTED = 130  # as a shell reports SIGINT


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status.

    A problem that the user can put right is printed as one message. Any other exception is a fault
    of tfbert, and keeps its traceback.
    """
    if arguments is None:
        arguments = sys.argv[1:]

    with command_line_wording():
        try:
            _run_command(arguments)
        except TfbertError as error:
            _print_error(str(error))
            return _EXIT_USER_ERROR
        except OSError as error:
            _print_error(f"{error}. Check the path, its permissions and the disk.")
            return _EXIT_USER_ERROR
        except MemoryError:
            _print_error("The memory ran out. Give this command fewer rows, or more memory.")
            return _EXIT_USER_ERROR
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            return _EXIT_INTERRUPTED
        except Exception as error:
            write_status("error", f"{describe_error(error)}.")
            raise
    return 0


def _run_command(arguments: Sequence[str]) -> None:
    command, flags = parse_arguments(arguments)
    settings = build_settings(command, flags)
    # The job is imported only now, so that --help and mistakes in flags need not wait for it.
    prepare_process()
    job = import_job(command)
    job(settings)


def _print_error(message: str) -> None:
    message = redact_urls(message)
    write_status("error", message)
    print(f"error: {message}", file=sys.stderr)
