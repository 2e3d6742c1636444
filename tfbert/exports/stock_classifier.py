"""What a stock BERT classifier, as Transformers and KerasHub have it, can and cannot express.

Such a classifier is the pooler and one linear layer, for one task.
"""

from collections.abc import Sequence

from tfbert.exports.notes import list_encoder_part_notes
from tfbert.exports.padding import list_padding_notes
from tfbert.heads.linear_models import Linear
from tfbert.models.model import Model
from tfbert.models.run.kept_data import has_lost_run_folder
from tfbert.pretrained.names import get_head_output_names
from tfbert.runtime.choices import Truncation
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.vocabulary import Vocabulary


def list_unsupported_head_parts(model: Model) -> list[str]:
    """Names the parts of the task's head and input that a stock classifier lacks."""
    config = model.config
    parts = []
    for task in model.tasks:
        if config.head_kind != "linear":
            parts.append(f"--head {config.head_kind}")
        if config.pooling != "pooler" and not config.head(task.name).per_token:
            parts.append(f"--pooling {config.pooling}")
        if config.prefix_id(task.name) is not None:
            parts.append("task prefix")
        if len(task.text) > 2:
            parts.append(f"input of {len(task.text)} text columns")
    return parts


def refuse_unsupported_parts(library: str, model: Model, parts: Sequence[str]) -> None:
    """Raises an error that names these parts of the model, if there are any, and the ways out."""
    if not parts:
        return
    advice = "Add --encoder_only for the encoder alone"
    if model.tasks:
        formats = "onnx or --format savedmodel" if model.vocabulary.rules else "onnx"
        advice += f", or use --format {formats} for the whole model"
    raise TfbertError(
        f"{library} has no {' and no '.join(parts)}, which {model.folder} uses. {advice}."
    )


def require_pad_and_mask(library: str, vocabulary: Vocabulary) -> int:
    """Raises an error unless the vocabulary has [PAD] and [MASK], and returns the id of [PAD]."""
    if vocabulary.special.pad is None or vocabulary.special.mask is None:
        token = "[PAD]" if vocabulary.special.pad is None else "[MASK]"
        raise TfbertError(
            f"{library} needs {token}, which the run's vocabulary lacks. Use --format savedmodel."
        )
    return vocabulary.special.pad


def fold_output_layer(model: Model) -> Linear:
    """Returns the last layer of the model's one head, with its centre and scale folded in."""
    [head] = model.config.heads
    kernel_name, bias_name = get_head_output_names(head.task)
    return Linear(
        kernel=head.scale * model.weights[kernel_name],
        bias=head.center + head.scale * model.weights[bias_name],
    )


def list_stock_classifier_notes(model: Model, truncation: Truncation) -> list[str]:
    """Says what the export lacks of the run's n-gram model, of its speed and of its preprocessing.

    `truncation` is that of the library's tokenizer.
    """
    notes = list_encoder_part_notes(model)
    notes += list_padding_notes(model.encoder)
    layout = model.layout
    if model.config.pools and layout.truncation != truncation:
        notes.append(
            f"Of a text over {layout.max_seq_length} tokens, its tokenizer keeps the {truncation}. "
            f"The run keeps {layout.truncation}, so long texts get other predictions."
        )
    if any(task.clean == "html" for task in model.tasks):
        notes.append(
            "Its tokenizer has no clean-up. As the run does, first replace HTML tags by spaces "
            "and decode entities."
        )
    if model.config.pools and has_lost_run_folder(model):
        notes.append("It was not compared on dev with the run, whose folder was not kept.")
    return notes
