"""A toy BERT and toy tables, small enough to train in a second."""

import csv
import json
import pickle
import string
import zipfile
from dataclasses import replace

import numpy as np
import tensorflow as tf
from safetensors.numpy import save_file

from tfbert import FinetuneSettings
from tfbert.exports.savedmodel.tokenizer import GraphWordPiece
from tfbert.models.bert import Encoder
from tfbert.models.load import open_model
from tfbert.models.packed_tokens import SelectedTokens
from tfbert.models.pretraining_model import PretrainingModel
from tfbert.models.variables import build_from_weights
from tfbert.pretrained.names import NSP_SCOPE
from tfbert.pretrained.weights import has_pooler
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import BertConfig, LayerSize, ModelConfig
from tfbert.runtime.tokenizer import Tokens
from tfbert.runtime.vocabulary import Vocabulary

CUES = {"bad": ["awful", "stale"], "fair": ["plain", "okay"], "good": ["great", "fresh"]}
FILLERS = ["the", "tea", "soup", "was", "and", "very", "bread", "this", "is", "jam"]
# The special tokens are not where Google's are, so that no constant can stand in for them.
TOKENS = (
    *("[PAD]", ".", ",", "[SEP]", "[UNK]", "[MASK]", "[CLS]"),
    *string.ascii_lowercase,
    *(f"##{letter}" for letter in string.ascii_lowercase),
    *FILLERS,
    *(cue for cues in CUES.values() for cue in cues),
)
VOCABULARY = Vocabulary(TOKENS, do_lower_case=True)
CONFIG = BertConfig(
    vocab_size=len(TOKENS),
    hidden_size=16,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=24,
    max_position_embeddings=128,
)
PRUNED_CONFIG = replace(
    CONFIG,
    num_hidden_layers=3,
    num_attention_heads=4,
    pruned_sizes=(LayerSize(heads=3, units=5), LayerSize(1, 24), LayerSize(2, 9)),
)


def random_weights(shapes, seed=0, scale=0.2):
    """No bias is zero and no gain is one, so that a weight left out or swapped shows."""
    rng = np.random.default_rng(seed)
    return {
        name: (rng.normal(0, scale, shape) + name.endswith("gamma")).astype(np.float32)
        for name, shape in shapes.items()
    }


def random_features(lengths, length=16, seed=0):
    rng = np.random.default_rng(seed)
    lengths = np.array(lengths)[:, None]
    mask = (np.arange(length) < lengths).astype(np.int32)
    ids = rng.integers(1, len(TOKENS), mask.shape).astype(np.int32)
    second = np.arange(length) >= rng.integers(1, length + 1, lengths.shape)
    return Features(ids * mask, mask, second * mask)


def tokens(lists):
    return Tokens(
        np.int32([each for ids in lists for each in ids]), np.int32(list(map(len, lists)))
    )


def loaded(model=None, **settings):
    return open_model(FinetuneSettings(model=model, **settings)).load()


def graph_tokenizer(*arguments):
    """The SavedModel's, for lists of texts."""
    tokenizer = GraphWordPiece(*arguments)

    def tokenize(texts):
        return Tokens(*(each.numpy() for each in tokenizer(tf.constant(texts, tf.string))))

    tokenize.vocabulary = tokenizer.vocabulary
    return tokenize


def encoder(config, weights):
    return build_from_weights(weights, Encoder, config, has_pooler(weights))


def pretraining_logits(bert, packed, positions):
    """MLM's logits at each example's `positions` and any NSP's at [CLS], computed there alone."""
    config = ModelConfig(
        bert.encoder, (), mlm="tied", nsp=f"{NSP_SCOPE}/output_bias" in bert.weights
    )
    at = SelectedTokens(
        packed.starts[:, None] + np.c_[0 * packed.starts, positions].astype(np.int32), packed.rows
    )
    index = np.arange(at.columns.size).reshape(at.columns.shape)
    chosen = {"mlm": index[:, 1:].ravel(), "nsp": index[:, 0]}
    return build_from_weights(bert.weights, PretrainingModel, config)(packed, at, chosen)


