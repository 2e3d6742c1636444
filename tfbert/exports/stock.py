"""What a stock BERT classifier, as Transformers and KerasHub have it, can and cannot express."""

from collections.abc import Sequence

import numpy as np

from tfbert.configs.weights import head_output
from tfbert.errors import TfbertError
from tfbert.exports.contents import Contents
from tfbert.text.vocabulary import Vocabulary


def missing_parts(contents: Contents) -> list[str]:
    """Of the task's head. The stock one is the pooler and a linear layer."""
    model, parts = contents.run.model, []
    for task in contents.tasks:
        if model.head_kind != "linear":
            parts.append(f"--head {model.head_kind}")
        if model.pooling != "pooler" and not model.head(task.name).per_token:
            parts.append(f"--pooling {model.pooling}")
        if model.prefix_id(task.name) is not None:
            parts.append("task prefix")
    return parts


def refuse_missing(library: str, contents: Contents, parts: Sequence[str]) -> None:
    if parts:
        formats = "onnx or --format savedmodel" if contents.run.vocabulary.rules else "onnx"
        whole = f", or use --format {formats} for all of it" if contents.tasks else ""
        raise TfbertError(
            f"{library} has no {' and no '.join(parts)}, which {contents.run.folder} uses. "
            f"Add --encoder_only for the encoder alone{whole}."
        )


def padding_id(library: str, vocabulary: Vocabulary) -> int:
    """Once the library's special tokens are known to be there."""
    if vocabulary.special.pad is None or vocabulary.special.mask is None:
        token = "[PAD]" if vocabulary.special.pad is None else "[MASK]"
        raise TfbertError(
            f"{library} needs {token}, which the run's vocabulary lacks. Use --format savedmodel."
        )
    return vocabulary.special.pad


def classifier(contents: Contents) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias of the task's head, with its centre and scale folded in."""
    [task] = contents.tasks
    head = contents.run.model.head(task.name)
    kernel, bias = (contents.weights[name] for name in head_output(task.name))
    return head.scale * kernel, head.center + head.scale * bias


def preprocessing_notes(contents: Contents, truncation: str) -> list[str]:
    """`truncation` is what the library's tokenizer does."""
    layout, notes = contents.run.layout, []
    cuts = any(not contents.run.model.head(task.name).per_token for task in contents.tasks)
    if cuts and layout.truncation != truncation:
        notes.append(
            f"Of a text over {layout.max_seq_length} tokens, its tokenizer keeps the {truncation}. "
            f"The run keeps {layout.truncation}, so long texts get other answers."
        )
    if any(task.clean == "html" for task in contents.tasks):
        notes.append(
            "Its tokenizer has no clean-up. As the run does, first replace HTML tags by spaces "
            "and decode entities."
        )
    return notes
