"""Reading what the jobs write, with no code of tfbert's."""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def contents(folder="."):
    paths = sorted(Path(folder).rglob("*"))
    return {path: path.is_file() and path.read_bytes() for path in paths}


def curves(run, split):
    events = EventAccumulator(str(Path(run, "tensorboard", split))).Reload()
    return {t: {e.step: e.value for e in events.Scalars(t)} for t in events.Tags()["scalars"]}


def steps_logged(run, split, tag):
    """In the order of the events, with any repeats."""
    events = EventAccumulator(str(Path(run, "tensorboard", split)), purge_orphaned_data=False)
    return [each.step for each in events.Reload().Scalars(tag)]


def weights(run):
    return load_file(Path(run, "model.safetensors"))


def metrics(run):
    return json.loads(Path(run, "metrics.json").read_text())


def features(*files):
    """Each feature of the files' records, as one array."""
    records = tf.data.TFRecordDataset(list(map(str, files))).as_numpy_iterator()
    parsed = [tf.train.Example.FromString(record).features.feature for record in records]
    return {
        name: np.array(
            [each[name].int64_list.value or each[name].float_list.value for each in parsed]
        )
        for name in parsed[0]
    }
