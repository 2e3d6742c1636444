import json
import os
import pickle
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import ml_dtypes
import numpy as np
import pytest
from huggingface_hub import constants, errors, utils
from safetensors.numpy import save_file

import tfbert
from tests import toys
from tests.pretrained.families.models import INPUTS, copied, expected
from tests.toys import loaded
from tfbert import TfbertError
from tfbert.runtime.tokenizer import tokenizer_for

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
    with pytest.raises(TfbertError, match=r"asks for \w+\.mkdir, where only tensors may stand"):
        loaded("m")
    assert not Path("ran").exists()


def test_the_vocabulary_may_be_in_tokenizer_json():
    folder = saved()
    for name in ("vocab.txt", "tokenizer_config.json"):
        (folder / name).unlink()
    with pytest.raises(TfbertError, match="--vocab_file"):
        loaded(folder)
    ids = dict(sorted(toys.VOCABULARY.ids.items()))
    tokenizer = {"normalizer": {"lowercase": False}, "model": {"type": "WordPiece", "vocab": ids}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert loaded(folder).run.vocabulary == replace(toys.VOCABULARY, do_lower_case=False)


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
        ({"tokens": (*toys.TOKENS, "more")}, "76 tokens, but its embedding table only 75 rows"),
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
    assert loaded(name).config.hidden_act == "gelu_erf"
    assert loaded("mini").config.hidden_act == "gelu_tanh"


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

    monkeypatch.setattr("tfbert.pretrained.hub.hf_hub_download", stand_in)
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
    found = [loaded(name).config.hidden_act for name in ("hf://some/bert", f"some/bert@{'a' * 40}")]
    assert found == ["gelu_erf", "relu"]
    flags = ("--num_train_steps=0", "--baselines=false", "--output_dir=run")
    command("finetune", "--model=some/bert@v2", "--records", toy_records, *flags)
    assert json.loads(Path("run/run.json").read_text())["model_commit"] == "a" * 40


def sentence_model(*steps, **pooling):
    folder = saved()
    modules = [
        {"path": f"{n}_{s}", "type": f"sentence_transformers.models.{s}"}
        for n, s in enumerate(steps)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return tfbert.load_run(folder)


def test_a_sentence_model_embeds_by_its_own_steps_unless_a_pooling_is_named():
    modes = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    model = sentence_model("Transformer", "Pooling", "Normalize", **modes)
    plain = model.embed(["great tea", "jam"], pooling="cls")
    lengths = np.linalg.norm(plain, axis=1, keepdims=True)
    assert lengths.min() > 2
    np.testing.assert_allclose(model.embed(["great tea", "jam"]), plain / lengths, atol=1e-6)
    with pytest.raises(TfbertError, match="has a Dense layer and the pooling max, which tfbert"):
        sentence_model("Transformer", "Pooling", "Dense", pooling_mode="max").embed(["jam"])


@pytest.mark.parametrize(
    ("name", "content", "text", "tokens"),
    [
        (
            "added_tokens.json",
            {"covid19": 75},
            "ab COVID19x, covid",
            "a ##b covid19 x , c ##o ##v ##i ##d",
        ),
        (
            "tokenizer_config.json",
            {"added_tokens_decoder": {"75": {"content": "[E]", "special": True}}},
            "a[E] [e] [SEP]",
            "a [E] [UNK] e [UNK] [UNK] s ##e ##p [UNK]",
        ),
        ("tokenizer_config.json", {"strip_accents": False}, "Tea thé", "tea [UNK]"),
        ("tokenizer_config.json", {"tokenize_chinese_chars": False}, "a 茶b", "a [UNK]"),
    ],
)
def test_a_changed_wordpiece_is_followed_also_in_a_graph(name, content, text, tokens):
    config = replace(toys.CONFIG, vocab_size=76)
    (saved(toys.huggingface_tensors(config), config=config) / name).write_text(json.dumps(content))
    vocabulary = loaded("m").run.vocabulary
    for tokenizer in (tokenizer_for(vocabulary), toys.graph_tokenizer(vocabulary)):
        assert [vocabulary.tokens[n] for n in tokenizer([text]).ids] == tokens.split()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer_class": "BertJapaneseTokenizer"}, "finds its words with code of its own"),
        ({"tokenizer_class": "MPNetTokenizer"}, "has no tokenizer.json"),
        ({"do_basic_tokenize": False}, "do_basic_tokenize"),
    ],
)
def test_a_tokenizer_that_cannot_be_followed_is_refused(options, message):
    (saved() / "tokenizer_config.json").write_text(json.dumps(options))
    with pytest.raises(TfbertError, match=message):
        loaded("m")


def test_roberta_s_older_files_give_the_same_ids_and_no_frame_is_refused():
    folder = copied("roberta")
    fields = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").write_text(json.dumps(fields | {"post_processor": None}))
    with pytest.raises(TfbertError, match="not as BERT or RoBERTa does"):
        loaded(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    (folder / "vocab.json").write_text(json.dumps(fields["model"]["vocab"]))
    (folder / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in fields["model"]["merges"]))
    found = tfbert.load_tokenizer(folder)(INPUTS["pairs"])["input_ids"]
    np.testing.assert_equal(found, expected("roberta")["pairs/input_ids"])
