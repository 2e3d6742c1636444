"""The README of an ONNX export, for an engineer who runs model.onnx in another language."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tfbert.exports.contents import Contents
from tfbert.exports.onnx_examples import Example, compute_examples
from tfbert.kinds import kind_of
from tfbert.runtime.export_names import name_output
from tfbert.runtime.vocabulary import Vocabulary

_MAX_SHOWN_CHARACTERS = 60  # of a text. A longer example is only in examples.json
_MAX_SHOWN_VALUES = 6  # of an output


def write_readme(folder: Path, contents: Contents, graph: bytes) -> None:
    """Writes README.md, and examples.json with the whole inputs and outputs of its examples."""
    model = contents.model
    examples = compute_examples(contents, graph)
    lines = ",\n".join(_to_json(asdict(example)) for example in examples)
    (folder / "examples.json").write_text(f"[\n{lines}\n]\n", encoding="utf-8")

    environment = Environment(
        loader=PackageLoader("tfbert.exports", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"json": _to_json, "abridge": _abridge}
    readme = environment.get_template("onnx_readme.md.jinja").render(
        model=model,
        contents=contents,
        input_names=list(examples[0].inputs),
        examples=list(filter(_is_short, examples)),
        has_long_example=not all(map(_is_short, examples)),
        has_windows=lambda task: kind_of(task).has_windows,
        name_output=lambda task, output: name_output(model.config, task.name, output),
        describe_frame=lambda columns: _describe_frame(columns, model.vocabulary),
    )
    (folder / "README.md").write_text(readme, encoding="utf-8")


def _describe_frame(columns: Sequence[str], vocabulary: Vocabulary) -> str:
    """Returns the order of a row's tokens, such as `[CLS] "title" [SEP] "body" [SEP]`."""
    cls = vocabulary.tokens[vocabulary.cls_id]
    sep = vocabulary.tokens[vocabulary.sep_id]
    separators = [sep] * (vocabulary.special.separators if len(columns) == 2 else 1)
    texts = f" {' '.join(separators)} ".join(map(_to_json, columns))
    return f"{cls} {texts} {sep}"


def _is_short(example: Example) -> bool:
    return all(len(text) <= _MAX_SHOWN_CHARACTERS for text in example.texts)


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _abridge(value: Any) -> str:
    """Returns an output as JSON, with only its first values, and of a matrix its first row."""
    if not isinstance(value, list):
        return _to_json(value)
    shown = value[: 1 if isinstance(value[0], list) else _MAX_SHOWN_VALUES]
    ending = ", …" if len(shown) < len(value) else ""
    return f"[{', '.join(map(_abridge, shown))}{ending}]"
