"""The command line: a verb for each job, and a flag for each of its settings."""

import argparse
import ctypes
import gc
import os
import platform
import signal
import sys
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, Field, fields
from difflib import get_close_matches
from importlib import import_module
from typing import Any, NoReturn, get_args, get_origin

import tfbert
from tfbert.io.console import note_status
from tfbert.runtime.errors import TfbertError, reason, redacted
from tfbert.settings import TABLE_OPTIONS, WINDOW_FLAGS, choices
from tfbert.settings.data import OF_PRETRAINING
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

EXAMPLES = {
    "make_records": "--data reviews.csv --text body --label stars",
    "finetune": "--model auto --data reviews.csv --text body --label stars",
    "pretrain": "--model tiny --records records/reviews-pretraining",
    "distill": "--teacher runs/large --model tiny",
    "review": "--data texts.csv --classes billing delivery --output_file next.csv",
    "evaluate": "--run runs/a --data new.csv --output_file page.html",
    "predict": "--run runs/a --data new.csv --output_file answers.csv",
    "report": "--run runs/a",
    "grid": "studies/finefoods-methods.toml --data Reviews.csv",
    "export": "--run runs/a --format onnx --quantize int8",
}
# --help shows the first group, and --help_all the others too.
_MOST_USED, _OTHERS = "most used", "more"
_GROUPS = {
    _MOST_USED: (
        *("file", "run", "teacher", "data", "text", "label", "classes", "time_column", "model"),
        *("minutes", "max_seq_length", "num_train_epochs", "learning_rate", "pretraining", "rows"),
        *("task", "by", "explain", "unfamiliar", "format", "quantize", "early_exit", "seeds"),
        *("output_file", "output_dir", "overwrite"),
    ),
    "other data": ("dataset", "records", "dev_data", "test_data", "unlabelled_data"),
    "reading a table": (*TABLE_OPTIONS, "label_separator", "clean"),
    "the task and its splits": (
        *("kind", "metric", "symmetric", "group_column", "dev_share", "test_share", "split_by"),
        "random_seed",
    ),
    "long texts and answers": ("truncation", "head_length", *WINDOW_FLAGS),
    "the model": (
        *("hub", "vocab_file", "do_lower_case", "init_checkpoint", "bert_config_file", "pooling"),
        *("reset_pooler", "head_fit_rows", "frozen_layers", "ngrams", "baselines"),
    ),
    "training": (
        *("recipe", "train_batch_size", "num_train_steps", "warmup_proportion", "num_warmup_steps"),
        *("head_learning_rate", "weight_decay", "layer_decay", "dropout", "token_dropout"),
        *("swap_pairs", "skip_copies", "average_weights", "eval_steps", "patience"),
    ),
    "uneven classes and confidence": (
        *("class_weights", "class_temperature", "correct_priors", "calibrate", "top_k"),
        "min_confidence",
    ),
    "speed and memory": (
        *("precision", "xla", "gradient_accumulation_steps", "eval_batch_size"),
        "save_checkpoints_steps",
    ),
    "the two studies' methods": STUDY_FLAGS,
    "pretraining": (*OF_PRETRAINING, "task_adaptation", "mlm_head", "dynamic_masking"),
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
        flags = _parsed(sys.argv[1:] if arguments is None else arguments)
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


def _parsed(arguments: Sequence[str]) -> dict[str, Any]:
    parser = _Parser(prog="tfbert", description="The BERT recipe on TensorFlow 2 and Keras 3.")
    parser.add_argument("--version", action="version", version=f"tfbert {tfbert.__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    known = {name: _add_verb(verbs, name, "--help_all" in arguments) for name in VERBS}
    flags, unknown = parser.parse_known_args(arguments)
    if not unknown:
        return vars(flags)
    word = unknown[0].partition("=")[0]
    near = [each for each in known[flags.verb] if each.startswith(word) and word[2:]]
    near = near or get_close_matches(word, known[flags.verb], 1)
    raise TfbertError(
        f"{flags.verb} has no {'flag' if word.startswith('-') else 'use for'} {word}. "
        + (f"Did you mean {near[0]}? " if near else "")
        + f"See `tfbert {flags.verb} --help`."
    )


def _add_verb(verbs: Any, name: str, shows_all: bool) -> list[str]:
    """Returns its flags."""
    about, own = VERBS[name].__doc__, {each.name: each for each in fields(VERBS[name])}
    base = own.pop("base", None)
    verb = verbs.add_parser(
        name,
        help=about,
        usage=f"%(prog)s {'FILE ' * ('file' in own)}[FLAGS]",
        description=f"{about}\n\n  tfbert {name} {EXAMPLES[name]}",
        epilog=base and "A flag of finetune or make_records overrides the file's base settings.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # it would stop working as soon as a new flag shared its letters
    )
    verb.add_argument("--help_all", action="help", help="show every flag, in groups")
    groups = grouped(((CELL_FIELDS if base else {}) | own).values())
    for title, members in groups.items():
        is_shown = shows_all or title == _MOST_USED
        group = verb.add_argument_group(title) if is_shown else verb
        for field in members:
            options = _options(field)
            is_of_cells = field.name not in own  # a grid's short help has only its own flags
            if not is_shown or (is_of_cells and not shows_all):
                options["help"] = argparse.SUPPRESS
            if is_of_cells and field.name == "label":  # several words would swallow the file
                options |= {"nargs": None, "action": "store"}
            if field.name == "file":
                group.add_argument("file", metavar="FILE", help=help_of(field))
            else:
                group.add_argument(f"--{field.name}", **options)
    return [f"--{field.name}" for members in groups.values() for field in members]


def grouped(flags: Iterable[Field[Any]]) -> dict[str, list[Field[Any]]]:
    left = {each.name: each for each in flags}
    first = (*_GROUPS[_MOST_USED], *["records"] * ("data" not in left))
    groups = {
        title: [left.pop(name) for name in names if name in left]
        for title, names in (_GROUPS | {_MOST_USED: first}).items()
    }
    return {k: v for k, v in (groups | {_OTHERS: list(left.values())}).items() if v}


def help_of(field: Field[Any]) -> str:
    text = field.metadata["help"]
    if field.default in (MISSING, None):
        return text
    return f"{text} Default: {str(field.default).lower()}."


def _options(field: Field[Any]) -> dict[str, Any]:
    options: dict[str, Any] = {"help": help_of(field), "default": argparse.SUPPRESS}
    if field.default is MISSING:
        options |= {"required": True, "help": f"Required. {options['help']}"}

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