def huggingface_tensors(config=CONFIG, scale=0.2):
    """Random weights, with the names and layouts of Transformers' BertModel."""
    width, inner = config.hidden_size, config.intermediate_size
    shapes = {
        "embeddings.word_embeddings.weight": (config.vocab_size, width),
        "embeddings.position_embeddings.weight": (config.max_position_embeddings, width),
        "embeddings.token_type_embeddings.weight": (config.type_vocab_size, width),
    }
    parts = {"embeddings.LayerNorm": (width,), "pooler.dense": (width, width)}
    for n in range(config.num_hidden_layers):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            parts[f"encoder.layer.{n}.attention.{part}"] = (width, width)
        parts[f"encoder.layer.{n}.attention.output.LayerNorm"] = (width,)
        parts[f"encoder.layer.{n}.intermediate.dense"] = (inner, width)
        parts[f"encoder.layer.{n}.output.dense"] = (width, inner)
        parts[f"encoder.layer.{n}.output.LayerNorm"] = (width,)
    for part, shape in parts.items():
        shapes |= {f"{part}.weight": shape, f"{part}.bias": shape[:1]}
    tensors = random_weights(shapes, scale=scale)
    return {name: v + name.endswith("LayerNorm.weight") for name, v in tensors.items()}


def save_huggingface(folder, tensors=None, config=CONFIG, tokens=TOKENS, **overrides):
    folder.mkdir(parents=True, exist_ok=True)
    fields = vars(config) | {"model_type": "bert", "hidden_act": "gelu_new"} | overrides
    (folder / "config.json").write_text(json.dumps(fields))
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n", encoding="utf-8")
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    save_file(tensors or huggingface_tensors(config), folder / "model.safetensors")
    return folder


def reviews(count, seed=0):
    """Rows of a text and a label, which one word of the text gives away."""
    rng = np.random.default_rng(seed)
    rows = []
    for label in rng.choice(list(CUES), count).tolist():
        words = [*rng.choice(FILLERS, rng.integers(3, 9)), rng.choice(CUES[label])]
        rows.append((" ".join(rng.permutation(words)), label))
    return rows


def cue_of(text):
    """The word that gives a review's label away, and that label."""
    return next((cue, label) for label in CUES for cue in CUES[label] if cue in text.split())


def with_labels(text, label):
    return {"text": text, "label": [label, *(["drink"] * ("tea" in text.split()))]}


def with_tags(text, label):
    cue, words = cue_of(text)[0], text.split()
    return {"text": words, "label": [f"B-{label}" if word == cue else "O" for word in words]}


def with_answer(text, label):
    """Where the label is not the cue's, the answer is some other word."""
    cue, true = cue_of(text)
    return {
        "question": "this",
        "context": text,
        "answers": cue if label == true else text.split()[0],
    }


def write_lines(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def write_table(path, header, rows, **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows([header, *rows])
    return path


def write_tasks(folder):
    """Single texts, symmetric pairs and a regression, with 80, 160 and 40 train rows."""
    write_table(folder / "tea.csv", ["text", "label"], reviews(100))
    pairs = list(zip(reviews(200, seed=1), reviews(200, seed=2), strict=True))
    rows = [(a, b, "yes" if x == y else "no", len(a.split())) for (a, x), (b, y) in pairs]
    for name, part in (("pairs", rows), ("train", rows[:40]), ("dev", rows[40:60])):
        write_table(folder / f"{name}.csv", ["a", "b", "same", "length"], part)
    (folder / "tasks.toml").write_text("""
        [tasks.tea]
        train = "tea.csv"
        metric = "macro_f1"
        batch_size = 4
        weight = 2

        [tasks.same]
        train = "pairs.csv"
        text = ["a", "b"]
        label = "same"
        symmetric = true
        batch_size = 8
        prefix = "this"

        [tasks.score]
        train = "train.csv"
        dev = "dev.csv"
        text = ["a", "b"]
        label = "length"
        kind = "regression"
        batch_size = 4
    """)
    return folder / "tasks.toml"


def save_torch_zip(path, tensors):
    """PyTorch's zip format, opcode by opcode. Matrices are stored as transposed views."""

    def value(item):
        return pickle.dumps(item, protocol=2)[2:-1]

    stream = b"\x80\x02ccollections\nOrderedDict\n)R("
    with zipfile.ZipFile(path, "w") as archive:
        for key, (name, array) in enumerate(tensors.items()):
            strides = (1, len(array))[: array.ndim]
            stream += value(name) + b"ctorch._utils\n_rebuild_tensor_v2\n(("
            stream += value("storage") + b"ctorch\nFloatStorage\n"
            stream += b"".join(map(value, (str(key), "cpu", array.size + 1))) + b"tQ"
            stream += b"".join(map(value, (1, array.shape, strides, False, None))) + b"tR"
            archive.writestr(f"model/data/{key}", bytes(4) + array.astype("<f4").tobytes("F"))
        archive.writestr("model/data.pkl", stream + b"u.")
