"""Records are for fine-tuning or for pretraining. This checks which, and words it for messages."""

from pathlib import Path
from typing import Literal, NamedTuple

from tfbert.runtime.errors import TfbertError

Purpose = Literal["finetuning", "pretraining"]


class Wording(NamedTuple):
    """How messages name a purpose, and the commands that make and read its records."""

    name: str
    made_by: str
    read_by: str


WORDING: dict[Purpose, Wording] = {
    "finetuning": Wording("fine-tuning", made_by="make_records", read_by="finetune"),
    "pretraining": Wording("pretraining", made_by="make_records --pretraining", read_by="pretrain"),
}


def check_purpose(path: Path, actual: Purpose, expected: Purpose) -> None:
    """Refuses records that were made for the other purpose."""
    if actual == expected:
        return
    held = WORDING[actual]
    needed = WORDING[expected]
    raise TfbertError(
        f"{path} holds {held.name} records, and {needed.read_by} needs {needed.name} records. "
        f"Give them to {held.read_by}, or make others with {needed.made_by}."
    )
