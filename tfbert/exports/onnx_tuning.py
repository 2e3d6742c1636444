"""Prepares a model for its ONNX export: it scores int8 and tunes any early exits, both on dev."""

from dataclasses import replace

from tfbert.exports.contents import Contents, require_task_or_encoder_only
from tfbert.exports.dev_trials import sample_dev_rows_by_task
from tfbert.exports.early_exit_trial import try_early_exits
from tfbert.exports.int8_trial import try_int8
from tfbert.models.onnx.model import build_whole_graph


def tune_for_onnx(contents: Contents, target_precision: float | None) -> Contents:
    """Returns the contents with a model that runs as its export will, and with the notes on it."""
    require_task_or_encoder_only(contents)
    is_int8 = contents.quantize == "int8"
    if not is_int8 and not contents.early_exit:
        return contents

    model = replace(contents.model, graph=build_whole_graph(contents.model, is_int8=is_int8))
    dev = sample_dev_rows_by_task(model)
    notes = list(contents.notes)
    if is_int8:
        notes += try_int8(model, dev)
    if contents.early_exit:
        model, exit_notes = try_early_exits(
            model, dev, is_int8=is_int8, target_precision=target_precision
        )
        notes += exit_notes
    return replace(contents, model=model, notes=notes)
