"""Fills a folder with what all contenders share: models, records, their arrays, and texts."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import save_file
from trial import BATCH, SHAPES, VOCABULARY

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import tfbert

_TASKS = {
    "stars": 'text = "Text"\nlabel = "Score"',
    "liked": 'text = ["Summary", "Text"]\nlabel = "Liked"',
    "score": 'text = "Summary"\nlabel = "Score"\nkind = "regression"',
}
_MOST_REVIEWS = 25_000


def write_model(folder: Path, layers: int, width: int, vocab_file: Path) -> None:
    """Random weights in Hugging Face's layout. Speed does not depend on their values."""
    parts: dict[str, tuple[int, ...]] = {
        "embeddings.LayerNorm": (width,),
        "pooler.dense": (width, width),
    }
    for name in (f"encoder.layer.{n}" for n in range(layers)):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            parts[f"{name}.attention.{part}"] = (width, width)
        parts[f"{name}.intermediate.dense"] = (4 * width, width)
        parts[f"{name}.output.dense"] = (width, 4 * width)
        parts[f"{name}.attention.output.LayerNorm"] = parts[f"{name}.output.LayerNorm"] = (width,)
    shapes = {f"{part}.weight": shape for part, shape in parts.items()}
    shapes |= {f"{part}.bias": shape[:1] for part, shape in parts.items()}
    for table, rows in (("word", VOCABULARY), ("position", 512), ("token_type", 2)):
        shapes[f"embeddings.{table}_embeddings.weight"] = (rows, width)

    rng = np.random.default_rng(0)
    tensors = {
        f"bert.{name}": np.float32(rng.normal(name.endswith("LayerNorm.weight"), 0.02, shape))
        for name, shape in shapes.items()
    }
    config = {
        "model_type": "bert",
        "vocab_size": VOCABULARY,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // 64,
        "intermediate_size": 4 * width,
        "hidden_act": "gelu_pytorch_tanh",
    }
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copy(vocab_file, folder)


def write_records(folder: Path, work: str, tasks: list[str], **flags: object) -> None:
    """With no dev or test split, a run is training alone."""
    task_file = folder / f"{work}.toml"
    tables = (f'[tasks.{task}]\ntrain = "reviews.csv"\n{_TASKS[task]}\n' for task in tasks)
    task_file.write_text("".join(tables))
    settings = {"dev_share": 0, "test_share": 0, "output_dir": folder / work} | flags
    records = tfbert.make_records(tfbert.MakeRecordsSettings(dataset=task_file, **settings))

    import tensorflow as tf

    for task in tasks:
        files = list(map(str, (records / task).glob("train-*")))
        stored = tf.data.TFRecordDataset(files).as_numpy_iterator()
        examples = [tf.train.Example.FromString(each).features.feature for each in stored]
        arrays = {
            name: np.float32([each[name].float_list.value for each in examples])
            if first.HasField("float_list")
            else np.int64([each[name].int64_list.value for each in examples])
            for name, first in examples[0].items()
        }
        np.savez(records / f"{task}.npz", **arrays)


def prepare(folder: Path, data: Path, predictions: dict[str, int]) -> None:
    """`predictions` has the number of batches for each size that is to predict."""
    reviews = pd.read_csv(data, nrows=_MOST_REVIEWS, na_filter=False)
    reviews = reviews.assign(Liked=reviews["Score"] > 3)[["Summary", "Text", "Score", "Liked"]]
    reviews.to_csv(folder / "reviews.csv", index=False)
    write_records(folder, "finetune", ["stars"])
    write_records(folder, "multitask", list(_TASKS))
    write_records(folder, "mlm", ["stars"], pretraining=True, next_sentence=False, dupe_factor=1)
    for size, shape in SHAPES.items():
        write_model(folder / size, *shape, folder / "finetune/vocab.txt")
    for size, steps in predictions.items():
        texts = reviews[["Text"]].sample(steps * BATCH, replace=True, random_state=0)
        texts.to_csv(folder / f"texts-{steps}.csv", index=False)
        flags = {"records": folder / "finetune", "output_dir": folder / f"run-{size}"}
        tfbert.finetune(
            tfbert.FinetuneSettings(
                model=folder / size, recipe="google", num_train_steps=1, **flags
            )
        )


if __name__ == "__main__":
    prepare(Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3]))
