"""Where the student comes from: a model that the user names, or a part of its teacher.

The rest of distillation sees only the `Model` that `load_student` returns.
"""

from dataclasses import replace

from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.pretrained.names import get_block_scope, parse_block_index
from tfbert.runtime.errors import TfbertError
from tfbert.settings.distill import DistillSettings
from tfbert.settings.model import ModelSettings

_DEFAULT_STUDENT = "tiny"


def with_default_student(settings: DistillSettings) -> DistillSettings:
    """Returns the settings with the default --model, if no flag says where the student starts."""
    if settings.model or settings.init_checkpoint or settings.teacher_layers is not None:
        return settings
    return replace(settings, model=_DEFAULT_STUDENT)


def load_student(settings: DistillSettings) -> Model:
    """Returns the model that the student starts from."""
    if settings.teacher_layers is None:
        return open_model(settings).load()
    # It is opened as a --model, since training needs weights, which an ONNX export lacks.
    first_teacher = open_model(ModelSettings(model=settings.teachers[0])).load()
    return _keep_lowest_layers(first_teacher, settings.teacher_layers)


def _keep_lowest_layers(model: Model, count: int) -> Model:
    depth = model.encoder.num_hidden_layers
    if count > depth:
        raise TfbertError(f"--teacher_layers is {count}, but {model.name} has {depth}.")

    # A pre-norm family has one more norm after its last block, which moves to the new last block.
    old_final_scope = f"{get_block_scope(depth - 1)}/final/"
    new_final_scope = f"{get_block_scope(count - 1)}/final/"
    weights = {}
    for old_name, values in model.weights.items():
        name = old_name.replace(old_final_scope, new_final_scope)
        block = parse_block_index(name)
        if block is None or block < count:
            weights[name] = values

    encoder = replace(model.encoder, num_hidden_layers=count)
    return replace(model, config=replace(model.config, encoder=encoder), weights=weights)
