import json
import os
import pickle
from pathlib import Path
from unittest.mock import Mock

import ml_dtypes
import numpy as np
import pytest
from huggingface_hub import constants, errors, utils
from safetensors.numpy import save_file

from tests import toys
from tests.toys import loaded
from tfbert import TfbertError

TENSORS = toys.huggingface_tensors()
QUERY = "encoder.layer.1.attention.self.query.weight"
WORDS = TENSORS["embeddings.word_embeddings.weight"]


def saved(tensors=TENSORS, **options):
    return toys.save_huggingface(Path("m"), tensors, **options)


def as_torch(folder, tensors=TENSORS):
    (folder / "model.safetensors").unlink()
    toys.save_torch_zip(folder / "pytorch_model.bin", tensors)
    return folder


@pytest.fixture
def offline_cache(tmp_path, monkeypatch):
    """Returns the folder of a repository's snapshot, in an empty cache with no network."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    # Before 1.0, a session reads that setting only when it is made.
    forget_sessions = getattr(utils, "reset_sessions", lambda: None)
    forget_sessions()

    def snapshot(name, revision="main", commit="0" * 40):
        root = tmp_path / "cache" / f"models--{name.replace('/', '--')}"
        (root / "refs").mkdir(parents=True, exist_ok=True)
        (root / "refs" / revision).write_text(commit)
        return root / "snapshots" / commit

    yield snapshot
    forget_sessions()


def test_old_names_and_the_zip_format_give_the_same_weights():
    expected = loaded(saved()).weights
    old = {
        f"bert.{name}".replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
        for name, value in TENSORS.items()
    }
    np.testing.assert_equal(loaded(as_torch(saved(), old)).weights, expected)
    kernel = expected["bert/encoder/layer_1/attention/self/query/kernel"]
    assert np.array_equal(kernel, TENSORS[QUERY].T)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_becomes_float32(dtype):
    weights = loaded(saved({name: value.astype(dtype) for name, value in TENSORS.items()})).weights
    assert weights["bert/embeddings/word_embeddings"].dtype == np.float32
    np.testing.assert_allclose(
        weights["bert/embeddings/word_embeddings"], WORDS, rtol=0.01, atol=1e-6
    )


def test_a_pickle_that_asks_for_code_is_refused_and_not_run():
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    (as_torch(saved()) / "pytorch_model.bin").write_bytes(pickle.dumps(MakesFolder(), 2))
    with pytest.raises(TfbertError, match=r"asks for \w+\.mkdir, but may hold only tensors"):
        loaded("m")
    assert not Path("ran").exists()


def test_weights_that_are_left_out_are_named(capsys):
    extra = {"classifier.bias": np.zeros(2), "embeddings.position_ids": np.arange(128)}
    loaded(saved(TENSORS | extra | {"cls.predictions.decoder.weight": WORDS}))
    assert capsys.readouterr().out == "Left out 1 weight of m: classifier/bias.\n"
    loaded(saved(num_hidden_layers=1))
    assert "warning: Left out 16 weights of m: bert/encoder/layer_1/" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tensors": {k: v for k, v in TENSORS.items() if k != QUERY}}, "lacks 1 weight: .*query"),
        ({"tensors": TENSORS | {QUERY: WORDS}}, "query/kernel has the shape"),
        ({"tensors": TENSORS | {"cls.seq_relationship.bias": WORDS[0, :2]}}, "lacks 1 weight"),
        (
            {"model_type": "t5"},
            "its type is 't5', and tfbert reads BERT, DistilBERT, .*multilingual",
        ),
        ({"position_embedding_type": "relative_key"}, "not a BERT encoder"),
        ({"hidden_act": "silu"}, "uses the activation 'silu'"),
        (
            {"tokens": (*toys.TOKENS, "more")},
            "76 tokens, but its embedding matrix has only 75 rows",
        ),
    ],
)
def test_a_model_that_does_not_add_up_is_refused(options, message):
    with pytest.raises(TfbertError, match=message):
        loaded(saved(**options))


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_truncated_file_is_named(name):
    path = (saved() if name == "model.safetensors" else as_torch(saved())) / name
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(TfbertError, match=f"{name} is cut short"):
        loaded("m")


def test_gelu_means_erf_except_in_the_named_sizes(offline_cache):
    name = "google/bert_uncased_L-4_H-256_A-4"
    toys.save_huggingface(offline_cache(name), hidden_act="gelu")
    assert loaded(name).encoder.hidden_act == "gelu_erf"
    assert loaded("mini").encoder.hidden_act == "gelu_tanh"


def test_small_trains_offline_from_a_cache_without_safetensors(offline_cache, command):
    toys.save_huggingface(offline_cache("google/bert_uncased_L-2_H-128_A-2"))
    small = as_torch(toys.save_huggingface(offline_cache("google/bert_uncased_L-4_H-512_A-8")))
    (small / "tokenizer_config.json").unlink()
    command("make_records", "--max_seq_length=8")
    command("finetune", "--model=small", "--num_train_steps=1")
    assert Path("runs/sample-small/report.html").is_file()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("small", "not cached, and Hugging Face could not be reached"),
        ("smal", "Unknown model 'smal'"),
        ("./absent", "does not exist"),
        (".", "holds no model"),
    ],
)
def test_a_model_that_cannot_be_had_gets_its_own_message(offline_cache, model, message):
    with pytest.raises(TfbertError, match=message):
        loaded(model)


def test_a_name_that_the_hub_does_not_know_is_not_blamed_on_the_network(monkeypatch):
    def stand_in(repository, name, revision):
        raise errors.RepositoryNotFoundError("401", response=Mock(headers={}))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", stand_in)
    with pytest.raises(TfbertError, match="neither a folder nor a model that Hugging Face shows"):
        loaded("nobody/bert")


def test_shards_give_the_same_weights():
    expected, names = loaded(folder := saved()).weights, sorted(TENSORS)
    (folder / "model.safetensors").unlink()
    files = {name: f"model-0000{n % 2 + 1}-of-00002.safetensors" for n, name in enumerate(names)}
    for file in set(files.values()):
        save_file({name: TENSORS[name] for name in names if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    np.testing.assert_equal(loaded(folder).weights, expected)
    (folder / file).unlink()
    with pytest.raises(TfbertError, match=f"has no {file}"):
        loaded(folder)


def test_a_revision_is_taken_and_its_commit_recorded(offline_cache, command, toy_records):
    toys.save_huggingface(offline_cache("some/bert"), hidden_act="gelu")
    toys.save_huggingface(offline_cache("some/bert", "v2", "a" * 40), hidden_act="relu")
    found = [
        loaded(name).encoder.hidden_act for name in ("hf://some/bert", f"some/bert@{'a' * 40}")
    ]
    assert found == ["gelu_erf", "relu"]
    flags = ("--num_train_steps=0", "--baselines=false", "--output_dir=run")
    command("finetune", "--model=some/bert@v2", "--records", toy_records, *flags)
    assert json.loads(Path("run/run.json").read_text())["model_commit"] == "a" * 40
