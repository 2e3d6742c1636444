"""predict.py, and a copy of each module of the package that it needs."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path(__file__).parents[3]
_ENTRY = Path("tfbert/serving/predict.py")
_PACKAGE = "tfbert_serving"  # under its own name, so that it can stand beside tfbert


def write_code(folder: Path) -> None:
    # All kinds go along, so that one predict.py can load other exports too.
    waiting = [_ENTRY, *(p.relative_to(_ROOT) for p in _ROOT.glob("tfbert/kinds/*/decoding.py"))]
    done = set()
    while waiting:
        if (module := waiting.pop()) in done:
            continue
        done.add(module)
        source = (_ROOT / module).read_text(encoding="utf-8")
        waiting += _imported(source)
        target = Path(module.name) if module == _ENTRY else Path(_PACKAGE, *module.parts[1:])
        for package in target.parents[-2::-1]:
            (folder / package).mkdir(exist_ok=True)
            (folder / package / "__init__.py").touch()  # tfbert's own would import all the rest
        renamed = re.sub(r"^from tfbert\.", f"from {_PACKAGE}.", source, flags=re.MULTILINE)
        (folder / target).write_text(renamed, encoding="utf-8")


def _imported(source: str) -> Iterator[Path]:
    """The package's own modules, of the imports that stand at the top level."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("tfbert."):
            path = Path(*(node.module or "").split("."))
            if (_ROOT / path).is_dir():
                yield from (path / f"{each.name}.py" for each in node.names)
            else:
                yield path.with_suffix(".py")
