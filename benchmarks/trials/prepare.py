"""Fills a folder with what the contenders of ../speed.py share: models, records, arrays, texts."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from random_model import write_random_model
from trial import BATCH_SIZE, SHAPES

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import tfbert

_TASK_DEFINITIONS = {
    "stars": 'text = "Text"\nlabel = "Score"',
    "liked": 'text = ["Summary", "Text"]\nlabel = "Liked"',
    "score": 'text = "Summary"\nlabel = "Score"\nkind = "regression"',
}
_MAX_REVIEWS = 25_000


def write_records(folder, work, tasks, **settings):
    """Writes a record set for tfbert, and the same features as arrays for the peers."""
    task_file = folder / f"{work}.toml"
    with task_file.open("w") as file:
        for task in tasks:
            file.write(f'[tasks.{task}]\ntrain = "reviews.csv"\n{_TASK_DEFINITIONS[task]}\n')
    # With no dev or test split, a run is training alone.
    records = tfbert.make_records(
        dataset=task_file, dev_share=0, test_share=0, output_dir=folder / work, **settings
    )
    for task in tasks:
        np.savez(records / f"{task}.npz", **read_train_features(records / task))


def read_train_features(task_folder):
    """Returns each feature of a task's train records, as an array with a row for each record."""
    import tensorflow as tf

    files = [str(path) for path in task_folder.glob("train-*")]
    serialized = tf.data.TFRecordDataset(files).as_numpy_iterator()
    examples = [tf.train.Example.FromString(record).features.feature for record in serialized]
    arrays = {}
    for name, feature in examples[0].items():
        if feature.HasField("float_list"):
            arrays[name] = np.float32([example[name].float_list.value for example in examples])
        else:
            arrays[name] = np.int64([example[name].int64_list.value for example in examples])
    return arrays


def prepare(folder, data, predict_steps):
    """Fills the folder. `predict_steps` has the number of batches for each size that predicts."""
    reviews = pd.read_csv(data, nrows=_MAX_REVIEWS, na_filter=False)
    reviews["Liked"] = reviews["Score"] > 3
    reviews[["Summary", "Text", "Score", "Liked"]].to_csv(folder / "reviews.csv", index=False)
    write_records(folder, "finetune", ["stars"])
    write_records(folder, "multitask", list(_TASK_DEFINITIONS))
    write_records(folder, "mlm", ["stars"], pretraining=True, next_sentence=False, dupe_factor=1)
    for size, shape in SHAPES.items():
        write_random_model(folder / size, shape, folder / "finetune/vocab.txt")

    for size, steps in predict_steps.items():
        texts = reviews[["Text"]].sample(steps * BATCH_SIZE, replace=True, random_state=0)
        texts.to_csv(folder / f"texts-{steps}.csv", index=False)
        tfbert.finetune(
            model=folder / size,
            records=folder / "finetune",
            recipe="google",
            num_train_steps=1,
            output_dir=folder / f"run-{size}",
        )


if __name__ == "__main__":
    prepare(Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3]))
