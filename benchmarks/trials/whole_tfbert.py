"""A command of some checkout of tfbert, which notes when its first step has ended."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

sys.path[0] = sys.argv[1]

main = import_module("tfbert.cli").main
console = sys.modules.get("tfbert.io.console") or import_module("tfbert.console")  # in release 1

_real = console.progress


@contextmanager
def progress(title: str, *arguments: int) -> Iterator[Callable[[int, str], None]]:
    def advance(count: int, note: str) -> None:
        if count and title == "Training" and not (path := Path("first_step")).exists():
            path.write_text(str(time.time()))
        real_advance(count, note)

    with _real(title, *arguments) as real_advance:
        yield advance


if __name__ == "__main__":
    console.progress = progress
    sys.exit(main(sys.argv[2:]))
