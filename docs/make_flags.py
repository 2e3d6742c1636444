"""Writes flags.md from the settings: python -m docs.make_flags"""

from collections import defaultdict
from dataclasses import MISSING, Field, fields
from pathlib import Path

from tfbert.cli.help import format_help, group_flags
from tfbert.settings.commands import SETTINGS_BY_COMMAND
from tfbert.settings.flags import get_choices

PAGE = Path(__file__).parent / "reference/flags.md"
_INTRODUCTION = """# Flags

Each flag is also a keyword of its command's function [in Python](../how-to/python.md), except
`--json`, which prints [the result for a program](../how-to/automation.md#json-output). A path may
also be a [URL](../how-to/cloud-storage.md). A flag that several commands share is described under
the first of them. `python -m docs.make_flags` generates this page from the settings.
"""
_TABLE_HEADER = "| Flag | Meaning |\n|---|---|\n"
# The grid's two settings that are not written as flags.
_SPECIAL_NAMES = {"file": "`FILE`", "base": "Flags of `finetune` and `make_records`"}


def build_page() -> str:
    """Returns the page, with a section for each command."""
    paragraphs = [_INTRODUCTION]
    first_command_by_row = {}
    for command, settings_class in SETTINGS_BY_COMMAND.items():
        new_rows = []
        repeated_flags = defaultdict(list)  # by the earlier command that describes them
        for field in _list_in_help_order(settings_class):
            row = _format_row(field)
            if row in first_command_by_row:
                repeated_flags[first_command_by_row[row]].append(f"`--{field.name}`")
            else:
                first_command_by_row[row] = command
                new_rows.append(row)

        paragraphs.append(f"## {command}\n")
        paragraphs.append(f"{settings_class.__doc__}\n")
        paragraphs.append(_TABLE_HEADER + "".join(new_rows))
        for earlier, flags in repeated_flags.items():
            paragraphs.append(f"As in [{earlier}](#{earlier}): {', '.join(flags)}.\n")
    return "\n".join(paragraphs)


def _list_in_help_order(settings_class: type) -> list[Field]:
    groups = group_flags(fields(settings_class))
    return [field for members in groups.values() for field in members]


def _format_row(field: Field) -> str:
    sentences = []
    if field.default is MISSING:
        sentences.append("Required.")
    choices = [f"`{choice}`" for choice in get_choices(field.type)]
    if choices:
        sentences.append(f"One of {', '.join(choices)}.")
    sentences.append(format_help(field))

    name = _SPECIAL_NAMES.get(field.name, f"`--{field.name}`")
    meaning = " ".join(sentences).replace("|", "\\|")
    return f"| {name} | {meaning} |\n"


if __name__ == "__main__":
    PAGE.write_text(build_page(), encoding="utf-8")
