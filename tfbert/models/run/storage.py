"""Saving a trained model into a run folder, and reading it back with every file checked."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from tfbert.io.damaged import mismatched_file_error, require_keys
from tfbert.io.files import sha256
from tfbert.io.output_file import atomic_file
from tfbert.models.model import Model
from tfbert.models.run.description import (
    Run,
    check_trained,
    compute_checksum,
    save_run,
    verify_checksum,
)
from tfbert.models.run.files import RUN_FILE, WEIGHTS_FILE
from tfbert.pretrained.names import WORD_EMBEDDINGS, get_head_output_names
from tfbert.pretrained.shapes import list_model_shapes
from tfbert.pretrained.weights import Weights
from tfbert.runtime.arrays import Arrays, decode_npz, encode_npz
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.hierarchy import list_hierarchy_tasks
from tfbert.runtime.model_config import ModelConfig
from tfbert.runtime.ngram_model import NGRAMS_FILE, NgramModel
from tfbert.runtime.out_of_distribution import OOD_FILE, OodDetector
from tfbert.runtime.task import Task
from tfbert.runtime.trained_task import EncoderPart, TrainedTask

Part = TypeVar("Part")


def save_model(run: Run, model: Model) -> Run:
    """Writes the model into the run's folder, and returns the run as it now describes the model."""
    contents = _serialize_ngram_models(model) | serialize_detectors(model)
    contents[WEIGHTS_FILE] = save(dict(model.weights))  # last, as it marks the run as trained
    run = replace(
        run,
        tasks=model.tasks,
        checksums={name: compute_checksum(data) for name, data in contents.items()},
        encoder_parts={
            trained.name: trained.encoder_part
            for trained in model.trained_tasks
            if trained.encoder_part
        },
    )
    run = save_run(run)
    for name, data in contents.items():
        with atomic_file(run.folder / name) as partial:
            partial.write_bytes(data)
    return run


def _serialize_ngram_models(model: Model) -> dict[str, bytes]:
    by_task = {each.name: each.ngram_model for each in model.trained_tasks if each.ngram_model}
    return {NGRAMS_FILE: encode_npz(by_task)} if by_task else {}


def serialize_detectors(model: Model) -> dict[str, bytes]:
    """Returns the file of the out-of-distribution detectors by its name, if the model has any."""
    by_task = {each.name: each.ood_detector for each in model.trained_tasks if each.ood_detector}
    return {OOD_FILE: encode_npz(by_task)} if by_task else {}


def read_model(run: Run) -> Model:
    """Reads the whole model that a run has saved."""
    weights = read_weights(run)
    trained_tasks = read_trained_tasks(
        run.folder, run.tasks, checksums=run.checksums, encoder_parts=run.encoder_parts
    )
    return Model(
        name=str(run.folder),
        config=run.model,
        vocabulary=run.vocabulary,
        layout=run.layout,
        weights=weights,
        trained_tasks=trained_tasks,
        source=run,
    )


def read_weights(run: Run) -> Arrays:
    """Reads the weights of a run's encoder and heads, by their checkpoint names."""
    path = run.folder / WEIGHTS_FILE
    check_trained(run)
    require_keys(run.folder / RUN_FILE, "checksums", run.checksums, (WEIGHTS_FILE,))
    verify_checksum(path, sha256(path), run.checksums[WEIGHTS_FILE])
    try:
        weights = load_file(path)
    except SafetensorError as error:
        raise TfbertError(f"{path} is cut short or damaged. Copy the run again.") from error
    _check_weights(path, weights, run.model)
    return weights


def read_trained_tasks(
    folder: Path,
    tasks: tuple[Task, ...],
    *,
    checksums: dict[str, str],
    encoder_parts: dict[str, EncoderPart],
) -> tuple[TrainedTask, ...]:
    """Gives each task the n-gram model and the detector that a run or an ONNX export holds."""
    detectors = _read_by_task(folder / OOD_FILE, checksums, OodDetector)
    # Outside a hierarchy, only a task with an n-gram model has an encoder part.
    must_have_ngram_model = encoder_parts.keys() - list_hierarchy_tasks(tasks)
    if must_have_ngram_model:
        require_keys(folder / RUN_FILE, "checksums", checksums, (NGRAMS_FILE,))
    ngram_models = _read_by_task(folder / NGRAMS_FILE, checksums, NgramModel)
    require_keys(folder / RUN_FILE, "encoder_parts", encoder_parts, tuple(ngram_models))
    return tuple(
        TrainedTask(
            task,
            ngram_model=ngram_models.get(task.name),
            encoder_part=encoder_parts.get(task.name),
            ood_detector=detectors.get(task.name),
        )
        for task in tasks
    )


def _read_by_task(
    path: Path, checksums: dict[str, str], part_type: Callable[..., Part]
) -> dict[str, Part]:
    if path.name not in checksums:
        return {}
    if not path.is_file():
        raise TfbertError(f"{path} is missing, and is a part of the model. Copy the run again.")
    data = path.read_bytes()
    verify_checksum(path, compute_checksum(data), checksums[path.name])
    return decode_npz(data, part_type)


def _check_weights(path: Path, weights: Weights, config: ModelConfig) -> None:
    # A head that was fitted to texts which all look alike, as [UNK] does, is rightly zero.
    may_be_zero = {name for head in config.heads for name in get_head_output_names(head.task)}
    for name, shape in list_model_shapes(config).items():
        if name not in weights:
            raise mismatched_file_error(path, f"it lacks {name}")
        if weights[name].shape != shape:
            raise mismatched_file_error(
                path, f"{name} has the shape {weights[name].shape}, not {shape}"
            )
        is_matrix = name == WORD_EMBEDDINGS or name.endswith("/kernel")
        if is_matrix and name not in may_be_zero and not weights[name].any():
            raise mismatched_file_error(path, f"{name} is all zeros")
    for name, values in weights.items():
        if not np.isfinite(values).all():
            raise mismatched_file_error(path, f"{name} holds NaN or infinity")
