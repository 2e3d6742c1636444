"""Writes flags.md from the settings: python -m docs.make_flags"""

from dataclasses import MISSING, Field, fields
from itertools import chain
from pathlib import Path

from tfbert.cli import VERBS, grouped, help_of
from tfbert.settings import choices

PAGE = Path(__file__).with_name("flags.md")
_OPENING = """# Flags

Each flag is also a field of its verb's settings [in Python](python.md). A flag that several verbs
share is described under the first. `python -m docs.make_flags` makes this page from the settings.
A path may also be a [URL](buckets.md).
"""


def page() -> str:
    parts, first_verbs = [_OPENING], {}
    for verb, settings in VERBS.items():
        rows, shared = [], {}
        for each in chain.from_iterable(grouped(fields(settings)).values()):
            if (first := first_verbs.setdefault(row := _row(each), verb)) == verb:
                rows.append(row)
            else:
                shared.setdefault(first, []).append(f"`--{each.name}`")
        parts += [f"## {verb}\n", f"{settings.__doc__}\n"]
        parts += ["| Flag | Meaning |\n|---|---|\n" + "".join(rows)]
        parts += [f"As in [{v}](#{v}): {', '.join(names)}.\n" for v, names in shared.items()]
    return "\n".join(parts)


def _row(field: Field) -> str:
    name = {"file": "`FILE`", "base": "Flags of `finetune` and `make_records`"}.get(field.name)
    words = ["Required."] if field.default is MISSING else []
    if allowed := choices(field.type):
        words.append(f"One of {', '.join(f'`{each}`' for each in allowed)}.")
    meaning = " ".join([*words, help_of(field)]).replace("|", "\\|")
    return f"| {name or f'`--{field.name}`'} | {meaning} |\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
