"""Has KerasHub write a preset: of its BERT classifier, or of the backbone alone."""

from pathlib import Path
from typing import Any

from tfbert.exports.contents import Contents, Exported
from tfbert.exports.padding import pad_pruned_layers
from tfbert.exports.score_loss import describe_score_loss
from tfbert.exports.stock_classifier import (
    fold_output_layer,
    list_stock_classifier_notes,
    list_unsupported_head_parts,
    refuse_unsupported_parts,
    require_pad_and_mask,
)
from tfbert.io.output_file import check_disk_space
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.pretrained.kerashub import (
    PRESET_CONFIG_NAMES,
    get_preset_weight_name,
    import_kerashub_models,
)
from tfbert.pretrained.names import POOLER_SCOPE
from tfbert.pretrained.shapes import list_optional_shapes
from tfbert.pretrained.weights import has_pooler, initialize_weights
from tfbert.runtime.choices import Truncation
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.model_config import BertConfig

_LIBRARY = "KerasHub's BERT"
_TRUNCATION: Truncation = "head"  # the only one that its preprocessor has
_BYTES_BESIDE_WEIGHTS = 16 * 2**20  # the vocabulary, a new pooler, and what HDF5 adds
_TOKENIZER_NOTE = (
    "Its tokenizer differs from BERT's own on a few texts: it takes control and zero-width "
    "characters for spaces, folds case further (ß to ss), and has no word of over 100 bytes."
)
_ENCODER_CODE = """\
from keras_hub.models import Backbone, TextClassifierPreprocessor
backbone, prepare = Backbone.from_preset(folder), TextClassifierPreprocessor.from_preset(folder)
backbone(prepare(["A text."]))["sequence_output"]"""


def write(folder: Path, contents: Contents) -> Exported:
    """Writes the preset with its preprocessor, or refuses a model that KerasHub cannot express."""
    model = contents.model
    _check_is_supported(contents)
    notes = _list_notes(model)
    preprocessor = _build_preprocessor(model)
    padded = pad_pruned_layers(model)

    # HDF5 crashes the process when a write fails.
    weight_bytes = sum(array.nbytes for array in padded.weights.values())
    check_disk_space(folder, weight_bytes + _BYTES_BESIDE_WEIGHTS)
    if contents.encoder_only:
        _build_backbone(padded).save_to_preset(str(folder))
        preprocessor.save_to_preset(str(folder))
        code = _ENCODER_CODE
    else:
        _build_classifier(padded, preprocessor).save_to_preset(str(folder))
        code = _make_classifier_code(model)
    return Exported(code=code, notes=notes, warnings=describe_score_loss(model, _TRUNCATION))


def _check_is_supported(contents: Contents) -> None:
    model = contents.model
    if model.encoder.family != BertConfig.family or not model.vocabulary.rules:
        raise TfbertError(
            f"{_LIBRARY} has BERT's own layers and WordPiece, and {model.display_name} has others. "
            "Use --format huggingface."
        )
    if model.encoder.hidden_act == "relu":
        raise TfbertError(f"{_LIBRARY} has no ReLU, which {model.folder} uses. Use another format.")
    # The encoder alone may differ a little, and a note says so. A classifier may not.
    if not contents.encoder_only:
        parts = _list_approximated_parts(model.encoder) + _list_unsupported_heads(model)
        refuse_unsupported_parts(_LIBRARY, model, parts)
    require_pad_and_mask(_LIBRARY, model.vocabulary)


def _list_unsupported_heads(model: Model) -> list[str]:
    if not model.tasks:
        return ["pretraining heads like BERT's"]
    if model.config.has_token_head:
        return ["head that reads every token"]
    return list_unsupported_head_parts(model)


def _list_approximated_parts(encoder: BertConfig) -> list[str]:
    """Names the parts of the encoder for which KerasHub has only something similar."""
    parts = []
    if encoder.hidden_act == "gelu_erf":
        parts.append("erf GELU")
    if encoder.layer_norm_eps != BertConfig.layer_norm_eps:
        parts.append(f"LayerNorm epsilon of {encoder.layer_norm_eps:g}")
    return parts


def _list_notes(model: Model) -> list[str]:
    notes = [
        f"{_LIBRARY} has no {part}, so the outputs differ a little."
        for part in _list_approximated_parts(model.encoder)
    ]
    notes += list_stock_classifier_notes(model, _TRUNCATION)
    notes.append(_TOKENIZER_NOTE)
    if model.vocabulary.spec:
        notes.append("Its tokenizer lacks the run's added tokens, or its rules for accents.")
    for task in model.tasks:
        if task.thresholds:
            notes.append(f"It lacks the thresholds of the {task.title}. export.json has them.")
        if task.label_range:
            notes.append("The run clips its predictions to the `label_range` in export.json.")
    if not has_pooler(model.weights):
        notes.append("The run has no pooler, so the preset's is new and untrained.")
    return notes


def _build_preprocessor(model: Model) -> Any:
    hub_models = import_kerashub_models()
    is_uncased = model.vocabulary.do_lower_case
    tokenizer = hub_models.BertTokenizer(
        list(model.vocabulary.tokens), lowercase=is_uncased, strip_accents=is_uncased
    )
    return hub_models.BertTextClassifierPreprocessor(tokenizer, model.layout.max_seq_length)


def _build_backbone(model: Model) -> Any:
    encoder = model.encoder
    sizes = {theirs: getattr(encoder, ours) for ours, theirs in PRESET_CONFIG_NAMES.items()}
    backbone = import_kerashub_models().BertBackbone(**sizes)

    # The backbone always has a pooler, so a model without one gets a new one.
    new_pooler = initialize_weights(list_optional_shapes(encoder)[POOLER_SCOPE], encoder, seed=0)
    weights = {**new_pooler, **model.weights}
    for variable in backbone.weights:
        variable.assign(weights[get_preset_weight_name(variable)].reshape(variable.shape))
    return backbone


def _build_classifier(model: Model, preprocessor: Any) -> Any:
    layer = fold_output_layer(model)
    classifier = import_kerashub_models().BertTextClassifier(
        backbone=_build_backbone(model),
        num_classes=len(layer.bias),
        preprocessor=preprocessor,
        dropout=model.config.head_dropout,
    )
    classifier.output_dense.set_weights([layer.kernel, layer.bias])
    return classifier


def _make_classifier_code(model: Model) -> str:
    [task] = model.tasks
    kind = kind_of(task)
    example = '(["A text."], ["Another."])' if len(task.text) == 2 else '["A text."]'
    activation_argument = f', activation="{kind.activation}"' if kind.activation else ""
    return f"""\
from keras_hub.models import TextClassifier
classifier = TextClassifier.from_preset(folder{activation_argument})
classifier.predict({example})  # columns: {list(kind.get_output_names(task))}"""
