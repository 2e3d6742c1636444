"""A KerasHub preset, which KerasHub itself writes."""

from pathlib import Path
from typing import Any

from tfbert import exports
from tfbert.exports import Contents, Exported
from tfbert.exports.score_loss import describe_score_loss
from tfbert.io.output_file import check_disk_space
from tfbert.kinds import kind_of
from tfbert.pretrained.kerashub import (
    PRESET_CONFIG_NAMES,
    get_preset_weight_name,
    import_kerashub_models,
)
from tfbert.pretrained.names import POOLER_SCOPE
from tfbert.pretrained.shapes import list_optional_shapes
from tfbert.pretrained.weights import has_pooler, initialize_weights
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.model_config import BertConfig

_LIBRARY = "KerasHub's BERT"
_OTHER_BYTES = 16 * 2**20  # the vocabulary, a new pooler, and what HDF5 adds
_TOKENIZER = (
    "Its tokenizer differs from BERT's own on a few texts: it takes control and zero-width "
    "characters for spaces, folds case further (ß to ss), and has no word of over 100 bytes."
)


def write(folder: Path, contents: Contents) -> Exported:
    run, config = contents.source, contents.source.config.encoder
    if config.family != BertConfig.family or not run.vocabulary.rules:
        raise TfbertError(
            f"{_LIBRARY} has BERT's own layers and WordPiece, and {run.display_name} has others. "
            "Use --format huggingface."
        )
    if config.hidden_act == "relu":
        raise TfbertError(f"{_LIBRARY} has no ReLU, which {run.folder} uses. Use another format.")
    lacking = _missing_in_encoder(config)
    if not contents.encoder_only:
        of_head = exports.missing_parts(contents)
        if not contents.tasks:
            of_head = ["pretraining heads like BERT's"]
        elif any(run.config.head(task.name).per_token for task in contents.tasks):
            of_head = ["head that reads every token"]
        exports.refuse_missing(_LIBRARY, contents, lacking + of_head)
    exports.padding_id(_LIBRARY, run.vocabulary)
    notes = [f"{_LIBRARY} has no {part}, so the outputs differ a little." for part in lacking]
    notes += exports.encoder_part_notes(contents, "It")
    notes += [*exports.preprocessing_notes(contents, "head"), _TOKENIZER]
    if run.vocabulary.spec:
        notes.append("Its tokenizer lacks the run's added tokens, or its rules for accents.")
    for task in (task for task in contents.tasks if task.thresholds):
        notes.append(f"It lacks the thresholds of the {task.title}. export.json has them.")
    if any(task.label_range for task in contents.tasks):
        notes.append("The run clips its predictions to the `label_range` in export.json.")
    if not has_pooler(contents.weights):
        notes.append("The run has no pooler, so the preset's is new and untrained.")

    lower = run.vocabulary.do_lower_case
    tokenizer = import_kerashub_models().BertTokenizer(
        list(run.vocabulary.tokens), lowercase=lower, strip_accents=lower
    )
    prepare = import_kerashub_models().BertTextClassifierPreprocessor(
        tokenizer, run.layout.max_seq_length
    )
    # HDF5 crashes the process when a write fails.
    check_disk_space(folder, sum(each.nbytes for each in contents.weights.values()) + _OTHER_BYTES)
    if contents.encoder_only:
        _backbone(contents).save_to_preset(str(folder))
        prepare.save_to_preset(str(folder))
    else:
        _classifier(contents, prepare).save_to_preset(str(folder))
    return Exported(_code(contents), notes, warnings=describe_score_loss(contents, "head"))


def _missing_in_encoder(config: BertConfig) -> list[str]:
    parts = ["erf GELU"] if config.hidden_act == "gelu_erf" else []
    if config.layer_norm_eps != BertConfig.layer_norm_eps:
        parts.append(f"LayerNorm epsilon of {config.layer_norm_eps:g}")
    return parts


def _backbone(contents: Contents) -> Any:
    config = contents.source.config.encoder
    backbone = import_kerashub_models().BertBackbone(
        **{theirs: getattr(config, ours) for ours, theirs in PRESET_CONFIG_NAMES.items()}
    )
    weights = (
        initialize_weights(list_optional_shapes(config)[POOLER_SCOPE], config, seed=0)
        | contents.weights
    )
    for each in backbone.weights:
        each.assign(weights[get_preset_weight_name(each)].reshape(each.shape))
    return backbone


def _classifier(contents: Contents, preprocessor: Any) -> Any:
    kernel, bias = exports.stock_classifier(contents)
    classifier = import_kerashub_models().BertTextClassifier(
        _backbone(contents), len(bias), preprocessor, dropout=contents.source.config.head_dropout
    )
    classifier.output_dense.set_weights([kernel, bias])
    return classifier


def _code(contents: Contents) -> str:
    if contents.encoder_only:
        return """\
from keras_hub.models import Backbone, TextClassifierPreprocessor
backbone, prepare = Backbone.from_preset(folder), TextClassifierPreprocessor.from_preset(folder)
backbone(prepare(["A text."]))["sequence_output"]"""
    [task] = contents.tasks
    example = '(["A text."], ["Another."])' if len(task.text) == 2 else '["A text."]'
    kind = kind_of(task)
    activation = f', activation="{kind.activation}"' if kind.activation else ""
    return f"""\
from keras_hub.models import TextClassifier
classifier = TextClassifier.from_preset(folder{activation})
classifier.predict({example})  # columns: {list(kind.get_output_names(task))}"""
