"""The command line: a verb for each job, and a flag for each of its settings."""

import argparse
import ctypes
import gc
import os
import platform
import signal
import sys
from collections.abc import Sequence
from dataclasses import MISSING, Field, fields
from importlib import import_module
from typing import Any, NoReturn, get_args, get_origin

import tfbert
from tfbert.io.console import note_status
from tfbert.runtime.errors import TfbertError, reason, redacted
from tfbert.settings import TABLE_OPTIONS, WINDOW_FLAGS, choices
from tfbert.settings.training import CELL_FIELDS, STUDY_FLAGS

VERBS: dict[str, type] = {
    "make_records": tfbert.MakeRecordsSettings,
    "finetune": tfbert.FinetuneSettings,
    "pretrain": tfbert.PretrainSettings,
    "distill": tfbert.DistillSettings,
    "review": tfbert.ReviewSettings,
    "evaluate": tfbert.EvaluateSettings,
    "predict": tfbert.PredictSettings,
    "report": tfbert.ReportSettings,
    "grid": tfbert.GridSettings,
    "export": tfbert.ExportSettings,
}
_WITH_TENSORFLOW = ("make_records", "finetune", "pretrain", "distill")
# TensorFlow and Keras import these wherever they are installed, for features that we do not use.
_NOT_FOR_TENSORFLOW = ("jax", "sklearn", "matplotlib", "boto3")
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # in malloc.h
# The order of --help, after the required flags.
_FIRST = (
    *("run", "dataset", "data", "text", "label", "model", "minutes", "records", "task"),
    *("classes", "unlabelled_data", "output_dir"),
)
_LAST = {
    *("hub", "vocab_file", "do_lower_case", "init_checkpoint", "bert_config_file"),
    *(*TABLE_OPTIONS, *WINDOW_FLAGS, *STUDY_FLAGS, "overwrite"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise TfbertError(f"{message}. See `{self.prog} --help`.")


class _Pairs(argparse.Action):
    """Gathers words of the form NAME=VALUE. `const` is the values' type."""

    def __call__(self, parser: Any, namespace: Any, words: Any, flag: str | None = None) -> None:
        try:
            pairs = {name: self.const(value) for name, value in (w.split("=", 1) for w in words)}
        except ValueError:
            parser.error(f"{flag} takes {self.metavar} for each, not {' '.join(words)!r}")
        setattr(namespace, self.dest, getattr(namespace, self.dest, {}) | pairs)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one verb, and returns the exit status."""
    try:
        flags = vars(_parser().parse_args(arguments))
        verb = flags.pop("verb")
        if verb == "grid":
            flags["base"] = {name: flags.pop(name) for name in CELL_FIELDS if name in flags}
        chosen = VERBS[verb](**flags)
        # These are read on import, which waits until here so that --help is quick.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # it prints, and gains us no speed
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # its own keeps freed memory
        os.environ["KERAS_BACKEND"] = "tensorflow"
        # As an exception, SIGTERM lets a job take away what it has half written.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        _job(verb)(chosen)
    except TfbertError as error:
        return _failed(str(error))
    except OSError as error:
        return _failed(f"{error}. Check the path, its permissions and the disk.")
    except MemoryError:
        return _failed("The memory ran out. Give this command fewer rows, or more memory.")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:
        note_status("error", f"{reason(error)}.")
        raise
    return 0


def _job(verb: str) -> Any:
    """Imports it in a way that only a program which owns its process may."""
    if verb not in _WITH_TENSORFLOW or "tensorflow" in sys.modules:
        return getattr(tfbert, verb)
    if platform.libc_ver()[0] == "glibc":  # it would hand each step's buffers back to the kernel
        for option, size in ((_MMAP_THRESHOLD, 2**25), (_TRIM_THRESHOLD, 2**27)):
            ctypes.CDLL(None).mallopt(option, size)
    gc.disable()  # the imports make a million objects that stay, and each collection visits all
    try:
        import_module("tfbert.jobs")
        hidden = [name for name in _NOT_FOR_TENSORFLOW if name not in sys.modules]
        sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None fails an import
        import_module("tensorflow")
        import_module("keras")
        for name in hidden:
            del sys.modules[name]
        return getattr(tfbert, verb)
    finally:
        gc.freeze()
        gc.enable()


def _failed(message: str) -> int:
    note_status("error", message := redacted(message))
    print(f"error: {message}", file=sys.stderr)
    return 2


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tfbert", description="The BERT recipe on TensorFlow 2 and Keras 3.")
    parser.add_argument("--version", action="version", version=f"tfbert {tfbert.__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True)
    for name, kind in VERBS.items():
        # An abbreviation would stop working as soon as a new flag shared its letters.
        about = kind.__doc__
        verb = verbs.add_parser(name, help=about, description=about, allow_abbrev=False)
        for field in sorted(fields(kind), key=importance):
            if field.name == "file":
                verb.add_argument("file", help=field.metadata["help"])
            elif field.name == "base":
                group = verb.add_argument_group("base settings", field.metadata["help"])
                for each in sorted(CELL_FIELDS.values(), key=importance):
                    options = _options(each)
                    if each.name == "label":  # several words would swallow a file that follows
                        options |= {"nargs": None, "action": "store"}
                    group.add_argument(f"--{each.name}", **options)
            else:
                verb.add_argument(f"--{field.name}", **_options(field))
    return parser


def importance(field: Field[Any]) -> tuple[bool, int, bool]:
    place = _FIRST.index(field.name) if field.name in _FIRST else len(_FIRST)
    return field.default is not MISSING, place, field.name in _LAST


def help_of(field: Field[Any]) -> str:
    text = field.metadata["help"]
    if field.default is MISSING or (field.default is None and "Default: " in text):
        return text
    return f"{text} Default: {str(field.default).lower()}."


def _options(field: Field[Any]) -> dict[str, Any]:
    options: dict[str, Any] = {"help": help_of(field), "default": argparse.SUPPRESS}
    if field.default is MISSING:
        options["required"] = True

    types = (field.type, *get_args(field.type))
    if allowed := choices(field.type):
        return options | {"choices": allowed}
    if bool in types:
        # Google's scripts are called both ways: `--do_lower_case` and `--do_lower_case=False`.
        return options | {"type": _boolean, "nargs": "?", "const": True, "metavar": "true|false"}
    if tuple in map(get_origin, types):
        return options | {"nargs": "+", "action": "extend"}
    if dict[str, float] in types:
        return options | {"nargs": "+", "action": _Pairs, "const": float, "metavar": "NAME=NUMBER"}
    if dict[str, str] in types:
        return options | {"nargs": "+", "action": _Pairs, "const": str, "metavar": "NAME=VALUE"}
    if int in types or float in types:
        return options | {"type": int if int in types else float, "metavar": "N"}
    return options


def _boolean(word: str) -> bool:
    if word.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"{word!r} is neither true nor false")
    return word.lower() in ("true", "1")
