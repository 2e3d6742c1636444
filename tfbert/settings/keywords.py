"""Translates the flags in a message into the keywords that a Python caller would write.

    Choose another --output_dir, or add --overwrite.
    Choose another `output_dir`, or add `overwrite=True`.

Only real flags are translated. Quoted text, paths and suggested commands stay as they are.
"""

import re
from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple

from tfbert.settings.commands import SETTINGS_BY_COMMAND
from tfbert.settings.flags import accepts_type, get_choices

# An apostrophe opens no quotation, since a letter stands before it.
_QUOTATION = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|`[^`\n]*`)(?![^\s.,;:)\]])"""
_COMMAND_NAME = "|".join(SETTINGS_BY_COMMAND)
# A command runs from its name and first flag to the end of its clause.
_COMMAND = rf"(?<![^\s(])(?:{_COMMAND_NAME})(?= --)(?:{_QUOTATION}|(?![.,;]\s).)*"
# A flag is a word of its own, and not part of a path such as runs/--model or --data.csv.
_FLAG = r"(?<![^\s(])--(?P<name>\w+)(?![\w/\\-]|\.\w)"
_QUOTATION_COMMAND_OR_FLAG = f"{_QUOTATION}|{_COMMAND}|{_FLAG}"

# The word after a flag, without the punctuation that ends a clause.
_NEXT_WORD = rf"[ =](?P<word>{_QUOTATION}|[^\s,;)]*[^\s,;).:])"
_NUMBER = r"-?\d+(\.\d+)?(e[-+]?\d+)?"
# A path, a column's name or NAME=VALUE has a mark that no word of a sentence has.
_TECHNICAL_WORD = r"(?!--)[\w./~][\w.~-]*[/_.=:][^\s'\"]*"
# The plain words that are values after these flags, although the flags take any string.
_WELL_KNOWN_VALUES = {
    "model": ("auto", "tiny", "mini", "small", "medium", "base"),
    "quote": ("none",),
}
# "Add --overwrite" asks for `overwrite=True`, but "drop --ngrams" only names the keyword.
_ASKS_TO_TURN_ON = r"(?i)\b(add|needs|pass|use|with|without) $"


class _Value(NamedTuple):
    """A flag's value that was found in a message."""

    source: str  # as Python code
    end: int  # the position after it in the message


def translate_flags(message: str) -> str:
    """Returns a message with a keyword, and any value, in place of each flag."""
    if "--" not in message:
        return message

    pattern = re.compile(_QUOTATION_COMMAND_OR_FLAG)
    parts = []
    position = 0
    while True:
        match = pattern.search(message, position)
        if match is None:
            break
        if match["name"] in _get_flag_types():
            keyword, end = _translate_flag(match)
            parts += [message[position : match.start()], f"`{keyword}`"]
        else:
            end = match.end()
            parts.append(message[position:end])
        position = end
    parts.append(message[position:])
    return "".join(parts)


@cache
def _get_flag_types() -> dict[str, Any]:
    """Returns every flag's annotation, from the first command that has the flag."""
    types: dict[str, Any] = {}
    for settings_class in SETTINGS_BY_COMMAND.values():
        for field in fields(settings_class):
            types.setdefault(field.name, field.type)
    return types


def _translate_flag(match: re.Match[str]) -> tuple[str, int]:
    """Returns `name` or `name=value` for a flag, and the position after the words it replaces."""
    name = match["name"]
    message = match.string
    value = _read_values(name, message, match.end())
    if value:
        return f"{name}={value.source}", value.end

    is_switch = accepts_type(_get_flag_types()[name], bool)
    if is_switch and re.search(_ASKS_TO_TURN_ON, message[: match.start()]):
        return f"{name}=True", match.end()
    return name, match.end()


def _read_values(name: str, message: str, position: int) -> _Value | None:
    """Reads the value after a flag, or a list of them if the flag takes several."""
    takes_several = accepts_type(_get_flag_types()[name], tuple)
    sources: list[str] = []
    while takes_several or not sources:
        match = re.compile(_NEXT_WORD).match(message, position)
        source = _format_value(name, match["word"]) if match else None
        if match is None or source is None:
            break
        sources.append(source)
        position = match.end()

    if not sources:
        return None
    if len(sources) == 1:
        return _Value(sources[0], position)
    return _Value(f"[{', '.join(sources)}]", position)


def _format_value(name: str, word: str) -> str | None:
    """Returns a word as Python code if it is a value of the flag, or None if it is only prose."""
    annotation = _get_flag_types()[name]
    if word == "None":
        return word
    if accepts_type(annotation, bool):
        return word.capitalize() if word.lower() in ("true", "false") else None
    if accepts_type(annotation, int) or accepts_type(annotation, float):
        is_number = re.fullmatch(_NUMBER, word)
        if is_number:
            return word
    if word in get_choices(annotation) or word in _WELL_KNOWN_VALUES.get(name, ()):
        return _format_string(word)
    if accepts_type(annotation, str):
        is_shell_quoted = len(word) > 1 and word[0] in "'\"" and word[-1] == word[0]
        if is_shell_quoted:
            return _format_string(word[1:-1])
        if re.fullmatch(_TECHNICAL_WORD, word):
            return _format_string(word)
    return None


def _format_string(text: str) -> str:
    """Returns a string literal, in double quotes where it needs no escapes."""
    if '"' in text or "\\" in text:
        return repr(text)
    return f'"{text}"'
