"""Fine-tuning speed beside KerasHub's classifier under XLA, on the same records.

    python benchmarks/finetune_speed.py --data Reviews.csv

Each measurement has a process of its own, and the two contenders take turns. A measurement is the
median speed over a run's stretches of steps, which leaves start-up and compilation out.
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ["KERAS_BACKEND"] = "tensorflow"
# tfbert chooses this allocator for itself, so the peer gets it too.
os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"

import tfbert

BATCH, LENGTH, CLASSES = 64, 128, 5


def time_tfbert(model: str, records: Path, steps: int) -> float:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        settings = tfbert.FinetuneSettings(
            model=model,
            records=records,
            output_dir=folder,
            train_batch_size=BATCH,
            num_train_steps=steps,
            precision="float32",
        )
        events = EventAccumulator(str(tfbert.finetune(settings) / "tensorboard/train")).Reload()
        return statistics.median(event.value for event in events.Scalars("examples_per_second"))


def time_keras_hub(model: str, records: Path, steps: int) -> float:
    import keras
    import keras_hub
    import tensorflow as tf

    from tfbert.runs.start import load_start

    config = load_start(tfbert.FinetuneSettings(model=model)).bert.config
    backbone = keras_hub.models.BertBackbone(
        config.vocab_size,
        config.num_hidden_layers,
        config.num_attention_heads,
        config.hidden_size,
        config.intermediate_size,
    )
    classifier = keras_hub.models.BertTextClassifier(backbone, CLASSES, preprocessor=None)
    classifier.compile(optimizer=keras.optimizers.AdamW(1e-4), jit_compile=True)

    names = {"input_ids": "token_ids", "input_mask": "padding_mask", "segment_ids": "segment_ids"}
    features = {name: tf.io.FixedLenFeature([LENGTH], tf.int64) for name in names}
    features["label_ids"] = tf.io.FixedLenFeature([], tf.int64)

    def parse(serialized: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        batch = tf.io.parse_example(serialized, features)
        return {theirs: batch[ours] for ours, theirs in names.items()}, batch["label_ids"]

    files = tf.data.TFRecordDataset(list(map(str, records.glob("*/train-*.tfrecord"))))
    batches = files.repeat().shuffle(10_000).batch(BATCH, drop_remainder=True).map(parse)
    ends: list[float] = []

    class Clock(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: object = None) -> None:
            ends.append(time.perf_counter())

    classifier.fit(
        batches.prefetch(4), steps_per_epoch=steps, callbacks=[Clock()], shuffle=False, verbose=0
    )
    return statistics.median(3 * BATCH / (b - a) for a, b in zip(ends, ends[3:], strict=False))


def in_new_process(function: Callable[..., object], *arguments: object) -> object:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write_records(model: str, data: str | None, folder: Path) -> None:
    # With no dev or test split, a run is training alone.
    settings = tfbert.MakeRecordsSettings(
        dataset="finefoods", data=data, model=model, dev_share=0, test_share=0, output_dir=folder
    )
    tfbert.make_records(settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="Fine Foods' Reviews.csv. Default: fetched from Kaggle.")
    parser.add_argument("--model", default="tiny")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=150)
    flags = parser.parse_args()

    contenders = {"tfbert": time_tfbert, "KerasHub": time_keras_hub}
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    with tempfile.TemporaryDirectory() as scratch:
        records = Path(scratch, "records")
        in_new_process(write_records, flags.model, flags.data, records)
        for _ in range(flags.rounds):
            for name, function in contenders.items():
                speeds[name].append(in_new_process(function, flags.model, records, flags.steps))

    print(
        f"\n{flags.model}, batch {BATCH}, length {LENGTH}: median (range) of {flags.rounds} rounds"
    )
    for name, values in speeds.items():
        print(f"{name:10}{spread(values, 0)} examples/s")
    print(f"{'ratio':10}{spread([a / b for a, b in zip(*speeds.values(), strict=True)], 2)}")


def spread(values: list[float], digits: int) -> str:
    low, middle, high = (f"{f(values):.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle} ({low} to {high})"


if __name__ == "__main__":
    main()
