"""Builds the argument parser from the settings classes, and turns arguments into settings."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, fields
from typing import Any, NamedTuple, NoReturn

import tfbert
from tfbert.cli.help import EXAMPLES, MOST_USED, format_help, group_flags
from tfbert.cli.json_result import COMMANDS_WITH_JSON, JSON_FLAG, JSON_HELP
from tfbert.runtime.errors import TfbertError
from tfbert.settings.base import Settings
from tfbert.settings.commands import SETTINGS_BY_COMMAND
from tfbert.settings.flags import accepts_type, find_nearest_name, get_choices
from tfbert.settings.grid import CELL_FIELDS

_GRID_EPILOG = "A flag of finetune or make_records overrides the file's base settings."


class ParsedArguments(NamedTuple):
    """A command, and the values of the flags that were given, by name."""

    command: str
    flags: dict[str, Any]


def parse_arguments(arguments: Sequence[str]) -> ParsedArguments:
    """Parses a command line. `--help` and `--version` print their text and exit."""
    parser = _build_parser(show_all="--help_all" in arguments)
    namespace, unknown = parser.parse_known_args(arguments)
    flags = vars(namespace)
    command = flags.pop("command")
    flags.pop("json", None)  # it is about the command's output, and is no setting of its job
    if unknown:
        raise TfbertError(_describe_unknown_argument(command, unknown[0]))
    return ParsedArguments(command, flags)


def build_settings(command: str, flags: Mapping[str, Any]) -> Settings:
    """Builds and checks a command's settings. A grid gathers its cells' flags in `base`."""
    values = dict(flags)
    if command == "grid":
        values["base"] = {name: values.pop(name) for name in CELL_FIELDS if name in flags}
    return SETTINGS_BY_COMMAND[command](**values)


class _Parser(argparse.ArgumentParser):
    """A parser whose errors are printed like all of tfbert's others."""

    def error(self, message: str) -> NoReturn:
        raise TfbertError(f"{message}. See `{self.prog} --help`.")


class _CollectPairs(argparse.Action):
    """Collects arguments of the form NAME=VALUE in a dict. `const` is the type of the values."""

    def __call__(self, parser: Any, namespace: Any, words: Any, flag: str | None = None) -> None:
        pairs = dict(getattr(namespace, self.dest, {}))  # the flag may be given more than once
        try:
            for word in words:
                name, value = word.split("=", maxsplit=1)
                pairs[name] = self.const(value)
        except ValueError:
            parser.error(f"{flag} takes {self.metavar} for each, not {' '.join(words)!r}")
        setattr(namespace, self.dest, pairs)


def _build_parser(show_all: bool) -> argparse.ArgumentParser:
    parser = _Parser(prog="tfbert", description="The BERT recipe on TensorFlow 2 and Keras 3.")
    parser.add_argument("--version", action="version", version=f"tfbert {tfbert.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command, settings_class in SETTINGS_BY_COMMAND.items():
        summary = settings_class.__doc__ or ""
        is_grid = command == "grid"
        subparser = subparsers.add_parser(
            command,
            help=_escape_help(summary),
            usage="%(prog)s FILE [FLAGS]" if is_grid else "%(prog)s [FLAGS]",
            description=f"{summary}\n\n  tfbert {command} {EXAMPLES[command]}",
            epilog=_GRID_EPILOG if is_grid else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            # An abbreviation would stop working as soon as a new flag shared its letters.
            allow_abbrev=False,
        )
        _add_flags(subparser, command, show_all=show_all)
    return parser


def _add_flags(parser: argparse.ArgumentParser, command: str, show_all: bool) -> None:
    """Adds all of a command's flags. Without `show_all`, its help hides all but the most used."""
    parser.add_argument("--help_all", action="help", help="show every flag, in groups")
    if command in COMMANDS_WITH_JSON:
        parser.add_argument(JSON_FLAG, action="store_true", help=JSON_HELP)
    for title, members in _group_command_flags(command).items():
        is_group_shown = show_all or title == MOST_USED
        group = parser.add_argument_group(title) if is_group_shown else parser
        for field in members:
            if field.name == "file":
                group.add_argument("file", metavar="FILE", help=_escape_help(format_help(field)))
                continue

            options = _build_argument_options(field)
            is_cell_flag = command == "grid" and field.name in CELL_FIELDS
            is_in_short_help = title == MOST_USED and not is_cell_flag
            if not (show_all or is_in_short_help):
                options["help"] = argparse.SUPPRESS
            if is_cell_flag and field.name == "label":
                # A flag that takes several words would swallow the grid's file.
                options |= {"nargs": None, "action": "store"}
            group.add_argument(f"--{field.name}", **options)


def _group_command_flags(command: str) -> dict[str, list[Field[Any]]]:
    """Returns a command's flags in their groups. A grid has its cells' flags in place of `base`."""
    flags = {field.name: field for field in fields(SETTINGS_BY_COMMAND[command])}
    if command == "grid":
        del flags["base"]
        flags = CELL_FIELDS | flags
    return group_flags(flags.values())


def _build_argument_options(field: Field[Any]) -> dict[str, Any]:
    """Returns the keywords of `add_argument` for a flag."""
    # A flag that is not given stays out of the namespace, so the settings supply its default.
    help_text = _escape_help(format_help(field))
    options: dict[str, Any] = {"help": help_text, "default": argparse.SUPPRESS}
    if field.default is MISSING:
        options["required"] = True
        options["help"] = f"Required. {options['help']}"
    return options | _build_type_options(field.type)


def _build_type_options(annotation: Any) -> dict[str, Any]:
    """Returns the keywords of `add_argument` that parse a value of this type."""
    choices = get_choices(annotation)
    if choices:
        return {"choices": choices}
    if accepts_type(annotation, bool):
        # Google's scripts are called both ways: `--do_lower_case` and `--do_lower_case=False`.
        return {"type": _parse_boolean, "nargs": "?", "const": True, "metavar": "true|false"}
    if accepts_type(annotation, tuple):
        return {"nargs": "+", "action": "extend"}
    if accepts_type(annotation, dict[str, float]):
        return {"nargs": "+", "action": _CollectPairs, "const": float, "metavar": "NAME=NUMBER"}
    if accepts_type(annotation, dict[str, str]):
        return {"nargs": "+", "action": _CollectPairs, "const": str, "metavar": "NAME=VALUE"}
    if accepts_type(annotation, int):
        return {"type": int, "metavar": "N"}
    if accepts_type(annotation, float):
        return {"type": float, "metavar": "N"}
    return {}


def _parse_boolean(word: str) -> bool:
    if word.lower() in ("true", "1"):
        return True
    if word.lower() in ("false", "0"):
        return False
    raise argparse.ArgumentTypeError(f"{word!r} is neither true nor false")


def _describe_unknown_argument(command: str, argument: str) -> str:
    word, _, _ = argument.partition("=")
    if word.startswith("-"):
        message = f"{command} has no flag {word}."
    else:
        message = f"{command} has no use for {word}."

    known_flags = [JSON_FLAG] if command in COMMANDS_WITH_JSON else []
    for members in _group_command_flags(command).values():
        known_flags += [f"--{field.name}" for field in members]
    nearest = find_nearest_name(word, known_flags)
    if nearest:
        message += f" Did you mean {nearest}?"
    return f"{message} See `tfbert {command} --help`."


def _escape_help(text: str) -> str:
    """argparse reads a help text as a format string."""
    return text.replace("%", "%%")
