"""A full GPU gets a message, whichever error TensorFlow raises for it."""

import pytest
import tensorflow as tf

from tfbert.models import keras_engine
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.load import open_model
from tfbert.models.tensorflow_backend import OutOfMemoryError, if_out_of_memory, list_memory_limits
from tfbert.training.step import TrainStep


def fail_to_copy(*arguments, **keywords):
    message = "Failed copying input tensor to GPU:0: Dst tensor is not initialized."
    raise tf.errors.InternalError(None, None, message)


def test_other_internal_errors_are_left_alone():
    with pytest.raises(tf.errors.InternalError, match="libdevice"), if_out_of_memory("Work", ""):
        raise tf.errors.InternalError(None, None, "libdevice not found")


@pytest.mark.parametrize("method", ["__init__", "__call__"])
def test_training_names_the_flags_to_change(refused, toy_model, toy_records, monkeypatch, method):
    monkeypatch.setattr(TrainStep, method, fail_to_copy)
    flags = "--model", toy_model, "--records", toy_records, "--head_fit_rows=0", "--baselines=false"
    assert "Training ran out of memory" in refused("finetune", *flags)


def test_an_engine_says_that_its_weights_do_not_fit(toy_model, monkeypatch):
    model = open_model(toy_model).load()
    engine = choose_engine(model, EngineUse.PROBING)
    monkeypatch.setattr(keras_engine, "set_weights", fail_to_copy)
    monkeypatch.setattr(keras_engine, "build_from_weights", fail_to_copy)
    with pytest.raises(OutOfMemoryError, match="Loading the model ran out of memory"):
        engine.set_weights(model.weights)
    with pytest.raises(OutOfMemoryError, match="Use a smaller model"):
        choose_engine(model, EngineUse.PROBING)


def test_tensorflow_tells_each_device_s_limit():
    [cpu_limit] = list_memory_limits("CPU")
    assert cpu_limit > 0
    assert list_memory_limits("GPU") == []
